//! Explaining why no recorded request matches.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;
use std::{fmt, io};

use super::exchange::{Content, RecordedRequest};
use super::json::Json;

const SHOWN: usize = 5;
const EXCERPT: usize = 60;

/// The error of a request that the cassette cannot answer.
///
/// Its `source()` is an [`io::Error`] of kind `InvalidInput` with a shorter text, so that retrying
/// layers do not take it for a passing network fault. The text says where the nearest recorded
/// request differs, but quotes no string of either body; [`excerpts`](Self::excerpts) does.
#[derive(thiserror::Error)]
#[error("{text}")]
pub struct Miss {
    text: String,
    source: io::Error,
    excerpts: String,
}

impl Miss {
    pub(super) fn new<'a>(
        path: &Path,
        sent: &RecordedRequest,
        recorded: impl Iterator<Item = &'a RecordedRequest>,
    ) -> Self {
        let nearest = recorded
            .map(|recorded| Differences::between(recorded, sent))
            .zip(1..)
            .min_by_key(|(differences, _)| differences.distance());
        let (why, excerpts) = match nearest {
            None => ("it is empty".to_owned(), String::new()),
            Some((same, number)) if same.count == 0 => (
                format!("exchange {number} matches, but every recording of it has been played"),
                String::new(),
            ),
            Some((differences, number)) => (
                format!("the nearest is exchange {number}, where {differences}"),
                differences.excerpts.join("\n"),
            ),
        };
        let text = format!(
            "cassette {} has no answer to {} {}: {why}",
            path.display(),
            sent.method.0,
            sent.path
        );
        // A `Failure` shows its I/O error's text only if no part of that could be a URL.
        let brief = if why.contains(['/', '?', '=', '@']) {
            "the cassette has no answer; the failure's `source()` says why".to_owned()
        } else {
            format!("the cassette has no answer: {why}")
        };
        Self {
            text,
            source: io::Error::new(io::ErrorKind::InvalidInput, brief),
            excerpts,
        }
    }

    /// The recorded and the sent text around each difference. It may hold parts of prompts.
    pub fn excerpts(&self) -> &str {
        &self.excerpts
    }
}

impl fmt::Debug for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Miss").field(&self.text).finish()
    }
}

#[derive(Default)]
struct Differences {
    has_other_path: bool,
    count: usize,
    /// How far the differing strings agree, which breaks ties.
    agreement: usize,
    lines: Vec<String>,
    excerpts: Vec<String>,
}

impl Differences {
    fn between(recorded: &RecordedRequest, sent: &RecordedRequest) -> Self {
        let mut found = Self {
            has_other_path: recorded.path != sent.path,
            ..Self::default()
        };
        if (&recorded.method, &recorded.path) != (&sent.method, &sent.path) {
            found.note(format!(
                "the request is {} {}",
                recorded.method.0,
                recorded.path.escape_debug()
            ));
        }
        match (&recorded.body, &sent.body) {
            (Content::Json(recorded), Content::Json(sent)) => found.json("body", recorded, sent),
            (Content::Text(recorded), Content::Text(sent)) => found.text("body", recorded, sent),
            (recorded, sent) if recorded != sent => found.note("the body is another".into()),
            _ => {}
        }
        found
    }

    fn distance(&self) -> (bool, usize, Reverse<usize>) {
        (self.has_other_path, self.count, Reverse(self.agreement))
    }

    fn note(&mut self, line: String) {
        self.count += 1;
        if self.count <= SHOWN {
            self.lines.push(line);
        }
    }

    fn json(&mut self, place: &str, recorded: &Json, sent: &Json) {
        match (recorded, sent) {
            (Json::Object(recorded), Json::Object(sent)) => {
                for name in recorded.keys().chain(sent.keys()).collect::<BTreeSet<_>>() {
                    let shown: String = name.escape_debug().take(EXCERPT).collect();
                    let place = format!("{place}.{shown}");
                    self.member(&place, recorded.get(name), sent.get(name));
                }
            }
            (Json::Array(recorded), Json::Array(sent)) => {
                for index in 0..recorded.len().max(sent.len()) {
                    let place = format!("{place}[{index}]");
                    self.member(&place, recorded.get(index), sent.get(index));
                }
            }
            (Json::String(recorded), Json::String(sent)) => self.text(place, recorded, sent),
            _ if recorded != sent => {
                let (recorded, sent) = (describe(recorded), describe(sent));
                self.note(format!(
                    "{place} is {recorded:.EXCERPT$}, not {sent:.EXCERPT$}"
                ));
            }
            _ => {}
        }
    }

    fn member(&mut self, place: &str, recorded: Option<&Json>, sent: Option<&Json>) {
        match (recorded, sent) {
            (Some(recorded), Some(sent)) => self.json(place, recorded, sent),
            (Some(_), None) => self.note(format!("{place} is recorded but was not sent")),
            (None, _) => self.note(format!("{place} was sent but is not recorded")),
        }
    }

    fn text(&mut self, place: &str, recorded: &str, sent: &str) {
        if recorded == sent {
            return;
        }
        let same = recorded
            .chars()
            .zip(sent.chars())
            .take_while(|(a, b)| a == b)
            .count();
        self.agreement += same;
        self.note(format!("{place} differs from character {}", same + 1));
        if self.count <= SHOWN {
            let around = |text: &str| -> String {
                text.chars()
                    .skip(same.saturating_sub(EXCERPT / 3))
                    .take(EXCERPT)
                    .collect()
            };
            self.excerpts.push(format!(
                "{place}: recorded {:?}, sent {:?}",
                around(recorded),
                around(sent)
            ));
        }
    }
}

fn describe(json: &Json) -> &str {
    match json {
        Json::Word(word) => word,
        Json::String(_) => "a string",
        Json::Array(_) => "an array",
        Json::Object(_) => "an object",
    }
}

impl fmt::Display for Differences {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines.join("; "))?;
        match self.count - self.lines.len() {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}
