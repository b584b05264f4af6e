//! Cuts in plain text, and around its ends.

use std::time::Duration;

use serde_json::json;
use tests::calls::{request_with, through};
use tower_mend::{FailureKind, MendLayer, Notice, Prefill, Purpose, ResumeMethod};
use tower_mend_test::{Answer, Api, At, Manner, Provider, Step};

use crate::{PROSE, another_sample, call, call_with, methods};

fn log() -> String {
    (0..40)
        .map(|hour| format!("At hour {hour} the sea was calm. "))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_break_in_long_text_is_mended_by_asking() {
    let (text, at) = (log(), At::Text(500));
    for &api in Api::ALL {
        let ok = Step::ok;
        let pings = ok().ping(at, Duration::from_secs(10));
        for step in [
            ok().cut(at),
            ok().reset(at),
            ok().stall(at),
            ok().garble(at),
            ok().error_event(at, 529),
            pings,
        ] {
            let provider = Provider::new(&*text).steps([step]);
            let seen = call(api, &provider).await;
            assert_eq!(seen.message(api).text, text);
            assert_eq!(methods(&seen), [ResumeMethod::Ask]);
            assert_eq!(seen.report.attempts[1].purpose, Purpose::Continuation);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_number_of_continuations_in_vain_fails_with_all_the_text() {
    for &api in Api::ALL {
        let provider = |in_vain| {
            let cuts = [50, 70].map(|at| Step::ok().reset(At::Text(at)));
            let provider = Provider::new(PROSE).steps(cuts);
            provider.steps(vec![Step::answer("Something else."); in_vain])
        };
        let layer = || MendLayer::new().continuation(|layer| layer.continuations(3));
        let seen = call_with(layer(), api, &provider(2)).await;
        assert_eq!(seen.message(api).text, PROSE);

        let provider = provider(3);
        let seen = call_with(layer(), api, &provider).await;
        assert_eq!(seen.failed().kind(), FailureKind::Transport);
        assert_eq!(seen.failed().partial().unwrap().text(), &PROSE[..70]);
        assert_eq!(provider.request_count(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_cuts_are_mended_for_as_long_as_the_text_grows() {
    let text = log();
    let provider = Provider::new(&*text).steps(vec![Step::ok().reset(At::Text(120)); 10]);
    let seen = call(Api::Chat, &provider).await;
    assert_eq!(seen.message(Api::Chat).text, text);
    assert_eq!(provider.request_count(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_continuation_whose_retries_are_spent_costs_one_continuation() {
    let steps = [
        vec![Step::ok().cut(At::Text(50))],
        vec![Step::server_error(); 5],
    ]
    .concat();
    let seen = call(Api::Chat, &Provider::new(PROSE).steps(steps)).await;
    assert_eq!(seen.message(Api::Chat).text, PROSE);
    assert_eq!(seen.report.attempts.len(), 7);
}

#[tokio::test(start_paused = true)]
async fn short_text_is_replayed_first_and_then_rewritten() {
    for &api in Api::ALL {
        let cut = Step::ok().cut(At::Text(14));
        let provider = Provider::new(PROSE).steps([cut.clone()]);
        let seen = call(api, &provider).await;
        assert_eq!(seen.message(api).text, PROSE);
        assert_eq!(methods(&seen), [ResumeMethod::Replay]);
        assert_eq!(provider.received()[0].body(), provider.received()[1].body());

        let seen = call(
            api,
            &Provider::new(PROSE).steps([cut, Step::answer("A keeper climbed.")]),
        )
        .await;
        assert_eq!(seen.message(api).text, PROSE);
        assert_eq!(methods(&seen), [ResumeMethod::Rewrite]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_that_joins_two_words_is_not_a_replay() {
    let steps = [
        Step::ok().cut(At::Text(4)),
        Step::answer("There are three."),
    ];
    let seen = call(Api::Chat, &Provider::new(PROSE).steps(steps)).await;
    assert_eq!(seen.message(Api::Chat).text, PROSE);
}

#[tokio::test(start_paused = true)]
async fn a_cut_after_the_finish_reason_sends_no_request() {
    for api in [Api::Anthropic, Api::Chat] {
        let at = At::EventsLeft(1);
        for step in [
            Step::ok().cut(at),
            Step::ok().reset(at),
            Step::ok().stall(at),
        ] {
            let provider = Provider::new(PROSE).steps([step]);
            assert_eq!(call(api, &provider).await.message(api).text, PROSE);
            assert_eq!(provider.request_count(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_after_the_finish_reason_is_still_an_error() {
    let provider = Provider::new(PROSE).steps([Step::ok().error_event(At::EventsLeft(1), 500)]);
    let seen = call(Api::Anthropic, &provider).await;
    assert_eq!(seen.failed().kind(), FailureKind::Server);
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn replies_that_do_not_fit_are_discarded_and_the_call_fails_with_the_partial() {
    for &api in Api::ALL {
        for manner in [Manner::Diverges, Manner::OffTopic, Manner::EchoesAndStops] {
            let steps = [Step::ok().cut(At::Text(60))];
            let provider = Provider::new(PROSE).manner(manner).steps(steps);
            let provider = another_sample(provider);
            let seen = call(api, &provider).await;
            assert_eq!(seen.failed().kind(), FailureKind::Truncated);
            assert_eq!(seen.failed().partial().unwrap().text(), &PROSE[..60]);
            let rejected = seen
                .report
                .notices
                .iter()
                .filter(|n| **n == Notice::SeamRejected);
            assert_eq!(rejected.count(), 5, "{api:?} {manner:?}");
        }
    }
}

const TWO_SENTENCES: &str = "The keeper climbed the stairs at dusk. Then he trimmed the wick.";
const FIRST_SENTENCE: usize = 38;

/// Cuts after the first sentence, where the model then says that it had finished.
fn stops_early() -> Provider {
    Provider::new(TWO_SENTENCES)
        .prefill(true)
        .manner(Manner::EchoesAndStops)
        .steps([Step::ok().cut(At::Text(FIRST_SENTENCE))])
}

fn doubting_early_stops(prefill: Option<Prefill>) -> MendLayer {
    MendLayer::new().continuation(|layer| layer.accept_early_stop(false).prefill(prefill))
}

#[tokio::test(start_paused = true)]
async fn one_early_stop_is_never_believed() {
    for &api in Api::ALL {
        let seen = call(api, &stops_early()).await;
        assert_eq!(seen.message(api).text, TWO_SENTENCES);
        for prefill in [None, Some(Prefill::Plain)] {
            let seen = call_with(doubting_early_stops(prefill), api, &stops_early()).await;
            assert_eq!(seen.message(api).text, TWO_SENTENCES, "{api:?} {prefill:?}");
            assert_eq!(methods(&seen), [ResumeMethod::Replay]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_doubted_early_stop_fails_if_the_replay_differs() {
    for &api in Api::ALL {
        let provider = another_sample(stops_early());
        let seen = call_with(doubting_early_stops(None), api, &provider).await;
        let partial = seen.failed().partial().unwrap();
        assert_eq!(partial.text(), &TWO_SENTENCES[..FIRST_SENTENCE]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_doubted_stop_at_the_true_end_is_proven_by_a_replay() {
    for &api in Api::ALL {
        for prefill in [None, Some(Prefill::Plain)] {
            let cut = Step::ok().cut(At::Text(PROSE.len()));
            let provider = Provider::new(PROSE).prefill(true).steps([cut]);
            let seen = call_with(doubting_early_stops(prefill), api, &provider).await;
            assert_eq!(seen.message(api).text, PROSE);
            assert_eq!(
                methods(&seen),
                [ResumeMethod::Replay],
                "{api:?} {prefill:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unproven_seam_is_opt_in_and_reported() {
    let steps = [
        Step::ok().cut(At::Text(50)),
        Step::answer("one"),
        Step::answer("two"),
        Step::answer("three"),
    ];
    let layer = MendLayer::new().continuation(|layer| layer.accept_unproven(true).continuations(3));
    let seen = call_with(layer, Api::Chat, &Provider::new(PROSE).steps(steps)).await;
    assert_eq!(
        seen.message(Api::Chat).text,
        format!("{}three", &PROSE[..50])
    );
    assert!(matches!(
        seen.report.notices.last(),
        Some(Notice::Resumed {
            proven: false,
            offset: 50,
            ..
        })
    ));
}

#[tokio::test(start_paused = true)]
async fn a_continuation_that_refuses_is_never_asked_again() {
    for &api in Api::ALL {
        let provider = Provider::new(PROSE)
            .manner(Manner::Refuses)
            .steps([Step::ok().cut(At::Text(50))]);
        let seen = call(api, &provider).await;
        assert_eq!(seen.failed().kind(), FailureKind::Refused, "{api:?}");
        assert_eq!(seen.failed().partial().unwrap().text(), &PROSE[..50]);
        assert_eq!(provider.request_count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_in_a_refusal_is_refused() {
    for api in [Api::Chat, Api::Responses] {
        let provider =
            Provider::new(Answer::new().refusal(PROSE)).steps([Step::ok().cut(At::Events(8))]);
        assert_eq!(
            call(api, &provider).await.failed().kind(),
            FailureKind::Refused
        );
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_continuation_that_is_turned_down_keeps_the_first_error() {
    let steps = [Step::ok().reset(At::Text(50))];
    let provider = Provider::new(PROSE)
        .steps(steps)
        .script(|_| Step::error(400, "no"));
    let seen = call(Api::Chat, &provider).await;
    assert_eq!(seen.failed().kind(), FailureKind::Transport);
    assert!(seen.failed().to_string().contains("400"));
}

#[tokio::test(start_paused = true)]
async fn constrained_output_is_written_again_from_its_start() {
    let text = r#"{"name": "Keeper of the northern light", "stairs": 112, "awake": true}"#;
    for (api, format) in [
        (
            Api::Anthropic,
            json!({"output_config": {"format": {"type": "json_schema", "schema": {}}}}),
        ),
        (
            Api::Chat,
            json!({"response_format": {"type": "json_object"}}),
        ),
        (
            Api::Responses,
            json!({"text": {"format": {"type": "json_object"}}}),
        ),
        (
            Api::Gemini,
            json!({"generationConfig": {"responseMimeType": "application/json"}}),
        ),
    ] {
        let cut = Step::ok().cut(At::Text(50));
        let provider = another_sample(Provider::new(text)).steps([cut.clone()]);
        let seen = through(
            MendLayer::new(),
            &provider,
            request_with(api, format.clone()).await,
        )
        .await;
        assert_eq!(seen.message(api).text, text);

        let provider = Provider::new(text)
            .steps([cut])
            .script(|_| Step::answer(r#"{"name": "Other"}"#));
        let seen = through(MendLayer::new(), &provider, request_with(api, format).await).await;
        assert_eq!(seen.failed().partial().unwrap().text(), &text[..50]);
        for request in provider.received() {
            let body = request.json().to_string();
            assert!(!body.contains(r#""assistant""#) && !body.contains(r#""role":"model""#));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn several_choices_and_server_side_conversations_fail() {
    for (api, fields) in [
        (Api::Chat, json!({"n": 2})),
        (
            Api::Gemini,
            json!({"generationConfig": {"candidateCount": 2}}),
        ),
        (Api::Responses, json!({"conversation": "conv_1"})),
    ] {
        let provider = Provider::new(PROSE).steps([Step::ok().cut(At::Text(50))]);
        let seen = through(MendLayer::new(), &provider, request_with(api, fields).await).await;
        assert_eq!(seen.failed().kind(), FailureKind::Truncated);
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_wording_is_the_users_to_replace() {
    let text = "灯塔看守人在黄昏时分爬上楼梯，修剪灯芯，然后在第一艘船经过之前把天气写进日志。";
    let layer = MendLayer::new()
        .continuation(|layer| layer.wording(|anchor| format!("请从这里接着写：{anchor}")));
    let provider = Provider::new(text).steps([Step::ok().cut(At::Text(45))]);
    assert_eq!(
        call_with(layer, Api::Chat, &provider)
            .await
            .message(Api::Chat)
            .text,
        text
    );
    let asked = provider.received()[1].json()["messages"][2]["content"].clone();
    assert_eq!(asked, "请从这里接着写：灯塔看守人在黄昏时分爬上楼梯，");
}

#[tokio::test(start_paused = true)]
async fn a_continuation_changes_nothing_in_the_request_but_its_conversation() {
    let body = r#"{ "z": 1.50,"messages": [{"role":"user","content":"Hi"}], "stream": true, "a": "\u00e9" }"#;
    let mut request = Api::Chat
        .streaming_request("")
        .map(|_| body.replace("{ ", r#"{ "model":"primary","#));
    request.headers_mut().remove("content-length");
    request
        .headers_mut()
        .insert("idempotency-key", "k".parse().unwrap());
    let provider = Provider::new(PROSE).steps([Step::ok().cut(At::Text(50))]);
    assert_eq!(
        through(MendLayer::new(), &provider, request)
            .await
            .message(Api::Chat)
            .text,
        PROSE
    );

    let second = &provider.received()[1];
    let sent = String::from_utf8(second.body().to_vec()).unwrap();
    assert!(
        sent.starts_with(
            r#"{ "model":"primary","z": 1.50,"messages": [{"role":"user","content":"Hi"},"#
        ),
        "{sent}"
    );
    assert!(
        sent.ends_with(r#"], "stream": true, "a": "\u00e9" }"#),
        "{sent}"
    );
    assert!(!second.headers().contains_key("idempotency-key"));
}

#[tokio::test(start_paused = true)]
async fn a_continuations_last_event_counts_without_its_blank_line() {
    for &api in Api::ALL {
        let mut whole = call(api, &Provider::new(PROSE)).await.body;
        whole.pop();
        let steps = [Step::ok().cut(At::Text(50)), Step::raw_stream([whole])];
        assert_eq!(
            call(api, &Provider::new(PROSE).steps(steps))
                .await
                .message(api)
                .text,
            PROSE
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_keeps_a_closing_system_turn_last() {
    let turns =
        json!([{"role": "user", "content": "Hi"}, {"role": "system", "content": "Be brief."}]);
    let provider = Provider::new(PROSE).steps([Step::ok().cut(At::Text(50))]);
    let request = request_with(Api::Anthropic, json!({"messages": turns})).await;
    let seen = through(MendLayer::new(), &provider, request).await;
    assert_eq!(seen.message(Api::Anthropic).text, PROSE);
    let rewrite = &provider.received()[1];
    assert!(rewrite.is_continuation());
    assert_eq!(rewrite.json()["messages"][2], turns[1]);
}
