//! Taking secrets out of whatever repeats them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, BuildError};
use bytes::Bytes;
use serde_json::Value;

use super::secrets::SHORTEST;
use super::unescaped::Unescaped;

const MARK: &[u8] = b"[REDACTED]";

#[derive(Clone, Default)]
pub(super) struct Redactor(Vec<Arc<Finder>>);

struct Finder {
    secrets: BTreeSet<Vec<u8>>,
    longest: usize,
    automaton: AhoCorasick,
}

impl Redactor {
    /// A redactor of `secrets` as well.
    pub(super) fn and(&self, secrets: &BTreeSet<Vec<u8>>) -> Result<Self, BuildError> {
        let mut both = self.clone();
        if let Some(longest) = secrets.iter().map(Vec::len).max() {
            both.0.push(Arc::new(Finder {
                automaton: AhoCorasick::new(secrets)?,
                secrets: secrets.clone(),
                longest,
            }));
        }
        Ok(both)
    }

    pub(super) fn redact(&self, text: &[u8]) -> Vec<u8> {
        splice(text, 0..text.len(), &self.find(text))
    }

    pub(super) fn redact_str(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.redact(text.as_bytes())).into_owned()
    }

    /// Redacts a body, whose secrets may span chunks, and leaves every other byte in its chunk.
    /// Gives the body as it then stands.
    pub(super) fn redact_chunks(&self, chunks: &mut [&mut Bytes]) -> Vec<u8> {
        let body = chunks
            .iter()
            .map(|chunk| &chunk[..])
            .collect::<Vec<_>>()
            .concat();
        let found = self.find(&body);
        let mut start = 0;
        for chunk in chunks {
            let end = start + chunk.len();
            **chunk = splice(&body, start..end, &found).into();
            start = end;
        }
        splice(&body, 0..body.len(), &found)
    }

    /// Whether the events of `stream` give a secret in pieces, as a model that repeats one does.
    pub(super) fn is_spelt_out_in(&self, stream: &[u8]) -> bool {
        let mut by_key = BTreeMap::new();
        let lines = stream.split(|byte| b"\r\n".contains(byte));
        for data in lines.filter_map(|line| line.strip_prefix(b"data:")) {
            let event = serde_json::from_slice(data).unwrap_or_default();
            join_strings("", &event, &mut by_key);
        }
        let has_secret =
            |text: &String| self.0.iter().any(|finder| finder.automaton.is_match(text));
        by_key.values().any(has_secret)
    }

    /// Where the secrets are: in order, and not overlapping.
    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let (unescaped, mut found) = (Unescaped::new(text), Vec::new());
        for finder in &self.0 {
            found.extend(finder.find(text));
            let escaped = finder.find(unescaped.text());
            found.extend(escaped.map(|range| unescaped.source(range)));
        }
        found.sort_by_key(|range| range.start);
        found.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        found
    }
}

impl Finder {
    fn find(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        // A body may be cut inside a key, one character before its end.
        let cut = (SHORTEST..self.longest.min(text.len() + 1))
            .rev()
            .map(|length| text.len() - length..text.len())
            .find(|tail| self.begins_a_secret(&text[tail.clone()]));
        let whole = self.automaton.find_overlapping_iter(text);
        whole.map(|found| found.range()).chain(cut)
    }

    fn begins_a_secret(&self, start: &[u8]) -> bool {
        let mut later = self.secrets.range::<[u8], _>((Included(start), Unbounded));
        later.next().is_some_and(|secret| secret.starts_with(start))
    }
}

fn join_strings(key: &str, value: &Value, by_key: &mut BTreeMap<String, String>) {
    match value {
        Value::String(text) => by_key.entry(key.to_owned()).or_default().push_str(text),
        Value::Array(items) => items
            .iter()
            .for_each(|item| join_strings(key, item, by_key)),
        Value::Object(members) => members
            .iter()
            .for_each(|(key, value)| join_strings(key, value, by_key)),
        _ => {}
    }
}

/// The `part` of `text` without its `secrets`, and with a mark for each one that begins in it.
fn splice(text: &[u8], part: Range<usize>, secrets: &[Range<usize>]) -> Vec<u8> {
    let (mut out, mut at) = (Vec::with_capacity(part.len()), part.start);
    let first = secrets.partition_point(|secret| secret.end <= part.start);
    for secret in secrets[first..]
        .iter()
        .take_while(|secret| secret.start < part.end)
    {
        if secret.start >= at {
            out.extend_from_slice(&text[at..secret.start]);
            out.extend_from_slice(MARK);
        }
        at = secret.end.min(part.end);
    }
    out.extend_from_slice(&text[at..part.end]);
    out
}
