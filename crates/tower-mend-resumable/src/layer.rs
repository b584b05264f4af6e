use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tower_mend_core::BoxError;
use tower_mend_core::api::{ClassifiedData, EventBody, Failure, RequestBody, Store};
use tower_mend_core::request::buffer;
use tower_mend_core::service::{
    BoxedBody, Layer, Reply, Service, admit_above, boxed_body, into_event_body, ready_and_call,
};

use crate::call::HandOver;
use crate::calls::{Calls, Settings};
use crate::failures;
use crate::fingerprint::fingerprint;
use crate::name::{self, Owner, ReadFrom};
use crate::pump::{Inner, InnerRequest, Resend};

/// Makes a named call outlive its reader.
///
/// A `POST` is named by a [`CallName`](crate::CallName) in its extensions, or by the header
/// `Idempotency-Key`. Any other request passes untouched. The same request under the same name
/// gets the call's events from the start, or those after its `Last-Event-ID`, and then the live
/// rest. Clones of the layer, and the services that they make, share their calls.
///
/// This is the stack's one layer that spawns a task, so dropping a response does not end a named
/// call: [`stop`](Self::stop) does.
///
/// Several readers can follow one call, and a slow one holds up nobody. A call that has ended is
/// replayed, with its failure if it had one, but one that failed before any content is tried again.
/// A call need not stream, so an SDK that times out and retries under the same name pays once.
///
/// With a shared store, each event is stored before it is delivered. Exactly one replica takes a
/// call over, and the old one can no longer write. A takeover mends what a cut connection to the
/// provider would, and otherwise ends in the same typed failure.
///
/// # Failure codes
///
/// - 400 `bad_call_name`: a name has 1 to 255 bytes.
/// - 404 `no_such_call`: there is no call to resume or stop. A request with a `Last-Event-ID` other
///   than `0` never starts one.
/// - 410 `no_such_event`: read the call from its start.
/// - 410 `call_stopped`, `call_abandoned`: it was stopped, or had no reader for too long.
/// - 413 or 507 `call_too_large`: the request, or the request and its answer, passed `call_bytes`.
/// - 422 `call_name_reused`: a different request has this name. Spacing, the order of keys and a
///   form's boundary do not count.
/// - 502 `call_lost`, `call_unreadable`: its replica died and it cannot be taken over, or its
///   record is damaged.
/// - 503 `call_handed_over`, `call_orphaned`: its replica is stopping or gone. Send the request
///   again.
/// - 503 `store_full`: your running calls fill your share of the store.
/// - 503 `store_unavailable`: another replica has the call, and Redis is down.
#[derive(Clone)]
pub struct ResumableLayer(Calls);

impl ResumableLayer {
    /// Calls are kept in this process, in a [`Store`] of the layer's own.
    pub fn new() -> Self {
        let settings = Settings {
            store: Store::new(),
            unread_for: Duration::from_secs(300),
            keep_for: Duration::from_secs(600),
            call_bytes: 64 << 20,
        };
        Self(Calls {
            settings: Arc::new(settings),
            table: Arc::default(),
        })
    }

    /// Where calls are kept. Its capacity is the limit on all calls together: the owner that
    /// holds most loses its finished ones early to make room. One owner's running calls may have
    /// half of what the others' leave, and past that they fail with a 503.
    ///
    /// Any stored responses in the same store count too. Bound Redis with its own `maxmemory`.
    #[must_use]
    pub fn store(self, store: Store) -> Self {
        self.with(|settings| settings.store = store)
    }

    /// How long a call runs with no reader before it is stopped: 5 minutes by default. With a shared
    /// store it is at least 3 s.
    #[must_use]
    pub fn unread_for(self, time: Duration) -> Self {
        self.with(|settings| settings.unread_for = time)
    }

    /// How long a call is replayed after its end: 10 minutes by default.
    #[must_use]
    pub fn keep_for(self, time: Duration) -> Self {
        self.with(|settings| settings.keep_for = time)
    }

    /// The most bytes that a call's request and events may have together: 64 MiB by default, and
    /// at most 512 MiB. A call that passes it fails.
    #[must_use]
    pub fn call_bytes(self, bytes: usize) -> Self {
        self.with(|settings| settings.call_bytes = bytes.min(512 << 20))
    }

