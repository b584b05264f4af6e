//! Keeps a caller's retries from multiplying ours.
//!
//! The official SDKs stop at `x-should-retry: false`. Other clients send a failed request again
//! whatever they are told, up to 30 times, and each would get a call's whole allowance. So the
//! repeat of a request that we have just given up gets one try. It is a real one, and its response
//! is its own: nothing of the earlier failure is kept.

use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Uri};
use tokio::time::Instant;
use tower_mend::Failure;
use tower_mend_core::table::Table;
use tower_mend_wire::endpoint::{self, Caller};

/// The same request after a longer silence is a new call. Clients wait up to about 40 s.
const SILENCE: Duration = Duration::from_secs(60);
/// A caller that never stops repeating gets a whole allowance, with its fallbacks, this often.
const LONGEST: Duration = Duration::from_secs(300);

/// What makes two requests the same.
#[derive(Clone)]
pub(super) struct Identity {
    caller: Caller,
    /// Tenants may share one key.
    tenant: Option<HeaderValue>,
    uri: Uri,
    body: Bytes,
}

impl Identity {
    pub(super) fn of(head: &Parts, body: &Bytes) -> Self {
        Self {
            caller: endpoint::caller(head),
            tenant: head.headers.get("tower-mend-tenant").cloned(),
            uri: head.uri.clone(),
            body: body.clone(),
        }
    }
}

/// The requests that were given up lately, by a keyed hash.
#[derive(Default)]
pub(super) struct Repeats(Table<u64, GivenUp>);

struct GivenUp {
    first: Instant,
    last: Instant,
}

impl GivenUp {
    fn is_recent(&self) -> bool {
        self.last.elapsed() < SILENCE && self.first.elapsed() < LONGEST
    }
}

impl Repeats {
    /// If `request` is a repeat, forgets it and gives the time at which it was first given up.
    pub(super) fn take(&self, request: &Identity) -> Option<Instant> {
        // While nothing has failed lately, no request need be read.
        self.0.consult(|table| {
            while table.iter().next().is_some_and(|(_, it)| !it.is_recent()) {
                table.remove_lru();
            }
            (!table.is_empty()).then_some(())
        })?;
        let hash = self.hash(request);
        let earlier = self.0.change(|table| table.remove(&hash))?;
        earlier.is_recent().then_some(earlier.first)
    }

    /// Notes a call that failed before its head, with what [`take`](Self::take) gave for it. After
    /// a head, a retry can mend what we could not.
    pub(super) fn record(&self, request: &Identity, first: Option<Instant>, failure: &Failure) {
        let was_tried_again = first.is_some() || failure.report().attempts.len() > 1;
        if failure.is_retryable() && was_tried_again {
            let (hash, last) = (self.hash(request), Instant::now());
            let first = first.unwrap_or(last);
            self.0
                .change(|table| table.insert(hash, GivenUp { first, last }));
        }
    }

    fn hash(&self, request: &Identity) -> u64 {
        let question = endpoint::question(&request.body);
        self.0
            .digest((&request.caller, &request.tenant, &request.uri, question))
    }
}
