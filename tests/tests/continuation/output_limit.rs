//! Answers that reach their output limit: under `max_output`, and continued by hand.

use serde_json::{Value, json};
use tests::calls::{Seen, request_with, see, through};
use tower::{Layer, ServiceExt};
use tower_mend::{Conversation, Dialect, MendLayer, Resume};
use tower_mend_test::{Answer, Api, At, Finish, Manner, Provider, Step};

use crate::PROSE;

const LIMIT: u64 = 250;
const FILE: &str = r#"{"path":"log.txt","content":"wind from the west"}"#;

fn extending(total: u64) -> MendLayer {
    MendLayer::new().continuation(|layer| layer.max_output(total))
}

fn log() -> String {
    let hours = (0..120).map(|hour| format!("At hour {hour} the sea was calm. "));
    hours.collect::<String>() + "So it ends."
}

fn limited(api: Api) -> Value {
    match api {
        Api::Responses => json!({"max_output_tokens": LIMIT}),
        Api::Gemini => json!({"generationConfig": {"maxOutputTokens": LIMIT}}),
        _ => json!({"max_tokens": LIMIT}),
    }
}

fn limits_sent(provider: &Provider) -> Vec<u64> {
    let paths = [
        "/max_tokens",
        "/max_output_tokens",
        "/generationConfig/maxOutputTokens",
    ];
    let limit = |json: &Value| paths.iter().find_map(|path| json.pointer(path)?.as_u64());
    let requests = provider.received();
    requests
        .iter()
        .map(|request| limit(request.json()).unwrap())
        .collect()
}

fn at_limit(answer: Answer) -> Step {
    Step::answer(answer.finish(Finish::Length))
}

/// A model that reaches its limit after each 900 bytes of `text`.
fn in_rounds(text: &str) -> Provider {
    let ends = (900..text.len()).step_by(900);
    Provider::new(text).steps(ends.map(|end| at_limit(text[..end].into())))
}

fn cut_call() -> Step {
    at_limit(Answer::new().text(PROSE).tool_call("write", &FILE[..30]))
}

async fn call(layer: MendLayer, api: Api, provider: &Provider) -> Seen {
    let seen = through(layer, provider, request_with(api, limited(api)).await).await;
    for request in provider.received() {
        assert_eq!(request.rejection(), None, "{api:?}: {}", request.json());
    }
    seen
}

fn ends_at_limit(api: Api, seen: &Seen) -> bool {
    let finish = seen.message(api).finish.to_lowercase();
    ["length", "max_tokens", "max_output_tokens"].contains(&&*finish)
}

#[tokio::test(start_paused = true)]
async fn text_goes_on_through_the_seam_with_the_callers_limit_on_each_request() {
    for &api in Api::ALL {
        let unbroken = call(MendLayer::new(), api, &Provider::new(&*log())).await;
        let provider = in_rounds(&log());
        let seen = call(extending(5000), api, &provider).await;
        assert_eq!(seen.message(api).text, log(), "{api:?}");
        assert_eq!(seen.message(api).finish, unbroken.message(api).finish);
        assert_eq!(seen.message(api).blocks.len(), 1, "{api:?}");
        assert_eq!(limits_sent(&provider), [LIMIT; 4], "{api:?}");
        let usage = |seen: &Seen| tests::usage::last_in(api, &seen.body).unwrap();
        let ([input, output], meant) = (usage(&seen), usage(&unbroken));
        assert_eq!(input, meant[0], "{api:?}");
        assert!(
            output.abs_diff(meant[1]) <= meant[1] / 20,
            "{api:?} {output} {meant:?}"
        );

        let batch = MendLayer::batch().continuation(|layer| layer.max_output(5000));
        assert_eq!(
            call(batch, api, &in_rounds(&log())).await.message(api).text,
            log()
        );

        let seen = call(MendLayer::new(), api, &in_rounds(&log())).await;
        assert!(ends_at_limit(api, &seen) && seen.message(api).text.len() == 900);
    }
}

