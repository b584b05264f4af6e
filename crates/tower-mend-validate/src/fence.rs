use serde::de::IgnoredAny;

/// The JSON in an answer's text: the inside of its one code fence, or else the text itself.
///
/// The layer leaves the provider's bytes as they are, so use this to parse a validated answer.
/// Text with several fences is given back whole, since any choice among them would be a guess.
///
/// ```
/// # use tower_mend_validate::unfenced;
/// assert_eq!(unfenced("Here it is:\n```json\n[1, 2]\n```"), "[1, 2]");
/// ```
pub fn unfenced(text: &str) -> &str {
    let text = text.trim();
    let is_json = |text| serde_json::from_str::<IgnoredAny>(text).is_ok();
    let inside = || {
        let (_, rest) = text.split_once("```")?;
        let (inside, _) = rest.rsplit_once("```")?;
        let inside = inside.trim_matches('`');
        if is_json(inside) {
            return Some(inside.trim());
        }
        // A language's name is on the fence's own line.
        let after_language = inside
            .trim_start_matches(' ')
            .trim_start_matches(char::is_alphanumeric)
            .trim();
        let has_more_fences = inside
            .lines()
            .any(|line| line.trim_start().starts_with("```"));
        (!has_more_fences).then_some(after_language)
    };
    if is_json(text) {
        text
    } else {
        inside().unwrap_or(text)
    }
}
