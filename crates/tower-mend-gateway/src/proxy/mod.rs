//! One request's way through the gateway: admit it, buffer it, choose its upstream, and relay it.

mod access;
mod buffer;
mod calls;
mod coalesce;
mod forward;
mod length;
mod log;
mod refusal;
mod repeats;
mod supervised;
mod unread;
mod upstream;
mod wording;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::UPGRADE;
use http::request::Parts;
use http::{StatusCode, Uri};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tower::BoxError;
use tower_mend::{Failure, MendLayer, Owner, Replicas, ResumableLayer, Store};
use tower_mend_core::call::later;
use tower_mend_core::request::CallersUri;
use tower_mend_wire::endpoint;

pub(crate) use self::access::Access;
use self::buffer::{Buffered, Buffers};
pub(crate) use self::length::with_length;
use self::log::CallLog;
pub(crate) use self::log::Verbosity;
use self::refusal::Refusal;
use self::repeats::Repeats;
use self::supervised::Supervision;
use self::unread::{OpenCalls, ReadLimits};
use self::upstream::Upstream;
use crate::server::{Timeouts, call_capacity};
use crate::settings::{BUFFER_BYTES, Settings, TIMEOUTS};

/// The response header that has the call's id, as its line in the log does.
const CALL_HEADER: &str = "tower-mend-call";

/// One version of the gateway's settings, ready to take calls.
pub(crate) struct Proxy {
    access: Access,
    buffer_bytes: usize,
    upstreams: Vec<Upstream>,
    resumable: Option<ResumableLayer>,
    verbosity: Verbosity,
    /// Whether flags set the layers, and not a Rust program. Messages then name flags.
    has_flags: bool,
    shared: Arc<Shared>,
}

/// A request that was let in.
enum Admitted<'a> {
    Call(&'a Upstream, Buffered),
    /// It asked to stop a named call, and that is done.
    Stopped,
}

/// What lasts for as long as the gateway does, through every reload.
struct Shared {
    buffers: Buffers,
    /// A permit for each call that there are descriptors for. One HTTP/2 connection can bring many.
    calls: Arc<Semaphore>,
    open_calls: OpenCalls,
    /// Has the running named calls. Each version of the settings has a layer that shares them.
    named_calls: ResumableLayer,
    store: Store,
    repeats: Repeats,
    replicas: Option<Replicas>,
    timeouts: Timeouts,
    ended: CancellationToken,
}

impl Shared {
    fn new(timeouts: Timeouts, replicas: Option<Replicas>) -> Arc<Self> {
        let store = replicas.as_ref().map(Replicas::store).unwrap_or_default();
        Arc::new(Self {
            buffers: Buffers::new(timeouts.read),
            calls: Arc::new(Semaphore::new(call_capacity())),
            open_calls: OpenCalls::default(),
            named_calls: ResumableLayer::new().store(store.clone()),
            store,
            repeats: Repeats::default(),
            replicas,
            timeouts,
            ended: CancellationToken::new(),
        })
    }
}

impl Proxy {
    pub(crate) fn new(
        settings: &Settings,
        access: Access,
        replicas: Option<Replicas>,
    ) -> Result<Self, BoxError> {
        let shared = Shared::new(settings.process.timeouts, replicas);
        Self::configured(settings, access, shared, &[])
    }

    /// A proxy with other settings, which knows all that this one has learnt.
    pub(crate) fn reloaded(&self, settings: &Settings, access: Access) -> Result<Self, BoxError> {
        Self::configured(settings, access, self.shared.clone(), &self.upstreams)
    }

    fn configured(
        settings: &Settings,
        access: Access,
        shared: Arc<Shared>,
        previous: &[Upstream],
    ) -> Result<Self, BoxError> {
        let relay = (!settings.no_layers).then_some(&settings.relay);
        let resumable = settings.resumable.clone();
        let resumable = resumable.map(|layer| layer.sharing_state_with(&shared.named_calls));
        let upstreams = settings.upstreams.iter().map(|upstream| {
            Upstream::configured(upstream, relay, resumable.as_ref(), &shared, previous)
                .map_err(|error| format!("{}: {error}", upstream.name))
        });
        let upstreams = upstreams.collect::<Result<_, _>>()?;
        shared.store.set_capacity(settings.store_bytes);
        Ok(Self {
            access,
            buffer_bytes: settings.buffer_bytes,
            upstreams,
            resumable,
            verbosity: settings.verbosity,
            has_flags: true,
            shared,
        })
    }

    /// A proxy for one upstream, with the default bounds.
    pub(crate) fn single(url: &str, layer: MendLayer, access: Access) -> Result<Self, BoxError> {
        layer.check()?;
        let upstream =
            Upstream::single(url, layer).map_err(|error| format!("the upstream: {error}"))?;
        Ok(Self {
            access,
            buffer_bytes: BUFFER_BYTES,
            upstreams: vec![upstream],
            resumable: None,
            verbosity: Verbosity::Calls,
            has_flags: false,
            shared: Shared::new(TIMEOUTS, None),
        })
    }

