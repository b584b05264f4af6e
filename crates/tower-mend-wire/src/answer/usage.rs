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
}

#[doc(hidden)]
impl Usage {
    /// Whether both totals are known.
    pub fn is_known(&self) -> bool {
        self.input_tokens.is_some() && self.output_tokens.is_some()
    }

    /// The sum of the counts that either knows.
    pub fn plus(self, other: Self) -> Self {
        let add = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
        Self {
            input_tokens: add(self.input_tokens, other.input_tokens),
            output_tokens: add(self.output_tokens, other.output_tokens),
            cache_read_tokens: add(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: add(self.cache_write_tokens, other.cache_write_tokens),
        }
    }
}
