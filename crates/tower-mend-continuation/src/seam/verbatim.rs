//! A reply that may begin with all of the delivered text, letter for letter.

use memchr::memmem;

use super::Echo;
use super::text::{SHORTEST_ANCHOR, squeezed};

/// A prefill shorter than this could come twice by chance.
const SHORTEST_ECHO: usize = 8;

/// Follows a reply along the delivered text, without the whitespace around either.
#[derive(Default)]
pub(super) struct Verbatim {
    /// The whitespace that the reply starts with.
    leading: usize,
    matched: usize,
}

impl Verbatim {
    /// For the answer to the same request, which must replay what was delivered.
    pub(super) fn replay(&mut self, delivered: &str, reply: &str) -> Echo {
        if self.matched == 0 {
            self.leading = reply.len() - reply[self.leading..].trim_start().len();
        }
        let (delivered, reply) = (delivered.as_bytes(), &reply.as_bytes()[self.leading..]);
        let pairs = delivered[self.matched..].iter().zip(&reply[self.matched..]);
        self.matched += pairs.take_while(|(ours, theirs)| ours == theirs).count();
        if self.matched == delivered.len() {
            Echo::Ends(self.leading + self.matched)
        } else if self.matched == reply.len() {
            Echo::Maybe
        } else {
            Echo::Wrong
        }
    }

    /// For the answer to a prefill, which goes on at once or, on some servers, echoes it first.
    /// `indent` is the whitespace that the prefill had before `delivered`.
    pub(super) fn prefill(&mut self, indent: &str, delivered: &str, reply: &str) -> Echo {
        let echo = self.replay(delivered, reply);
        let leading = &reply[..self.leading];
        // After other whitespace, the delivered text's first line is a row that really comes again.
        if leading != " " && !indent.starts_with(leading) {
            return Echo::Ends(0);
        }
        let is_ambiguous = || {
            !leading.is_empty()
                || squeezed(delivered).len() < SHORTEST_ECHO
                || repeats_itself(delivered)
        };
        match echo {
            Echo::Ends(_) if is_ambiguous() => Echo::Wrong,
            Echo::Wrong => self.not_an_echo(),
            echo => echo,
        }
    }

    /// A reply that left the prefill is new text, unless it went far enough to be a restart.
    pub(super) fn not_an_echo(&self) -> Echo {
        if self.matched < SHORTEST_ANCHOR {
            Echo::Ends(0)
        } else {
            Echo::Wrong
        }
    }
}

fn repeats_itself(text: &str) -> bool {
    let twice = text.repeat(2);
    memmem::find(&twice.as_bytes()[1..], text.as_bytes()) != Some(text.len() - 1)
}
