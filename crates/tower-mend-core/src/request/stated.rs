//! The limits that a user has stated for a provider.

/// Each is for one key and model. `None` leaves it to what the provider's headers say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StatedLimits {
    /// The most requests in any minute.
    pub requests_per_minute: Option<u32>,
    /// The most tokens in any minute.
    pub tokens_per_minute: Option<u32>,
    /// The most responses that have not ended.
    pub open_streams: Option<u32>,
}

impl StatedLimits {
    /// These limits, with those of `other` where they have none.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            requests_per_minute: self.requests_per_minute.or(other.requests_per_minute),
            tokens_per_minute: self.tokens_per_minute.or(other.tokens_per_minute),
            open_streams: self.open_streams.or(other.open_streams),
        }
    }
}
