use crate::Dialect;
use crate::endpoint::Platform;

/// Where a translated request goes.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The dialect spoken there.
    pub dialect: Dialect,
    /// Who runs the server.
    pub platform: Platform,
    /// Who runs the caller's own server, to which the answer will be sent back as history.
    pub callers_platform: Platform,
    /// The model to ask for.
    pub model: &'a str,
    /// Whether to ask for a stream.
    pub streaming: bool,
    /// The most output tokens that the model allows.
    pub output_limit: Option<u64>,
    /// Whether the caller's reasoning effort is sent. It is not if the route has its own.
    pub takes_effort: bool,
    /// Whether tools that are strict only by their dialect's default stay strict.
    pub takes_implied_strict: bool,
    /// Whether the model is told of stop strings, as far as its dialect has them.
    pub takes_stops: bool,
}

impl<'a> Target<'a> {
    /// A server of no known platform, asked for a whole answer.
    pub fn new(dialect: Dialect, model: &'a str) -> Self {
        Self {
            dialect,
            platform: Platform::Other,
            callers_platform: Platform::Other,
            model,
            streaming: false,
            output_limit: None,
            takes_effort: true,
            takes_implied_strict: true,
            takes_stops: true,
        }
    }
}
