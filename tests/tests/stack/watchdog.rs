use std::time::Duration;

use tokio::time::sleep;
use tower::Layer;
use tower_mend::{FailureKind, Outcome, StallLimit, WatchdogLayer};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::*;

fn tight() -> WatchdogLayer {
    WatchdogLayer::new()
        .idle(secs(10))
        .first_token(secs(20))
        .progress(secs(30))
        .tool_progress(secs(40))
        .non_streaming(secs(50))
}

#[track_caller]
fn assert_stalled(run: &Run, limit: StallLimit, seconds: u64) {
    let failure = run.assert_failed(FailureKind::Stalled, 1);
    assert_eq!(
        (failure.stall_limit(), run.took),
        (Some(limit), secs(seconds)),
        "{:?}",
        run.api
    );
    assert_eq!(
        failure.report().attempts[0].outcome,
        Outcome::Failed(FailureKind::Stalled)
    );
}

#[tokio::test(start_paused = true)]
async fn each_limit_fires_at_its_time_and_is_named() {
    let cases = [
        (Step::ok().latency(secs(999)), StallLimit::FirstToken, 20),
        (
            Step::ok().latency(secs(15)).ping(At::Text(0), secs(3)),
            StallLimit::FirstToken,
            20,
        ),
        (
            Step::ok().latency(secs(5)).stall(At::Bytes(0)),
            StallLimit::Idle,
            15,
        ),
        (
            Step::ok().pause(At::Text(12), secs(9)).stall(At::Text(60)),
            StallLimit::Idle,
            19,
        ),
        (
            Step::ok().ping(At::Text(60), secs(7)),
            StallLimit::Progress,
            30,
        ),
    ];
    for api in apis() {
        let layer = || once().watchdog(|_| tight());
        for (step, limit, seconds) in cases.clone() {
            assert_stalled(&run(layer(), api, after([step])).await, limit, seconds);
        }
        for step in [
            Step::ok().latency(secs(999)),
            Step::ok().stall(At::Bytes(9)),
        ] {
            let run = send(layer(), api, after([step]), api.request("Hi")).await;
            assert_stalled(&run, StallLimit::NonStreaming, 50);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_stall_before_the_head_doubts_the_url() {
    let doubts = async |step| {
        failure_of(Api::Chat, step)
            .await
            .to_string()
            .contains("URL")
    };
    assert!(doubts(Step::ok().latency(secs(999))).await);
    assert!(!doubts(Step::ok().ping(At::Text(0), secs(7))).await);
}

#[tokio::test(start_paused = true)]
async fn a_request_brings_its_own_limits() {
    for api in apis() {
        let pausing = || after([Step::ok().pause(At::Text(60), secs(100))]);
        let with = |limits: WatchdogLayer| {
            let mut request = api.streaming_request("Hi");
            request.extensions_mut().insert(limits);
            request
        };
        assert_stalled(
            &send(once(), api, pausing(), with(tight())).await,
            StallLimit::Idle,
            10,
        );
        let hasty = once().watchdog(|_| tight());
        send(hasty, api, pausing(), with(WatchdogLayer::new()))
            .await
            .assert_whole(1);
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_which_the_caller_is_not_reading_does_not_count() {
    for api in apis() {
        let provider = Provider::new(Answer::from(TEXT).pace(secs(8)));
        let client = once().watchdog(|_| tight()).layer(provider);
        let mut body = client
            .send(api.streaming_request("Hi"))
            .await
            .unwrap()
            .into_body();
        let mut text = String::new();
        sleep(secs(1000)).await;
        while let Some(more) = body.next_text().await.unwrap() {
            text += &more;
            sleep(secs(1000)).await;
        }
        assert_eq!(text, TEXT);
    }
}

#[tokio::test(start_paused = true)]
async fn the_bytes_of_one_big_event_keep_the_stream_alive_but_are_not_progress() {
    let trickle = |pieces: usize| {
        let event = chat_text(TEXT).into_bytes();
        let pieces = event.chunks(event.len().div_ceil(pieces));
        let mut chunks = vec![(Duration::ZERO, chat_start().into_bytes())];
        chunks.extend(pieces.map(|piece| (secs(6), piece.to_vec())));
        chunks.push((Duration::ZERO, (chat_stop() + DONE).into_bytes()));
        after([Step::timed_stream(chunks)])
    };
    let layer = || once().watchdog(|_| tight());
    run(layer(), Api::Chat, trickle(3)).await.assert_whole(1);
    assert_stalled(
        &run(layer(), Api::Chat, trickle(9)).await,
        StallLimit::FirstToken,
        20,
    );
}

#[tokio::test(start_paused = true)]
async fn an_open_tool_call_has_the_longer_progress_limit() {
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let pausing = |seconds| {
            let answer = Answer::new().tool_call("write", format!(r#"{{"text":"{TEXT}"}}"#));
            Provider::new(answer).steps([Step::ok().ping_for(
                At::Events(6),
                secs(7),
                secs(seconds),
            )])
        };
        let layer = || once().watchdog(|_| tight());
        assert_eq!(
            run(layer(), api, pausing(35))
                .await
                .message()
                .tool_calls
                .len(),
            1
        );
        assert_stalled(
            &run(layer(), api, pausing(45)).await,
            StallLimit::ToolProgress,
            40,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_after_the_finish_reason_is_a_complete_answer() {
    let ends = apis().map(|api| (api, 0));
    for (api, left) in ends.chain([(Api::Anthropic, 1), (Api::Chat, 1), (Api::Chat, 2)]) {
        let at = At::EventsLeft(left);
        for step in [Step::ok().stall(at), Step::ok().ping(at, secs(7))] {
            let run = run(steady().watchdog(|_| tight()), api, after([step])).await;
            assert!(
                run.seen.failure.is_none(),
                "{api:?}: {:?}",
                run.seen.failure
            );
            assert_eq!(
                (run.requests(), run.seen.report.outcome),
                (1, Outcome::Completed)
            );
        }
    }
}
