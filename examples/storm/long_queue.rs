//! What it costs to admit a call from a very long queue.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tower::BoxError;
use tower_mend::{RetryAfterLayer, Tenant};
use tower_mend_test::{Api, Provider};

use crate::rig::{Rig, with_jitter};

const TIMED_CALLS: u32 = 1000;

/// The real time that one call takes from its turn to its end, with `waiting` others behind it.
/// Every tenant has ten calls.
pub(crate) async fn time_a_call(waiting: u32) -> Result<Duration, BoxError> {
    let provider = Provider::new("Hello.").keep_requests(false);
    let one_at_a_time = RetryAfterLayer::new().open_streams(1);
    let rig = Rig::new(provider, with_jitter(), Some(one_at_a_time), 0);
    let (request, mut calls) = (Api::Chat.request("Hi"), JoinSet::new());
    for number in 0..=waiting + TIMED_CALLS {
        let mut request = request.clone();
        request
            .extensions_mut()
            .insert(Tenant::new((number / 10).to_string()));
        calls.spawn(rig.client.send(request));
    }
    // By the time that the first call ends, all the others have joined the queue.
    calls.join_next().await;
    let start = Instant::now();
    for _ in 0..TIMED_CALLS {
        calls.join_next().await.ok_or("the queue ran dry")???;
    }
    let time = start.elapsed() / TIMED_CALLS;
    calls.shutdown().await;
    // A dropped call that kept its place or its stream would hold this one up.
    let next = tokio::time::timeout(Duration::from_secs(1), rig.client.send(request));
    next.await
        .map_err(|_| "a dropped call is still in the queue")??;
    Ok(time)
}
