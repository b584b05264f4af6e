use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use tower_mend_core::api::{Failure, FailureKind, Jitter};
use tower_mend_core::call::Schedule;
use tower_mend_core::delivered::{Continued, Delivered};
use tower_mend_core::request::{Outgoing, PrefillPolicy};
use tower_mend_core::service::{BoxFuture, Handler, LayerOrder, Next, Reply};
use tower_mend_core::store::Store;
use tower_mend_wire::event::Marks;
use tower_mend_wire::{Prefill, endpoint};

use crate::Resume;
use crate::body::ContinuedBody;

use crate::delivery::Delivery;
use crate::early_stop::Trust;
use crate::probe::ProbeResults;
use crate::recovery::Recovery;
use crate::request::{Wording, remove_cut_reasoning};
use crate::review::CallCheck;
use crate::stored::StoredResponses;
use crate::unstreamed;

/// Mends a stream that breaks after content has gone out.
///
/// Text is never delayed. Tool calls are held until the turn finishes, so that one which is cut
/// can be dropped unseen and decided again; observers see them meanwhile as provisional deltas.
///
/// ```
/// use tower_mend_continuation::ContinuationLayer;
///
/// let layer = ContinuationLayer::new().hold_reasoning(true).wording(|anchor| {
///     format!("连接断了，你的回答没有传完。请先原样重复下面这几个字，然后接着写，不要加开场白：\n\n{anchor}")
/// });
/// ```
///
/// # When a reply fits
///
/// A seam is the place where the delivered text meets the rest. A reply is held until it has begun
/// with an echo: all the delivered text, or a tail of at least 16 bytes that occurs there only
/// once. The echo is never searched for inside a reply, since that loses or doubles rows in tables.
///
/// - Whitespace counts. After `is 12 `, a reply that says `is 1250` does not fit.
/// - An apology, quotes or bold round the echo, a reopened fence and a leading `<think>` block are
///   dropped. A second echo, or an ellipsis after the first, does not fit.
/// - The first 200 bytes after the echo are held too. A reply does not fit if they have talk such
///   as "Here's the rest", reopen a code fence, restart the answer or repeat one of its sentences.
///   A short remark after a whole sentence, with no word in common with the text, needs a replay to
///   confirm it.
/// - A reply that goes straight to a tool call is believed if it has the echo, or if a second
///   request gives the same.
/// - After a cut inside a `<think>` block, a replay needs no echo: its own thinking follows.
/// - A reply with another list of numbered sources (Perplexity) does not fit.
///
/// # Ways to get the rest
///
/// After a reply that does not fit, the next request is a different one.
///
/// - A *rewrite* asks for the whole answer again, starting with the delivered text. It goes first
///   under 400 bytes, and for output with a schema. It never follows a tool that the provider ran.
/// - An *ask* adds the delivered turn, and asks for its last sentence or line and the rest. It goes
///   first for longer text. A *rewound* ask stops the turn before those words.
/// - A *replay* is the same request again. It goes first under 24 bytes, and for very repetitive
///   text. It is the only way that keeps citations which come last, and the only way for a request
///   that has a resumption token.
/// - A *prefill* ends with the delivered text. The result of a server's test for it is kept for ten
///   minutes. The layer asks instead if the server refuses or starts again, if the route
///   translates, if Anthropic's thinking is on, or if the turn has blocks other than text.
/// - The rest of a Responses background generation is fetched, and the prompt is not paid for
///   again.
///
/// Anthropic's resumption beta and llama.cpp's stream reattachment are not used. One output limit
/// covers all attempts, at an estimated four bytes a token. A cut after the finish reason needs no
/// request. A cut in text before a forced tool call needs two. A tool that the provider runs is
/// held until its result, so a cut one is dropped unseen.
///
/// After a seam the response keeps its first id, and names the model that finished it (for
/// Anthropic, as `delta.model` in `message_delta`). Its usage describes your request and all the
/// output that you got; the report has what each attempt cost. A Responses item whose reasoning was
/// left out gets an id of ours.
///
/// # Stored responses
///
/// A Responses answer that was mended, corrected or moved is kept with its request, for the same
/// credential and host only. When the store is full, the caller that holds most gives way first.
///
/// - A request that names a kept answer or its items gets them written out in `input`, without
///   their ids or reasoning, and can then go to any route.
/// - `GET /responses/ID` gives the kept answer, but `input_items` always goes to the provider.
/// - `DELETE /responses/ID` deletes the kept answer, and each attempt's at your provider.
/// - A backup at another origin is told to store nothing.
///
/// A mended answer keeps the cut response's ids because OpenAI's SDKs raise if a stream's ids
/// change. So that the provider cannot take those ids for the cut response, that and its
/// continuations are deleted there before the closing event goes out. Each deletion is a call of its
/// own, with one request and 2 s. One that meets a passing fault is sent up to four more times, each
/// at the end of a later stream from that provider with the same key.
///
/// OpenAI encrypts reasoning, so the answer can still be sent back as history. A server that gives
/// reasoning only an id takes such a history only through the stack.
///
/// The ids of kept answers are remembered separately, in 32 MiB, and a new replica learns about the
/// last 10,000. For any other id a call waits at most 250 ms for Redis, and after such a wait none
/// does for 10 s.
#[derive(Clone, Default)]
pub struct ContinuationLayer(pub(crate) Arc<Settings>);

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) continuations: u32,
    pub(crate) schedule: Schedule,
    pub(crate) prefill: PrefillPolicy,
    pub(crate) probes: Arc<ProbeResults>,
    pub(crate) wording: Option<Arc<Wording>>,
    pub(crate) mend_cut_reasoning: bool,
    pub(crate) accept_unproven: bool,
    pub(crate) trust: Trust,
    stored: Arc<StoredResponses>,
    /// `None` unless tool calls are checked.
    pub(crate) call_check: Option<Arc<CallCheck>>,
    pub(crate) max_output: Option<u64>,
    pub(crate) holds: Marks,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            // One for each way to ask, and one to spare.
            continuations: 5,
            schedule: Schedule::default(),
            prefill: PrefillPolicy::Detect,
            probes: Arc::default(),
            wording: None,
            mend_cut_reasoning: false,
            accept_unproven: false,
            trust: Trust::default(),
            stored: Arc::default(),
            call_check: None,
            max_output: None,
            holds: Marks::UNSETTLED | Marks::PROVIDER_TOOL | Marks::CLIENT_TOOL,
        }
    }
}

