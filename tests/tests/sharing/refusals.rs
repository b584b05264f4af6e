//! A 429 holds back the calls that it is about, and no others.

use std::time::Duration;

use tokio::time::sleep;
use tower::Layer;
use tower_mend::MendLayer;
use tower_mend_test::{Api, Provider, Received, Refill, Step};

use crate::support::*;

fn is_cursed(request: &Received) -> bool {
    String::from_utf8_lossy(request.body()).contains("cursed")
}

fn refusing_the_cursed(hint: Option<Duration>) -> Provider {
    Provider::new("Done.").script(move |request| {
        let refusal = Step::error(429, "Nothing that we have words for.");
        match is_cursed(request) {
            true => hint.into_iter().fold(refusal, Step::retry_after),
            false => Step::ok(),
        }
        .latency(millis(50))
    })
}

#[tokio::test(start_paused = true)]
async fn a_429_that_follows_one_request_pauses_nobody_else() {
    for hint in [None, Some(secs(1)), Some(secs(6)), Some(secs(600))] {
        let provider = refusing_the_cursed(hint);
        let client = MendLayer::new().seed(1).layer(provider.clone());
        waited(&client, Api::Chat.request("Hi")).await;
        let cursed = start(&client, Api::Chat.request("cursed"));
        for number in 0..400 {
            sleep(millis(300)).await;
            let request = Api::Chat.request(&format!("Hi {number}"));
            assert_eq!(
                waited(&client, request).await,
                Duration::ZERO,
                "{hint:?}, call {number}"
            );
        }
        assert!(cursed.await.unwrap().failure.is_some());
        // The request itself still obeys each hint.
        let times = Vec::from_iter(
            provider
                .received()
                .into_iter()
                .filter(is_cursed)
                .map(|r| r.time()),
        );
        assert!(
            times
                .windows(2)
                .all(|pair| pair[1] - pair[0] >= hint.unwrap_or_default())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_new_key_such_a_request_pauses_the_others_only_once() {
    let client = MendLayer::new()
        .seed(1)
        .layer(refusing_the_cursed(Some(secs(6))));
    let cursed = start(&client, Api::Chat.request("cursed"));
    sleep(secs(1)).await;
    assert!(waited(&client, Api::Chat.request("Hi")).await > secs(4));
    for _ in 0..300 {
        sleep(millis(300)).await;
        assert!(waited(&client, Api::Chat.request("Hi")).await < millis(200));
    }
    assert!(cursed.await.unwrap().failure.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_second_refused_request_confirms_the_pause_for_all() {
    let provider = Provider::new("Done.").script(|request| match request.time().as_secs() {
        1..21 => Step::rate_limited().retry_after(secs(21) - request.time()),
        _ => Step::ok(),
    });
    let client = MendLayer::new().layer(provider.clone());
    waited(&client, Api::Chat.request("Hi")).await;
    sleep(secs(1)).await;
    let mut calls = Vec::new();
    for number in 0..30 {
        calls.push(start(&client, Api::Chat.request(&format!("Hi {number}"))));
        sleep(millis(10)).await;
    }
    for call in calls {
        assert!(call.await.unwrap().failure.is_none());
    }
    assert_eq!(provider.request_count(), 1 + 30 + 2);
}

#[tokio::test(start_paused = true)]
async fn with_no_headers_a_small_call_is_not_held_by_the_refusals_of_large_ones() {
    let limited = Limited::new(token_limit(Refill::Bucket));
    let client = limited.client(MendLayer::batch());
    let all = batch(&client, 20, sized(Api::Gemini, 30_000));
    for _ in 0..100 {
        sleep(secs(2)).await;
        assert!(waited(&client, sized(Api::Gemini, 200)).await < secs(1));
    }
    assert!(!all.is_finished());
    all.await.unwrap();
}
