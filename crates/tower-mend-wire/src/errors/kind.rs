use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// What went wrong, in the terms that decide what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// The caller's own rate limit was reached.
    RateLimited,
    /// The provider has no capacity.
    Overloaded,
    /// The provider failed.
    Server,
    /// The connection was refused or reset.
    Transport,
    /// A watchdog limit passed.
    Stalled,
    /// The stream ended before its answer did.
    Truncated,
    /// The response is not what the dialect allows.
    Malformed,
    /// Credit or a daily quota is spent.
    Quota,
    /// The credentials were refused.
    Auth,
    /// The request cannot succeed as it is.
    InvalidRequest,
    /// The prompt does not fit the model.
    ContextOverflow,
    /// The model or a filter declined to answer.
    Refused,
    /// The answer failed validation.
    InvalidOutput,
    /// One of the call's own size limits, or its deadline, passed.
    LimitExceeded,
}

impl FailureKind {
    const ALL: [Self; 14] = [
        Self::RateLimited,
        Self::Overloaded,
        Self::Server,
        Self::Transport,
        Self::Stalled,
        Self::Truncated,
        Self::Malformed,
        Self::Quota,
        Self::Auth,
        Self::InvalidRequest,
        Self::ContextOverflow,
        Self::Refused,
        Self::InvalidOutput,
        Self::LimitExceeded,
    ];

    /// The name used in reports, logs and metrics, such as `rate_limited`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RateLimited => "rate_limited",
            Self::Overloaded => "overloaded",
            Self::Server => "server",
            Self::Transport => "transport",
            Self::Stalled => "stalled",
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::Quota => "quota",
            Self::Auth => "auth",
            Self::InvalidRequest => "invalid_request",
            Self::ContextOverflow => "context_overflow",
            Self::Refused => "refused",
            Self::InvalidOutput => "invalid_output",
            Self::LimitExceeded => "limit_exceeded",
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::RateLimited
                | Self::Overloaded
                | Self::Server
                | Self::Transport
                | Self::Stalled
                | Self::Truncated
                | Self::Malformed
        )
    }

    /// What the caller can do about a provider's error of this kind.
    #[doc(hidden)]
    pub fn advice(self) -> Option<&'static str> {
        Some(match self {
            Self::RateLimited => "send fewer requests or raise the account's limit",
            Self::Overloaded => "try later, or add a fallback route",
            Self::Quota => "add credit or wait for the quota to renew",
            Self::Auth => "check the API key and what it may access",
            Self::InvalidRequest => "check the URL, the model's name and the body",
            Self::ContextOverflow => "shorten the prompt or use a model with a larger context",
            _ => return None,
        })
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Reads a kind's name in any case, with or without `_` or `-`.
impl FromStr for FailureKind {
    type Err = ParseFailureKindError;

    fn from_str(name: &str) -> Result<Self, ParseFailureKindError> {
        let letters = |name: &str| name.trim().replace(['_', '-'], "").to_ascii_lowercase();
        let wanted = letters(name);
        let mut kinds = Self::ALL.into_iter();
        kinds
            .find(|kind| letters(kind.as_str()) == wanted)
            .ok_or(ParseFailureKindError(()))
    }
}

/// The text is not the name of a [`FailureKind`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseFailureKindError(());

impl fmt::Display for ParseFailureKindError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = FailureKind::ALL.map(FailureKind::as_str).join(", ");
        write!(f, "not a failure kind; expected one of {names}")
    }
}

impl std::error::Error for ParseFailureKindError {}
