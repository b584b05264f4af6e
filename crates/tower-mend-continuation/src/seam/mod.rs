//! Where a reply's new text begins, if the reply can be proven to go on from the delivered text.
//!
//! A reply is read in three steps: any `<think>` block, the echo with its decoration, and the new text.

mod anchor;
mod decoration;
mod echo;
mod ending;
mod new_text;
mod prefill;
mod talk;
mod text;
mod whitespace;

pub(crate) use self::anchor::{anchor, shortest_anchor, whole_anchor};
use self::echo::{Echo, EchoMatcher, Match};
pub(crate) use self::ending::{Completeness, completeness};
use self::new_text::NewTextCheck;
use self::prefill::PrefillMatcher;
use self::talk::{LOOKAHEAD, TalkCheck, is_stray_remark};
use self::text::{SHORTEST_TAIL, THINK_START, opening, squeezed, without_thinking};
pub(crate) use self::text::{THINK_END, is_thinking};
use self::whitespace::{already_delivered, keeps_indentation, leading, trailing};

/// In bytes. A reply that is still undecided after so much whitespace or punctuation is decided.
const LONGEST_UNDECIDED: usize = 4096;

/// How a reply joins the delivered text. Offsets are into the reply's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fit {
    /// The end of the delivered words that it repeats.
    pub(crate) echo_end: usize,
    /// The start of what the caller has not had.
    pub(crate) new_start: usize,
    pub(crate) addition: AddedText,
}

/// What a reply adds to the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddedText {
    Nothing,
    /// Such as a full stop or a closing fence, which a model also adds to tidy up its echo.
    Punctuation,
    Words,
}

/// Why a reply is not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Misfit {
    /// It does not go on from the delivered text.
    Unproven,
    /// It echoes the text, but what follows may be a repeat or decoration.
    Ambiguous,
}

/// `Ok(None)` while more of the reply is needed.
pub(crate) type Verdict = Result<Option<Fit>, Misfit>;

enum Matcher {
    Replay(EchoMatcher),
    Asked(EchoMatcher),
    Prefill(PrefillMatcher),
}

/// How far the reply's own `<think>` block has been read.
#[derive(Clone, Copy)]
enum Thinking {
    Possible,
    Open {
        searched: usize,
    },
    /// The reply's answer starts here.
    Over(usize),
}

pub(crate) struct Seam {
    /// Without its `<think>` block, if that is closed.
    delivered: String,
    reply: String,
    thinking: Thinking,
    matcher: Matcher,
    /// How much of the reply the matcher has had.
    matched: usize,
    echo: Match,
    check: NewTextCheck,
    /// `None` if the reply is the model's own answer, and not a reply to an instruction of ours.
    talk: Option<TalkCheck>,
    /// How the instruction that the reply answers begins, squeezed.
    instruction: String,
}

impl Seam {
    /// For the answer to the same request again.
    pub(crate) fn replay(delivered: &str) -> Self {
        let text = without_thinking(delivered);
        let matcher = Matcher::Replay(EchoMatcher::whole(text));
        Self::new(delivered, matcher, NewTextCheck::trusting(text))
    }

    pub(crate) fn prefill(delivered: &str) -> Self {
        let matcher = Matcher::Prefill(PrefillMatcher::default());
        Self {
            delivered: delivered.to_owned(),
            ..Self::new(delivered, matcher, NewTextCheck::trusting(delivered))
        }
    }

    /// For the answer to `instruction`, which names `anchor`.
    pub(crate) fn asked(delivered: &str, instruction: &str, anchor: &str) -> Self {
        let text = without_thinking(delivered);
        let check = NewTextCheck::wary(text, instruction, anchor);
        let own_words = instruction.split(anchor).next().unwrap_or_default();
        Self {
            instruction: opening(&squeezed(own_words), SHORTEST_TAIL).to_owned(),
            talk: Some(TalkCheck::new(text)),
            ..Self::new(delivered, Matcher::Asked(EchoMatcher::tail(text)), check)
        }
    }

    fn new(delivered: &str, matcher: Matcher, check: NewTextCheck) -> Self {
        let text = without_thinking(delivered);
        let is_blank = text.trim().is_empty() && !matches!(matcher, Matcher::Prefill(_));
        // Then a `<think>` block in the reply is one that the caller needs.
        let goes_on_thinking = is_thinking(delivered) || delivered.trim().is_empty();
        Self {
            delivered: text.to_owned(),
            reply: String::new(),
            thinking: match goes_on_thinking {
                true => Thinking::Over(0),
                false => Thinking::Possible,
            },
            matcher,
            matched: 0,
            echo: if is_blank {
                Echo::none()
            } else {
                Match::Pending
            },
            check,
            talk: None,
            instruction: String::new(),
        }
    }

