//! A user's own policy, and a user's own layer that retries.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use serde_json::json;
use tests::calls::{request_with, through};
use tokio::time::Instant;
use tower::{ServiceBuilder, service_fn};
use tower_mend::{
    Call, CallLayer, ClassifyLayer, FailedAttempt, Failure, FailureKind, Limits, MendLayer, Policy,
    Retry,
};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

/// Gives these answers whatever has failed, and defers where it has none.
#[derive(Default)]
struct Always(Option<Retry>, Option<bool>);

impl Policy for Always {
    fn retry(&self, _: &FailedAttempt<'_>, default: Retry) -> Retry {
        self.0.unwrap_or(default)
    }

    fn fall_back(&self, _: &FailedAttempt<'_>, default: bool) -> bool {
        self.1.unwrap_or(default)
    }
}

#[derive(Default)]
struct Watching(Mutex<Vec<String>>);

impl Watching {
    fn note(&self, attempt: &FailedAttempt<'_>, default: String) {
        let (number, kind, role) = (attempt.number(), attempt.failure().kind(), attempt.role());
        let (host, model) = (attempt.host().unwrap(), attempt.model().unwrap());
        let label = attempt.extensions().get::<&str>().unwrap();
        let line = format!("{label} {number} {kind} {role:?} {host} {model}: {default}");
        self.0.lock().unwrap().push(line);
    }
}

impl Policy for Watching {
    fn retry(&self, attempt: &FailedAttempt<'_>, default: Retry) -> Retry {
        self.note(attempt, format!("{default:?}"));
        default
    }

    fn fall_back(&self, attempt: &FailedAttempt<'_>, default: bool) -> bool {
        self.note(attempt, format!("moves={default}"));
        default
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_sees_the_attempt_and_can_defer() {
    let policy = Arc::<Watching>::default();
    let layer = with_backup().policy(policy.clone());
    let layer = layer.backoff(|b| b.tries_before_fallback(2).jitter(tower_mend::Jitter::None));
    let steps = [
        Step::overloaded(),
        Step::server_error(),
        Step::error(401, "No."),
    ];
    let seen = through(
        layer,
        &Provider::new(TEXT).steps(steps),
        with(plain(), "scan"),
    )
    .await;
    assert_eq!(seen.report.model(), Some("primary"));
    assert_eq!(
        *policy.0.lock().unwrap(),
        [
            "scan 1 overloaded Requested provider.test primary: After(1s)",
            "scan 2 server Requested provider.test primary: Later",
            "scan 2 server Requested provider.test primary: moves=true",
            "scan 1 auth Fallback provider.test backup: No",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_policy_decides_whether_to_retry_and_whether_to_move() {
    let (soon, bad) = (Retry::After(millis(10)), Step::error(400, "Flaky."));
    let cut = Step::ok().reset(At::Text(60));
    for (policy, steps, expected) in [
        (Always(Some(soon), None), vec![bad.clone(); 2], "ppp"),
        (
            Always(Some(soon), None),
            vec![Step::overloaded(); 6],
            "ppppppp",
        ),
        (
            Always(Some(Retry::No), None),
            vec![Step::overloaded()],
            "pb",
        ),
        (
            Always(Some(Retry::Later), None),
            vec![Step::overloaded(); 2],
            "pbp",
        ),
        (Always(None, Some(true)), vec![bad], "pb"),
        (
            Always(Some(Retry::No), Some(true)),
            vec![Step::rate_limited()],
            "pb",
        ),
        (
            Always(None, Some(false)),
            vec![Step::overloaded(); 6],
            "ppppppp",
        ),
        (Always(None, Some(true)), vec![cut], "pb"),
        (
            Always(None, Some(false)),
            vec![Step::ok().stall(At::Text(60))],
            "pp",
        ),
    ] {
        let provider = Provider::new(TEXT).steps(steps);
        let seen = through(with_backup().policy(policy), &provider, streaming()).await;
        assert_eq!(seen.message(Api::Anthropic).text, TEXT);
        let initials = String::from_iter(models(&provider).iter().map(|model| &model[..1]));
        assert_eq!(initials, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_stays_inside_the_allowance_and_its_wait_holds_no_other_call() {
    let layer = |delay| {
        let layer = MendLayer::new().policy(Always(Some(Retry::After(delay)), None));
        layer.limits(|limits| limits.waiting(secs(5)).requests(9))
    };
    for (delay, requests, waited) in [(0, 9, 0), (2, 3, 4), (180, 1, 0)] {
        let provider = Provider::new(TEXT).script(|_| Step::server_error());
        let seen = through(layer(secs(delay)), &provider, plain()).await;
        assert!(seen.failed().to_string().contains("Limits::"));
        assert_eq!(
            (provider.request_count(), seen.report.waited),
            (requests, secs(waited))
        );
    }
    let provider = Provider::new(TEXT).steps([Step::overloaded()]);
    let seen = crowd(&client(layer(secs(4)), &provider), 2, secs(1), plain).await;
    assert_eq!(
        [0, 1].map(|at| seen[at].report.waited),
        [secs(4), Duration::ZERO]
    );
}

#[tokio::test(start_paused = true)]
async fn a_policy_cannot_resend_what_may_have_had_side_effects() {
    let mcp = json!([{"type": "mcp", "server_label": "shop", "server_url": "https://shop.test"}]);
    let request = request_with(Api::Responses, json!({"tools": mcp})).await;
    let provider = Provider::new(TEXT).steps([Step::error(504, "Timed out.")]);
    let eager = Always(Some(Retry::After(Duration::ZERO)), Some(true));
    let seen = through(with_backup().policy(eager), &provider, request).await;
    assert_eq!(
        (seen.failed().kind(), provider.request_count()),
        (FailureKind::Server, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_users_layer_waits_through_the_call() {
    let provider = Provider::new(TEXT).script(|_| Step::server_error());
    let inner = ServiceBuilder::new()
        .layer(ClassifyLayer::new())
        .service(provider);
    let retrying = service_fn(move |request: Request<Full<Bytes>>| {
        let inner = inner.clone();
        async move {
            let call: &Call = request.extensions().get().unwrap();
            loop {
                match inner.send(request.clone()).await {
                    Err(failure) => call.wait(secs(2), failure).await?,
                    reply => return reply,
                }
            }
        }
    });
    let limited = CallLayer::new().limits(Limits::new().waiting(secs(5)));
    let client = ServiceBuilder::new().layer(limited).service(retrying);
    let began = Instant::now();
    let failure = client.send(plain()).await.unwrap_err();
    assert!(failure.to_string().contains("Limits::waiting"));
    assert_eq!(
        (failure.report().waited, began.elapsed()),
        (secs(4), secs(4))
    );

    let outside = Call::new()
        .wait(secs(1), Failure::new(FailureKind::Server, ""))
        .await;
    assert_eq!(outside.unwrap_err().kind(), FailureKind::InvalidRequest);
}
