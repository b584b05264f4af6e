use bytes::Bytes;

use super::rewrite::{SIGNATURE, text_part};
use super::{PARTS, is_thought, pause};
use crate::json::{self, Object, quote};
use crate::splice::OffsetShift;
use crate::{Overlap, Splicer, Transcript};

const FINISH: &str = "candidates.0.finishReason";

/// Lists of notes with byte offsets into the text: the list, then the start and the end in a note.
pub(super) const OFFSETS: [(&str, [&str; 2]); 3] = [
    (SUPPORTS, SEGMENT),
    ("candidates.0.citationMetadata.citationSources", SPAN),
    ("candidates.0.citationMetadata.citations", SPAN),
];
pub(super) const SUPPORTS: &str = "candidates.0.groundingMetadata.groundingSupports";
const SEGMENT: [&str; 2] = ["segment.startIndex", "segment.endIndex"];
const SPAN: [&str; 2] = ["startIndex", "endIndex"];

pub(super) struct GeminiSplicer {
    /// The first chunk's `responseId`, as JSON.
    id: Option<String>,
    pub(super) shift: OffsetShift,
}

impl GeminiSplicer {
    pub(super) fn after(delivered: &Transcript) -> Self {
        let mut chunks = delivered.entries().map(|entry| entry.data);
        let first = chunks.find(|data| json::get(data, "responseId").is_some());
        let mut splicer = Self::beginning_with(&first.unwrap_or_default());
        splicer.shift.delivered = delivered.so_far().text().len();
        splicer
    }

    /// For a stream that has a chunk with this `data`.
    pub(super) fn beginning_with(data: &str) -> Self {
        Self {
            id: json::get(data, "responseId").map(str::to_owned),
            shift: OffsetShift::default(),
        }
    }

    /// What is new in a part. Takes the part's text off what `overlap` skips.
    fn part(&mut self, native: &str, overlap: &mut Overlap) -> Option<String> {
        let part = Object::parse(native)?;
        // A signature is wanted back, also where the text that it came with is left out.
        let signature = || {
            let signature = part.get(SIGNATURE).filter(|_| part.get("text").is_some())?;
            Some(json::set(&text_part(""), SIGNATURE, signature))
        };
        let Some(text) = part.string("text").filter(|_| !is_thought(&part)) else {
            let is_new = !overlap.repeated
                && match part.get("functionCall") {
                    Some(_) => !overlap.withholds_calls,
                    None => overlap.skip == 0,
                }
                && (overlap.from_start || !is_thought(&part));
            return is_new.then(|| native.to_owned()).or_else(signature);
        };
        let (dropped, new) = overlap.split(&text);
        self.shift.dropped += dropped.len();
        overlap.skip = overlap.skip.saturating_sub(dropped.len());
        let part = (!new.is_empty()).then(|| json::set(native, "text", &quote(new)));
        part.or_else(signature)
    }
}

impl Splicer for GeminiSplicer {
    fn splice(&mut self, data: &str, mut overlap: Overlap, out: &mut Vec<Bytes>) {
        let old = json::list(data, PARTS);
        let mut parts: Vec<_> = old
            .iter()
            .filter_map(|part| self.part(part, &mut overlap))
            .collect();
        let finish = json::string(data, FINISH).filter(|reason| reason != pause::REASON);
        let finishes = finish.is_some() && !overlap.withholds_finish;
        if parts.is_empty() && (overlap.repeated || (!old.is_empty() && !finishes)) {
            return;
        }
        let mut chunk = match finishes {
            true => data.to_owned(),
            false => json::remove(data, FINISH),
        };
        // A token goes with the request that this response answers, which is not the caller's.
        chunk = json::remove(&chunk, pause::TOKEN);
        if !old.is_empty() {
            if parts.is_empty() {
                // The SDK leaves a turn out of its history if any chunk has no parts.
                parts.push(text_part(""));
            }
            chunk = json::set(&chunk, PARTS, &json::array(parts));
        }
        for (list, [start, end]) in OFFSETS {
            chunk = self.shift.apply_to_list(chunk, list, start, end);
        }
        if let Some(id) = &self.id {
            chunk = json::set(&chunk, "responseId", id);
        }
        out.push(tower_mend_sse::encode(None, &chunk));
    }
}
