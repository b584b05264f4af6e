//! Where a reply's new text begins, if the reply can be proven to go on from the delivered text.

mod anchored;
mod text;
mod verbatim;

use self::anchored::Anchored;
pub(crate) use self::anchored::anchor;
use self::text::{SHORTEST_ANCHOR, ends_a_sentence, repeated_whitespace, squeezed};
use self::verbatim::Verbatim;

/// Byte offsets into a reply's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fit {
    /// The end of the delivered words that it repeats.
    pub(crate) echo_end: usize,
    /// The start of what the caller has not had.
    pub(crate) new_start: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// More of the reply is needed.
    Pending,
    Fits(Fit),
    Misfits,
}

/// What is known of the repeat that a reply begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Echo {
    Maybe,
    Ends(usize),
    Wrong,
}

enum Matcher {
    Replay(Verbatim),
    Prefill(Verbatim),
    Ask(Anchored),
}

pub(crate) struct Seam {
    delivered: String,
    /// Where its trailing whitespace starts.
    words_end: usize,
    reply: String,
    matcher: Matcher,
    echo: Echo,
    /// The start of the squeezed text after the echo.
    news: String,
    /// Squeezed pieces of our own instruction, which a small model may go on with.
    parrots: Vec<String>,
}

impl Seam {
    /// For the answer to the same request again.
    pub(crate) fn replay(delivered: &str) -> Self {
        Self::new(delivered, Matcher::Replay(Verbatim::default()))
    }

    pub(crate) fn prefill(delivered: &str) -> Self {
        Self::new(delivered, Matcher::Prefill(Verbatim::default()))
    }

    /// For the answer to `instruction`, which names `anchor`.
    pub(crate) fn ask(delivered: &str, instruction: &str, anchor: &str) -> Self {
        let after_anchor = instruction.rsplit_once(anchor).map(|(_, after)| after);
        let opening = |text: &str| {
            squeezed(text)
                .chars()
                .take(SHORTEST_ANCHOR)
                .collect::<String>()
        };
        let parrots = [instruction].into_iter().chain(after_anchor).map(opening);
        Self {
            parrots: parrots
                .filter(|parrot| parrot.len() >= SHORTEST_ANCHOR / 2)
                .collect(),
            ..Self::new(delivered, Matcher::Ask(Anchored::new(delivered)))
        }
    }

    fn new(delivered: &str, matcher: Matcher) -> Self {
        let words_end = delivered.trim_end().len();
        Self {
            delivered: delivered.to_owned(),
            words_end,
            reply: String::new(),
            matcher,
            echo: if words_end == 0 {
                Echo::Ends(0)
            } else {
                Echo::Maybe
            },
            news: String::new(),
            parrots: Vec::new(),
        }
    }

    /// Takes more of the reply. It fits only once something new follows its echo.
    pub(crate) fn feed(&mut self, more: &str) -> Verdict {
        let mut unread = self.reply.len();
        self.reply.push_str(more);
        if self.echo == Echo::Maybe {
            let words = self.delivered[..self.words_end].trim_start();
            self.echo = match &mut self.matcher {
                Matcher::Replay(verbatim) => verbatim.replay(words, &self.reply),
                Matcher::Prefill(verbatim) => {
                    let indent = &self.delivered[..self.words_end - words.len()];
                    verbatim.prefill(indent, words, &self.reply)
                }
                Matcher::Ask(anchored) => anchored.feed(&self.reply, more),
            };
            unread = 0;
        }
        let echo_end = match self.echo {
            Echo::Maybe => return Verdict::Pending,
            Echo::Wrong => return Verdict::Misfits,
            Echo::Ends(end) => end,
        };
        self.news
            .push_str(&squeezed(&self.reply[unread.max(echo_end)..]));
        if self
            .parrots
            .iter()
            .any(|parrot| self.news.starts_with(parrot))
            || self.joins_two_words(echo_end)
        {
            Verdict::Misfits
        } else if self.news.is_empty()
            || self
                .parrots
                .iter()
                .any(|parrot| parrot.starts_with(&self.news))
        {
            Verdict::Pending
        } else {
            Verdict::Fits(self.fit(echo_end))
        }
    }

    /// The fit of a reply whose text has stopped, at a tool call or at its end.
    pub(crate) fn settle(&self) -> Option<Fit> {
        let echo = match (&self.matcher, self.echo) {
            (Matcher::Prefill(verbatim), Echo::Maybe) => verbatim.not_an_echo(),
            (_, echo) => echo,
        };
        match echo {
            Echo::Ends(end) => Some(self.fit(end)),
            Echo::Maybe | Echo::Wrong => None,
        }
    }

    /// The fit of a reply that is taken to repeat nothing.
    pub(crate) fn unanchored(&self) -> Fit {
        self.fit(0)
    }

    pub(crate) fn reply_is_blank(&self) -> bool {
        self.reply.trim_start().is_empty()
    }

    /// Whether anything but whitespace follows the echo.
    pub(crate) fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    /// Whether the reply opens as the delivered text does.
    pub(crate) fn restarts(&self) -> bool {
        matches!(&self.matcher, Matcher::Ask(anchored) if anchored.restarts())
    }

    /// Whether the delivered text could well be a whole answer.
    pub(crate) fn could_be_whole(&self) -> bool {
        ends_a_sentence(&self.delivered)
    }

    /// "The " is no part of "There": with little to go by, the whitespace must be replayed too.
    fn joins_two_words(&self, echo_end: usize) -> bool {
        let is_strict = matches!(self.matcher, Matcher::Replay(_)) || echo_end < SHORTEST_ANCHOR;
        let had_space = echo_end > 0 && self.words_end < self.delivered.len();
        is_strict
            && had_space
            && self.reply[echo_end..].starts_with(|next: char| !next.is_whitespace())
    }

    fn fit(&self, echo_end: usize) -> Fit {
        let whitespace =
            repeated_whitespace(&self.delivered[self.words_end..], &self.reply[echo_end..]);
        Fit {
            echo_end,
            new_start: echo_end + whitespace,
        }
    }
}
