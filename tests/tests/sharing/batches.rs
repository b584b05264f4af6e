//! A batch drains at the limit, and meets few 429s or none.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, Full};
use tests::calls::see;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_mend::{FailureKind, MendLayer, Priority};
use tower_mend_test::{Api, At, MinuteLimit, Provider, Refill, Step};

use crate::support::*;

const CALLS: usize = 500;
/// A batch's call has more tokens here than elsewhere, so that fewer calls make ten minutes.
const SIZE: usize = 2000;
const MINUTES: f64 = 10.0;

#[track_caller]
fn is_near_the_least(what: &str, refill: Refill, minutes: f64, seconds: f64, refused: usize) {
    let ratio = seconds / least_seconds(refill, minutes);
    println!("{what}, {refill:?}: {refused} refused, {seconds:.0} s, {ratio:.3} of the least");
    assert!(ratio <= 1.15, "{what}, {refill:?}: {ratio}");
}

fn stating_tokens() -> MendLayer {
    MendLayer::batch().retry_after(|queue| queue.tokens_per_minute(LIMIT))
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_to_a_limit_that_one_answer_has_shown() {
    for (api, latency) in [(Api::Chat, secs(8)), (Api::Anthropic, millis(300))] {
        for refill in Refill::ALL {
            let limited = Limited::new(token_limit(refill).latency(latency));
            let client = limited.warm_client(MendLayer::batch(), api).await;
            let seconds = batch(&client, CALLS, sized(api, SIZE)).await.unwrap();
            // The first call has tipped the work into an eleventh window.
            let (what, minutes) = (format!("{api:?}, {latency:?}"), MINUTES + 0.001);
            is_near_the_least(&what, refill, minutes, seconds, limited.refused());
            assert_eq!(limited.refused(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_limit_is_kept_from_a_cold_start_with_headers_or_without() {
    for api in [Api::Chat, Api::Gemini] {
        for refill in Refill::ALL {
            let limited = Limited::new(token_limit(refill));
            let client = limited.client(stating_tokens());
            let seconds = batch(&client, 2 * CALLS, sized(api, SIZE / 2))
                .await
                .unwrap();
            is_near_the_least(
                &format!("{api:?}"),
                refill,
                MINUTES,
                seconds,
                limited.refused(),
            );
            assert_eq!(limited.refused(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_requests_is_kept_whether_shown_or_stated() {
    for refill in Refill::ALL {
        for api in [Api::Chat, Api::Anthropic, Api::Gemini] {
            let limited = Limited::new(MinuteLimit::new(refill).requests(30).latency(millis(300)));
            let layer = match api {
                Api::Gemini => {
                    MendLayer::batch().retry_after(|queue| queue.requests_per_minute(30))
                }
                _ => MendLayer::batch(),
            };
            let client = limited.warm_client(layer, api).await;
            let seconds = batch(&client, 314, api.request("Hi")).await.unwrap();
            // With no headers to show its shape, a limit has to be kept as a sliding window.
            let shape = if api == Api::Gemini {
                Refill::SlidingWindow
            } else {
                refill
            };
            is_near_the_least(&format!("{api:?}"), shape, 10.5, seconds, limited.refused());
            assert_eq!(limited.refused(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cold_batch_is_refused_only_in_its_first_rush() {
    for refill in Refill::ALL {
        let limited = Limited::new(token_limit(refill));
        let request = with(sized(Api::Chat, SIZE), Priority::Low);
        let all = batch(&limited.client(MendLayer::new()), CALLS, request);
        sleep(millis(1)).await;
        assert_eq!(limited.refused(), 450);
        is_near_the_least(
            "cold",
            refill,
            MINUTES,
            all.await.unwrap(),
            limited.refused(),
        );
        assert!(limited.refused() <= 455, "{}", limited.refused());
    }
}

#[tokio::test(start_paused = true)]
async fn mixed_sizes_fifty_at_a_time_keep_to_the_limit_though_they_arrive_out_of_order() {
    for refill in Refill::ALL {
        let limited = Limited::new(token_limit(refill));
        // Multiples of a prime scatter evenly over any range.
        let sizes = Vec::from_iter((0..CALLS).map(|number| 100 + number * 7919 % 3900));
        let provider = limited.provider.clone();
        let sent = Arc::new(AtomicUsize::new(0));
        let network = service_fn(move |request| {
            let scattered = sent.fetch_add(1, Ordering::Relaxed) as u64 * 104_729;
            let (provider, there, back) = (provider.clone(), scattered % 400, scattered % 4999);
            async move {
                sleep(millis(there)).await;
                let response = provider.oneshot(request).await;
                sleep(millis(back)).await;
                response
            }
        });
        let (client, began) = (MendLayer::batch().seed(1).layer(network), Instant::now());
        waited(&client, Api::Chat.request("Hi")).await;
        let calls = stream::iter(&sizes).map(|size| waited(&client, sized(Api::Chat, *size)));
        calls.buffer_unordered(50).count().await;
        let minutes = sizes.iter().sum::<usize>() as f64 / f64::from(LIMIT);
        let seconds = began.elapsed().as_secs_f64();
        is_near_the_least("mixed", refill, minutes, seconds, limited.refused());
        assert!(limited.refused() < CALLS / 10, "{}", limited.refused());
    }
}

#[tokio::test(start_paused = true)]
async fn the_output_limit_is_counted_only_where_the_provider_charges_it() {
    for refill in Refill::ALL {
        let limited = Limited::new(token_limit(refill));
        let client = limited.warm_client(MendLayer::batch(), Api::Chat).await;
        let request = with_member(Api::Chat.request("Hi"), r#""max_tokens":4000"#);
        let seconds = batch(&client, 260, request).await.unwrap();
        is_near_the_least("up front", refill, 10.4, seconds, limited.refused());
        assert_eq!(limited.refused(), 0);
    }
    // These requests allow 4,096 tokens each, eight times the limit together.
    let limited = Limited::new(token_limit(Refill::Bucket));
    let client = limited.warm_client(stating_tokens(), Api::Anthropic).await;
    let seconds = batch(&client, 200, sized(Api::Anthropic, 100)).await;
    assert_eq!(seconds.unwrap(), 0.3);
}

#[tokio::test(start_paused = true)]
async fn a_server_of_the_chat_dialect_that_does_not_charge_the_output_limit_is_found_out() {
    // The field is renamed on the way, so that the limit does not charge for it.
    let mut limit = token_limit(Refill::Bucket);
    let twin = Provider::new("Done.").script(move |request| limit.step(request));
    let hiding = service_fn(move |request: Request<Full<Bytes>>| {
        let twin = twin.clone();
        async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let body =
                String::from_utf8_lossy(&body.to_bytes()).replace("max_tokens", "MAX_TOKENS");
            twin.oneshot(Request::from_parts(head, body)).await
        }
    });
    let client = MendLayer::new().layer(hiding);
    let request = with_member(Api::Chat.request("Hi"), r#""max_tokens":32000"#);
    waited(&client, request.clone()).await;
    assert_eq!(batch(&client, 200, request).await.unwrap(), 0.3);
}

#[tokio::test(start_paused = true)]
async fn output_that_is_charged_as_it_is_made_does_not_overdraw_its_limit() {
    const OUTPUT_LIMIT: f64 = 10_000.0;
    const OUTPUT: usize = 200;
    const GENERATION: f64 = 10.0;
    let (mut starts, mut level, mut tenths) = (VecDeque::new(), OUTPUT_LIMIT, 0);
    let refused = Arc::new(AtomicUsize::new(0));
    let counter = refused.clone();
    let provider = Provider::new("word".repeat(OUTPUT)).script(move |request| {
        let now = request.time().as_secs_f64();
        while f64::from(tenths) < now * 10.0 {
            starts.retain(|start| f64::from(tenths) / 10.0 < start + GENERATION);
            let made = (starts.len() * OUTPUT) as f64 / GENERATION;
            level = (level + (OUTPUT_LIMIT / 60.0 - made) / 10.0).min(OUTPUT_LIMIT);
            tenths += 1;
        }
        let step = if level > 0.0 {
            starts.push_back(now);
            Step::ok().pause(At::Text(10), secs(GENERATION as u64))
        } else {
            counter.fetch_add(1, Ordering::Relaxed);
            Step::rate_limited().retry_after(secs(5))
        };
        let remaining = (level.max(0.0) / 1000.0).round() * 1000.0;
        let reset = (OUTPUT_LIMIT - level) / OUTPUT_LIMIT * 60.0;
        step.header(
            "anthropic-ratelimit-output-tokens-limit",
            OUTPUT_LIMIT.to_string(),
        )
        .header(
            "anthropic-ratelimit-output-tokens-remaining",
            remaining.to_string(),
        )
        .header(
            "anthropic-ratelimit-output-tokens-reset",
            format!("{reset:.0}"),
        )
    });
    let (client, request) = (
        MendLayer::batch().layer(provider),
        Api::Anthropic.streaming_request("Hi"),
    );
    waited(&client, request.clone()).await;
    let seconds = batch(&client, 500, request).await.unwrap();
    let refused = refused.load(Ordering::Relaxed);
    is_near_the_least("output", Refill::Bucket, 10.0, seconds, refused);
    assert_eq!(refused, 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_of_low_priority_outlasts_the_allowance_that_fails_an_unmarked_one() {
    for (priority, failures) in [(Priority::Normal, 75..125), (Priority::Low, 0..1)] {
        let limited = Limited::new(token_limit(Refill::Bucket));
        let client = limited.warm_client(MendLayer::new(), Api::Chat).await;
        let request = with(sized(Api::Chat, SIZE), priority);
        let calls = (0..250).map(|_| see(&client, request.clone()));
        let seen = join_all(calls).await;
        let failed = Vec::from_iter(seen.iter().filter_map(|seen| seen.failure.as_ref()));
        assert!(
            failures.contains(&failed.len()),
            "{priority:?}: {}",
            failed.len()
        );
        assert!(
            failed
                .iter()
                .all(|failure| failure.kind() == FailureKind::RateLimited)
        );
        assert_eq!(limited.refused(), 0);
    }
}
