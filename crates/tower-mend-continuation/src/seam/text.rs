//! What the seam needs to know about text.

use memchr::memmem;

/// An anchor has at least this many bytes that are not whitespace.
pub(super) const SHORTEST_ANCHOR: usize = 24;
/// An anchor has at most this many characters; beyond that, only the whole text will do.
const LONGEST_ANCHOR: usize = 400;

/// `text` as it is compared: with no whitespace, and with straight quotes.
pub(super) fn squeezed(text: &str) -> String {
    text.chars().filter_map(squeeze).collect()
}

fn squeeze(character: char) -> Option<char> {
    match character {
        '‘' | '’' => Some('\''),
        '“' | '”' => Some('"'),
        _ => (!character.is_whitespace()).then_some(character),
    }
}

/// The length of the shortest start of `text` that squeezes to `len` bytes.
pub(super) fn unsqueezed_len(text: &str, len: usize) -> usize {
    let mut squeezed = 0;
    let next = text.char_indices().find(|(_, character)| {
        let is_enough = squeezed >= len;
        squeezed += squeeze(*character).map_or(0, char::len_utf8);
        is_enough
    });
    next.map_or(text.len(), |(at, _)| at)
}

/// Where the anchor starts in `squeezed` text: its shortest long-enough tail that occurs once.
pub(super) fn anchor_start(squeezed: &str) -> Option<usize> {
    let starts = squeezed
        .char_indices()
        .rev()
        .take(LONGEST_ANCHOR)
        .map(|(at, _)| at);
    let starts: Vec<_> = starts
        .filter(|at| squeezed.len() - at >= SHORTEST_ANCHOR)
        .collect();
    let recurs =
        |at: &usize| memmem::find(squeezed.as_bytes(), &squeezed.as_bytes()[*at..]) != Some(*at);
    starts.get(starts.partition_point(recurs)).copied()
}

/// The tail of `text` from `start`, moved back to the start of its word if that is near.
pub(super) fn from_word_start(text: &str, start: usize) -> &str {
    const LONGEST_WORD: usize = 16;
    if text[start..].starts_with(char::is_whitespace) {
        return text[start..].trim();
    }
    let mut before = text[..start].char_indices().rev().take(LONGEST_WORD);
    let space = before.find(|(_, character)| character.is_whitespace());
    text[space.map_or(start, |(at, _)| at)..].trim()
}

/// How much of the whitespace that `reply` starts with was delivered already, as `delivered`.
pub(super) fn repeated_whitespace(mut delivered: &str, reply: &str) -> usize {
    for (at, character) in reply.char_indices() {
        if delivered.is_empty() || !character.is_whitespace() {
            return at;
        }
        delivered = match (delivered.strip_prefix(character), character) {
            (Some(rest), _) => rest,
            // A line break is structure, so a new one is kept; other differences are spacing.
            (None, '\n') => match delivered.split_once('\n') {
                Some((_, rest)) => rest,
                None => return at,
            },
            (None, '\r') if !delivered.contains('\n') => return at,
            (None, _) => delivered,
        };
    }
    reply.len()
}

pub(super) fn is_fence(line: &str) -> bool {
    ["```", "~~~"]
        .iter()
        .any(|fence| line.trim_start().starts_with(fence))
}

pub(super) fn is_in_fence(text: &str) -> bool {
    text.lines().filter(|line| is_fence(line)).count() % 2 == 1
}

/// Whether `text` could well be a whole answer.
pub(super) fn ends_a_sentence(text: &str) -> bool {
    let line = text.trim_end().lines().next_back().unwrap_or_default();
    let line = line.trim_end_matches(['"', '\'', '”', '’', '」', '』', ')', '）', '*', '_']);
    let Some(sentence) = line.strip_suffix(['.', '!', '?', '。', '！', '？']) else {
        return false;
    };
    let is_list_number = sentence.trim().bytes().all(|byte| byte.is_ascii_digit());
    !is_list_number && !sentence.ends_with('.') && !is_in_fence(text)
}
