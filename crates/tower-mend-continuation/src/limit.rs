//! The output limit of each request that a call sends after its first.
//!
//! By default the caller's limit covers all attempts together. With `max_output` it is the limit
//! of each request, and that total covers the answer.

use tower_mend_core::api::{Answer, Failure};
use tower_mend_core::request::Outgoing;
use tower_mend_wire::fit::{Adjustment, remedies};
use tower_mend_wire::{BYTES_PER_TOKEN, Dialect, Format, json};

use crate::review::all_calls;

/// A limit that was too low for a tool call or for reasoning is raised this many times over.
const GROWTH: u64 = 4;
/// In tokens. Under a lower limit, a long echo would leave little for new text.
const TIGHT: u64 = 200;

/// What the responses that ended at their limit have shown.
#[derive(Clone, Debug, Default)]
pub(crate) struct TokensSpent {
    /// The provider's count of the answer's tokens, and how many bytes of text it covers.
    pub(crate) counted: (u64, usize),
    /// The size of the first such response, which stands in for a limit that the caller left out.
    pub(crate) first_round: Option<u64>,
    /// How often the limit has been raised.
    pub(crate) raises: u32,
    /// The most that the model takes, once it has refused more.
    ceiling: Option<u64>,
}

impl TokensSpent {
    /// Learns the model's own limit from the `refusal` of a higher one. Says whether it is lower than known.
    pub(crate) fn note_refusal(
        &mut self,
        refusal: &Failure,
        sent: &Outgoing,
        dialect: Dialect,
    ) -> bool {
        let remedies = remedies(refusal.details(), sent, dialect).into_iter();
        let mut limits = remedies.filter_map(|remedy| match remedy.adjustment {
            Adjustment::OutputLimit(most) | Adjustment::RoomInWindow(most) => Some(most),
            _ => None,
        });
        let lower = limits.find(|most| self.ceiling.is_none_or(|known| *most < known));
        self.ceiling = lower.or(self.ceiling);
        lower.is_some()
    }

    pub(crate) fn note_first_round(&mut self, answer: &Answer) {
        let outputs = all_calls(answer).map(|call| &*call.arguments);
        let outputs = outputs.chain([answer.text(), answer.reasoning()]);
        self.first_round
            .get_or_insert_with(|| outputs.map(tokens_in).sum());
    }
}

/// The limit of one call, in tokens.
#[derive(Clone, Copy)]
pub(crate) struct OutputLimit {
    format: &'static dyn Format,
    /// Where the limit is in a request's JSON.
    path: &'static str,
    /// The most that one request may add, and the most that all may.
    per_request: u64,
    total: u64,
    /// The most that the model takes in one request.
    ceiling: u64,
    /// What the text of this call has used of the total.
    used: u64,
    /// The text that a `Resume` goes on from, which counts against neither.
    earlier: u64,
    /// Whether `total` is the user's `max_output`.
    pub(crate) extends: bool,
}

impl OutputLimit {
    /// The limit of `request`, if it has one, after this call has delivered `text`.
    pub(crate) fn of(
        request: &Outgoing,
        format: &'static dyn Format,
        max_output: Option<u64>,
        spent: &TokensSpent,
        text: &str,
        earlier: &str,
    ) -> Option<Self> {
        // A request with a resumption token must stay as it is.
        let body = request.json().filter(|_| !format.is_resumption(request))?;
        let paths = format.output_limit_paths();
        let has_parent = |path: &str| {
            let parent = path.rsplit_once('.');
            parent.is_none_or(|(parent, _)| json::get(body, parent).is_some())
        };
        let own = { paths.iter().rev() }.find_map(|path| Some((*path, json::number(body, path)?)));
        let (path, tokens) = own.or_else(|| {
            let path = paths.iter().rfind(|path| has_parent(path)).or(paths.last());
            let least = format.least_output_limit(body).max(TIGHT);
            Some((*path?, spent.first_round?.max(least)))
        })?;
        let (counted, counted_bytes) = spent.counted;
        let ceiling = spent.ceiling.unwrap_or(u64::MAX);
        let raised = tokens.saturating_mul(GROWTH.saturating_pow(spent.raises));
        Some(Self {
            format,
            path,
            ceiling,
            per_request: raised.min(ceiling),
            total: max_output.unwrap_or(0).max(tokens),
            used: counted.saturating_add(tokens_in(text.get(counted_bytes..).unwrap_or_default())),
            earlier: tokens_in(earlier),
            extends: max_output.is_some(),
        })
    }

    fn left(&self) -> u64 {
        self.total.saturating_sub(self.used)
    }

    /// Whether the estimate cannot tell the delivered text from one that reached the caller's limit.
    pub(crate) fn seems_spent(&self) -> bool {
        !self.extends && self.left() <= self.total / 4
    }

    /// Whether enough of the total is left for the lowest limit that the JSON `request` may have.
    pub(crate) fn has_room(&self, request: &str) -> bool {
        self.left() >= self.format.least_output_limit(request).max(1)
    }

    pub(crate) fn can_be_raised(&self) -> bool {
        self.per_request < self.left().min(self.ceiling)
    }

    /// Whether each request's limit is so low that the echo should be as short as possible.
    pub(crate) fn is_tight(&self) -> bool {
        self.extends && self.per_request < TIGHT
    }

    /// Whether writing all the text again would take more than one request is meant to.
    pub(crate) fn is_outgrown(&self) -> bool {
        self.earlier > self.per_request / 4 || (self.extends && self.used > self.per_request / 4)
    }

    /// The JSON `request`, limited for a reply that spends `echo` tokens and then adds the rest.
    pub(crate) fn for_rest(&self, request: &str, echo: u64) -> String {
        let tokens = self.left().saturating_add(echo);
        self.set(request, tokens.min(self.per_request))
    }

    /// The JSON `request`, limited for a reply that writes all the text again.
    pub(crate) fn for_whole_answer(&self, request: &str) -> String {
        if !self.is_outgrown() {
            return self.set(request, self.per_request.min(self.total));
        }
        let again = self.used.saturating_add(self.earlier * 3 / 2);
        let new = self.per_request.min(self.left());
        self.set(request, new.saturating_add(again).min(self.ceiling))
    }

    /// Sets the limit to `tokens`, or to the lowest that the provider accepts if that is more.
    fn set(&self, request: &str, tokens: u64) -> String {
        let least = self.format.least_output_limit(request);
        let tokens = tokens.max(least.min(self.per_request));
        json::set(request, self.path, &tokens.to_string())
    }
}

pub(crate) fn tokens_in(text: &str) -> u64 {
    let words = text.split_whitespace().count();
    words.max(text.len() / BYTES_PER_TOKEN) as u64
}

/// The tokens that a reply gets for its echo of `anchor`. Too few would end it inside the echo.
pub(crate) fn echo_tokens(anchor: &str) -> u64 {
    tokens_in(anchor) * 3 / 2 + 4
}
