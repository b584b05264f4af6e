//! Continuing by prefill.

use serde_json::json;
use tests::calls::{request_with, see, through};
use tower::Layer;
use tower_mend::{MendLayer, Prefill, ResumeMethod, Route};
use tower_mend_test::{Api, At, Manner, Provider, Step};

use crate::{PROSE, call_with, methods};

fn prefilling(style: Prefill) -> MendLayer {
    MendLayer::new().continuation(|layer| layer.prefill(style))
}

/// Cuts just after a space.
fn provider() -> Provider {
    Provider::new(PROSE)
        .prefill(true)
        .steps([Step::ok().cut(At::Text(41))])
}

#[tokio::test(start_paused = true)]
async fn trailing_whitespace_is_neither_sent_nor_doubled_and_an_echo_is_dropped() {
    for &api in Api::ALL {
        for manner in [Manner::Obeys, Manner::Echoes] {
            let seen = call_with(prefilling(Prefill::Plain), api, &provider().manner(manner)).await;
            assert_eq!(seen.message(api).text, PROSE);
            assert_eq!(methods(&seen), [ResumeMethod::Prefill]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_opening_that_comes_twice_is_not_taken_for_an_echo() {
    for opening in ["慢慢地", "河水慢慢地流过石桥，我们看见北方的山。"] {
        let text = format!("{opening}{opening}山很高。");
        let cut = Step::ok().cut(At::Text(opening.len()));
        let provider = Provider::new(&*text).prefill(true).steps([cut]);
        let seen = call_with(prefilling(Prefill::Plain), Api::Chat, &provider).await;
        assert_eq!(seen.message(Api::Chat).text, text);
    }
}

#[tokio::test(start_paused = true)]
async fn each_profile_sends_its_own_flags() {
    for (style, prefix, flags) in [
        (Prefill::Plain, json!(null), json!([null, null])),
        (Prefill::Vllm, json!(null), json!([true, false])),
        (Prefill::PrefixFlag, json!(true), json!([null, null])),
    ] {
        let provider = provider();
        assert_eq!(
            call_with(prefilling(style), Api::Chat, &provider)
                .await
                .message(Api::Chat)
                .text,
            PROSE
        );
        let sent = provider.received()[1].json().clone();
        assert_eq!(sent["messages"][1]["content"], PROSE[..40]);
        assert_eq!(sent["messages"][1]["prefix"], prefix);
        assert_eq!(
            json!([
                sent["continue_final_message"],
                sent["add_generation_prompt"]
            ]),
            flags
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_output_limit_is_lowered_by_what_was_delivered() {
    let (provider, request) = (
        provider(),
        request_with(Api::Anthropic, json!({"max_tokens": 100})).await,
    );
    through(prefilling(Prefill::Plain), &provider, request).await;
    assert_eq!(provider.received()[1].json()["max_tokens"], 90);
}

#[tokio::test(start_paused = true)]
async fn geminis_output_limit_is_found_in_any_spelling() {
    for config in ["generationConfig", "generation_config"] {
        for name in ["maxOutputTokens", "max_output_tokens"] {
            let request = request_with(Api::Gemini, json!({config: {name: 100}})).await;
            let provider = provider();
            through(prefilling(Prefill::Plain), &provider, request).await;
            assert_eq!(provider.received()[1].json()[config], json!({name: 90}));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_prefill_is_asked_for_instead_at_no_cost() {
    let layer = prefilling(Prefill::Plain).continuation(|layer| layer.continuations(1));
    let provider = provider().prefill(false);
    let seen = through(layer, &provider, Api::Anthropic.streaming_request("Hi")).await;
    assert_eq!(seen.message(Api::Anthropic).text, PROSE);
    assert_eq!(methods(&seen), [ResumeMethod::Rewrite]);
    assert!(provider.received()[1].rejection().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ignores_the_prefill_and_starts_over_is_asked_instead() {
    let provider = provider().steps([Step::answer("The lighthouse keeper climbed the ladder.")]);
    let seen = call_with(prefilling(Prefill::Plain), Api::Chat, &provider).await;
    assert_eq!(seen.message(Api::Chat).text, PROSE);
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_prefill_stays_one_turn() {
    let turns =
        json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Story:"}]);
    for api in [Api::Anthropic, Api::Chat] {
        let provider = provider().steps([Step::answer(&PROSE[40..])]);
        let request = request_with(api, json!({"messages": turns})).await;
        assert_eq!(
            through(prefilling(Prefill::Plain), &provider, request)
                .await
                .message(api)
                .text,
            PROSE
        );
        let messages = provider.received()[1].json()["messages"].clone();
        assert_eq!(messages.as_array().unwrap().len(), 2);
        assert!(messages[1].to_string().contains("Story:"));
    }
}

#[tokio::test(start_paused = true)]
async fn whitespace_that_the_model_did_not_write_is_a_misfit() {
    let cut = Step::ok().cut(At::Text(41));
    let respaced = Step::raw_stream([crate::call(Api::Chat, &Provider::new("way.")).await.body]);
    let provider = Provider::new(PROSE).prefill(true).steps([cut, respaced]);
    let seen = call_with(prefilling(Prefill::Plain), Api::Chat, &provider).await;
    assert_eq!(seen.message(Api::Chat).text, PROSE);
    assert_eq!(methods(&seen), [ResumeMethod::Rewrite]);
}

/// A server called `name` that cuts every first answer, and says `probed` to anything else.
fn named_server(name: &'static str, probed: &'static str) -> Provider {
    Provider::new(PROSE).prefill(true).script(move |request| {
        let step = match request.json().to_string().contains("\"Hi\"") {
            true if request.is_continuation() => Step::ok(),
            true => Step::ok().cut(At::Text(50)),
            false => Step::answer(probed),
        };
        step.header("server", name)
    })
}

#[tokio::test(start_paused = true)]
async fn a_server_that_names_itself_is_probed_once_and_then_prefilled() {
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        for (name, probed, method, requests) in [
            ("llama.cpp", "opotamus.", ResumeMethod::Prefill, 5),
            ("llama.cpp", "The zoo has one", ResumeMethod::Rewrite, 5),
            ("nginx", "opotamus.", ResumeMethod::Rewrite, 4),
        ] {
            let provider = named_server(name, probed);
            let client = MendLayer::new().layer(provider.clone());
            for _ in 0..2 {
                let seen = see(&client, api.streaming_request("Hi")).await;
                assert_eq!(seen.message(api).text, PROSE);
                assert_eq!(methods(&seen), [method], "{api:?} {name} {probed}");
            }
            assert_eq!(provider.request_count(), requests);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_user_who_turns_prefill_off_is_never_probed() {
    for route in [Route::new(), Route::new().model("other")] {
        let provider = named_server("llama.cpp", "opotamus.");
        let layer = MendLayer::new().fallback(|fallback| fallback.first(route));
        let layer = layer.continuation(|layer| layer.prefill(None));
        let seen = call_with(layer, Api::Chat, &provider).await;
        assert_eq!(
            (methods(&seen), provider.request_count()),
            (vec![ResumeMethod::Rewrite], 2)
        );
    }
}
