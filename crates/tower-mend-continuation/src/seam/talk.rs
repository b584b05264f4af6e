//! Finds a reply that repeats the delivered words and then does not go on: it talks about the cut,
//! or says again what the answer has said.

use std::collections::HashSet;

use super::text::{
    SENTENCE_ENDS, SHORTEST_TAIL, TELLING_OPENING, is_fence, is_in_fence, opening, squeezed,
};

/// In bytes. A model may finish its sentence or close its code before it talks, so this much of
/// the new text is read before any of it is delivered.
pub(super) const LOOKAHEAD: usize = 200;
/// In bytes. A shorter sentence may well come twice.
const SHORTEST_REPEAT: usize = 24;
/// In bytes. Two different sentences may well share a shorter start.
const SHORTEST_REPEATED_START: usize = 40;
/// In bytes. A model that declines to go on says so in less.
const LONGEST_REMARK: usize = 120;
/// In bytes. Any two texts share some shorter words.
const SHORTEST_STEM: usize = 5;

/// In lower case. These are about the cut wherever they stand.
const PHRASES: &[&str] = &[
    "answer is already",
    "answer is complete",
    "answer was already",
    "answer was cut off",
    "beginning of my answer",
    "beginning of the answer",
    "beginning of your answer",
    "continue the response",
    "continue this response",
    "nothing else to add",
    "nothing further to add",
    "nothing more to add",
    "response is already",
    "response is complete",
    "response was cut off",
    "rest of my answer",
    "rest of my response",
    "rest of the answer",
    "rest of the response",
    "rest of your answer",
    "the whole answer",
    "where i left off",
    "where we left off",
    "word for word",
];
/// In lower case. These are about the cut when a sentence begins with them.
const OPENERS: &[&str] = &[
    "apologies",
    "as an ai",
    "continuation:",
    "continued)",
    "continued:",
    "continuing from",
    "continuing:",
    "here is the complete",
    "here is the continuation",
    "here is the remain",
    "here is the rest",
    "here's the complete",
    "here's the continuation",
    "here's the remain",
    "here's the rest",
    "i am not able to",
    "i am sorry",
    "i am unable to",
    "i apologi",
    "i can't assist",
    "i can't continue",
    "i can't help with",
    "i can't provide",
    "i cannot assist",
    "i cannot continue",
    "i cannot help with",
    "i cannot provide",
    "i won't be able to",
    "i'm not able to",
    "i'm sorry",
    "i'm unable to",
    "my apologies",
    "sorry,",
    "unfortunately, i can",
    "以下是剩余",
    "对不起",
    "很抱歉",
    "抱歉",
];

/// Squeezed and in lower case.
const ASSENTS: [&str; 5] = ["certainly,", "ofcourse,", "ok,", "okay,", "sure,"];

/// What new text must not begin with. All strings are squeezed and in lower case.
pub(super) struct TalkCheck {
    /// The phrases and openers that the delivered text does not use itself.
    phrases: Vec<String>,
    openers: Vec<String>,
    /// The openers that it does use.
    own_openers: Vec<String>,
    /// The delivered prose, if it has no refrain.
    sentences: HashSet<String>,
    in_fence: bool,
}

impl TalkCheck {
    pub(super) fn new(delivered: &str) -> Self {
        let text = folded(delivered);
        let by_use = |words: &[&str]| -> (Vec<String>, Vec<String>) {
            let words = words.iter().map(|words| folded(words));
            words.partition(|words| text.contains(words))
        };
        let ((_, phrases), (own_openers, mut openers)) = (by_use(PHRASES), by_use(OPENERS));
        openers.extend(answer_openings(delivered));
        let mut sentences = HashSet::new();
        if !prose(delivered, false).all(|sentence| sentences.insert(sentence)) {
            sentences.clear();
        }
        Self {
            phrases,
            openers,
            own_openers,
            sentences,
            in_fence: is_in_fence(delivered),
        }
    }

    /// Whether the start of `new_text` is talk or a repeat.
    pub(super) fn is_in(&self, new_text: &str) -> bool {
        let new_text = new_text.trim_start();
        let mut ends = (0..=LOOKAHEAD.min(new_text.len())).rev();
        let window = ends.find_map(|end| new_text.get(..end)).unwrap_or_default();
        // A fence that names a language opens a block, which cannot be inside another.
        let fence = window.lines().find(|line| is_fence(line));
        let reopens = fence.is_some_and(|line| line.contains(char::is_alphabetic));
        let (text, sentences) = (folded(window), Vec::from_iter(prose(window, self.in_fence)));
        self.phrases.iter().any(|words| text.contains(words))
            || sentence_starts(window).any(|rest| self.opens(&undecorated(rest)))
            || sentences.iter().any(|it| self.sentences.contains(it))
            || sentences.last().is_some_and(|it| self.begins_again(it))
            || (self.in_fence && reopens)
    }

    /// An assent shows nothing, nor does an apology that the answer has made itself. But talk may
    /// follow either, at once or in the next clause.
    fn opens(&self, sentence: &str) -> bool {
        let opens = |rest: &str| self.openers.iter().any(|words| rest.starts_with(words));
        let lead_ins = self.own_openers.iter().map(String::as_str).chain(ASSENTS);
        let after = lead_ins.filter_map(|words| sentence.strip_prefix(words));
        let mut clauses = after.flat_map(|rest| rest.splitn(2, ','));
        opens(sentence) || clauses.any(|clause| opens(clause.trim_start_matches("but")))
    }