    /// These limits, with the store and the running calls of `other`.
    #[doc(hidden)]
    #[must_use]
    pub fn sharing_state_with(mut self, other: &Self) -> Self {
        self.0.table = other.0.table.clone();
        self.store(other.0.settings.store.clone())
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0.settings));
        self
    }

    /// Reads a call by its name alone, from its start or after `last_event_id`.
    ///
    /// If that was the last event of a whole answer, the status is 204, which tells an
    /// `EventSource` to stop. With no request to send, a follower cannot take a call over.
    ///
    /// # Errors
    ///
    /// If `owner` has no such call (404) or it has no such event (410), if the call has failed
    /// and there is nothing before the failure to give, or if the shared store is down (503).
    pub async fn follow(
        &self,
        owner: &Owner,
        name: &str,
        last_event_id: Option<&str>,
    ) -> Result<Response<EventBody>, Failure> {
        let position = ReadFrom::after(last_event_id.unwrap_or_default().as_bytes());
        let key = owner.key(name.as_bytes())?;
        self.0.attach(*owner, key, None, position).await
    }

    /// Stops a call, on whichever replica it runs. Its readers get what it had written, and then
    /// a failure with the code `call_stopped`. A call that has ended stays as it is. A replica that
    /// was cut off from the shared store while another finished the call runs its own copy on.
    ///
    /// # Errors
    ///
    /// If `owner` has no such call (404), or the shared store is down (503).
    pub async fn stop(&self, owner: &Owner, name: &str) -> Result<(), Failure> {
        self.0.stop(owner.key(name.as_bytes())?).await
    }

    /// Prepares this replica to stop, and returns when it runs no more named calls.
    ///
    /// With a shared store, each stream that another replica can continue is let go at once, and
    /// its readers get a 503 with the code `call_handed_over`. Other calls run to their end, so
    /// put a time limit around this.
    ///
    /// The calls that run on are those that do not stream, may have side effects, or are in
    /// reasoning or a tool call. A layer beneath this one that wraps the body hides a tool call
    /// that is being held back, which the model then writes again after the hand-over.
    pub async fn hand_over(&self) {
        self.0.table.hand_over(HandOver::Safe).await;
    }

    /// As [`hand_over`](Self::hand_over), for when its time is up: with a shared store, every call
    /// is let go. Another replica then does with each what it would after a crash, but at once.
    pub async fn hand_over_all(&self) {
        self.0.table.hand_over(HandOver::All).await;
    }
}

impl Default for ResumableLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ResumableLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ResumableLayer")
            .field(&self.0.settings)
            .finish()
    }
}

impl<S, B> Layer<S> for ResumableLayer
where
    S: Service<InnerRequest, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data: ClassifiedData, Error: Into<BoxError>> + Send + 'static,
{
    type Service = Resumable;

    fn layer(&self, inner: S) -> Resumable {
        let inner = Arc::new(inner);
        Resumable {
            calls: self.0.clone(),
            inner: Arc::new(move |request| {
                let inner = inner.clone();
                Box::pin(
                    async move { Ok(ready_and_call(&*inner, request).await?.map(into_event_body)) },
                )
            }),
        }
    }
}

/// The service of [`ResumableLayer`].
#[derive(Clone)]
pub struct Resumable {
    calls: Calls,
    inner: Inner,
}

impl Resumable {
    /// Sends one request. The service is always ready, so this is all it takes.
    pub fn send<B: RequestBody>(&self, request: Request<B>) -> ResumableFuture {
        let (head, body) = request.map(boxed_body).into_parts();
        if head.method == Method::POST && name::is_named(&head) {
            return ResumableFuture(Box::pin(self.clone().send_named(head, body)));
        }
        ResumableFuture((self.inner)(Request::from_parts(head, body)))
    }

    async fn send_named(self, mut head: Parts, body: BoxedBody) -> Reply {
        let owner = Owner::of(&head);
        let key = name::take_key(&mut head, owner)?;
        let position = ReadFrom::take_from(&mut head);
        let limit = self.calls.settings.call_bytes;
        let body = buffer(body, limit, || failures::request_too_large(limit)).await?;
        let request = admit_above(head, body)?;
        let upstream = Resend {
            request: (*request).clone(),
            inner: self.inner,
        };
        let named = Some((fingerprint(&request), upstream));
        let response = self.calls.attach(owner, key, named, position).await?;
        // A setting beneath may be all that gives the dialect, and Relay needs to know it.
        let dialect = response.body().dialect();
        dialect.map(|dialect| request.call.set_dialect(dialect));
        Ok(response)
    }
}

tower_mend_core::always_ready!(Resumable, EventBody, Failure, ResumableFuture);

tower_mend_core::opaque_debug!(Resumable);

tower_mend_core::opaque_future! {
    /// The future of [`Resumable`]. Dropping it ends the call only if the call has no name.
    ResumableFuture -> Reply
}
