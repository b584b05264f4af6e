//! An answer in terms that every dialect shares.

mod builder;
mod delta;
mod loops;
mod turn;
mod usage;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use self::builder::AnswerBuilder;
pub use self::delta::{Delta, Finish};
pub use self::loops::LoopDetector;
use self::turn::KeptTurn;
pub use self::turn::WholeTurn;
pub use self::usage::Usage;

/// A collected answer or, in a `Failure`, the part that was delivered.
///
/// It can be stored with serde, and every later release reads it back. Equality leaves out the
/// [turn](Self::turn), whose ids and signatures differ from one generation to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    version: Version,
    text: String,
    #[serde(default)]
    reasoning: String,
    #[serde(default)]
    refusal: String,
    #[serde(default)]
    tool_calls: Vec<ToolCall>,
    #[serde(default)]
    unfinished_tool_calls: Vec<ToolCall>,
    #[serde(default)]
    finish: Option<Finish>,
    #[serde(default)]
    history: ResumeState,
    #[serde(default, skip_serializing_if = "KeptTurn::is_absent")]
    turn: KeptTurn,
}

impl Answer {
    /// The visible text, all blocks joined.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The reasoning that the provider showed.
    pub fn reasoning(&self) -> &str {
        &self.reasoning
    }

    /// The model's refusal, where the dialect keeps it apart from the text.
    pub fn refusal(&self) -> Option<&str> {
        Some(self.refusal.as_str()).filter(|refusal| !refusal.is_empty())
    }

    /// The tool calls whose arguments are complete.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.tool_calls
    }

    /// The tool calls that a cut or the output limit left unfinished. Never run these.
    pub fn unfinished_tool_calls(&self) -> &[ToolCall] {
        &self.unfinished_tool_calls
    }

    /// Why the model stopped; `None` for an answer that was cut.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// The assistant's turn, as a JSON array of what the next request's `messages`, `input` or
    /// `contents` goes on with. `Conversation::push_turn` adds it for you.
    ///
    /// It is in the request's dialect, whichever provider answered, with its blocks in order and
    /// their signatures and citations. It leaves out what a provider would refuse: unfinished
    /// tool calls, blank blocks, and reasoning that a cut left without its signature. A
    /// `Failure`'s partial answer has none.
    pub fn turn(&self) -> Option<&str> {
        Some(&self.turn.0.as_ref()?.messages)
    }
}

/// A call to one of the caller's tools.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The provider's id for the call; empty where it gives none.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments, as the JSON text that the model wrote.
    pub arguments: String,
}

/// What a partial answer keeps so that another process can continue it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResumeState {
    /// The dialect that the native parts of `turn` are in.
    pub dialect: String,
    /// The assistant's turn; empty when the text is all of it.
    pub turn: Vec<TurnPart>,
    /// Whether the last text was known to be over.
    pub text_ended: bool,
    /// Whether the provider ran a tool that may have changed something.
    pub side_effects: bool,
    /// Whether it was running such a tool at the cut, so that the turn does not show it.
    pub tool_in_doubt: bool,
    /// Whether a call to the caller's tools had begun after the text, and was dropped at the cut.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub call_dropped: bool,
    /// The text before this answer's own, if it is the rest that a `Resume` asked for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub earlier_text: String,
}

/// A piece of an assistant's turn, as it is sent back to the provider.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnPart {
    /// Visible text.
    Text {
        /// The text.
        text: String,
        /// The dialect's label for this text, which it wants back.
        label: Option<String>,
    },
    /// A complete block in the dialect's own JSON.
    Native(String),
}

impl TurnPart {
    /// Text with no label.
    pub fn text(text: impl Into<String>) -> Self {
        let text = text.into();
        Self::Text { text, label: None }
    }
}

/// What the layers need, and users do not.
#[doc(hidden)]
impl Answer {
    /// What is needed to continue the answer.
    pub fn history(&self) -> &ResumeState {
        &self.history
    }

    /// What is needed to continue the answer, to change.
    pub fn history_mut(&mut self) -> &mut ResumeState {
        &mut self.history
    }

    /// The turn of an answer that ended well.
    pub fn whole_turn(&self) -> Option<&WholeTurn> {
        self.turn.0.as_deref()
    }

    /// Gives the answer its turn.
    pub(crate) fn set_whole_turn(&mut self, turn: WholeTurn) {
        self.turn = KeptTurn(Some(Box::new(turn)));
    }

    /// Puts an `earlier` partial answer in front of this one, which went on from it.
    pub fn prepend(&mut self, earlier: &Answer) {
        let (history, before) = (&mut self.history, &earlier.history);
        let mut turn = before.turn.clone();
        if turn.is_empty() || before.dialect != history.dialect {
            turn = vec![TurnPart::text(&earlier.text)];
        }
        for part in history.turn.drain(..) {
            match (turn.last_mut(), part) {
                (Some(TurnPart::Text { text, .. }), TurnPart::Text { text: more, .. }) => {
                    text.push_str(&more)
                }
                (_, part) => turn.push(part),
            }
        }
        history.turn = turn;
        history.text_ended |= before.text_ended && self.text.is_empty();
        history.side_effects |= before.side_effects;
        history.call_dropped |= before.call_dropped;
        self.text.insert_str(0, &earlier.text);
        self.reasoning.insert_str(0, &earlier.reasoning);
    }
}

/// The stored format's version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Version;

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(1)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            1 => Ok(Self),
            other => Err(de::Error::custom(format_args!(
                "the answer is stored in format version {other}; this release reads version 1"
            ))),
        }
    }
}