    /// Whether the delivered text is rows, code or refrains, whose rest can look like its start.
    pub(super) fn has_pattern(&self) -> bool {
        self.sentences.is_empty()
    }

    /// Whether a sentence of which only the `start` has been read is a delivered one. If several begin
    /// so, the text follows a pattern, and this is the next in it.
    fn begins_again(&self, start: &str) -> bool {
        let same = self.sentences.iter().filter(|said| said.starts_with(start));
        start.len() >= SHORTEST_REPEATED_START && same.count() == 1
    }

    /// `new_text` without a last few words that more could show to be talk or a restart.
    pub(super) fn before_doubt<'a>(&self, new_text: &'a str) -> &'a str {
        let is_doubtful = |rest: &&str| {
            let rest = undecorated(rest);
            self.openers.iter().any(|words| words.starts_with(&rest))
        };
        let doubtful = sentence_starts(new_text).find(is_doubtful);
        &new_text[..new_text.len() - doubtful.map_or(0, str::len)]
    }
}

fn folded(text: &str) -> String {
    squeezed(text).to_lowercase()
}

fn undecorated(text: &str) -> String {
    folded(text.trim_start_matches([' ', '\t', '*', '_', '(', '[', '#', '>']))
}

/// How the answer begins: with its first line of words, and with all its first few lines, since a
/// heading, a list item or a fence is too short to tell by.
fn answer_openings(delivered: &str) -> impl Iterator<Item = String> {
    let starts = || sentence_starts(delivered).map(|rest| opening(rest, LOOKAHEAD / 2));
    let lines = starts().filter(|rest| !is_fence(rest));
    let lines = lines.filter_map(|rest| rest.lines().next());
    [telling_opening(lines), telling_opening(starts())]
        .into_iter()
        .flatten()
}

/// As much of the first of `starts` as tells it from the others.
fn telling_opening<'a>(starts: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut starts = starts.map(undecorated);
    let first = starts.find(|start| !start.is_empty())?;
    let shared = |other: String| {
        let pairs = first.chars().zip(other.chars());
        pairs.take_while(|(ours, theirs)| ours == theirs).count()
    };
    let telling = starts.map(shared).max().map_or(0, |shared| shared + 1);
    let words = opening(&first, telling.max(TELLING_OPENING));
    (words.len() >= SHORTEST_TAIL && words.chars().count() >= telling).then(|| words.to_owned())
}

/// Whether `new_text` is a short remark that follows a whole sentence and has no word in common
/// with the `delivered` text. If a reply ends there, that is how a model declines to go on, in
/// whatever words or language. It can also be the answer's true last sentence.
pub(super) fn is_stray_remark(delivered: &str, new_text: &str) -> bool {
    let (said, remark) = (delivered.trim_end(), new_text.trim());
    let follows_sentence = said.ends_with(SENTENCE_ENDS) && !is_in_fence(said);
    let is_prose = remark.starts_with(|c: char| c.is_alphabetic() || "([（".contains(c));
    let is_set_apart = said.len() < delivered.len()
        || !said.is_ascii()
        || new_text.starts_with(char::is_whitespace);
    if !follows_sentence || !is_prose || !is_set_apart || remark.len() > LONGEST_REMARK {
        return false;
    }
    let (said, remark) = (said.to_lowercase(), remark.to_lowercase());
    // Stems and not whole words, for languages that inflect them or write no spaces.
    let words = remark.split(|c: char| !c.is_alphanumeric());
    let mut stems = words.flat_map(|word| {
        word.char_indices().filter_map(move |(at, _)| {
            (at + SHORTEST_STEM..=word.len()).find_map(|end| word.get(at..end))
        })
    });
    !stems.any(|stem| said.contains(stem))
}

/// `text` from the start of each of its lines and sentences on.
fn sentence_starts(text: &str) -> impl Iterator<Item = &str> {
    let ends = text.match_indices(['\n', '.', '!', '?', ':', '。', '！', '？', '：']);
    let rests = ends.filter_map(|(at, mark)| {
        let rest = &text[at + mark.len()..];
        (mark == "\n" || !mark.is_ascii() || rest.starts_with(' ')).then_some(rest)
    });
    let starts = [text].into_iter().chain(rests);
    starts.filter(|rest| !rest.starts_with(['\r', '\n']))
}

/// The longer sentences of `text` that are outside code and tables, where lines do repeat.
fn prose(text: &str, mut in_fence: bool) -> impl Iterator<Item = String> {
    let lines = text.lines().filter(move |line| {
        in_fence ^= is_fence(line);
        !in_fence && !line.starts_with(['\t', ' ']) && !line.contains(['|', '{', '=', ';'])
    });
    let sentences = lines.flat_map(|line| line.split_inclusive(['.', '!', '?', '。']));
    sentences
        .map(undecorated)
        .filter(|sentence| sentence.len() >= SHORTEST_REPEAT)
}