    /// Takes more of the reply. It fits only once words follow its echo: enough of them to show
    /// that it goes on with the answer, unless its text `pauses` here.
    pub(crate) fn feed(&mut self, more: &str, pauses: bool) -> Verdict {
        self.reply.push_str(more);
        let Some(start) = self.skip_thinking()? else {
            return Ok(None);
        };
        if self.echo == Match::Pending {
            self.echo = self.find_echo(start);
        }
        let is_overdue = match &self.echo {
            Match::Pending => return Ok(None),
            Match::Absent => return self.rethinks().map(Some).ok_or(Misfit::Unproven),
            Match::Found(echo) => self.reply.len() - start - echo.end > LONGEST_UNDECIDED,
        };
        Ok(match self.read_new_text(start, &self.echo)? {
            Some((fit, false)) if fit.addition == AddedText::Words => {
                let has_enough = self.new_text(fit).trim_start().len() >= LOOKAHEAD;
                match has_enough || pauses || is_overdue || self.talk.is_none() {
                    true => Some(self.without_talk(fit)?),
                    false => None,
                }
            }
            _ if !is_overdue => None,
            Some((fit, _)) if fit.addition != AddedText::Nothing => Some(fit),
            _ => return Err(Misfit::Unproven),
        })
    }

    /// The fit of a reply whose text has stopped, at a tool call or at its end.
    pub(crate) fn settle(&self) -> Result<Fit, Misfit> {
        let start = match self.thinking {
            Thinking::Possible => 0,
            Thinking::Open { .. } => return Err(Misfit::Unproven),
            Thinking::Over(start) => start,
        };
        let echo = match (&self.matcher, &self.echo) {
            (Matcher::Prefill(matcher), Match::Pending) => &matcher.without_echo(),
            (_, echo) => echo,
        };
        let (fit, _) = self.read_new_text(start, echo)?.ok_or(Misfit::Unproven)?;
        self.without_talk(fit)
    }

    /// The fit of a reply that has broken, and where the part of it ends that is certainly new text.
    pub(crate) fn salvage(&self) -> Option<(Fit, usize)> {
        let Thinking::Over(start) = self.thinking else {
            return None;
        };
        let (fit, is_suspect) = self.read_new_text(start, &self.echo).ok()??;
        let certain = self.talk.as_ref()?.before_doubt(self.new_text(fit));
        let fit = self.without_talk(fit).ok().filter(|_| !is_suspect)?;
        let has_words = certain.contains(char::is_alphanumeric);
        has_words.then_some((fit, fit.new_start + certain.len()))
    }

    /// Whether all that the reply has added so far could be the model declining to go on.
    pub(crate) fn adds_only_a_remark(&self, fit: Fit) -> bool {
        self.talk.is_some() && is_stray_remark(&self.delivered, self.new_text(fit))
    }

    fn without_talk(&self, fit: Fit) -> Result<Fit, Misfit> {
        let new_text = self.new_text(fit);
        match self.talk.as_ref().filter(|talk| talk.is_in(new_text)) {
            Some(talk) if talk.has_pattern() => Err(Misfit::Ambiguous),
            Some(_) => Err(Misfit::Unproven),
            None => Ok(fit),
        }
    }

    /// The fit of a reply that is taken to repeat nothing.
    pub(crate) fn unanchored(&self) -> Fit {
        let start = match self.thinking {
            Thinking::Over(start) => start,
            _ => 0,
        };
        let answer = &self.reply[start..];
        let (written, words) = (leading(answer), answer.trim_start());
        let skip = already_delivered(trailing(&self.delivered), written);
        Fit {
            echo_end: start,
            new_start: start + skip.unwrap_or(written.len()),
            addition: match words {
                "" => AddedText::Nothing,
                _ => AddedText::Words,
            },
        }
    }

    /// What the reply repeats, with its decoration.
    pub(crate) fn repeated(&self, fit: Fit) -> &str {
        &self.reply[..fit.new_start]
    }

    /// What the reply adds.
    fn new_text(&self, fit: Fit) -> &str {
        &self.reply[fit.new_start..]
    }

    /// How finished the delivered text looks.
    pub(crate) fn completeness(&self, is_closed: bool) -> Completeness {
        completeness(&self.delivered, is_closed)
    }

    /// Gives where the reply's answer starts, once that is known.
    fn skip_thinking(&mut self) -> Result<Option<usize>, Misfit> {
        if let Thinking::Possible = self.thinking {
            let words = self.reply.trim_start();
            self.thinking = match words.starts_with(THINK_START) {
                // A server that goes on from a prefill does not begin to think again.
                true if matches!(self.matcher, Matcher::Prefill(_)) => {
                    return Err(Misfit::Unproven);
                }
                true => Thinking::Open { searched: 0 },
                false if !THINK_START.starts_with(words) => Thinking::Over(0),
                false if self.reply.len() > LONGEST_UNDECIDED => return Err(Misfit::Unproven),
                false => Thinking::Possible,
            };
        }
        if let Thinking::Open { searched } = self.thinking {
            let unread = &self.reply.as_bytes()[searched..];
            self.thinking = match memchr::memmem::find(unread, THINK_END.as_bytes()) {
                Some(at) => Thinking::Over(searched + at + THINK_END.len()),
                None => Thinking::Open {
                    searched: self.reply.len().saturating_sub(THINK_END.len()),
                },
            };
        }
        Ok(match self.thinking {
            Thinking::Over(start) => Some(start),
            _ => None,
        })
    }

