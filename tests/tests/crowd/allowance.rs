//! One allowance, one deadline and one budget, through all the layers.

use std::error::Error;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tests::calls::{Seen, see, through};
use tokio::time::{Instant, sleep};
use tower_mend::{Call, Failure, FailureKind, MendLayer, RetryBudget};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

fn always(step: Step) -> Provider {
    Provider::new(TEXT).script(move |_| step.clone())
}

#[tokio::test(start_paused = true)]
async fn no_mix_of_troubles_passes_the_limits() {
    let troubles = [
        Step::overloaded(),
        Step::overloaded().retry_after(secs(2)),
        Step::rate_limited().retry_after(secs(3)),
        Step::server_error(),
        Step::connection_refused(),
        Step::ok().reset(At::Text(50)),
        Step::ok().error_event(At::Text(40), 529),
        Step::ok(),
    ];
    let mut outcomes = [0, 0];
    for seed in 0..300 {
        let mut chance = SmallRng::seed_from_u64(seed);
        let (requests, waiting) = (chance.random_range(1..12), secs(chance.random_range(0..40)));
        let steps = (0..40).map(|_| troubles.choose(&mut chance).unwrap().clone());
        let provider = Provider::new(TEXT).steps(steps);
        let layer = with_backup()
            .fallback(|fallback| fallback.to(elsewhere()))
            .limits(|limits| limits.requests(requests).waiting(waiting));
        let began = Instant::now();
        let seen = through(layer, &provider, with(streaming(), Call::new().seed(seed))).await;

        assert!(provider.request_count() <= requests as usize, "seed {seed}");
        assert_eq!(seen.report.attempts.len(), provider.request_count());
        assert!(seen.report.waited <= waiting, "seed {seed}");
        // Each timer rounds up to the millisecond.
        let uncounted = began.elapsed() - seen.report.waited;
        assert!(uncounted <= millis(requests.into()), "seed {seed}");
        match &seen.failure {
            Some(failure) => assert!(failure.kind().is_transient(), "seed {seed}: {failure}"),
            None => assert_eq!(seen.message(Api::Anthropic).text, TEXT),
        }
        outcomes[usize::from(seen.failure.is_some())] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 30), "{outcomes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_keeps_asking_for_patience_leaves_requests_for_the_backup() {
    let provider = primary(|_| Step::overloaded().retry_after(secs(1)));
    let seen = through(with_backup(), &provider, streaming()).await;
    assert_eq!(seen.message(Api::Anthropic).model, "backup");
}

#[tokio::test(start_paused = true)]
async fn a_request_can_bring_limits_of_its_own() {
    let call = Call::new().limits(|limits| limits.requests(2));
    let seen = through(
        MendLayer::batch(),
        &always(Step::overloaded()),
        with(plain(), call),
    )
    .await;
    assert_eq!(seen.report.attempts.len(), 2);
    assert_eq!(seen.failed().kind(), FailureKind::Overloaded);
    assert!(seen.failed().to_string().contains("Limits::requests"));
}

fn ten_seconds() -> MendLayer {
    MendLayer::new().limits(|limits| limits.deadline(secs(10)))
}

