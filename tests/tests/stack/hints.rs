//! Delay hints, in synthetic errors.

use std::time::{Duration, SystemTime};

use serde_json::json;
use tower_mend::FailureKind;
use tower_mend_test::{Api, At, Step};

use crate::support::*;

/// The hint in milliseconds.
async fn hint_of(step: Step) -> Option<u128> {
    let failure = failure_of(Api::Chat, step).await;
    assert_eq!(failure.kind(), FailureKind::RateLimited, "{failure}");
    failure.retry_after().as_ref().map(Duration::as_millis)
}

fn with_headers(headers: &[(&str, &str)]) -> Step {
    let add = |step: Step, (name, value): &(&str, &str)| step.header(*name, *value);
    headers.iter().fold(Step::rate_limited(), add)
}

#[tokio::test(start_paused = true)]
async fn every_header_form_is_read() {
    let date = ("date", "Wed, 19 Aug 2026 14:00:00 GMT");
    let forms: [(&[_], u128); 11] = [
        (&[("retry-after", "7")], 7000),
        (&[("Retry-After", " 7 ")], 7000),
        (&[("retry-after", "1.5")], 1500),
        (&[("retry-after", ".25")], 250),
        (&[("retry-after-ms", "250.5")], 250),
        (&[("retry-after-ms", "1500"), ("retry-after", "2")], 1500),
        (&[("retry-after-ms", "0"), ("retry-after", "1")], 1000),
        (&[("retry-after-ms", "soon"), ("retry-after", "1")], 1000),
        (
            &[date, ("retry-after", "Wed, 19 Aug 2026 14:00:30 GMT")],
            30_000,
        ),
        (
            &[date, ("retry-after", "Wednesday, 19-Aug-26 14:00:30 GMT")],
            30_000,
        ),
        (&[date, ("retry-after", "Wed Aug 19 14:00:30 2026")], 30_000),
    ];
    for (headers, hint) in forms {
        assert_eq!(
            hint_of(with_headers(headers)).await,
            Some(hint),
            "{headers:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_date_is_counted_from_our_clock_if_the_server_gives_none() {
    let hint = hint_of(with_headers(&[(
        "retry-after",
        "Fri, 01 Jan 2100 00:00:00 GMT",
    )]))
    .await;
    let then = SystemTime::UNIX_EPOCH + secs(4_102_444_800);
    let expected = then.duration_since(SystemTime::now()).unwrap();
    assert!(hint.unwrap().abs_diff(expected.as_millis()) < 600_000);
}

#[tokio::test(start_paused = true)]
async fn every_form_in_a_message_is_read_in_a_response_or_an_event() {
    let forms = [
        (
            "Rate limit reached. Please try again in 1.898s. Visit our site.",
            1898,
        ),
        ("Please try again in 644ms.", 644),
        ("Please try again in 644.1234567891ms.", 644),
        ("Please retry in 1.9809999999999999s.", 1980),
        ("Please try again in 6m0s.", 360_000),
        ("Please try again in 1m26.4s. Need more tokens?", 86_400),
        ("Please try again in 1m 30s", 90_000),
        (
            "Try again in 1 minute 30 seconds. 5 minutes were used.",
            90_000,
        ),
        ("Please retry after 20 seconds.", 20_000),
        ("Please retry after 1 second.", 1000),
        ("Try Again In 3 Seconds or upgrade", 3000),
        ("Quota exceeded.\nPlease retry in 48.939935699s.", 48_939),
    ];
    for (message, hint) in forms {
        assert_eq!(
            hint_of(Step::error(429, message)).await,
            Some(hint),
            "{message}"
        );
        let event = data(json!({"error": {"code": "rate_limit_exceeded", "message": message}}));
        assert_eq!(
            hint_of(Step::raw_stream([event])).await,
            Some(hint),
            "{message}"
        );
    }
    let zero_header = Step::error(429, "Retry in 9s.").header("retry-after", "0");
    assert_eq!(hint_of(zero_header).await, Some(9000));
}

#[tokio::test(start_paused = true)]
async fn a_nonsense_hint_is_no_hint() {
    for value in [
        "",
        "soon",
        "-5",
        "NaN",
        "inf",
        "0x10",
        "1.2.3",
        ".",
        "Wed, 99 Aug 2026",
        "5 5",
    ] {
        for name in ["retry-after", "retry-after-ms"] {
            let step = with_headers(&[(name, value)]);
            assert_eq!(hint_of(step.clone()).await, None, "{name}: {value}");
            assert_eq!(run(steady(), Api::Chat, after([step])).await.gaps(), [1.0]);
        }
    }
    for rest in [
        "",
        "a moment",
        "-3s",
        "5",
        "5 apples",
        "１s",
        "18446744073709551615s1000ms",
    ] {
        let step = Step::error(429, format!("Try again in {rest}"));
        assert_eq!(hint_of(step).await, None, "{rest}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_on_a_200_means_nothing() {
    for at in [At::Text(0), At::Text(60)] {
        let step = Step::ok().header("retry-after", "50").error_event(at, 529);
        let run = run(steady(), Api::Anthropic, after([step])).await;
        run.assert_whole(2);
        assert_eq!(run.gaps(), [1.0]);
    }
}

#[tokio::test(start_paused = true)]
async fn x_should_retry_overrides_the_status() {
    for api in apis() {
        let never = Step::server_error().header("x-should-retry", "false");
        run(steady(), api, after([never]))
            .await
            .assert_failed(FailureKind::Server, 1);
        let again = Step::error(409, "Busy.").header("x-should-retry", "True");
        run(steady(), api, after([again])).await.assert_whole(2);
        let nonsense = Step::server_error().header("x-should-retry", "perhaps");
        run(steady(), api, after([nonsense])).await.assert_whole(2);
    }
}
