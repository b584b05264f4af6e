use serde::{Deserialize, Serialize};

/// One step of an answer, the same in every dialect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delta {
    /// More of the visible text.
    Text(String),
    /// More of the model's reasoning, or of its summary.
    Reasoning(String),
    /// More of a refusal.
    Refusal(String),
    /// The model began a call to one of the caller's tools.
    #[non_exhaustive]
    ToolCall {
        /// The call's place among this answer's calls, from 0.
        index: usize,
        /// The provider's id for the call; empty where it gives none.
        id: String,
        /// The tool's name.
        name: String,
    },
    /// More of a tool call's name, from the few servers that do not begin with all of it.
    #[non_exhaustive]
    ToolName {
        /// The call that it belongs to.
        index: usize,
        /// A piece of the name.
        name: String,
    },
    /// A tool call's id, from the few servers that do not begin with it.
    #[non_exhaustive]
    ToolId {
        /// The call that it belongs to.
        index: usize,
        /// The whole id.
        id: String,
    },
    /// More of a tool call's arguments.
    #[non_exhaustive]
    ToolArguments {
        /// The call that they belong to.
        index: usize,
        /// A piece of JSON text.
        json: String,
    },
    /// The provider has sent all that it will, and stopped for this reason.
    Finished(Finish),
}

/// Why the model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// It had said everything, or met a stop sequence.
    Stop,
    /// It wants its tool calls run.
    ToolUse,
    /// It reached the output limit, so the text is cut short.
    Length,
    /// It declined, or a filter stopped it.
    Refused,
    /// Any other reason, such as a pause or the provider's time limit, so the text may be cut
    /// short. The stream's own events name it.
    Other,
}
