//! The reply to a prefill goes on at once or, on some servers, echoes the prefill first.

use memchr::memmem;

use super::echo::{Echo, Match};
use super::text::squeezed;

/// A prefill shorter than this could come twice by chance.
const SHORTEST_ECHO: usize = 8;
/// A reply that leaves the prefill after this many bytes of it had started the answer again.
const SHORTEST_RESTART: usize = 24;

/// Follows a reply along the delivered text, letter for letter.
#[derive(Default)]
pub(super) struct PrefillMatcher {
    /// The whitespace that the reply starts with.
    leading: usize,
    matched: usize,
}

impl PrefillMatcher {
    pub(super) fn feed(&mut self, delivered: &str, reply: &str) -> Match {
        let words = delivered.trim();
        if self.matched == 0 {
            self.leading = reply.len() - reply[self.leading..].trim_start().len();
        }
        let (leading, rest) = reply.split_at(self.leading);
        // After other whitespace, the delivered text's first line is a row that really comes again.
        if leading != " " && !delivered.starts_with(leading) {
            return Echo::none();
        }
        let ours = &words.as_bytes()[self.matched..];
        let pairs = ours.iter().zip(&rest.as_bytes()[self.matched..]);
        self.matched += pairs.take_while(|(ours, theirs)| ours == theirs).count();
        if self.matched < words.len() {
            return match self.matched == rest.len() {
                true => Match::Pending,
                false => self.without_echo(),
            };
        }
        // Only the whitespace that would have come first tells an echo from a text that says its
        // opening twice.
        let skips_gap = leading.is_empty() && delivered.ends_with(char::is_whitespace);
        if !skips_gap || squeezed(words).len() < SHORTEST_ECHO || repeats_itself(words) {
            return Match::Absent;
        }
        Match::Found(Echo {
            end: self.matched,
            ..Echo::default()
        })
    }

    /// A reply that left the prefill is new text, unless it went far enough to be a restart.
    pub(super) fn without_echo(&self) -> Match {
        if self.matched < SHORTEST_RESTART {
            Echo::none()
        } else {
            Match::Absent
        }
    }
}

fn repeats_itself(text: &str) -> bool {
    let twice = text.repeat(2);
    memmem::find(&twice.as_bytes()[1..], text.as_bytes()) != Some(text.len() - 1)
}
