//! A very long queue stays cheap, and a call that is dropped leaves nothing in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use allocation_counter::measure;
use futures_util::future::poll_fn;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::Layer;
use tower_mend::{Mend, MendLayer, Tenant};
use tower_mend_test::{Api, Provider};

use crate::support::*;

/// A client that lets ten calls through in a minute.
fn narrow(provider: &Provider) -> Mend {
    let layer = MendLayer::batch().retry_after(|queue| queue.requests_per_minute(10));
    layer.layer(provider.clone())
}

/// Starts `calls` calls of a thousand tenants, and counts how often they are polled.
fn crowd(client: &Mend, calls: usize, polls: &Arc<AtomicUsize>) -> JoinSet<()> {
    let request = Api::Chat.request("Hi");
    JoinSet::from_iter((0..calls).map(|number| {
        let request = with(request.clone(), Tenant::new((number % 1000).to_string()));
        let (mut call, polls) = (Box::pin(client.send(request)), polls.clone());
        poll_fn(move |cx| -> Poll<()> {
            polls.fetch_add(1, Ordering::Relaxed);
            call.as_mut()
                .poll(cx)
                .map(|response| drop(response.unwrap()))
        })
    }))
}

#[tokio::test(start_paused = true)]
async fn admitting_a_call_wakes_few_of_ten_thousand() {
    wakes_few_of(10_000).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "takes half a minute"]
async fn admitting_a_call_wakes_few_of_a_hundred_thousand() {
    wakes_few_of(100_000).await;
}

async fn wakes_few_of(calls: usize) {
    let (provider, polls) = (Provider::new("Done."), Arc::default());
    let mut calls = crowd(&narrow(&provider), calls, &polls);
    sleep(secs(50)).await;
    let (polls_before, sent_before) = (polls.load(Ordering::Relaxed), provider.request_count());
    sleep(secs(60)).await;
    let polls = polls.load(Ordering::Relaxed) - polls_before;
    assert_eq!(provider.request_count() - sent_before, 10);
    // The backup timers of all waiters together fire some tens of times a second.
    println!("{polls} polls");
    assert!(polls < 5000, "{polls}");
    calls.shutdown().await;
}

#[test]
fn calls_that_are_dropped_leave_nothing_behind() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _entered = runtime.enter();
    let (provider, polls) = (Provider::new("Done.").keep_requests(false), Arc::default());
    let client = narrow(&provider);
    let come_and_go = async || {
        let mut calls = crowd(&client, 5000, &polls);
        sleep(secs(1)).await;
        assert!(calls.len() > 4900);
        calls.shutdown().await;
    };
    runtime.block_on(come_and_go());
    let left = measure(|| runtime.block_on(come_and_go())).bytes_current;
    assert!(left < 1000, "{left} bytes");

    runtime.block_on(async {
        sleep(secs(60)).await;
        assert!(waited(&client, Api::Chat.request("Hi")).await.is_zero());
    });
}
