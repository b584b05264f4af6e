//! What a stream's finish reasons are worth.
//!
//! Some relays put one on every chunk, so one proves the end only if the same stream has shown
//! that its server leaves them out until then.

use crate::answer::Finish;

#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// The latest finish reason.
    pub(super) finish: Option<Finish>,
    /// Whether that reason passes for the end of a whole answer.
    pub(super) claims_whole: bool,
    pub(super) had_content: bool,
    had_content_without_finish: bool,
    /// Whether the stream has shown that its finish reasons end nothing: content has followed one.
    pub(super) finishes_early: bool,
    /// Whether content has come since the latest finish reason.
    pub(super) ends_unfinished: bool,
    /// Whether the stream's terminator stood in for a finish reason.
    pub(super) finish_is_implied: bool,
    /// Whether an unknown event, which could be an error, has come since the last content.
    pub(super) ends_with_unknown: bool,
}

impl Evidence {
    /// Notes an event that is not a keep-alive.
    pub(super) fn note(&mut self, has_content: bool, finish: Option<Finish>, is_unknown: bool) {
        self.finishes_early |= has_content && self.finish.is_some();
        self.had_content_without_finish |= has_content && finish.is_none();
        self.ends_unfinished = finish.is_none() && (self.ends_unfinished || has_content);
        self.had_content |= has_content;
        self.ends_with_unknown = is_unknown || (self.ends_with_unknown && !has_content);
        self.finish = finish.or(self.finish);
    }

    /// The finish reason that the provider gave itself.
    pub(super) fn stated_finish(&self) -> Option<Finish> {
        self.finish.filter(|_| !self.finish_is_implied)
    }

    /// Whether the answer is whole even if the connection breaks now. A relay that finishes every
    /// chunk does not do so with a limit or a refusal, so those are believed.
    pub(super) fn proves_the_end(&self) -> bool {
        !self.claims_whole || (self.had_content_without_finish && !self.finishes_early)
    }
}
