use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tower_mend_core::outage::Outage;
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{BoxFuture, Handler, LayerOrder, Next, Reply};
use tower_mend_core::stream::BodyEnd;
use tower_mend_wire::RequestInfo;

use crate::gates::Gates;
use crate::keys::Keys;

/// Shares each rate limit among the calls that draw on it, so that few of them meet a 429.
///
/// Calls with the same host, credential and model share one queue. A call goes at once while there
/// is room. Otherwise it waits for its turn, by its `Priority`, its `Tenant` and its size. The
/// limits come from the provider's headers, or from the setters here.
///
/// When a server tells a call to wait and its headers do not say why, the others wait too. They then
/// leave at a pace that searches for the limit.
///
/// A call that cannot wait for its turn, by its `Limits`, fails as `RateLimited`. Clones of the
/// layer, and all the services that they make, share their queues.
///
/// ```
/// use tower_mend_retry_after::RetryAfterLayer;
///
/// // Here all models draw on one limit, which the provider does not report.
/// let layer = RetryAfterLayer::new()
///     .key(|request| request.uri().host().map(str::to_owned))
///     .tokens_per_minute(400_000);
/// ```
///
/// # Turns and costs
///
/// Smaller calls can add at most an eighth to the wait of a call of high priority. At normal
/// priority, sizes of call take turns. A batch that sends one call at a time leaves room free only
/// if smaller or more urgent calls have lately come. With several keys or servers, a call that
/// finds no room joins the shortest queue.
///
/// Limits are read from Anthropic's headers and from `x-ratelimit-*`. A stated limit with no
/// headers is kept as a sliding window. A call's cost is estimated from its length, and corrected
/// by earlier calls. It includes `max_tokens` where the provider charges that up front, as OpenAI
/// does and Anthropic does not. A request that fails before its answer begins is not counted. A
/// call that is alone on its key is sent whatever the headers say, unless a 429 has confirmed them
/// in the last five minutes.
///
/// # The shared pause
///
/// A 429 with no hint pauses a queue for a second. Calls then leave at a pace that starts at 10 a
/// second. One 429 may be about one request. So the next call is sent as a trial if it is another
/// tenant's, or if other calls passed in the last minute, and its success ends the pause. A call
/// that cannot wait out a pause fails at once, with the time left in `Failure::retry_after`. After
/// the pause, a call whose `Limits::waiting` is zero is sent whatever the pace.
#[derive(Clone, Default)]
pub struct RetryAfterLayer(Arc<Keys>);

impl RetryAfterLayer {
    /// One queue for each host, credential and model, with the limits that the provider reports.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most tokens that each key and model is sent in any minute, unless its route has a limit
    /// of its own. It holds from the first call, before any header could show it.
    #[must_use]
    pub fn tokens_per_minute(mut self, tokens: u32) -> Self {
        Arc::make_mut(&mut self.0).stated.tokens_per_minute = Some(tokens);
        self
    }

    /// The same for requests.
    #[must_use]
    pub fn requests_per_minute(mut self, requests: u32) -> Self {
        Arc::make_mut(&mut self.0).stated.requests_per_minute = Some(requests);
        self
    }

    /// The most calls that each key and model has open at once, unless its route has a limit of its
    /// own. A call counts until its body ends, where Tower's `ConcurrencyLimit` lets go at the head.
    #[must_use]
    pub fn open_streams(mut self, streams: u32) -> Self {
        Arc::make_mut(&mut self.0).stated.open_streams = Some(streams);
        self
    }

    /// Calls for which `key` gives the same value share a queue. Only a keyed hash of it is kept.
    #[must_use]
    pub fn key<K: Hash>(
        mut self,
        key: impl Fn(RequestInfo<'_>) -> K + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).key = Some(Arc::new(move |request, mut hasher| {
            key(request).hash(&mut hasher)
        }));
        self
    }

    /// The most keys that are remembered: 10,000 by default. The least recently used goes first.
    ///
    /// A key that is not paused may go sooner: after two idle minutes, or an hour if it has a limit.
    #[must_use]
    pub fn capacity(mut self, keys: usize) -> Self {
        Arc::make_mut(&mut self.0).gates = Arc::new(Gates::new(keys));
        self
    }

    /// How often one call is sent into a pause that is too long to wait out: every 30 s by default.
    /// If it succeeds, the pause is over.
    #[must_use]
    pub fn cooldown(mut self, cooldown: Duration) -> Self {
        Arc::make_mut(&mut self.0).cooldown = cooldown;
        self
    }

    /// These settings, with the queues of `other`.
    #[doc(hidden)]
    #[must_use]
    pub fn sharing_state_with(mut self, other: &Self) -> Self {
        Arc::make_mut(&mut self.0).gates = other.0.gates.clone();
        self
    }

    /// The keys that are paused now.
    #[doc(hidden)]
    pub fn outages(&self) -> Vec<Outage> {
        self.0.gates.outages()
    }
}

#[doc(hidden)]
impl Handler for RetryAfterLayer {
    const ORDER: Option<LayerOrder> = Some(LayerOrder::RetryAfter);

    fn handle<'a>(&'a self, request: Outgoing, next: &'a Next) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            let permit = self.0.admit(&request).await?;
            let reply = next.send(request).await;
            let mut response = reply.inspect_err(|failure| permit.failed(failure, false))?;
            permit.answered(response.headers());
            if response.body().has_source() {
                response.body_mut().on_end(move |ending| {
                    if let BodyEnd::Failed(failure) = ending {
                        permit.failed(failure, true);
                    }
                });
            }
            Ok(response)
        })
    }
}

impl fmt::Debug for RetryAfterLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryAfterLayer")
            .field("stated", &self.0.stated)
            .finish_non_exhaustive()
    }
}

/// The service of [`RetryAfterLayer`].
#[derive(Clone, Debug)]
pub struct RetryAfter(Next);

tower_mend_core::shell!(RetryAfter from RetryAfterLayer);
