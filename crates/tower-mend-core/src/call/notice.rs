use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tower_mend_wire::answer::Delta;

use super::report::seconds;
use super::{Outcome, Purpose};
use crate::failure::FailureKind;

/// One step of a call, as its observers see it. `Display` gives a line for a terminal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "notice", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Notice {
    /// A request is going upstream.
    #[non_exhaustive]
    Sending {
        /// Its place among the call's requests, from 1.
        attempt: u32,
        /// Why it is sent.
        purpose: Purpose,
    },
    /// A request failed. The call may still recover.
    #[non_exhaustive]
    AttemptFailed {
        /// Its place among the call's requests, from 1.
        attempt: u32,
        /// How it failed.
        kind: FailureKind,
    },
    /// The call is about to wait.
    #[non_exhaustive]
    Waiting {
        /// Who wants the wait.
        reason: WaitReason,
        /// The failure that led to it.
        cause: FailureKind,
        /// How long; in a shared pause or the queue, an estimate.
        #[serde(serialize_with = "seconds")]
        duration: Duration,
    },
    /// The routing closure chose the call's first route.
    #[non_exhaustive]
    Routed {
        /// The route's model.
        model: Option<String>,
    },
    /// The call fell back to another route.
    #[non_exhaustive]
    Switched {
        /// The new route's model.
        model: Option<String>,
        /// The failure of the route before it.
        cause: FailureKind,
        /// Whether that route was passed over untried, because its circuit is open.
        circuit_open: bool,
    },
    /// The call moved to another key of its route.
    #[non_exhaustive]
    SwitchedKey {
        /// The new key's place in the pool, from 1.
        key: usize,
        /// The failure of the key before it.
        cause: FailureKind,
    },
    /// A route was slow to give content, so the next was started beside it.
    #[non_exhaustive]
    Hedged {
        /// The added route's model.
        model: Option<String>,
    },
    /// A route cannot serve this call, and is left out of it.
    #[non_exhaustive]
    PassedOver {
        /// The route's model.
        model: Option<String>,
        /// Why not, in words that are safe to log.
        reason: String,
    },
    /// A translation left parts of the request out.
    #[non_exhaustive]
    Dropped {
        /// Their names.
        fields: Vec<String>,
    },
    /// The answer goes on after a cut.
    #[non_exhaustive]
    Resumed {
        /// How the rest was fetched.
        method: ResumeMethod,
        /// How many bytes of text came before the cut.
        offset: usize,
        /// False if the reply was accepted with no evidence that it fits.
        proven: bool,
    },
    /// A continuation did not fit the delivered text, and was discarded unseen.
    SeamRejected,
    /// Part of a tool call, or of reasoning, that is being held back. Show it, but never act on it.
    #[non_exhaustive]
    Provisional {
        /// A [`Delta::ToolCall`], [`Delta::ToolId`], [`Delta::ToolName`], [`Delta::ToolArguments`] or
        /// [`Delta::Reasoning`].
        delta: Delta,
    },
    /// A held tool call was cut or faulty, and is gone; forget its provisional deltas.
    #[non_exhaustive]
    ToolCallDropped {
        /// The call's place among the answer's calls.
        index: usize,
        /// The tool's name.
        name: String,
    },
    /// A block of reasoning was cut. If it was being held, it is gone; forget its provisional deltas.
    ReasoningCut,
    /// An answer failed validation, and was discarded unseen.
    OutputRejected,
    /// A tool's schema cannot be compiled, so a call to it was passed on unchecked.
    #[non_exhaustive]
    ToolUnchecked {
        /// The tool's name.
        name: String,
    },
    /// The call is over.
    #[non_exhaustive]
    Finished {
        /// How it ended.
        outcome: Outcome,
    },
}

/// Who wants a call to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitReason {
    /// Our own backoff.
    Backoff,
    /// The server, in its answer to this call.
    ServerHint,
    /// The server, in its answer to any call with the same key.
    SharedPause,
    /// The queue, until a rate limit or a limit on open streams has room for the call.
    Queue,
}

/// How the rest of a cut answer was fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ResumeMethod {
    /// The same request was sent again, and replayed whatever text had been delivered.
    Replay,
    /// The model was asked to repeat its last words and go on.
    Ask,
    /// The delivered text was sent as the start of the model's turn.
    Prefill,
    /// The provider sent the rest of the same generation.
    Native,
    /// The model was asked for its whole answer again, starting with the delivered text.
    Rewrite,
    /// The model was told what was wrong with its tool calls, and made them again.
    Correction,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names come from callers and models, so they are escaped.
        let named = |model: &Option<String>| match model {
            Some(model) => model.escape_debug().to_string(),
            None => "another route".to_owned(),
        };
        match self {
            Self::Sending { attempt, .. } => write!(f, "sending request {attempt}"),
            Self::AttemptFailed { attempt, kind } => write!(f, "request {attempt} failed: {kind}"),
            Self::Waiting {
                reason,
                cause,
                duration,
            } => {
                // A call in a shared pause may have sent nothing yet, so it is not retrying.
                let (what, why) = match reason {
                    WaitReason::Backoff => ("retrying in", "backing off"),
                    WaitReason::ServerHint => ("retrying in", "as the server asked"),
                    WaitReason::SharedPause => ("waiting about", "in a shared pause"),
                    WaitReason::Queue => ("waiting about", "for room under the limit"),
                };
                write!(f, "{cause}: {what} {:.1} s, {why}", duration.as_secs_f64())
            }
            Self::Routed { model } => write!(f, "routed to {}", named(model)),
            Self::Switched { model, cause, .. } => {
                write!(f, "{cause}: switched to {}", named(model))
            }
            Self::SwitchedKey { key, cause } => write!(f, "{cause}: switched to key {key}"),
            Self::Hedged { model } => write!(f, "no content yet: also asking {}", named(model)),
            Self::PassedOver { model, reason } => {
                write!(f, "passed over {}: {reason}", named(model))
            }
            Self::Dropped { fields } => {
                let fields = fields.join(", ");
                write!(f, "left out in translation: {}", fields.escape_debug())
            }
            Self::Resumed { offset, proven, .. } => {
                let doubt = if *proven { "" } else { ", unproven" };
                write!(f, "resumed after {offset} bytes of text{doubt}")
            }
            Self::SeamRejected => f.write_str("discarded a continuation that did not fit"),
            Self::Provisional { .. } => f.write_str("holding part of a tool call or of reasoning"),
            Self::ReasoningCut => f.write_str("the reasoning was cut"),
            Self::ToolCallDropped { name, .. } => {
                write!(f, "dropped a call to {}", name.escape_debug())
            }
            Self::ToolUnchecked { name } => {
                write!(f, "the schema of {} cannot be checked", name.escape_debug())
            }
            Self::OutputRejected => f.write_str("discarded an answer that failed validation"),
            Self::Finished { outcome } => write!(f, "finished: {outcome}"),
        }
    }
}
