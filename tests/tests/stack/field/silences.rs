//! Watchdogs that fire too late, or too soon.

use tower_mend::{FailureKind, StallLimit};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn keep_alives_do_not_hold_a_dead_tool_call_open() {
    // Gemini sends a call whole.
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let arguments = format!(r#"{{"content":"{TEXT}"}}"#);
        let provider = Provider::new(Answer::new().tool_call("write", arguments));
        let step = Step::ok().ping(At::Events(6), secs(10));
        let run = run(once(), api, provider.steps([step])).await;
        let failure = run.assert_failed(FailureKind::Stalled, 1);
        assert_eq!(failure.stall_limit(), Some(StallLimit::ToolProgress));
        assert_eq!(run.took.as_secs(), 900);
    }
}

#[tokio::test(start_paused = true)]
async fn thinking_behind_keep_alives_is_left_alone() {
    for api in apis() {
        let layer = steady().watchdog(|watchdog| watchdog.idle(secs(45)));
        let step = Step::ok().ping_for(At::Text(0), secs(10), secs(150));
        let run = run(layer, api, after([step])).await;
        run.assert_whole(1);
        assert_eq!(run.took.as_secs(), 150);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_silence_after_the_first_token_passes_or_names_its_timer() {
    for api in apis() {
        let answer = Answer::new().text("Writing it now.");
        let answer = answer.tool_call("write", format!(r#"{{"content":"{}"}}"#, TEXT.repeat(9)));
        let provider =
            || Provider::new(answer.clone()).steps([Step::ok().pause(At::Text(15), secs(120))]);
        let patient = run(steady(), api, provider()).await;
        assert_eq!(patient.message().tool_calls.len(), 1);
        assert_eq!(patient.requests(), 1);

        let hasty = once().watchdog(|watchdog| watchdog.idle(secs(60)));
        let hasty = run(hasty, api, provider()).await;
        let failure = hasty.assert_failed(FailureKind::Stalled, 1);
        assert!(failure.to_string().contains("WatchdogLayer::idle"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_idle_limit_covers_the_body_and_is_not_a_total() {
    for api in apis() {
        let silent = run(once(), api, after([Step::ok().stall(At::Text(12))])).await;
        assert_eq!(silent.seen.failed().stall_limit(), Some(StallLimit::Idle));
        assert_eq!(silent.took.as_secs(), 180);

        let slow = || Provider::new(Answer::from(TEXT).delta_size(1).pace(secs(3)));
        let live = run(steady(), api, slow()).await;
        live.assert_whole(1);
        assert!(live.took > secs(400));

        let layer = steady().limits(|limits| limits.deadline(secs(100)));
        let late = run(layer, api, slow()).await;
        let failure = late.assert_failed(FailureKind::LimitExceeded, 1);
        assert_eq!(failure.partial().unwrap().text(), &TEXT[..33]);
        assert_eq!(late.took.as_secs(), 100);
    }
}
