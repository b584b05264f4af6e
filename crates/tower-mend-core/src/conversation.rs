//! A conversation that a caller builds turn by turn.

use std::fmt;

use tower_mend_wire::answer::TurnPart;
use tower_mend_wire::{Addition, Dialect, FollowUp, Prefill, ToolResult, ends_with_said, json};

use crate::api::{Answer, Failure, ToolCall};

/// A request's JSON body, which grows by a turn at a time.
///
/// `Display` gives the body. Everything that was in it keeps its bytes, so prompt caches go on
/// working. To change anything else, edit that text and make a new `Conversation` of it.
///
/// ```
/// use tower_mend_core::api::{Answer, Failure};
/// use tower_mend_core::conversation::Conversation;
/// use tower_mend_wire::Dialect;
///
/// fn go_on(conversation: &mut Conversation, answer: &Answer) -> Result<(), Failure> {
///     conversation.push_turn(answer)?;
///     for call in answer.tool_calls() {
///         conversation.push_result(call, "High water is at noon.");
///     }
///     Ok(())
/// }
///
/// let mut conversation = Conversation::new(Dialect::Chat, r#"{"model":"m","messages":[]}"#)?;
/// conversation.push_user("Hi");
/// assert!(conversation.to_string().ends_with(r#"[{"role":"user","content":"Hi"}]}"#));
/// # Ok::<(), Failure>(())
/// ```
#[derive(Clone)]
pub struct Conversation {
    dialect: Dialect,
    body: String,
    /// The calls that the last turn began and the output limit cut. Its history leaves them out.
    unfinished: Vec<ToolCall>,
    /// What to tell the model about them. It must come after the results of the other calls.
    notes: Vec<String>,
}

impl Conversation {
    /// Starts from the body of a request in `dialect`, such as a `serde_json::Value`.
    ///
    /// # Errors
    ///
    /// If `body` is not a JSON object that has the dialect's list of messages.
    pub fn new(dialect: Dialect, body: impl ToString) -> Result<Self, Failure> {
        let body = body.to_string().trim().to_owned();
        let format = dialect.format();
        let is_object = json::Object::parse(&body).is_some();
        if !is_object || format.append(&body, Addition::ToolResults(&[])).is_none() {
            return Err(Failure::invalid(format!(
                "the body is not a JSON object with a conversation in the {} dialect",
                format.name()
            )));
        }
        Ok(Self {
            dialect,
            body,
            unfinished: Vec::new(),
            notes: Vec::new(),
        })
    }

    /// Adds the assistant's [turn](Answer::turn), and names the container that its code ran in.
    /// If the conversation ended with a prefill, the turn goes on from that. The answer to a
    /// request with `Resume` is only the rest of a turn, so the text before it is added too, unless
    /// the conversation already ends with that.
    ///
    /// # Errors
    ///
    /// If the answer is a partial one, or answers a request in another dialect.
    pub fn push_turn(&mut self, answer: &Answer) -> Result<(), Failure> {
        let turn = answer.whole_turn().ok_or_else(|| {
            Failure::invalid("only a whole answer can be added to a conversation")
        })?;
        let dialect = self.dialect.format().name();
        if turn.dialect != dialect {
            return Err(Failure::invalid(format!(
                "the conversation is in the {dialect} dialect, but the answer is in {:?}",
                turn.dialect
            )));
        }
        self.push_notes();
        self.push_earlier_text(&answer.history().earlier_text);
        self.push(Addition::Turn(turn));
        answer
            .unfinished_tool_calls()
            .clone_into(&mut self.unfinished);
        Ok(())
    }

    /// Adds what a tool gave. Each call of the last turn needs a result or an error.
    ///
    /// A built-in tool whose result is not text, such as a screenshot, needs JSON of your own.
    pub fn push_result(&mut self, call: &ToolCall, output: &str) {
        self.push_tool_result(call, output, false);
    }

    /// Tells the model that a tool failed, and why.
    ///
    /// An [unfinished call](Answer::unfinished_tool_calls) is not in the history, so it can have no
    /// result. The model is told of it in a message from the user.
    pub fn push_error(&mut self, call: &ToolCall, error: &str) {
        self.push_tool_result(call, error, true);
    }

    /// Adds a message from the user.
    pub fn push_user(&mut self, text: &str) {
        self.push_notes();
        self.push(Addition::User(text));
    }

    fn push_earlier_text(&mut self, text: &str) {
        let format = self.dialect.format();
        if !text.is_empty() && !ends_with_said(format, &self.body, text) {
            let prefill = FollowUp::Prefill(Prefill::Plain);
            if let Some(body) = format.extend(&self.body, &[TurnPart::text(text)], prefill) {
                self.body = body;
            }
        }
    }

    fn push_notes(&mut self) {
        if !self.notes.is_empty() {
            let notes = std::mem::take(&mut self.notes).join("\n\n");
            self.push(Addition::User(&notes));
        }
    }

    fn push_tool_result(&mut self, call: &ToolCall, output: &str, is_error: bool) {
        if self.unfinished.contains(call) {
            let name = &call.name;
            return self.notes.push(format!(
                "Your call to {name} was cut off, and was not run: {output}"
            ));
        }
        self.push(Addition::ToolResults(&[ToolResult {
            call,
            output,
            is_error,
        }]));
    }

    /// `new` has made sure that there is a conversation to add to.
    fn push(&mut self, addition: Addition<'_>) {
        if let Some(body) = self.dialect.format().append(&self.body, addition) {
            self.body = body;
        }
    }
}

impl fmt::Display for Conversation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.notes.is_empty() {
            return f.write_str(&self.body);
        }
        let mut whole = self.clone();
        whole.push_notes();
        f.write_str(&whole.body)
    }
}

// Leaves out the body, which holds prompts.
crate::opaque_debug!(Conversation, dialect);
