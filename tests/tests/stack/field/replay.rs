//! Replay and continuation.

use serde_json::{Value, json};
use tower::Layer;
use tower_mend::{FailureKind, Finish, MendLayer, Notice, Prefill};
use tower_mend_test::{Answer, Api, At, Manner, Provider, Step};

use crate::support::*;

const ARGUMENTS: &str = r#"{"path":"a","content":"line one, line two, line three, line four"}"#;

fn prefilling() -> MendLayer {
    steady().continuation(|continuation| continuation.prefill(Prefill::Plain))
}

fn chat_cut(text: &str) -> Step {
    Step::raw_stream([chat_start(), chat_text(text)])
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_content_does_not_repeat_it() {
    for api in apis() {
        let provider = Provider::new("Here is the plan").steps([Step::ok().reset(At::Text(7))]);
        let run = run(steady(), api, provider).await;
        assert_eq!(run.message().text, "Here is the plan");
        assert_eq!(run.requests(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_preamble_is_never_delivered() {
    for api in apis() {
        let run = run(
            with_backup(),
            api,
            failing_primary(Step::ok().stall(At::Text(0))),
        )
        .await;
        run.assert_whole(2);
        assert_eq!(run.message().model, "backup");
        assert!(!run.body().contains("primary"));
    }
}

#[tokio::test(start_paused = true)]
async fn prefill_is_used_only_by_choice_and_a_refused_one_gives_way_to_asking() {
    for api in apis() {
        let cut = || after([Step::ok().cut(At::Text(60))]);
        let asked = run(steady(), api, cut()).await;
        asked.assert_whole(2);
        assert_eq!(asked.provider.received()[1].rejection(), None);

        let refused = run(prefilling(), api, cut()).await;
        refused.assert_whole(3);
        assert!(refused.provider.received()[1].rejection().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_continuation_does_not_hide_the_cut() {
    for api in apis() {
        let provider = always(Step::error(400, "No.")).steps([Step::ok().reset(At::Text(60))]);
        let run = run(prefilling(), api, provider).await;
        let failure = run.seen.failed();
        let causes = std::iter::successors(Some(failure as &dyn std::error::Error), |e| e.source());
        let story: String = causes.map(ToString::to_string).collect();
        assert!(story.contains("transport"), "{story}");
        assert_eq!(failure.partial().unwrap().text(), &TEXT[..60]);
    }
}

#[tokio::test(start_paused = true)]
async fn trailing_whitespace_is_trimmed_from_a_prefill_and_delivered_once() {
    let text = "Here is what to do, in order. Step one.\nStep two.\nStep three.";
    for api in apis() {
        let cut = Step::ok().cut(At::Text(text.find('\n').unwrap() + 1));
        let run = run(
            prefilling(),
            api,
            Provider::new(text).prefill(true).steps([cut]),
        )
        .await;
        assert_eq!(run.message().text, text);
        assert_eq!(run.requests(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_tail_is_trimmed_at_each_of_two_seams() {
    let steps = |last: &str| {
        let last = Step::raw_stream([chat_stream(last)]);
        after([chat_cut("red green "), chat_cut("red green blue "), last]).prefill(true)
    };
    let prefilled = run(prefilling(), Api::Chat, steps(" gold")).await;
    assert_eq!(prefilled.message().text, "red green blue gold");
    let asked = run(steady(), Api::Chat, steps("red green blue gold")).await;
    assert_eq!(asked.message().text, "red green blue gold");
}

#[tokio::test(start_paused = true)]
async fn honest_repetition_survives_two_seams() {
    let text = "She said it was very, very, very cold, and he said no, no, no, it was not so \
        very, very cold as all that, and so they went on and on and on until dark.";
    for api in apis() {
        let cuts = [Step::ok().cut(At::Text(34)), Step::ok().cut(At::Text(55))];
        let run = run(steady(), api, Provider::new(text).steps(cuts)).await;
        assert_eq!(run.message().text, text);
        assert_eq!(run.requests(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fresh_start_is_never_glued_to_half_a_word_unless_marked() {
    let afresh = Step::raw_stream([chat_stream("Sure, there are three reasons")]);
    let provider = || always(afresh.clone()).steps([chat_cut("The main reas")]);

    let strict = run(steady(), Api::Chat, provider()).await;
    assert_eq!(
        strict.seen.failed().partial().unwrap().text(),
        "The main reas"
    );
    assert!(!strict.body().contains("Sure"));

    let lenient = steady().continuation(|continuation| continuation.accept_unproven(true));
    let lenient = run(lenient, Api::Chat, provider()).await;
    let mut notices = lenient.seen.report.notices.iter();
    assert!(notices.any(|notice| matches!(notice, Notice::Resumed { proven: false, .. })));

    for api in apis() {
        let steps = [
            Step::ok().cut(At::Text(60)),
            Step::ok().manner(Manner::OffTopic),
        ];
        run(steady(), api, after(steps)).await.assert_whole(3);
    }
}

#[tokio::test(start_paused = true)]
async fn cut_tool_arguments_are_never_repaired_or_joined() {
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let provider = || {
            let answer = Answer::new().tool_call("write", ARGUMENTS);
            Provider::new(answer).steps([Step::ok().cut(At::Events(5))])
        };
        let held = run(steady(), api, provider()).await;
        let calls = held.message().tool_calls;
        assert_eq!((calls.len(), calls[0].arguments.as_str()), (1, ARGUMENTS));
        assert_eq!(held.requests(), 2);

        let live = steady().continuation(|continuation| continuation.hold_tool_calls(false));
        let live = run(live, api, provider()).await;
        let partial = live
            .assert_failed(FailureKind::Truncated, 1)
            .partial()
            .unwrap();
        assert_eq!(partial.tool_calls(), []);
        assert_eq!(partial.unfinished_tool_calls()[0].name, "write");
    }
}

#[tokio::test(start_paused = true)]
async fn arguments_cut_by_the_output_limit_are_not_offered_as_a_call() {
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let cut = Answer::new().tool_call("write", &ARGUMENTS[..25]);
        let client = steady().layer(Provider::new(cut.finish(tower_mend_test::Finish::Length)));
        let answer = answer(client.send(api.streaming_request("Hi")))
            .await
            .unwrap();
        assert_eq!(answer.finish(), Some(Finish::Length));
        assert_eq!(answer.tool_calls(), []);
        assert_eq!(answer.unfinished_tool_calls()[0].arguments, ARGUMENTS[..25]);
    }
}

#[tokio::test(start_paused = true)]
async fn signed_history_is_kept_for_its_issuer_and_dropped_once_for_a_route_that_rejects_it() {
    let api = Api::Anthropic;
    let thoughtful = || Provider::new(Answer::new().reasoning("Let me see.").text(TEXT));
    let turn = run(steady(), api, thoughtful()).await.message();
    let request = edited(api.streaming_request("Hi"), |body| {
        *body = turn.follow_up(body)
    });
    let is_signed = |body: &Value| body["messages"][1]["content"][0]["signature"] != json!(null);

    let provider = thoughtful().script(move |request| match request.model() {
        "primary" => Step::overloaded(),
        _ if is_signed(request.json()) => {
            Step::error(400, "Invalid `signature` in `thinking` block")
        }
        _ => Step::ok(),
    });
    let run = send(with_backup(), api, provider, request).await;
    assert_eq!(run.message().text, TEXT);
    let received = run.provider.received();
    let (last, earlier) = received.split_last().unwrap();
    assert!(earlier.iter().all(|request| is_signed(request.json())));
    assert!(!is_signed(last.json()));
    assert_eq!(
        run.models()
            .iter()
            .filter(|model| *model == "backup")
            .count(),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn thinking_cut_before_its_signature_is_never_sent_back() {
    let api = Api::Anthropic;
    let provider = || {
        let answer = Answer::new().reasoning(TEXT).text(TEXT);
        Provider::new(answer).steps([Step::ok().cut(At::Events(6))])
    };
    let live = run(steady(), api, provider()).await;
    let failure = live.assert_failed(FailureKind::Truncated, 1);
    assert!(failure.to_string().contains("hold_reasoning"));

    for hold in [false, true] {
        let layer = steady().continuation(|continuation| {
            continuation.hold_reasoning(hold).mend_cut_reasoning(!hold)
        });
        let mended = run(layer, api, provider()).await;
        mended.assert_whole(2);
        let turn = mended.message();
        let next = edited(api.streaming_request("Hi"), |body| {
            *body = turn.follow_up(body)
        });
        send(steady(), api, mended.provider, next)
            .await
            .assert_whole(3);
    }
}