impl Settings {
    /// Whether an answer that the provider ends well may still be asked for again.
    fn reviews_answers(&self) -> bool {
        self.call_check.is_some() || self.max_output.is_some()
    }

    /// How many of a call's requests are kept back from retries, so that a cut can still be mended.
    /// Three are left for the answer itself, which is as many as the providers' SDKs send.
    pub(crate) fn reserved_requests(&self, request: &Outgoing) -> u32 {
        let spare = request.call.limits().requests.saturating_sub(3);
        self.continuations.min(3).min(spare)
    }
}

impl ContinuationLayer {
    /// Continues for as long as that brings new text, with tool calls held and reasoning live.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most continuations in a row that bring no new text: five by default. Only the call's
    /// `Limits` bound those that do.
    #[must_use]
    pub fn continuations(self, most: u32) -> Self {
        self.with(|settings| settings.continuations = most)
    }

    /// The first wait before a continuation and the longest, before jitter: 1 s and 30 s by default.
    #[must_use]
    pub fn delays(self, first: Duration, longest: Duration) -> Self {
        self.with(|settings| {
            (settings.schedule.first, settings.schedule.longest) = (first, longest)
        })
    }

    /// How much of each wait is left to chance.
    #[must_use]
    pub fn jitter(self, jitter: Jitter) -> Self {
        self.with(|settings| settings.schedule.jitter = jitter)
    }

    /// Continues by prefill, which suits small self-hosted models, or with `None` by asking.
    ///
    /// Use it only with a server that supports it. One that refuses is asked instead, but one that
    /// ignores it starts a new answer, and nothing in the reply need show that. Unset, prefill is
    /// used with a server that names itself as llama.cpp or vLLM and passes one tiny test request.
    #[must_use]
    pub fn prefill(self, prefill: impl Into<Option<Prefill>>) -> Self {
        let policy = prefill
            .into()
            .map_or(PrefillPolicy::Never, PrefillPolicy::Always);
        self.with(|settings| settings.prefill = policy)
    }

