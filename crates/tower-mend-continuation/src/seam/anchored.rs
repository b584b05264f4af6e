//! A reply that was asked to begin with the delivered text's last words.

use memchr::memmem;

use super::Echo;
use super::text::{
    SHORTEST_ANCHOR, anchor_start, from_word_start, is_fence, is_in_fence, squeezed, unsqueezed_len,
};

/// A lead-in, an ellipsis and a fence opener together are no longer than this.
const LONGEST_PREAMBLE: usize = 300;

/// The words that a model is asked to repeat, or `None` if only the whole text can prove a seam.
pub(crate) fn anchor(delivered: &str) -> Option<&str> {
    let start = anchor_start(&squeezed(delivered))?;
    Some(from_word_start(delivered, unsqueezed_len(delivered, start)))
}

pub(super) struct Anchored {
    /// Both squeezed.
    delivered: String,
    reply: String,
    anchor_start: usize,
    in_fence: bool,
    /// How much of the reply has been searched for the anchor.
    searched: usize,
    /// The reply's length at which to check that it still matches. It doubles, to stay linear.
    next_check: usize,
}

impl Anchored {
    pub(super) fn new(delivered: &str) -> Self {
        let squeezed = squeezed(delivered);
        Self {
            anchor_start: anchor_start(&squeezed).unwrap_or(0),
            delivered: squeezed,
            reply: String::new(),
            in_fence: is_in_fence(delivered),
            searched: 0,
            next_check: LONGEST_PREAMBLE,
        }
    }

    /// `reply` is the whole reply so far, of which `more` is new.
    pub(super) fn feed(&mut self, reply: &str, more: &str) -> Echo {
        self.reply.push_str(&squeezed(more));
        let (delivered, squeezed) = (self.delivered.as_bytes(), self.reply.as_bytes());
        let anchor = &delivered[self.anchor_start..];
        while let Some(found) = squeezed
            .get(self.searched..)
            // A search first goes over the whole anchor, which can be all of the text.
            .filter(|rest| rest.len() >= anchor.len())
            .and_then(|rest| memmem::find(rest, anchor))
        {
            let (at, end) = (self.searched + found, self.searched + found + anchor.len());
            // The anchor is never just searched for: all before it must be delivered text too.
            let begins_with_tail =
                |start: usize| start <= at && delivered.ends_with(&squeezed[start..end]);
            if self.starts(reply).any(begins_with_tail) {
                return Echo::Ends(unsqueezed_len(reply, end));
            }
            self.searched = at + 1;
        }
        self.searched = self
            .searched
            .max((squeezed.len() + 1).saturating_sub(anchor.len()));
        if squeezed.len() > delivered.len() + LONGEST_PREAMBLE {
            return Echo::Wrong;
        }
        if squeezed.len() >= self.next_check {
            self.next_check = squeezed.len() * 2;
            if !self
                .starts(reply)
                .any(|start| memmem::find(delivered, &squeezed[start..]).is_some())
            {
                return Echo::Wrong;
            }
        }
        Echo::Maybe
    }

    /// Whether the reply opens as the delivered text does.
    pub(super) fn restarts(&self) -> bool {
        let opening = &self.delivered.as_bytes()[..self.delivered.len().min(SHORTEST_ANCHOR)];
        self.reply.as_bytes().starts_with(opening)
    }

    /// Where the repeat may begin in the squeezed reply: at once, or after what may be skipped.
    fn starts(&self, reply: &str) -> impl Iterator<Item = usize> {
        let mut rests = vec![reply];
        // A short anchor proves too little to let anything come before it.
        if self.delivered.len() >= SHORTEST_ANCHOR {
            let lead_in = |rest| {
                after_line(rest, |line| {
                    line.trim_end_matches('*').ends_with([':', '：'])
                })
            };
            let fence = |rest| after_line(rest, |line| self.in_fence && is_fence(line));
            let skips: [&dyn Fn(_) -> _; 4] = [&lead_in, &after_ellipsis, &fence, &after_ellipsis];
            for skip in skips {
                rests.extend(rests.clone().into_iter().filter_map(skip));
            }
        }
        let skipped = rests
            .into_iter()
            .map(|rest| squeezed(&reply[..reply.len() - rest.len()]).len());
        skipped.filter(|len| *len <= LONGEST_PREAMBLE)
    }
}

fn after_line(text: &str, is_skipped: impl Fn(&str) -> bool) -> Option<&str> {
    let (line, rest) = text.trim_start().split_once('\n')?;
    is_skipped(line.trim_end()).then_some(rest)
}

fn after_ellipsis(text: &str) -> Option<&str> {
    ["……", "…", "..."]
        .iter()
        .find_map(|dots| text.trim_start().strip_prefix(dots))
}
