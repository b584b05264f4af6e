//! Text as the seam compares it.

/// A tail proves a seam if it has this many bytes that are not whitespace, and occurs only once.
pub(super) const SHORTEST_TAIL: usize = 16;
/// In characters. This much of a text's or a sentence's start tells it from others.
pub(super) const TELLING_OPENING: usize = 24;

pub(super) const SENTENCE_ENDS: [char; 6] = ['.', '!', '?', '。', '！', '？'];

pub(super) const THINK_START: &str = "<think>";
pub(crate) const THINK_END: &str = "</think>";

/// `text` with no whitespace, and with straight quotes.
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

/// At most `most` characters from the start of `text`.
pub(super) fn opening(text: &str, most: usize) -> &str {
    let end = text.char_indices().nth(most);
    end.map_or(text, |(at, _)| &text[..at])
}

/// Whether `text` is inside the `<think>` block that it opens with.
pub(crate) fn is_thinking(text: &str) -> bool {
    text.trim_start().starts_with(THINK_START) && !text.contains(THINK_END)
}

/// `text` without a closed `<think>` block at its start, which is reasoning and never comes twice.
pub(super) fn without_thinking(text: &str) -> &str {
    let inside = text.trim_start().strip_prefix(THINK_START);
    let closed = inside.and_then(|inside| inside.split_once(THINK_END));
    closed.map_or(text, |(_, answer)| answer)
}

pub(super) fn is_fence(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with("```") || line.starts_with("~~~")
}

pub(super) fn is_in_fence(text: &str) -> bool {
    text.lines().filter(|line| is_fence(line)).count() % 2 == 1
}

/// Whether `character` only closes, separates or decorates what came before it.
pub(super) fn is_filler(character: char) -> bool {
    character.is_whitespace()
        || character.is_ascii_punctuation()
        || "‘’“”«»…。，、！？：；）」』".contains(character)
}
