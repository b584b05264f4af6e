//! What a request will be charged, as learnt from what earlier ones were.

use tower_mend_core::api::Usage;
use tower_mend_wire::endpoint::rate_limits::{Charging, Reading, RequestSize, Resource};

/// An amount of each [`Resource`], in its order.
pub(crate) type Amounts = [f64; 4];

pub(crate) const REQUESTS: usize = Resource::Requests as usize;
pub(crate) const TOKENS: usize = Resource::Tokens as usize;
pub(crate) const INPUT: usize = Resource::InputTokens as usize;
pub(crate) const OUTPUT: usize = Resource::OutputTokens as usize;

/// Before any usage is known, input is taken to be as dense as code, and an answer this long.
const FIRST_DENSITY: f64 = 4.0 / 3.0;
const FIRST_OUTPUT: f64 = 512.0;
/// Input is never taken to be cheaper than its guess, by which OpenAI charges whatever the usage.
const LEAST_DENSITY: f64 = 1.0;
const MOST_DENSITY: f64 = 4.0;
/// Room is held for the output that an open call will make in this many seconds.
const OUTPUT_HORIZON: f64 = 30.0;

#[derive(Default)]
pub(crate) struct Estimator {
    /// Input tokens for each one that was guessed.
    density: Ratio,
    /// The share of input that is not read from a cache.
    uncached: Ratio,
    /// Output tokens a call.
    output: Ratio,
    /// The share of output that is made within [`OUTPUT_HORIZON`].
    early_output: Ratio,
    /// Whether the output limit is charged up front, once a reading has shown it.
    charges_output_limit: Option<bool>,
}

/// The ratio of two sums, in which the last ten or so calls count most.
#[derive(Default)]
struct Ratio(f64, f64);

impl Ratio {
    fn add(&mut self, part: f64, whole: f64) {
        *self = Self(self.0 * 0.9 + part, self.1 * 0.9 + whole);
    }

    fn or(&self, unknown: f64) -> f64 {
        if self.1 > 0.0 {
            self.0 / self.1
        } else {
            unknown
        }
    }
}

impl Estimator {
    pub(crate) fn cost(&self, size: &RequestSize) -> Amounts {
        let density = self.density.or(FIRST_DENSITY);
        let mut input = size.input * density.clamp(LEAST_DENSITY, MOST_DENSITY);
        if size.charging == Charging::AsMade {
            input *= self.uncached.or(1.0);
        }
        let output = self.output.or(FIRST_OUTPUT);
        let output = size.max_output.map_or(output, |most| most.min(output));
        let early_output = output * self.early_output.or(1.0);
        [1.0, self.tokens(size, input, output), input, early_output]
    }

    /// Learns from a call that took `seconds`, and gives the tokens that it was charged.
    pub(crate) fn settle(
        &mut self,
        size: &RequestSize,
        usage: &Usage,
        seconds: f64,
    ) -> Option<f64> {
        let (input, output) = (usage.input_tokens? as f64, usage.output_tokens? as f64);
        let cached = usage.cache_read_tokens.unwrap_or(0) as f64;
        let uncached = (input - cached).max(0.0);
        self.density.add(input, size.input);
        self.uncached.add(uncached, input);
        self.output.add(output, 1.0);
        let early = (OUTPUT_HORIZON / seconds).min(1.0);
        self.early_output.add(output * early, output);
        Some(match size.charging {
            Charging::AsMade => self.tokens(size, uncached, output),
            _ => self.tokens(size, input, output),
        })
    }

    /// Learns from the reading of tokens that came with a request's success or refusal.
    pub(crate) fn read(&mut self, size: &RequestSize, tokens: &Reading, was_refused: bool) {
        let (Some(max_output), cost) = (size.max_output, self.cost(size)) else {
            return;
        };
        let used = tokens.limit - tokens.remaining + tokens.rounding;
        let lacks_only_the_output_limit =
            cost[TOKENS]..size.with_output_limit(cost[INPUT]).unwrap_or(0.0);
        if !was_refused && used < max_output / 2.0 {
            self.charges_output_limit = Some(false);
        } else if was_refused && lacks_only_the_output_limit.contains(&tokens.remaining) {
            self.charges_output_limit = Some(true);
        }
    }

    fn tokens(&self, size: &RequestSize, input: f64, output: f64) -> f64 {
        let is_up_front = (self.charges_output_limit).unwrap_or(size.is_charged_up_front());
        match size.with_output_limit(input) {
            Some(tokens) if is_up_front => tokens,
            _ if size.charging == Charging::InputOnly => input,
            _ => input + output,
        }
    }
}
