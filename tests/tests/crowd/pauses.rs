//! Who waits after a hint, and who does not.

use std::time::Duration;

use http::Request;
use tests::calls::see;
use tokio::time::{Instant, sleep};
use tower_mend::{FailureKind, MendLayer, Notice, WaitReason};
use tower_mend_test::{At, Provider, Step};

use crate::support::*;

fn limited(hint: Duration) -> Provider {
    Provider::new(TEXT).steps([Step::rate_limited().retry_after(hint)])
}

/// Whether `second` waits out the hint that `first` was given.
async fn shares_a_pause(layer: MendLayer, first: Request<String>, second: Request<String>) -> bool {
    let client = client(layer, &limited(secs(20)));
    let (began, first) = (Instant::now(), start(&client, first));
    sleep(secs(1)).await;
    assert!(see(&client, second).await.failure.is_none());
    let waited = began.elapsed();
    assert!(waited == secs(1) || waited >= secs(20), "{waited:?}");
    assert!(first.await.unwrap().failure.is_none());
    waited >= secs(20)
}

#[tokio::test(start_paused = true)]
async fn only_calls_with_the_same_host_model_and_credential_wait() {
    let shares = |first, second| shares_a_pause(MendLayer::new(), first, second);
    assert!(shares(plain(), streaming()).await);
    assert!(!shares(plain(), asking_for("another")).await);
    assert!(!shares(plain(), with_uri(plain(), "http://other.test/v1/messages")).await);
    for name in ["authorization", "x-api-key", "api-key", "x-goog-api-key"] {
        let keyed = |key| with_header(plain(), name, key);
        assert!(shares(keyed("one"), keyed("one")).await, "{name}");
        assert!(!shares(keyed("one"), keyed("two")).await, "{name}");
    }
    let keyed = |key| {
        with_uri(
            plain(),
            &format!("http://provider.test/v1/messages?key={key}"),
        )
    };
    assert!(!shares(keyed("one"), keyed("two")).await);
}

#[tokio::test(start_paused = true)]
async fn the_key_is_the_users_to_define() {
    let layer = || {
        MendLayer::new()
            .retry_after(|pause| pause.key(|request| request.headers().get("x-tenant").cloned()))
    };
    let of = |tenant, model| with_header(asking_for(model), "x-tenant", tenant);
    assert!(shares_a_pause(layer(), of("a", "small"), of("a", "large")).await);
    assert!(!shares_a_pause(layer(), of("a", "small"), of("b", "small")).await);
}