    pub(crate) async fn forward(&self, request: Request) -> Response {
        let (mut head, mut body) = request.into_parts();
        let log = Arc::new(CallLog::new(&head.headers, self.verbosity));
        let permit = self.shared.calls.clone().acquire_owned().await;
        let permit = permit.ok().map(Arc::new);
        let mut response = match self.admit(&mut head, &mut body).await {
            Ok(Admitted::Stopped) => StatusCode::NO_CONTENT.into_response(),
            Ok(Admitted::Call(upstream, body)) => {
                let deadline = upstream.limits.deadline;
                let limits = ReadLimits {
                    silence: self.shared.timeouts.write,
                    deadline: deadline.map(|time| later(Instant::now(), time)),
                };
                _ = log.prices.set(upstream.prices.clone());
                let supervision = Supervision {
                    log: log.clone(),
                    shared: self.shared.clone(),
                    has_flags: self.has_flags,
                    given_up: self.shared.repeats.take(&head, &body.plain),
                    body: body.plain,
                    _permit: permit.clone(),
                };
                head.extensions.insert(supervision);
                let response = upstream.send(head, body.sent).await;
                // A named call can be refused, or its failure replayed, above the supervised stack.
                if let Some(failure) = response.extensions().get::<Failure>() {
                    log.failed(failure.to_string());
                }
                let open_calls = &self.shared.open_calls;
                response.map(|body| open_calls.watch(body, limits, log.clone(), permit))
            }
            Err(refusal) => {
                let discard = self.shared.buffers.discard(&head, body);
                self.shared.ended.run_until_cancelled(discard).await;
                log.refused(&refusal.reason);
                refusal.respond(head).await
            }
        };
        _ = log.status.set(response.status());
        response.headers_mut().insert(CALL_HEADER, log.id.clone());
        response
    }

    async fn admit(&self, head: &mut Parts, body: &mut Body) -> Result<Admitted<'_>, Refusal> {
        // This comes first, while the request has the caller's credentials and none of ours.
        let owner = self.resumable.is_some().then(|| Owner::of(head));
        let token_place = self.access.admit(head)?;
        check_is_plain_http(head)?;
        if let (Some(calls), Some(owner)) = (&self.resumable, &owner) {
            if calls::stop(calls, owner, head).await? {
                return Ok(Admitted::Stopped);
            }
        }
        let limits = self.upstreams.iter().map(|it| it.limits.request_bytes);
        let limit = limits.max().unwrap_or_default();
        let buffers = &self.shared.buffers;
        let read = buffers.read(head, body, limit, self.buffer_bytes);
        let body = self.shared.ended.run_until_cancelled(read).await;
        let body = body.ok_or_else(Refusal::stopping)??;
        let upstream = upstream::choose(&self.upstreams, head, &body.plain)?;
        // The upstream's own secrets are about to be added, and would make all callers look alike.
        let caller = endpoint::caller(head);
        // The host is left out, since each replica may have its own.
        let target = head.uri.path_and_query().cloned().map(Uri::from);
        upstream.retarget(head, token_place)?;
        head.extensions.insert(caller);
        if let Some(owner) = owner {
            head.extensions.insert(owner);
            head.extensions
                .insert(CallersUri(target.unwrap_or_default()));
        }
        Ok(Admitted::Call(upstream, body))
    }

    /// Leaves each named call to the other replicas, or finishes it and stores its end. Without a
    /// shared store nobody could read it later, so the gateway waits only for its present readers.
    pub(crate) async fn hand_over(&self) {
        if self.shared.store.is_shared() {
            self.shared.named_calls.hand_over().await;
        }
    }

    /// Fails every call that is open, and any that come later. First, named calls have `time` to be
    /// left to the other replicas, since a failure would be stored as their end.
    pub(crate) async fn end_open_calls(&self, time: Duration) {
        if self.shared.store.is_shared() {
            _ = timeout(time, self.shared.named_calls.hand_over_all()).await;
        }
        self.shared.ended.cancel();
    }

    /// Prints how each route of each upstream takes a tiny request, and says whether none failed.
    pub(crate) async fn probe(&self) -> bool {
        let mut is_well = true;
        for upstream in &self.upstreams {
            for probe in upstream.probe().await {
                println!("{}", wording::with_flags(&probe.to_string()));
                is_well &= probe.failure().is_none();
            }
        }
        is_well
    }

    /// The open circuits, the pauses and the readiness of the backups, of all upstreams.
    pub(crate) fn status(&self) -> Value {
        let (mut circuits, mut pauses, mut backups) = (Vec::new(), Vec::new(), Vec::new());
        for upstream in &self.upstreams {
            let outages = upstream.layer.outages();
            circuits.extend(outages.circuits);
            pauses.extend(outages.pauses);
            backups.extend(upstream.layer.readiness());
        }
        json!({"circuits": circuits, "pauses": pauses, "backups": backups})
    }
}

fn check_is_plain_http(head: &Parts) -> Result<(), Refusal> {
    let upgrade = head.headers.get(UPGRADE);
    if upgrade.is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        // This status makes Codex use HTTP at once. After any other, it tries several times more.
        let reason = "the gateway carries no WebSockets; send the request over HTTP";
        return Err(Refusal::new(StatusCode::UPGRADE_REQUIRED, reason));
    }
    // A server that resolves these would take the gateway's key outside the upstream's own path.
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    if !path.starts_with('/') || path.split(['/', '\\']).any(|segment| segment == "..") {
        let reason = "the request's target must be a path, with no `..` in it";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, reason));
    }
    Ok(())
}
