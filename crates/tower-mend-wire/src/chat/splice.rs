use bytes::Bytes;
use tower_mend_sse::encode;

use super::continuing::{DETAILS, signs_call};
use super::rewrite::content_text;
use super::write::with_numbered_calls;
use crate::event::Marks;
use crate::json::{self, Array, Encode, NULL, Object, object, quote};
use crate::rewrite::edit_each;
use crate::splice::OffsetShift;
use crate::{CUT_SIGNATURE, Overlap, Splicer, Transcript};

const REASONING_FIELDS: [&str; 3] = ["reasoning", "reasoning_content", DETAILS];

#[derive(Default)]
pub(super) struct ChatSplicer {
    /// The first chunk's `id` and `created`, as JSON.
    identity: Vec<(&'static str, String)>,
    /// Clients concatenate the strings of all deltas, so a second role would be appended to the
    /// first.
    role_sent: bool,
    /// Whether a delta of the later response has said anything.
    has_streamed: bool,
    /// Annotations come once, for the whole text. OpenAI's SDK cannot add a second list to the
    /// first.
    annotations_sent: bool,
    /// Clients would join new reasoning to signed reasoning, and spoil it.
    reasoning_is_signed: bool,
    /// The index of a signed block of reasoning that the cut left open.
    open_reasoning: Option<u64>,
    /// How many blocks of reasoning were delivered. Clients join details that share an index.
    reasoning_blocks: u64,
    shift: OffsetShift,
    /// The spliced text so far.
    text: String,
}

impl ChatSplicer {
    pub(super) fn after(delivered: &Transcript) -> Self {
        let mut splicer = Self::default();
        for entry in delivered.entries() {
            let chunk = Object::parse(&entry.data).unwrap_or_default();
            if splicer.identity.is_empty() && chunk.string("id").is_some() {
                let field = |name| Some((name, chunk.get(name)?.to_owned()));
                splicer.identity = ["id", "created"].into_iter().filter_map(field).collect();
            }
            splicer.role_sent |= json::get(&entry.data, "choices.0.delta.role").is_some();
            splicer.annotations_sent |=
                json::get(&entry.data, "choices.0.delta.annotations.0").is_some();
            for detail in json::list(&entry.data, "choices.0.delta.reasoning_details") {
                let blocks = json::number(detail, "index").unwrap_or(0).saturating_add(1);
                let signature = json::string(detail, "signature").unwrap_or_default();
                let is_ours = signature == CUT_SIGNATURE;
                splicer.reasoning_is_signed |= !signature.is_empty() && !is_ours;
                let is_sealed = json::string(detail, "data").is_some_and(|it| !it.is_empty());
                if is_ours || is_sealed || entry.marks.contains(Marks::AWAITS_SIGNATURE) {
                    splicer.reasoning_blocks = splicer.reasoning_blocks.max(blocks);
                }
            }
        }
        if delivered.marks().contains(Marks::AWAITS_SIGNATURE) {
            splicer.open_reasoning = Some(splicer.reasoning_blocks.saturating_sub(1));
        }
        splicer.text = delivered.so_far().text().to_owned();
        splicer.shift.delivered = splicer.text.chars().count();
        splicer
    }

    /// What is new in a delta, or `None` if nothing is.
    fn delta(&mut self, delta: &str, overlap: Overlap) -> Option<String> {
        let text = content_text(delta);
        let (dropped, new) = overlap.split(&text);
        self.shift.dropped += dropped.chars().count();
        self.text.push_str(new);
        let mut delta = json::remove(delta, "role");
        if !overlap.from_start || self.reasoning_is_signed {
            let mut signatures = json::list(&delta, DETAILS).to_vec();
            signatures.retain(|detail| signs_call(detail));
            let signatures = (!signatures.is_empty()).then(|| json::array(signatures));
            delta = json::remove_all(&delta, REASONING_FIELDS);
            if let Some(signatures) = signatures {
                delta = json::set(&delta, DETAILS, &signatures);
            }
            if json::get(&delta, "content").is_some() {
                delta = json::set(&delta, "content", &quote(new));
            }
        }
        if self.reasoning_blocks > 0 {
            let renumbered = edit_each(&delta, DETAILS, |detail| {
                let index = json::number(detail, "index").unwrap_or(0);
                let index = index.saturating_add(self.reasoning_blocks);
                Some(json::set(detail, "index", &index.to_string()))
            });
            delta = renumbered.unwrap_or(delta);
        }
        if overlap.withholds_calls {
            delta = json::remove_all(&delta, ["tool_calls", "function_call", DETAILS]);
        }
        if self.annotations_sent {
            delta = json::remove(&delta, "annotations");
        }
        let (start, end) = ("url_citation.start_index", "url_citation.end_index");
        let delta = self.shift.apply_to_list(delta, "annotations", start, end);
        says_anything(&delta).then_some(delta)
    }

