use std::collections::HashMap;

use serde::Serialize;

use super::{Attempt, Usage};

/// What a model's tokens cost, in any one currency.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
}

impl Price {
    /// The prices of a million input and output tokens. Cached tokens cost the same as input.
    pub fn per_million(input: f64, output: f64) -> Self {
        Self {
            input,
            output,
            cache_read: input,
            cache_write: input,
        }
    }

    /// The prices of a million tokens read from, and written to, a cache.
    #[must_use]
    pub fn cache(mut self, read: f64, write: f64) -> Self {
        (self.cache_read, self.cache_write) = (read, write);
        self
    }

    fn of(&self, usage: &Usage) -> f64 {
        let count = |tokens: Option<u64>| tokens.unwrap_or(0) as f64;
        let read = count(usage.cache_read_tokens);
        let written = count(usage.cache_write_tokens);
        let fresh = (count(usage.input_tokens) - read - written).max(0.0);
        let input = fresh * self.input + read * self.cache_read + written * self.cache_write;
        (input + count(usage.output_tokens) * self.output) / 1e6
    }
}

/// Your prices, by model, for [`Report::cost`](super::Report::cost).
#[derive(Clone, Debug, Default)]
pub struct Prices(HashMap<String, Price>);

impl Prices {
    /// No prices.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a model, by the name that responses give it or else the one that requests do.
    #[must_use]
    pub fn model(mut self, name: impl Into<String>, price: Price) -> Self {
        self.0.insert(name.into(), price);
        self
    }

    pub(super) fn cost<'a>(&self, billed: impl Iterator<Item = &'a Attempt>) -> Cost {
        let mut cost = Cost {
            amount: 0.0,
            complete: true,
        };
        for attempt in billed {
            let names = attempt.response_model.iter().chain(&attempt.model);
            let price = names.filter_map(|name| self.0.get(name)).next();
            cost.amount += price.map_or(0.0, |price| price.of(&attempt.usage));
            cost.complete &= price.is_some() && attempt.usage.is_known();
        }
        cost
    }
}

/// What a call cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// The cost of the tokens that were reported and have a price.
    pub amount: f64,
    /// False if some attempt's usage or price is unknown, so that `amount` is a lower bound.
    pub complete: bool,
}