    /// Writes the user turn that asks for the rest, given the words that the model must begin with.
    /// They are the last of the delivered text or, for a rewrite, all of it.
    ///
    /// Setting it makes an ask go first. Put your instruction after the words: a small model goes
    /// on from words at the very end without repeating them.
    #[must_use]
    pub fn wording(self, wording: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.wording = Some(Arc::new(wording)))
    }

    /// Whether tool calls are held until the turn finishes. If not, a cut in or after one fails.
    #[must_use]
    pub fn hold_tool_calls(self, hold: bool) -> Self {
        self.with(|settings| settings.holds.set(Marks::CLIENT_TOOL, hold))
    }

    /// Whether reasoning is held until its block closes, so that a cut block is dropped unseen.
    /// Observers see it meanwhile as provisional deltas.
    #[must_use]
    pub fn hold_reasoning(self, hold: bool) -> Self {
        self.with(|settings| {
            settings
                .holds
                .set(Marks::REASONING | Marks::AWAITS_SIGNATURE, hold)
        })
    }

    /// Whether a cut in signed reasoning that has gone out is mended. By default it fails the call,
    /// unless reasoning is held.
    ///
    /// The cut block is closed with a signature of ours, and this layer takes it out of every later
    /// request. The provider refuses that signature, so turn this on only if your history never
    /// reaches the provider any other way.
    ///
    /// The signature is `tower-mend-cut`. Reasoning that is hidden or unsigned needs no setting.
    #[must_use]
    pub fn mend_cut_reasoning(self, mend: bool) -> Self {
        self.with(|settings| settings.mend_cut_reasoning = mend)
    }

    /// Whether the last continuation is used even if it does not fit. Text may then be lost or
    /// doubled at the seam, which the report marks as unproven.
    #[must_use]
    pub fn accept_unproven(self, accept: bool) -> Self {
        self.with(|settings| settings.accept_unproven = accept)
    }

    /// Whether to believe a model that adds nothing to a text that looks whole.
    ///
    /// By default the answer ends there only if the same request gives the same text, or if the
    /// model stops on a prefill. With `true` it also ends when two different requests for the rest
    /// add nothing, not even punctuation; that can shorten an answer that was cut after a sentence.
    /// With `false` a prefill that adds nothing is not believed either.
    #[must_use]
    pub fn accept_early_stop(self, accept: bool) -> Self {
        self.with(|settings| {
            settings.trust = if accept {
                Trust::Agreement
            } else {
                Trust::Replay
            }
        })
    }

    /// Where mended and moved Responses answers are kept, so that later requests can name them by
    /// id. Unset, it is the replicas' store if the stack has one, and else 256 MiB of memory.
    #[must_use]
    pub fn store(self, store: Store) -> Self {
        self.with(|settings| Arc::make_mut(&mut settings.stored).chosen = Some(store))
    }

    /// How long those answers are kept: 30 days by default, as at the providers.
    #[must_use]
    pub fn keep_responses(self, lifetime: Duration) -> Self {
        self.with(|settings| Arc::make_mut(&mut settings.stored).lifetime = lifetime)
    }

    /// These settings, with the answers that `other` keeps in its own memory.
    #[doc(hidden)]
    #[must_use]
    pub fn sharing_state_with(self, other: &Self) -> Self {
        self.with(|settings| {
            Arc::make_mut(&mut settings.stored).memory = other.0.stored.memory.clone();
        })
    }

    /// Whether each tool call must name one of the request's tools and fit its schema. It is off by
    /// default.
    ///
    /// Text streams as before. A faulty call is dropped unseen, and the model is told what was wrong
    /// and calls again. After two corrections the call moves to its next route, or fails with
    /// [`FailureKind::InvalidOutput`]. Calls are held even with `hold_tool_calls(false)`. A
    /// request with tools that asks for several choices is refused.
    #[cfg(feature = "json-schema")]
    #[must_use]
    pub fn check_tools(self, check: bool) -> Self {
        let tools = crate::tool_check::ToolCheck::new();
        let faults: Arc<CallCheck> =
            Arc::new(move |request, format, answer| tools.faults(request, format, answer));
        self.with(|settings| settings.call_check = check.then_some(faults))
    }

    /// Goes on past the request's output limit, until the answer has this many tokens.
    ///
    /// The request's own limit then applies to each request. It is raised only for a tool call or
    /// reasoning that does not fit it, and to write an answer again from its start. When the total
    /// or the call's `Limits::requests` are spent, or the model loops or will not go on, the answer
    /// ends as `Finish::Length`. So does one whose closing citations have gone out.
    ///
    /// The limit is raised fourfold each time, and an answer that does not stream is asked for
    /// again whole. An answer ends at its limit after 1 KiB of a loop. To decide after each round
    /// yourself, use `Resume::after` instead.
    #[must_use]
    pub fn max_output(self, tokens: u64) -> Self {
        self.with(|settings| settings.max_output = Some(tokens))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    async fn mend_whole(&self, mut request: Outgoing, next: &Next) -> Reply {
        remove_cut_reasoning(&mut request);
        match self.0.reviews_answers() {
            true => Box::pin(unstreamed::answer(&self.0, request, next)).await,
            false => next.send(request).await,
        }
    }

    /// Not an `async fn`, whose future would hold the request twice while the stream waits.
    fn mend_stream(&self, mut request: Outgoing, next: &Next) -> impl Future<Output = Reply> {
        remove_cut_reasoning(&mut request);
        request.directives.remembered_above = true;
        request.call.reserve(self.0.reserved_requests(&request));
        async move {
            if resumes(&request) {
                return Box::pin(self.resume(request, next)).await;
            }
            let response = next.send(request.clone()).await?;
            // A response that has all arrived cannot be cut, but may yet be faulty.
            let is_open = response.body().has_source() || self.0.reviews_answers();
            let dialect = request.dialect().filter(|_| is_open);
            let Some(dialect) = dialect else {
                return Ok(response);
            };
            let delivery = Delivery::new(&self.0, &request, dialect);
            let mut recovery = Recovery::new(self.clone(), next.clone(), request, dialect);
            recovery.planner.answered(response.headers());
            Ok(response.map(|body| ContinuedBody::first(body, delivery, recovery)))
        }
    }

    /// Answers with only the rest of an answer whose start the caller already has.
    async fn resume(&self, request: Outgoing, next: &Next) -> Reply {
        let invalid = |summary| Failure::new(FailureKind::InvalidRequest, summary);
        if let Some(objection) = request.head().extensions.get().and_then(Resume::objection) {
            return Err(invalid(objection));
        }
        let dialect = request
            .dialect()
            .filter(|_| endpoint::is_streaming(&request));
        let dialect = dialect.ok_or_else(|| {
            invalid(
                "`Resume` needs a streaming request whose path or extensions give its `Dialect`",
            )
        })?;
        let mut delivery = Delivery::new(&self.0, &request, dialect);
        if let Some(Resume(earlier)) = request.head().extensions.get() {
            delivery.transcript.follow(earlier.text());
        }
        let delivered = request.head().extensions.get::<Delivered>().cloned();
        for event in delivered.iter().flat_map(|Delivered(events)| events.iter()) {
            delivery.record(event)?;
        }
        let recovery = Recovery::new(self.clone(), next.clone(), request, dialect);
        let mut response = ContinuedBody::resumed(delivery, recovery).await?;
        if delivered.is_some() {
            response.extensions_mut().insert(Continued);
        }
        Ok(response)
    }
}