#[tokio::test(start_paused = true)]
async fn when_the_total_is_spent_the_answer_ends_as_length() {
    for &api in Api::ALL {
        let provider = in_rounds(&log());
        let seen = call(extending(400), api, &provider).await;
        assert!(ends_at_limit(api, &seen), "{api:?}");
        assert_eq!(seen.message(api).text, log()[..1800]);
        assert!(
            matches!(limits_sent(&provider)[..], [LIMIT, ..LIMIT]),
            "{api:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_will_not_go_on_ends_as_length_and_never_as_a_stop() {
    let text = log();
    let said = &text[..=text[..900].rfind('.').unwrap()];
    for &api in Api::ALL {
        for later in [
            Step::ok().manner(Manner::EchoesAndStops),
            Step::ok().manner(Manner::ClosesAndStops),
            Step::ok().manner(Manner::EchoesAndDeclines),
            Step::ok().manner(Manner::Refuses),
            Step::error(400, "prompt is too long"),
            Step::server_error(),
        ] {
            let provider = Provider::new(&*text).steps([at_limit(said.into())]);
            let provider = provider.script(move |request| match request.is_continuation() {
                true => later.clone(),
                false => Step::answer("Another answer."),
            });
            let seen = call(extending(5000), api, &provider).await;
            assert!(ends_at_limit(api, &seen), "{api:?}");
            assert_eq!(seen.message(api).text, said);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_between_two_rounds_is_mended() {
    for &api in Api::ALL {
        let steps = [at_limit(log()[..900].into()), Step::ok().cut(At::Text(500))];
        let seen = call(extending(5000), api, &Provider::new(&*log()).steps(steps)).await;
        assert_eq!(seen.message(api).text, log(), "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_limit_cut_is_asked_for_again_with_more() {
    // Gemini sends a call whole or not at all.
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let whole = Answer::new().text(PROSE).tool_call("write", FILE);
        let provider = Provider::new(whole).steps([cut_call(), cut_call()]);
        let message = call(extending(3000), api, &provider).await.message(api);
        assert_eq!(message.text, PROSE);
        assert_eq!(message.tool_calls.len(), 1, "{api:?}");
        assert_eq!(message.tool_calls[0].arguments, FILE);
        let limits = limits_sent(&provider);
        assert!(
            matches!(limits[..], [LIMIT, 1000, 2900..=3000]),
            "{api:?} {limits:?}"
        );

        let provider = Provider::new("").script(|_| cut_call());
        assert!(ends_at_limit(
            api,
            &call(extending(3000), api, &provider).await
        ));
        assert_eq!(provider.request_count(), 3, "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_used_the_whole_limit_gets_a_higher_one() {
    for &api in Api::ALL {
        let thought = || Answer::new().reasoning("Let me see what the log says.");
        let provider = Provider::new(thought().text(PROSE)).steps([at_limit(thought())]);
        let seen = call(extending(5000), api, &provider).await;
        assert_eq!(seen.message(api).text, PROSE, "{api:?}");
        assert_eq!(limits_sent(&provider), [LIMIT, 1000], "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_above_the_models_own_is_lowered_to_that() {
    let whole = Answer::new().text(PROSE).tool_call("write", FILE);
    let refusal = "max_tokens: 4000 > 2048, which is the maximum allowed number of output tokens";
    let api = Api::Anthropic;
    for streams in [true, false] {
        let steps = [cut_call(), cut_call(), Step::error(400, refusal)];
        let provider = Provider::new(whole.clone()).steps(steps);
        let seen = match streams {
            true => call(extending(9000), api, &provider).await,
            false => {
                through(
                    extending(9000),
                    &provider,
                    crate::unstreamed_with(api, limited(api)),
                )
                .await
            }
        };
        assert!(
            seen.failure.is_none()
                && String::from_utf8_lossy(&seen.body).contains("\"stop_reason\":\"tool_use")
        );
        assert_eq!(limits_sent(&provider), [LIMIT, 1000, 4000, 2048]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_gets_no_more_tokens() {
    let text = format!("{PROSE} {}", "It is so. ".repeat(200));
    for &api in Api::ALL {
        for looping in [Answer::new().text(&text), Answer::new().reasoning(&text)] {
            let provider = Provider::new(looping.finish(Finish::Length));
            let seen = call(extending(50_000), api, &provider).await;
            assert!(ends_at_limit(api, &seen));
            assert_eq!(provider.request_count(), 1, "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_does_not_stream_is_asked_for_again_with_more() {
    for &api in Api::ALL {
        for (total, limits) in [(5000, &[LIMIT, 1000, 4000][..]), (600, &[LIMIT, 600])] {
            let short = || at_limit(log()[..900].into());
            let provider = Provider::new(&*log()).steps([short(), short()]);
            let request = crate::unstreamed_with(api, limited(api));
            let seen = through(extending(total), &provider, request).await;
            assert!(seen.failure.is_none());
            let is_whole = String::from_utf8_lossy(&seen.body).contains("So it ends.");
            assert_eq!(
                (is_whole, &*limits_sent(&provider)),
                (total == 5000, limits)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn by_hand_each_round_goes_on_from_the_last_with_the_full_limit() {
    for &api in Api::ALL {
        for keeps_answers in [true, false] {
            let provider = in_rounds(&log());
            let client = MendLayer::new().layer(provider.clone());
            let (mut text, mut resume) = (String::new(), None);
            loop {
                let mut request = request_with(api, limited(api)).await;
                if let Some(resume) = resume {
                    request.extensions_mut().insert::<Resume>(resume);
                }
                let body = client.send(request).await.unwrap().into_body();
                let answer = body.whole_answer().await.unwrap();
                text += answer.text();
                if answer.finish() != Some(tower_mend::Finish::Length) {
                    break;
                }
                let stored = serde_json::to_string(&answer).unwrap();
                resume = Some(match keeps_answers {
                    true => Resume::after(serde_json::from_str(&stored).unwrap()),
                    false => Resume::after_text(&text),
                });
            }
            assert_eq!(text, log(), "{api:?}");
            assert_eq!(limits_sent(&provider), [LIMIT; 4], "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn by_hand_a_cut_call_is_made_again_or_reported_in_valid_history() {
    for (api, dialect) in [
        (Api::Anthropic, Dialect::Anthropic),
        (Api::Chat, Dialect::Chat),
        (Api::Responses, Dialect::Responses),
    ] {
        let whole = Answer::new().text(PROSE).tool_call("write", FILE);
        let first = Answer::new()
            .tool_call("look", "{}")
            .tool_call("write", &FILE[..30]);
        let provider = Provider::new(whole).steps([cut_call(), at_limit(first)]);
        let client = MendLayer::new().layer(provider.clone());
        let mut answers = Vec::new();
        for _ in 0..2 {
            let response = client.send(api.streaming_request("Hi")).await.unwrap();
            answers.push(response.into_body().whole_answer().await.unwrap());
        }

        let mut request = api.streaming_request("Hi");
        request
            .extensions_mut()
            .insert(Resume::after(answers[0].clone()));
        let rest = see(&client, request).await.message(api);
        assert_eq!(
            (&*rest.text, &*rest.tool_calls[0].arguments),
            ("", FILE),
            "{api:?}"
        );

        for answer in &answers {
            let mut conversation = Conversation::new(dialect, api.request("Hi").body()).unwrap();
            conversation.push_turn(answer).unwrap();
            conversation.push_error(&answer.unfinished_tool_calls()[0], "Write less.");
            for call in answer.tool_calls() {
                conversation.push_result(call, "Calm.");
            }
            let history = conversation.to_string();
            assert!(history.contains("Write less."));
            let next = request_with(api, history.parse().unwrap()).await;
            assert_eq!(
                provider.clone().oneshot(next).await.unwrap().status(),
                200,
                "{history}"
            );
        }
    }
}
