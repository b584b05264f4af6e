//! Failure taken for success, and the reverse.

use serde_json::json;
use tower_mend::{FailureKind, Outcome};
use tower_mend_test::{Api, At, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_cut_stream_is_continued_or_reported_and_never_given_a_finish() {
    for api in apis() {
        let cuts = [
            (Step::ok().cut(At::Text(100)), FailureKind::Truncated),
            (Step::ok().reset(At::Text(100)), FailureKind::Transport),
        ];
        for (cut, kind) in cuts {
            let reported = run(once(), api, after([cut.clone()])).await;
            let partial = reported.assert_failed(kind, 1).partial().unwrap();
            assert_eq!((partial.text(), partial.finish()), (&TEXT[..100], None));
            assert!(tests::strict::read(api, &reported.seen.body).is_err());

            run(steady(), api, after([cut])).await.assert_whole(2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_finish_reason_with_no_terminator_is_complete() {
    for (api, left) in [(Api::Anthropic, 1), (Api::Chat, 1), (Api::Chat, 2)] {
        let at = At::EventsLeft(left);
        for step in [Step::ok().cut(at), Step::ok().reset(at)] {
            run(steady(), api, after([step])).await.assert_whole(1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn overload_inside_a_200_is_retried_unseen() {
    for api in apis() {
        for at in [At::Events(0), At::Text(0)] {
            let run = run(steady(), api, after([Step::ok().error_event(at, 529)])).await;
            run.assert_whole(2);
            let first = run.seen.report.attempts[0].outcome;
            assert_eq!(first, Outcome::Failed(FailureKind::Overloaded), "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_form_of_a_responses_overload_is_an_overload() {
    let error = json!({"code": "server_is_overloaded", "message": "Try later."});
    let forms = [
        json!({"type": "error", "code": "server_is_overloaded", "message": "Try later."}),
        json!({"type": "error", "error": error}),
        json!({"type": "response.failed", "response": {"status": "failed", "error": error}}),
    ];
    for form in forms {
        let failure = failure_of(Api::Responses, Step::raw_stream([data(form)])).await;
        assert_eq!(failure.kind(), FailureKind::Overloaded);
        assert_eq!(failure.message(), Some("Try later."));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_in_an_unnamed_frame_is_not_undone_by_done() {
    let error = data(json!({"choices": [], "error": {"code": 502, "message": "busy"}}));
    let step = Step::raw_stream([error + DONE]);
    let failure = failure_of(Api::Chat, step.clone()).await;
    assert_eq!(failure.kind(), FailureKind::Server);
    assert_eq!(failure.status().unwrap(), 502);
    run(steady(), Api::Chat, after([step]))
        .await
        .assert_whole(2);
}

#[tokio::test(start_paused = true)]
async fn a_failure_hidden_in_the_finish_reason_is_transient() {
    let choices = [
        json!({"delta": {}, "finish_reason": "stop", "native_finish_reason": "network_error"}),
        json!({"delta": {}, "finish_reason": "network_error"}),
        json!({"delta": {}, "finish_reason": "error"}),
        json!({"delta": {}, "finish_reason": "abort"}),
        json!({"delta": {}, "finish_reason": "insufficient_system_resource"}),
    ];
    for choice in choices {
        let step = Step::raw_stream([chat_choice(choice) + DONE]);
        run(steady(), Api::Chat, after([step]))
            .await
            .assert_whole(2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_permanent_error_event_outranks_the_missing_terminator() {
    for api in apis() {
        for at in [At::Events(0), At::Text(50)] {
            let run = run(steady(), api, always(Step::ok().error_event(at, 400))).await;
            let failure = run.assert_failed(FailureKind::InvalidRequest, 1);
            assert!(failure.message().is_some_and(|message| !message.is_empty()));
        }
    }
}
