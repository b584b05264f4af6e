//! Retry-After and classification.

use std::time::Duration;

use serde_json::json;
use tests::calls::see;
use tower::Layer;
use tower_mend::FailureKind;
use tower_mend_test::{Api, At, Step};

use crate::support::*;

fn limited(retry_after: &str) -> Step {
    Step::rate_limited()
        .header("retry-after", retry_after)
        .header("date", "Wed, 19 Aug 2026 14:00:00 GMT")
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_on_every_retryable_status() {
    for api in apis() {
        for status in [408, 429, 500, 502, 503, 504, 529] {
            let step = Step::error(status, "Not now.").retry_after(secs(60));
            let run = run(tower_mend::MendLayer::new(), api, after([step])).await;
            run.assert_whole(2);
            assert!((60.0..70.0).contains(&run.gaps()[0]), "{:?}", run.gaps());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_huge_retry_after_fails_at_once_with_the_time_attached() {
    let hints = [
        ("57600", secs(57_600)),
        ("300", secs(300)),
        ("Wed, 19 Aug 2026 16:00:00 GMT", secs(7200)),
        ("99999999999999999999999999", Duration::MAX),
    ];
    for api in apis() {
        for (header, hint) in hints {
            let run = run(steady(), api, after([limited(header)])).await;
            let failure = run.assert_failed(FailureKind::RateLimited, 1);
            assert_eq!(failure.retry_after(), Some(hint));
            assert_eq!(run.took, Duration::ZERO);
        }
        let overloaded = failing_primary(Step::overloaded().retry_after(secs(300)));
        let run = run(with_backup(), api, overloaded).await;
        run.assert_whole(2);
        assert_eq!(run.took, Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tiny_or_past_retry_after_does_not_shorten_the_backoff() {
    for header in ["1", "0", "Wed, 19 Aug 2026 13:00:00 GMT"] {
        let run = run(steady(), Api::Chat, after(vec![limited(header); 3])).await;
        run.assert_whole(4);
        let gaps: Vec<_> = run.gaps().iter().map(|gap| gap.floor()).collect();
        assert_eq!(gaps, [1.0, 2.0, 4.0], "{header}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_account_is_not_retried_but_may_fall_back() {
    let bodies = [
        json!({"error": {"code": "insufficient_quota"}}),
        json!({"type": "usage_limit_reached"}),
    ];
    for body in bodies {
        let empty = || failing_primary(Step::raw(429, body.to_string()));
        let stopped = run(with_backup(), Api::Chat, empty()).await;
        stopped.assert_failed(FailureKind::Quota, 1);

        let widened = with_backup().fallback(|fallback| fallback.on(FailureKind::Quota));
        run(widened, Api::Chat, empty()).await.assert_whole(2);
    }
}

#[tokio::test(start_paused = true)]
async fn quota_wording_with_a_short_hint_is_a_rate_limit_unless_the_code_is_definite() {
    let coded = |code: &str| {
        let message = "You exceeded your current quota, please check your plan and billing.";
        let body = json!({"error": {"code": code, "message": message}});
        after([Step::raw(429, body.to_string()).retry_after(secs(5))])
    };
    for code in ["insufficient_quota", "RESOURCE_EXHAUSTED", "429"] {
        run(steady(), Api::Chat, coded(code)).await.assert_whole(2);
    }
    let run = run(steady(), Api::Chat, coded("credit_balance_exhausted")).await;
    assert_eq!(run.assert_failed(FailureKind::Quota, 1).retry_after(), None);
}

#[tokio::test(start_paused = true)]
async fn retry_fallback_and_continuation_share_one_allowance() {
    for api in apis() {
        let limited = run(with_backup(), api, always(Step::rate_limited())).await;
        limited.assert_failed(FailureKind::RateLimited, 9);

        let eager = with_backup()
            .fallback(|fallback| fallback.to("third").on(FailureKind::RateLimited))
            .backoff(|backoff| backoff.tries(100))
            .continuation(|continuation| continuation.continuations(3))
            .limits(|limits| limits.requests(7).waiting(secs(3600)));
        let provider = always(Step::rate_limited()).steps([Step::ok().reset(At::Text(60))]);
        let spent = run(eager.clone(), api, provider).await;
        assert!(spent.seen.failure.is_some());
        assert_eq!(spent.requests(), 7, "{api:?}");

        let hurried = eager.limits(|limits| limits.deadline(secs(5)));
        let hurried = run(hurried, api, always(Step::rate_limited())).await;
        assert!(hurried.seen.failure.is_some() && hurried.took <= secs(5));
    }
}

#[tokio::test(start_paused = true)]
async fn the_circuit_is_judged_at_the_end_of_a_stream_and_not_by_a_cancellation() {
    for api in apis() {
        let layer = with_backup()
            .fallback(|fallback| fallback.on(FailureKind::Transport))
            .continuation(|continuation| continuation.continuations(0));
        let client = layer.layer(failing_primary(Step::ok().reset(At::Text(12))));
        for prompt in ["a", "b", "c", "d", "e"] {
            let response = client.send(api.streaming_request(prompt)).await.unwrap();
            assert!(!response.headers().contains_key("tower-mend-fallback"));
        }
        for prompt in ["f", "g", "h"] {
            let seen = see(&client, api.streaming_request(prompt)).await;
            assert_eq!(seen.failed().kind(), FailureKind::Transport);
        }
        let seen = see(&client, api.streaming_request("Hi")).await;
        assert_eq!(seen.message(api).model, "backup");
        assert_eq!(seen.report.attempts.len(), 1);
    }
}
