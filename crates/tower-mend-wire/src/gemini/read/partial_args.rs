//! Vertex streams a call's arguments as values at JSON paths, in the order in which the model
//! writes them. This turns them back into the JSON text.

use std::collections::BTreeSet;

use crate::json::{self, Object};

#[derive(Default)]
pub(super) struct ArgumentWriter {
    /// The objects and arrays that are open, the outermost first.
    open: Vec<Container>,
    /// The path of the last value.
    path: Vec<PathStep>,
    /// That path as it was written, while its value is a string that may go on.
    string_at: Option<String>,
    /// A value came out of order. The text then stays unfinished, rather than wrong.
    is_broken: bool,
}

#[derive(Clone, PartialEq, Eq)]
enum PathStep {
    Key(String),
    Index(usize),
}

enum Container {
    Object(BTreeSet<String>),
    Array(usize),
}

impl ArgumentWriter {
    /// The escaped text of `value`, if all that it does is add that to the open string.
    pub(super) fn more_of_string<'a>(&self, value: &Object<'a>) -> Option<&'a str> {
        let is_same = self.string_at.as_deref()? == value.escaped("jsonPath")?;
        value.escaped("stringValue").filter(|_| is_same)
    }

    /// The text that `value` adds.
    pub(super) fn write(&mut self, value: &Object<'_>) -> String {
        if let Some(more) = self.more_of_string(value) {
            return more.to_owned();
        }
        let literal = value.get("numberValue").or(value.get("boolValue"));
        let is_null = value
            .members()
            .iter()
            .any(|(key, _)| *key == "\"nullValue\"");
        let (string, path) = (value.escaped("stringValue"), value.escaped("jsonPath"));
        let text = match (string, literal) {
            _ if self.is_broken => return String::new(),
            (Some(string), _) => format!("\"{string}"),
            (None, Some(literal)) => literal.to_owned(),
            (None, None) if is_null => "null".to_owned(),
            // An empty string is left out of the message that holds it.
            (None, None) if path != self.string_at.as_deref() => "\"".to_owned(),
            (None, None) => return String::new(),
        };
        let way = path.and_then(|path| self.move_to(steps(&json::unescape(path))?));
        self.is_broken = way.is_none();
        self.string_at = path
            .filter(|_| !self.is_broken && text.starts_with('"'))
            .map(str::to_owned);
        way.map(|way| way + &text).unwrap_or_default()
    }

    /// The text that ends the arguments.
    pub(super) fn end(mut self) -> String {
        match (self.is_broken, self.open.is_empty()) {
            (true, true) => "{".to_owned(),
            (true, false) => String::new(),
            (false, true) => "{}".to_owned(),
            (false, false) => self.close_all_but(0),
        }
    }

    /// The text between the last value and one at `path`.
    fn move_to(&mut self, path: Vec<PathStep>) -> Option<String> {
        let shared = self
            .path
            .iter()
            .zip(&path)
            .take_while(|(old, new)| old == new)
            .count();
        if shared == path.len() || (shared > 0 && shared == self.path.len()) {
            return None;
        }
        let mut text = self.close_all_but(shared + 1);
        for (depth, step) in path.iter().enumerate().skip(shared) {
            if depth < self.open.len() {
                text.push(',');
            } else if let PathStep::Key(_) = step {
                text.push('{');
                self.open.push(Container::Object(BTreeSet::new()));
            } else {
                text.push('[');
                self.open.push(Container::Array(0));
            }
            match (self.open.last_mut()?, step) {
                (Container::Object(keys), PathStep::Key(key)) if !keys.contains(key) => {
                    keys.insert(key.clone());
                    text += &(json::quote(key) + ":");
                }
                (Container::Array(len), PathStep::Index(index)) if index == len => *len += 1,
                _ => return None,
            }
        }
        self.path = path;
        Some(text)
    }

    fn close_all_but(&mut self, kept: usize) -> String {
        let quote = self.string_at.take().map(|_| '"');
        let closed = self.open.drain(kept.min(self.open.len())..).rev();
        let brackets = closed.map(|container| match container {
            Container::Object(_) => '}',
            Container::Array(_) => ']',
        });
        quote.into_iter().chain(brackets).collect()
    }
}

/// The steps of `$.rows[0]['first name']`.
fn steps(path: &str) -> Option<Vec<PathStep>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some(name) = rest.strip_prefix('.') {
            let (key, rest) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
            (PathStep::Key(key.to_owned()), rest)
        } else if let Some(opening @ ("['" | "[\"")) = rest.get(..2) {
            let (key, rest) = rest[2..].split_once(&[&opening[1..], "]"].concat())?;
            (PathStep::Key(json::unescape(key)), rest)
        } else {
            let (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
            (PathStep::Index(index.parse().ok()?), rest)
        };
        steps.push(step);
    }
    Some(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(values: &[(&str, &str)]) -> String {
        let mut writer = ArgumentWriter::default();
        let text = values.iter().map(|(path, value)| {
            let value = format!(r#"{{"jsonPath":"{path}",{value}}}"#);
            writer.write(&Object::parse(&value).unwrap())
        });
        text.collect::<String>() + &writer.end()
    }

    #[test]
    fn values_at_paths_become_the_json_that_has_them() {
        let values = [
            ("$.city", r#""stringValue":"San \"""#),
            ("$.city", r#""stringValue":"José""#),
            ("$.city", r#""willContinue":false"#),
            ("$.rows[0].n", r#""numberValue":1.5"#),
            ("$.rows[0]['a.b']", r#""boolValue":false"#),
            ("$.rows[1][0]", r#""nullValue":null"#),
            ("$.note", r#""willContinue":false"#),
        ];
        let json = r#"{"city":"San \"José","rows":[{"n":1.5,"a.b":false},[null]],"note":""}"#;
        assert_eq!(written(&values), json);
        assert_eq!(written(&[]), "{}");
    }

    #[test]
    fn values_out_of_order_leave_the_text_unfinished() {
        for paths in [
            ["$.a", "$.b", "$.a"],
            ["$.a[0]", "$.a[2]", "$.b"],
            ["$.a", "$.a.b", "$.c"],
            ["a", "$.b", "$.c"],
        ] {
            let text = written(&paths.map(|path| (path, r#""numberValue":1"#)));
            let error = serde_json::from_str::<serde_json::Value>(&text).unwrap_err();
            assert!(error.is_eof(), "{text}");
        }
    }
}
