//! Whether a text could end where it does.

use super::text::{SENTENCE_ENDS, is_fence, is_in_fence, is_thinking, without_thinking};

/// How finished a text looks, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Completeness {
    /// A fence, JSON, a bracket, a list item or a `<think>` block is open.
    Open,
    /// It stops in the middle of a line.
    MidLine,
    /// It announces something, such as a tool call.
    LeadsIn,
    /// A whole answer could end so.
    Whole,
}

/// `is_closed` says that the provider ended the text's block there, and not a cut.
pub(crate) fn completeness(text: &str, is_closed: bool) -> Completeness {
    let (is_thinking, text) = (is_thinking(text), without_thinking(text));
    let words = text.trim_end();
    let line = words.lines().next_back().unwrap_or_default().trim_start();
    let item = list_item(line);
    if is_thinking || is_in_fence(text) || has_open_brackets(words) || item == Some("") {
        return Completeness::Open;
    }
    let is_line_over = is_closed || text[words.len()..].contains('\n');
    let ends_structure = match words.trim_start().starts_with(['{', '[']) {
        true => words.ends_with(['}', ']']),
        false => is_fence(line) && !has_unfinished_code(words),
    };
    let is_row = item.is_some() || (line.starts_with('|') && line.ends_with('|'));
    let line = line.trim_end_matches(['"', '\'', '”', '’', '」', '』', ')', '）', '*', '_']);
    if line.ends_with([':', '：']) || line.ends_with("...") || line.ends_with('…') {
        Completeness::LeadsIn
    } else if ends_structure || (is_row && is_line_over) {
        Completeness::Whole
    } else {
        // "$3." may be the start of "$3.50".
        let may_be_decimal = |before: &str| {
            before.ends_with(|c: char| c.is_ascii_digit()) && !is_closed && text.ends_with('.')
        };
        match line.strip_suffix(SENTENCE_ENDS) {
            Some(before) if !may_be_decimal(before) => Completeness::Whole,
            _ if is_fence(line) => Completeness::Open,
            _ => Completeness::MidLine,
        }
    }
}

/// What a list item or a heading says after its marker.
fn list_item(line: &str) -> Option<&str> {
    let (marker, rest) = line.split_once(' ').unwrap_or((line, ""));
    let number = marker.strip_suffix(['.', ')']).unwrap_or_default();
    let is_numbered = (1..=3).contains(&number.len()) && number.bytes().all(|b| b.is_ascii_digit());
    match marker {
        _ if marker.starts_with('#') && marker.bytes().all(|b| b == b'#') => Some(""),
        "-" | "*" | "+" | "•" => Some(rest.trim()),
        _ => is_numbered.then(|| rest.trim()),
    }
}

/// Whether more braces or square brackets are opened than closed, outside strings.
fn has_open_brackets(text: &str) -> bool {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    for byte in text.bytes() {
        match byte {
            b'\n' => in_string = false,
            b'"' if !escaped => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        escaped = byte == b'\\' && !escaped;
    }
    depth > 0
}

/// Whether the code before the closing fence that `text` ends with breaks off.
fn has_unfinished_code(text: &str) -> bool {
    let mut lines = text.lines().rev().skip(1).map(str::trim);
    let last = lines.find(|line| !line.is_empty()).unwrap_or_default();
    is_fence(last) || last.ends_with([':', ',', '(', '=', '+', '-', '&', '|', '.', '\\'])
}

#[cfg(test)]
mod tests {
    use super::Completeness::*;
    use super::completeness;

    #[test]
    fn only_a_closed_sentence_row_fence_or_json_looks_whole() {
        for (text, expected) in [
            ("It is late.", Whole),
            ("He said “go!”\n", Whole),
            ("天黑了。", Whole),
            ("- oil\n- wicks\n", Whole),
            ("| a | 1 |\n", Whole),
            ("```\nreturn x\n```", Whole),
            (r#"{"a": ["}"]}"#, Whole),
            ("It costs $3. ", Whole),
            ("It costs $3.", MidLine),
            ("The main reas", MidLine),
            ("- oil\n- wi", MidLine),
            ("Here they are:\n", LeadsIn),
            ("Bring:\n1. Oil.\n2.", Open),
            ("Done.\n\n## Next.", Open),
            ("```\nx = 1.", Open),
            ("```\nfor row in rows:\n```", Open),
            (r#"{"a": "It is late."#, Open),
            ("<think>It is late.", Open),
        ] {
            assert_eq!(completeness(text, false), expected, "{text:?}");
        }
    }
}