    fn find_echo(&mut self, start: usize) -> Match {
        let unmatched = std::mem::replace(&mut self.matched, self.reply.len()).max(start);
        let (answer, more) = (&self.reply[start..], &self.reply[unmatched..]);
        let found = match &mut self.matcher {
            Matcher::Prefill(matcher) => return matcher.feed(&self.delivered, answer),
            Matcher::Replay(matcher) | Matcher::Asked(matcher) => matcher.feed(answer, more),
        };
        let Match::Found(echo) = &found else {
            return found;
        };
        let (decoration, words) = answer[..echo.end].split_at(echo.start.offset);
        let parrots =
            !self.instruction.is_empty() && squeezed(decoration).contains(&self.instruction);
        if parrots || !keeps_indentation(&self.delivered, words) {
            return Match::Absent;
        }
        if let Matcher::Asked(_) = self.matcher {
            self.check.suspect(&squeezed(words));
        }
        found
    }

    /// The fit so far, and whether more text could still show its new text to be a repeat.
    fn read_new_text(&self, start: usize, echo: &Match) -> Result<Option<(Fit, bool)>, Misfit> {
        let Match::Found(echo) = echo else {
            return Err(Misfit::Unproven);
        };
        if self.delivered.trim().is_empty() {
            return Ok(Some((self.unanchored(), false)));
        }
        let echo_end = start + echo.end;
        let new = self.check.read(echo, &self.reply[echo_end..])?;
        Ok(new.map(|new| {
            let fit = Fit {
                echo_end,
                new_start: echo_end + new.skip,
                addition: new.addition,
            };
            (fit, new.is_suspect)
        }))
    }

    /// After a cut in a `<think>` block, a replay's other reasoning follows what was delivered.
    fn rethinks(&self) -> Option<Fit> {
        let is_replay = matches!(self.matcher, Matcher::Replay(_));
        let thoughts = self.reply.trim_start().strip_prefix(THINK_START)?;
        let start = self.reply.len() - thoughts.len();
        (is_replay && is_thinking(&self.delivered)).then_some(Fit {
            echo_end: start,
            new_start: start,
            addition: AddedText::Words,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAID: &str = "Boil the water. Then add the loose leaves to the po";
    const ECHO: &str = "Then add the loose leaves to the po";

    /// What `reply` adds, which must not depend on how it is divided.
    fn added(seam: impl Fn() -> Seam, reply: &str) -> Result<String, Misfit> {
        let judge = |size: usize| {
            let (mut seam, characters) = (seam(), reply.chars().collect::<Vec<_>>());
            let mut pieces = characters.chunks(size).map(String::from_iter);
            let fit = pieces.find_map(|piece| seam.feed(&piece, false).transpose());
            let fit = fit.unwrap_or_else(|| seam.settle())?;
            Ok(reply[fit.new_start..].to_owned())
        };
        assert_eq!(judge(1), judge(usize::MAX), "{reply:?}");
        judge(7)
    }

    fn asked(reply: &str) -> Result<String, Misfit> {
        added(
            || {
                Seam::asked(
                    SAID,
                    &format!("Please go on from these words:\n{ECHO}"),
                    ECHO,
                )
            },
            reply,
        )
    }

    #[test]
    fn certain_decoration_is_dropped() {
        for (before, after) in [
            ("", ""),
            ("\"", "\""),
            ("“…", "”"),
            ("**", "**"),
            ("I apologize for that. Here is the rest:\n\n", ""),
            ("Sorry! ", ""),
            ("<think>Go on.</think>\n\n", ""),
        ] {
            assert_eq!(
                asked(&format!("{before}{ECHO}{after}t.")).as_deref(),
                Ok("t."),
                "{before}"
            );
        }
    }

    #[test]
    fn doubtful_decoration_and_repeats_are_misfits() {
        for reply in [
            format!("\"{ECHO}t.\""),
            format!("\"{ECHO}\"\n\nt."),
            format!("...{ECHO}...t."),
            format!("{ECHO}\n\nt."),
            format!("{ECHO}\n\n{ECHO}t."),
            format!("{SAID} \"{ECHO}\"t."),
            format!("{ECHO} {SAID}t."),
            format!("Please go on from these words:\n{ECHO}t."),
            format!("Warm the cups. {ECHO}t."),
        ] {
            assert!(asked(&reply).is_err(), "{reply}");
        }
    }

    #[test]
    fn a_second_echo_of_only_opening_marks_is_a_misfit() {
        let seam = || Seam::asked("**", "Please go on from these words:\n**", "**");
        assert!(added(seam, "**\n\n**Tea** is a drink.").is_err());
        let rest = "Tea** is a drink.";
        assert_eq!(added(seam, &format!("**{rest}")).as_deref(), Ok(rest));
    }

    #[test]
    fn a_replay_after_a_cut_in_thinking_thinks_again() {
        let seam = || Seam::replay("<think>They want tea, s");
        let reply = "<think>A drink.</think>Tea.";
        assert_eq!(added(seam, reply).as_deref(), Ok("A drink.</think>Tea."));
    }
}