#[doc(hidden)]
impl Handler for ContinuationLayer {
    const ORDER: Option<LayerOrder> = Some(LayerOrder::Continuation);

    fn handle<'a>(&'a self, request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        if self.0.call_check.is_some() && offers_tools_to_several_choices(&request) {
            let summary = "tool calls can be checked only in a request for one choice";
            return Box::pin(ready(Err(Failure::invalid(summary))));
        }
        // Two futures, so that a stream which waits for its first token holds only its own.
        let stored = &self.0.stored;
        if endpoint::is_streaming(&request) || resumes(&request) {
            Box::pin(stored.serve(request, next, |request| self.mend_stream(request, next)))
        } else {
            Box::pin(stored.serve(request, next, |request| self.mend_whole(request, next)))
        }
    }
}

fn offers_tools_to_several_choices(request: &Outgoing) -> bool {
    let format = request.dialect().map(|dialect| dialect.format());
    let several = format.filter(|format| format.choices(request) > 1);
    several.is_some_and(|format| !format.offered_tools(request).tools.is_empty())
}

/// Whether the caller already has the start of the answer.
fn resumes(request: &Outgoing) -> bool {
    let extensions = &request.head().extensions;
    extensions.get::<Resume>().is_some() || extensions.get::<Delivered>().is_some()
}

impl fmt::Debug for ContinuationLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContinuationLayer")
            .field("continuations", &self.0.continuations)
            .field("prefill", &self.0.prefill)
            .finish_non_exhaustive()
    }
}

/// The service of [`ContinuationLayer`].
#[derive(Clone, Debug)]
pub struct Continuation(Next);

tower_mend_core::shell!(Continuation from ContinuationLayer);
