use serde::Serialize;

/// Tokens that a provider reported. `None` is unknown, which is not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// All input tokens, cached ones included.
    pub input_tokens: Option<u64>,
    /// All output tokens, reasoning included.
    pub output_tokens: Option<u64>,
    /// The input tokens that were read from a cache.
    pub cache_read_tokens: Option<u64>,
    /// The input tokens that were written to a cache.
    pub cache_write_tokens: Option<u64>,
    /// The output tokens that were spent on reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_tokens: Option<u64>,
}

#[doc(hidden)]
impl Usage {
    /// Whether both totals are known.
    pub fn is_known(&self) -> bool {
        self.input_tokens.is_some() && self.output_tokens.is_some()
    }

    /// The sum of the counts that either knows.
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, |a, b| {
            a.into_iter().chain(b).reduce(u64::saturating_add)
        })
    }

    /// These counts, with `other`'s for those that are unknown.
    pub fn or(self, other: Self) -> Self {
        self.zip(other, Option::or)
    }

    /// The input and the output together. An unknown count adds nothing.
    pub(crate) fn total(self) -> u64 {
        let [input, output] = [self.input_tokens, self.output_tokens].map(|n| n.unwrap_or(0));
        input.saturating_add(output)
    }

    fn zip(self, other: Self, join: impl Fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            input_tokens: join(self.input_tokens, other.input_tokens),
            output_tokens: join(self.output_tokens, other.output_tokens),
            cache_read_tokens: join(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: join(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens: join(self.reasoning_tokens, other.reasoning_tokens),
        }
    }
}
