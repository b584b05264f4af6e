use crate::Dialect;
use crate::endpoint::Platform;
use crate::errors::{FailureKind, WireError};

/// Where a translated request goes.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The dialect spoken there.
    pub dialect: Dialect,
    /// Who runs the server.
    pub platform: Platform,
    /// The model to ask for.
    pub model: &'a str,
    /// Whether to ask for a stream.
    pub streaming: bool,
    /// The most output tokens that the model allows.
    pub output_limit: Option<u64>,
    /// The names of what the user lets go if it cannot be carried.
    pub droppable: &'a [String],
    /// What the server's refusals have shown it to need.
    pub adjustments: Adjustments,
}

impl<'a> Target<'a> {
    /// A server of no known platform, asked for a whole answer.
    pub fn new(dialect: Dialect, model: &'a str) -> Self {
        Self {
            dialect,
            platform: Platform::Other,
            model,
            streaming: false,
            output_limit: None,
            droppable: &[],
            adjustments: Adjustments::default(),
        }
    }
}

/// Choices that are the translation's own, and on which models differ. Only a refusal shows which
/// way a model wants them, since we keep no table of models.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Adjustments {
    /// The caller's reasoning effort is left out.
    pub without_effort: bool,
    /// A temperature of zero is left out, like any other.
    pub(crate) without_temperature: bool,
    /// A Chat limit is named `max_completion_tokens`, which many compatible servers would ignore.
    pub(crate) completion_tokens: bool,
    /// Chat assistant turns have a blank `reasoning_content`, as DeepSeek and Kimi demand.
    pub(crate) reasoning_content: bool,
}

impl Adjustments {
    /// The adjustments that `failure` asks for, if they are new.
    pub fn after(self, failure: &WireError) -> Option<Self> {
        (failure.kind == FailureKind::InvalidRequest).then_some(())?;
        let message = failure.message.as_deref()?.to_lowercase();
        let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
        let mut next = self;
        if mentions(&["reasoning_content"]) {
            next.reasoning_content = true;
        } else if mentions(&["max_completion_tokens"]) {
            next.completion_tokens = true;
        } else if mentions(&["temperature"]) {
            next.without_temperature = true;
        } else if mentions(&["effort", "reasoning", "thinking", "output_config"]) {
            next.without_effort = true;
        }
        (next != self).then_some(next)
    }
}