#[track_caller]
fn cause_of_deadline(seen: &Seen) -> Option<&Failure> {
    assert_eq!(seen.failed().kind(), FailureKind::LimitExceeded);
    assert!(seen.failed().to_string().contains("Limits::deadline"));
    seen.failed().source().and_then(Failure::find)
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_heads_and_streams_and_keeps_the_last_real_failure() {
    for (slow, request, has_partial) in [
        (Step::ok().latency(secs(99)), plain(), false),
        (Step::ok().stall(At::Bytes(9)), plain(), false),
        (Step::ok().stall(At::Events(1)), streaming(), false),
        (Step::ok().ping(At::Text(60), secs(1)), streaming(), true),
    ] {
        let provider = Provider::new(TEXT).steps([Step::server_error(), slow]);
        let began = Instant::now();
        let seen = through(ten_seconds(), &provider, request).await;
        assert_eq!(began.elapsed(), secs(10));
        assert_eq!(
            cause_of_deadline(&seen).unwrap().kind(),
            FailureKind::Server
        );
        assert_eq!(seen.failed().partial().is_some(), has_partial);
        assert_eq!(provider.open_responses(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_would_pass_the_deadline_is_not_begun() {
    let hinted = Step::rate_limited().retry_after(secs(30));
    let cut = Step::ok().reset(At::Text(60));
    for (steps, has_partial) in [(vec![hinted.clone()], false), (vec![cut, hinted], true)] {
        let began = Instant::now();
        let seen = through(
            ten_seconds(),
            &Provider::new(TEXT).steps(steps),
            streaming(),
        )
        .await;
        assert!(began.elapsed() <= secs(1));
        assert_eq!(
            cause_of_deadline(&seen).unwrap().kind(),
            FailureKind::RateLimited
        );
        assert_eq!(seen.failed().retry_after(), Some(secs(30)));
        assert_eq!(seen.failed().partial().is_some(), has_partial);
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_the_queue() {
    let provider = always(
        Step::rate_limited()
            .retry_after(secs(1))
            .latency(millis(10)),
    );
    let (client, began) = (client(ten_seconds(), &provider), Instant::now());
    for seen in crowd(&client, 100, Duration::ZERO, plain).await {
        assert_eq!(cause_of_deadline(&seen).unwrap().status().unwrap(), 429);
    }
    assert!(began.elapsed() <= secs(10));
}

#[tokio::test(start_paused = true)]
async fn with_no_time_to_wait_for_the_primary_the_backup_answers() {
    let provider = primary(|_| Step::overloaded().retry_after(secs(30)));
    let seen = through(
        ten_seconds().fallback(|f| f.to("backup")),
        &provider,
        plain(),
    )
    .await;
    assert!(seen.failure.is_none() && seen.report.waited.is_zero());
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_do_not_overflow() {
    let most = Duration::MAX;
    let layer = with_backup()
        .fallback(|fallback| fallback.cooldown(most).open_after(0).capacity(usize::MAX))
        .retry_budget(RetryBudget::new(f32::INFINITY, u32::MAX))
        .limits(|l| {
            l.deadline(most)
                .waiting(most)
                .longest_hint(most)
                .requests(u32::MAX)
        });
    let provider = primary(|_| Step::overloaded());
    provider.push(Step::rate_limited().retry_after(secs(86_400)));
    assert!(through(layer, &provider, plain()).await.failure.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_shared_budget_caps_retries_and_refills() {
    let provider = always(Step::server_error());
    let client = client(
        MendLayer::new().retry_budget(RetryBudget::new(0.2, 0)),
        &provider,
    );
    for round in 1..=2 {
        let seen = crowd(&client, 100, Duration::ZERO, plain).await;
        assert_eq!(provider.request_count(), 120 * round);
        assert!(
            seen.iter()
                .all(|seen| seen.failed().kind() == FailureKind::Server)
        );
        assert!(seen[0].failed().to_string().contains("budget"));
        sleep(secs(30)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_budget_stops_continuations_but_not_fallback() {
    let provider = Provider::new(TEXT).steps([Step::ok().reset(At::Text(60)), Step::overloaded()]);
    let client = client(
        with_backup().retry_budget(RetryBudget::new(f32::NAN, 0)),
        &provider,
    );
    let cut = see(&client, streaming()).await;
    assert!(cut.failed().partial().is_some() && cut.failed().to_string().contains("budget"));
    assert_eq!(
        see(&client, streaming())
            .await
            .message(Api::Anthropic)
            .model,
        "backup"
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_not_charged_for_its_slowness() {
    let provider = Provider::new(TEXT).steps([Step::ok().reset(At::Text(60))]);
    let call = Call::new();
    let response = client(MendLayer::new(), &provider).send(with(streaming(), call.clone()));
    let mut body = response.await.unwrap().into_body();
    read_for(&mut body, millis(1)).await;
    sleep(secs(100)).await;
    read_for(&mut body, secs(1)).await;
    assert_eq!(call.report().attempts.len(), 2);
    assert!(call.report().waited <= secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_requests_own_limit_leaves_the_presets_others_as_they_are() {
    let call = Call::new().limits(|limits| limits.deadline(secs(3000)));
    let provider = always(Step::ok()).steps([Step::rate_limited().retry_after(secs(600))]);
    let seen = through(MendLayer::batch(), &provider, with(plain(), call)).await;
    assert!(seen.failure.is_none());
    assert_eq!(seen.report.waited, secs(600));
}
