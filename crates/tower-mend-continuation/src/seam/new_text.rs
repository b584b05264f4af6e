//! What follows the echo: where the new text starts, and whether it is certainly new text.

use super::decoration::ELLIPSES;
use super::echo::Echo;
use super::ending::{Completeness, completeness};
use super::text::{
    SHORTEST_TAIL, TELLING_OPENING, is_fence, is_filler, is_in_fence, opening, squeezed,
};
use super::whitespace::{already_delivered, leading, trailing};
use super::{AddedText, Misfit};

/// In characters. How much of a repeat is compared before it is taken for one.
const LONGEST_REPEAT: usize = 400;
const APOLOGIES: [&str; 4] = ["Iapologi", "I'msorry", "Iamsorry", "Myapologies"];

/// Judges the text after one echo.
pub(super) struct NewTextCheck {
    /// The whitespace that the delivered text ends with.
    gap: String,
    in_fence: bool,
    ends_mid_line: bool,
    /// Whether that line is a sentence, where no paragraph can end.
    ends_mid_sentence: bool,
    /// Whether that line is a row of a table, which a blank line would end.
    ends_in_row: bool,
    /// Squeezed openings that would be the model talking to us, or saying something twice.
    suspects: Vec<String>,
}

/// The text after an echo, as far as it has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NewText {
    /// How many bytes of it the caller does not get.
    pub(super) skip: usize,
    pub(super) addition: AddedText,
    /// Whether more of it could still show it to be a repeat.
    pub(super) is_suspect: bool,
}

impl NewTextCheck {
    /// For a reply that is the model's own answer, which is taken as it is.
    pub(super) fn trusting(delivered: &str) -> Self {
        Self {
            gap: trailing(delivered).to_owned(),
            in_fence: false,
            ends_mid_line: false,
            ends_mid_sentence: false,
            ends_in_row: false,
            suspects: Vec::new(),
        }
    }

    /// For a reply to an `instruction` of ours that names `anchor`.
    pub(super) fn wary(delivered: &str, instruction: &str, anchor: &str) -> Self {
        let (text, in_fence) = (squeezed(delivered), is_in_fence(delivered));
        let mut check = Self {
            in_fence,
            ends_mid_line: completeness(delivered, false) < Completeness::LeadsIn,
            ends_mid_sentence: !in_fence && ends_mid_sentence(delivered),
            ends_in_row: delivered.trim_end().ends_with('|'),
            suspects: ELLIPSES.map(str::to_owned).into(),
            ..Self::trusting(delivered)
        };
        let after_anchor = instruction.rsplit_once(anchor).map(|(_, after)| after);
        for ours in [instruction].into_iter().chain(after_anchor).map(squeezed) {
            if ours.len() >= SHORTEST_TAIL {
                check.suspect(opening(&ours, TELLING_OPENING));
            }
        }
        let start = opening(&text, TELLING_OPENING);
        if text.matches(start).count() == 1 {
            check.suspect(start);
        }
        check.suspect(&squeezed(anchor));
        // "I" is also how an apology begins.
        let apologies = APOLOGIES
            .iter()
            .filter_map(|words| words.strip_prefix(&text));
        apologies.for_each(|rest| check.suspect(rest));
        check
    }

    /// Doubts new text that begins with the squeezed `words`.
    pub(super) fn suspect(&mut self, words: &str) {
        // A text that was cut after its opening marks has nothing else to be known by.
        let bare = Some(undecorated(words)).filter(|bare| !bare.is_empty());
        let words = opening(bare.unwrap_or(words), LONGEST_REPEAT);
        self.suspects
            .extend((!words.is_empty()).then(|| words.to_owned()));
    }

    /// `None` while it is too early to say where the new text starts.
    pub(super) fn read(&self, echo: &Echo, after: &str) -> Result<Option<NewText>, Misfit> {
        let words = after.trim_start();
        let closer_in = |closers: &[&str]| {
            let mut closers = closers.iter();
            closers.find_map(|closer| words.starts_with(closer).then_some(closer.len()))
        };
        let (mut gap, mut skip) = (&*self.gap, 0);
        if !echo.start.closers.is_empty() {
            // Without its closing mark here, the decoration would end inside the answer.
            let Some(closer) = closer_in(echo.start.closers) else {
                let may_close = echo.start.closers.iter().any(|it| it.starts_with(words));
                return may_close.then_some(None).ok_or(Misfit::Unproven);
            };
            gap = gap.strip_prefix(leading(after)).ok_or(Misfit::Unproven)?;
            skip = leading(after).len() + closer;
            if self.ends_mid_line && leading(&after[skip..]).contains('\n') && !gap.contains('\n') {
                return Err(Misfit::Ambiguous);
            }
        } else if closer_in(echo.rival_closers).is_some() {
            return Err(Misfit::Ambiguous);
        }
        let (written, words) = (leading(&after[skip..]), after[skip..].trim_start());
        let addition = match words {
            "" => AddedText::Nothing,
            _ if words.chars().all(is_filler) => AddedText::Punctuation,
            _ => AddedText::Words,
        };
        skip += match already_delivered(gap, written) {
            Some(len) => len,
            None if addition == AddedText::Nothing => written.len(),
            None => return Err(Misfit::Unproven),
        };
        // The model has set its echo apart, as our instruction does, and then gone on.
        let is_set_apart = written.matches('\n').count() > 1
            && words.starts_with(|c: char| c.is_lowercase() || c.is_ascii_digit());
        let splits_table = self.ends_in_row
            && words.lines().next().is_some_and(|line| line.contains('|'))
            && written.matches('\n').count() > gap.matches('\n').count().max(1);
        if (self.ends_mid_sentence && is_set_apart) || splits_table {
            return Err(Misfit::Ambiguous);
        }
        let is_suspect = self.could_be_repeat(words)?;
        if self.in_fence && is_fence(words) && addition == AddedText::Words {
            // The model fenced its echo by itself, or is opening the fence again.
            let line = words.lines().next().unwrap_or_default();
            if echo.start.reopens_fence || !line.chars().all(is_filler) {
                return Err(Misfit::Ambiguous);
            }
        }
        Ok(Some(NewText {
            skip,
            addition,
            is_suspect,
        }))
    }

    fn could_be_repeat(&self, words: &str) -> Result<bool, Misfit> {
        let new = squeezed(words);
        let readings = [&*new, undecorated(&new)];
        let any = |is_like: fn(&str, &str) -> bool| {
            let mut suspects = self.suspects.iter();
            suspects.any(|words| readings.iter().any(|new| is_like(new, words)))
        };
        match any(|new, words| new.starts_with(words)) {
            true => Err(Misfit::Ambiguous),
            false => Ok(any(|new, words| words.starts_with(new))),
        }
    }
}

fn ends_mid_sentence(text: &str) -> bool {
    let line = text.rsplit('\n').next().unwrap_or_default();
    line.starts_with(char::is_alphabetic)
        && line.trim_end().ends_with(char::is_alphanumeric)
        && line.split_whitespace().count() > 3
        && !line.contains(['=', '(', '{', '[', ';', '_'])
}

fn undecorated(squeezed: &str) -> &str {
    squeezed.trim_start_matches(['"', '\'', '*', '`'])
}
