use serde::de::IgnoredAny;

/// The JSON in an answer's text: the inside of its one code fence, or else the text itself.
///
/// The layer leaves the provider's bytes as they are, so use this to parse a validated answer.
/// Text with several fences, or with JSON before the fence, is given back whole, since any choice
/// would be a guess.
///
/// ```
/// # use tower_mend_validate::unfenced;
/// assert_eq!(unfenced("Here it is:\n```json\n[1, 2]\n```"), "[1, 2]");
/// ```
pub fn unfenced(text: &str) -> &str {
    let text = text.trim();
    inside_fence(text).unwrap_or(text)
}

fn inside_fence(text: &str) -> Option<&str> {
    let (before, rest) = text.split_once("```")?;
    if begins_json(before) {
        return None;
    }
    let inside = rest.rsplit_once("```")?.0.trim_matches('`');
    if serde_json::from_str::<IgnoredAny>(inside).is_ok() {
        return Some(inside.trim());
    }
    let is_fence = |line: &str| line.trim_start().starts_with("```");
    (!inside.lines().any(is_fence)).then(|| without_language(inside).trim())
}

/// Whether the `text` before a fence has opened some JSON, well formed or not. The fence may then
/// be part of one of its strings.
fn begins_json(text: &str) -> bool {
    text.starts_with(['{', '[', '"'])
        || text.matches(['{', '[']).count() > text.matches(['}', ']']).count()
}

/// A language's name is `json`, or any word that has the fence's line to itself.
fn without_language(inside: &str) -> &str {
    let inside = inside.trim_start_matches([' ', '\t']);
    let rest = inside.trim_start_matches(char::is_alphanumeric);
    let word = &inside[..inside.len() - rest.len()];
    let ends_line = rest
        .trim_start_matches([' ', '\t'])
        .starts_with(['\r', '\n']);
    if word.eq_ignore_ascii_case("json") || (ends_line && word.starts_with(char::is_alphabetic)) {
        rest
    } else {
        inside
    }
}