#[tokio::test(start_paused = true)]
async fn a_hint_on_a_success_means_nothing() {
    let provider = Provider::new(TEXT).steps([Step::ok().header("retry-after", "30")]);
    let (client, began) = (client(MendLayer::new(), &provider), Instant::now());
    for _ in 0..2 {
        assert!(see(&client, plain()).await.failure.is_none());
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_hint_beyond_the_longest_wait_fails_every_call_at_once_until_it_is_near() {
    let provider = limited(secs(600));
    let unprobed = MendLayer::new().cooldown(secs(600));
    let (client, began) = (client(unprobed, &provider), Instant::now());
    assert_eq!(
        see(&client, plain()).await.failed().retry_after(),
        Some(secs(600))
    );
    sleep(secs(100)).await;
    let seen = see(&client, plain()).await;
    assert_eq!(seen.failed().kind(), FailureKind::RateLimited);
    assert_eq!(seen.failed().retry_after(), Some(secs(500)));
    assert_eq!((provider.request_count(), began.elapsed()), (1, secs(100)));

    sleep(secs(450)).await;
    assert!(see(&client, plain()).await.failure.is_none());
    assert_eq!(began.elapsed(), secs(600));
}

#[tokio::test(start_paused = true)]
async fn a_hint_too_large_for_the_clock_is_a_failure_like_any_other() {
    let step = Step::rate_limited().header("retry-after", "18446744073709551615");
    let client = client(
        MendLayer::new(),
        &Provider::new(TEXT).script(move |_| step.clone()),
    );
    for _ in 0..2 {
        assert_eq!(
            see(&client, plain()).await.failed().kind(),
            FailureKind::RateLimited
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_inside_a_stream_pauses_other_calls() {
    let error = "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"rate_limit_error\",\
                 \"message\":\"Rate limit reached. Please try again in 20s.\"}}\n\n";
    let provider = Provider::new(TEXT).steps([Step::ok().insert(At::Text(60), error)]);
    let client = client(
        MendLayer::new().continuation(|c| c.continuations(0)),
        &provider,
    );
    assert_eq!(
        see(&client, streaming()).await.failed().retry_after(),
        Some(secs(20))
    );
    assert_eq!(see(&client, streaming()).await.report.waited, secs(20));
}

#[tokio::test(start_paused = true)]
async fn calls_leave_in_order_and_cancelled_ones_give_up_their_places() {
    let provider = limited(secs(5));
    let client = client(MendLayer::new(), &provider);
    let mut calls = Vec::new();
    for number in 0..6 {
        calls.push(start(
            &client,
            with_header(plain(), "x-number", &number.to_string()),
        ));
        sleep(millis(10)).await;
    }
    for cancelled in [0, 1, 3] {
        calls[cancelled].abort();
    }
    let seen = calls.pop().unwrap().await.unwrap();

    let received = provider.received();
    let order: Vec<_> = received.iter().map(|r| &r.headers()["x-number"]).collect();
    assert_eq!(order, ["0", "2", "4", "5"]);
    assert_eq!(received[1].time(), secs(5));
    assert!(matches!(
        seen.report.notices[..],
        [Notice::Waiting {
            reason: WaitReason::SharedPause,
            ..
        }]
    ));
    let told = seen.report.notices[0].to_string();
    assert!(
        told.contains("waiting") && !told.contains("retrying"),
        "{told}"
    );
}

#[tokio::test(start_paused = true)]
async fn light_traffic_ends_the_pacing() {
    let client = client(MendLayer::new(), &limited(secs(1)));
    crowd(&client, 20, secs(1), plain).await;
    let burst = crowd(&client, 50, Duration::ZERO, plain).await;
    assert!(burst.iter().all(|seen| seen.report.waited.is_zero()));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_runs_out_in_the_queue_keeps_the_providers_error() {
    let provider = Provider::new(TEXT).script(|_| Step::rate_limited().retry_after(secs(1)));
    let client = client(MendLayer::new().limits(|l| l.waiting(secs(5))), &provider);
    for seen in crowd(&client, 30, Duration::ZERO, plain).await {
        assert_eq!(seen.failed().kind(), FailureKind::RateLimited);
        assert_eq!(
            seen.failed().status().is_some(),
            !seen.report.attempts.is_empty()
        );
        assert!(seen.report.waited <= secs(5) + millis(5));
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_stop_reading_while_they_queue_hold_nobody_up() {
    let cuts = std::iter::repeat_n(Step::ok().reset(At::Text(60)), 5);
    let provider =
        Provider::new(TEXT)
            .steps(cuts)
            .steps(vec![Step::rate_limited().retry_after(secs(20)); 2]);
    let client = client(MendLayer::new(), &provider);
    let mut idle = Vec::new();
    for _ in 0..5 {
        idle.push(client.send(streaming()).await.unwrap().into_body());
    }
    // It takes two different requests to pause a key that was passing calls.
    let eager = [plain(), distinct()].map(|request| start(&client, request));
    for body in &mut idle {
        read_for(body, secs(2)).await;
    }
    for call in eager {
        assert!(call.await.unwrap().report.waited < secs(22));
    }
    assert_eq!(provider.request_count(), 9);

    for body in &mut idle {
        read_for(body, secs(2)).await;
    }
    assert_eq!(provider.request_count(), 14);
}
