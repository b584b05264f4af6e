//! What a joined reply must have before its finish reason is passed on.

use tower_mend_core::api::{Delta, Event, Finish};
use tower_mend_wire::event::Marks;

use crate::error::ReplyError;
use crate::seam::THINK_END;

#[derive(Default)]
pub(crate) struct Requirements {
    /// Anything at all, since the cut showed that there is an answer.
    pub(crate) content: bool,
    /// A tool call, in place of one that was dropped or is forced.
    pub(crate) call: bool,
    /// The end of the delivered text's `<think>` block. Holds what may be the start of that tag.
    pub(crate) think_end: Option<String>,
    /// A finish other than the output limit, since its echo used tokens that were meant for new text.
    pub(crate) tokens: bool,
    /// The reply must run no code, since the files that earlier code left are gone.
    pub(crate) no_sandbox: bool,
    pub(crate) has_finished: bool,
}

impl Requirements {
    /// Follows the reply's next event, and fails if that would end the answer too soon.
    pub(crate) fn check(&mut self, event: &Event) -> Result<(), ReplyError> {
        self.content &= !event.marks().contains(Marks::CONTENT);
        let ends_bare = event.marks().contains(Marks::LAST) && !self.has_finished;
        let mut finish = ends_bare.then_some(Finish::Stop);
        for delta in event.deltas() {
            match delta {
                Delta::ToolCall { .. } => self.call = false,
                Delta::Finished(reason) => finish = Some(reason),
                Delta::Text(text) => {
                    let last = self.think_end.take();
                    self.think_end = last.and_then(|last| awaited_think_end(&(last + &text)));
                }
                _ => {}
            }
        }
        self.has_finished |= finish.is_some();
        let text_ended = match finish {
            Some(Finish::Stop) if self.content || self.think_end.is_some() => false,
            Some(Finish::Stop) if self.call => true,
            Some(Finish::Length) if self.tokens => false,
            _ => return Ok(()),
        };
        Err(ReplyError::Unfinished { text_ended })
    }
}

/// `None` if `text` closes the `<think>` block, and otherwise what may be the start of that tag.
fn awaited_think_end(text: &str) -> Option<String> {
    let tag = text.rfind('<').map_or("", |at| &text[at..]);
    (!text.contains(THINK_END)).then(|| tag.chars().take(THINK_END.len()).collect())
}