    fn chunk(&mut self, data: &str, overlap: Overlap) -> Option<String> {
        let Some(choice) = json::get(data, "choices.0") else {
            return (!overlap.repeated && !overlap.withholds_finish).then(|| data.to_owned());
        };
        // Some servers stream one chunk, which is the whole completion.
        let whole = json::get(choice, "message").filter(|_| json::get(choice, "delta").is_none());
        let choice = &match whole.filter(|_| !self.has_streamed) {
            Some(message) => json::set(
                &json::remove(choice, "message"),
                "delta",
                &with_numbered_calls(message),
            ),
            None => choice.to_owned(),
        };
        let delta = json::get(choice, "delta").unwrap_or("{}");
        self.has_streamed = self.has_streamed || says_anything(&json::remove(delta, "role"));
        let delta = self.delta(delta, overlap);
        let ends = json::get(choice, "finish_reason")
            .or(json::get(data, "usage"))
            .is_some();
        if overlap.repeated || (delta.is_none() && !ends) {
            return None;
        }
        let mut delta = delta.unwrap_or_else(|| "{}".to_owned());
        if !std::mem::replace(&mut self.role_sent, true) {
            delta = json::set(&delta, "role", "\"assistant\"");
        }
        let mut choice = json::set(choice, "delta", &delta);
        if overlap.skip > 0 && json::get(&choice, "logprobs").is_some() {
            choice = json::set(&choice, "logprobs", "null");
        }
        if overlap.withholds_finish {
            choice = json::set(&choice, "finish_reason", "null");
        }
        // Perplexity restates its text beside each delta. Only the finish has all of ours, since
        // restating it each time would be quadratic.
        if json::get(&choice, "message.content").is_some() {
            let text = json::get(&choice, "finish_reason").map_or("", |_| &self.text);
            choice = json::set(&choice, "message.content", &quote(text));
        }
        Some(json::set(data, "choices.0", &choice))
    }

    /// Signs the reasoning that the cut left open, in a chunk like the one with `data`.
    fn close_reasoning(&mut self, data: &str) -> Option<String> {
        json::get(data, "choices.0")?;
        let index = self.open_reasoning.take()?;
        let detail =
            object! { "type": "reasoning.text", "index": index, "signature": CUT_SIGNATURE };
        let delta = object! { "reasoning_details": Array([&detail]) };
        let choice = object! { "index": 0, "delta": delta, "finish_reason": NULL };
        let choices = Array([&choice]).to_json();
        Some(json::set(&json::remove(data, "usage"), "choices", &choices))
    }
}

fn says_anything(delta: &str) -> bool {
    let says = |(_, value): &(&str, &str)| !matches!(*value, "null" | "\"\"" | "[]");
    Object::parse(delta).is_some_and(|delta| delta.members().iter().any(says))
}

impl Splicer for ChatSplicer {
    fn splice(&mut self, data: &str, overlap: Overlap, out: &mut Vec<Bytes>) {
        let closing = self.close_reasoning(data);
        for mut chunk in closing.into_iter().chain(self.chunk(data, overlap)) {
            if json::string(data, "id").is_some_and(|id| !id.is_empty()) {
                chunk = json::set_all(&chunk, self.identity.iter().map(|(k, v)| (*k, v)));
            }
            out.push(encode(None, &chunk));
        }
    }
}
