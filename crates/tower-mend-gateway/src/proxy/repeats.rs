//! Keeps a caller's retries from multiplying ours.
//!
//! The official SDKs stop at `x-should-retry: false`. Other clients send a failed request again
//! whatever they are told, up to 30 times, and each would get a call's whole allowance. So the
//! repeat of a request that we have just given up gets one try on each route. Those tries are
//! really sent: the earlier failure is not cached.

use std::time::Duration;

use http::request::Parts;
use tokio::time::Instant;
use tower_mend::Failure;
use tower_mend_core::request::Sender;
use tower_mend_core::table::Table;
use tower_mend_wire::endpoint;

/// The same request after a longer silence is a new call. Clients wait up to about 40 s.
const LONGEST_GAP: Duration = Duration::from_secs(60);
/// A caller that never stops repeating gets a whole allowance this often.
const LONGEST_RUN: Duration = Duration::from_secs(300);

/// The requests that were given up lately, by a keyed hash.
#[derive(Default)]
pub(super) struct Repeats(Table<u64, GivenUp>);

struct GivenUp {
    first: Instant,
    last: Instant,
}

impl GivenUp {
    fn is_recent(&self) -> bool {
        self.last.elapsed() < LONGEST_GAP && self.first.elapsed() < LONGEST_RUN
    }
}

impl Repeats {
    /// If this request is a repeat, forgets it and gives the time at which it was first given up.
    pub(super) fn take(&self, head: &Parts, body: &[u8]) -> Option<Instant> {
        // While nothing has failed lately, no request need be read.
        self.0.consult(|table| {
            while table.iter().next().is_some_and(|(_, it)| !it.is_recent()) {
                table.remove_lru();
            }
            (!table.is_empty()).then_some(())
        })?;
        let hash = self.hash(head, body);
        let earlier = self.0.change(|table| table.remove(&hash))?;
        earlier.is_recent().then_some(earlier.first)
    }

    /// Notes a call that failed before its head, with what [`take`](Self::take) gave for it. One
    /// that fails later is not noted, since the caller's retry starts the answer afresh.
    pub(super) fn record(
        &self,
        head: &Parts,
        body: &[u8],
        first: Option<Instant>,
        failure: &Failure,
    ) {
        let was_tried_again = first.is_some() || failure.report().attempts.len() > 1;
        if failure.is_retryable() && was_tried_again {
            let (hash, last) = (self.hash(head, body), Instant::now());
            let first = first.unwrap_or(last);
            self.0
                .change(|table| table.insert(hash, GivenUp { first, last }));
        }
    }

    /// What makes two requests the same. Tenants may share one key.
    fn hash(&self, head: &Parts, body: &[u8]) -> u64 {
        let tenant = head.headers.get("tower-mend-tenant");
        let (caller, question) = (Sender::of(head).caller, endpoint::question(body));
        self.0.digest((caller, tenant, &head.uri, question))
    }
}
