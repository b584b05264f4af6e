//! Stop strings hold even where the target cannot be told of them.

use serde_json::{Value, json};
use tower_mend_test::Api::{self, Anthropic, Chat, Gemini, Responses};
use tower_mend_test::{Answer, At, Provider, Step};

use crate::outage::Outage;
use crate::support::*;

fn stopping_at(api: Api, stops: &[&str]) -> Value {
    let mut body = with_tool(api);
    match api {
        Anthropic => body["stop_sequences"] = json!(stops),
        Chat => body["stop"] = json!(stops),
        _ => body["generationConfig"] = json!({"stopSequences": stops}),
    }
    body
}

#[tokio::test(start_paused = true)]
async fn the_text_ends_before_the_first_stop_string() {
    const TEXT: &str = "Thought: rain in Tromsø?\nAction: \"look\"\nObservation: it rains. The END";
    for (stops, expected) in [
        (&["END", "\nObservation: it"][..], &TEXT[..40]),
        (&["ø?\nAction: \"l"], "Thought: rain in Troms"),
        (&["rain in Tromsø", "in T"], "Thought: rain "),
        (&["The END.", "Thought: snow", ""], TEXT),
    ] {
        for from in [Anthropic, Chat, Gemini] {
            let (provider, body) = (strict(TEXT), stopping_at(from, stops));
            let seen = via(route(Responses), &provider, request(from, true, &body)).await;
            assert_eq!(seen.message(from).text, expected);
            assert_eq!(dropped(&seen), [""; 0]);

            let whole = via(route(Responses), &provider, request(from, false, &body)).await;
            let whole = String::from_utf8(whole.body).unwrap();
            assert!(whole.contains(&json!(expected).to_string()), "{whole}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_is_delivered_only_if_it_comes_before_the_stop() {
    let answer = Answer::new().text("Let me see. Wait");
    let provider = strict(answer.tool_call("weather", "{}"));
    for (stop, text, calls) in [("see", "Let me ", 0), ("Wait!", "Let me see. Wait", 1)] {
        let asked = request(Chat, true, &stopping_at(Chat, &[stop]));
        let message = via(route(Responses), &provider, asked).await.message(Chat);
        assert_eq!((&*message.text, message.tool_calls.len()), (text, calls));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_after_the_stop_costs_nothing() {
    let provider = strict("One. END And a good deal more.").steps([Step::ok().cut(At::Text(20))]);
    let asked = request(Chat, true, &stopping_at(Chat, &["END"]));
    let seen = via(route(Responses), &provider, asked).await;
    assert_eq!(seen.message(Chat).text, "One. ");
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_target_is_told_as_many_as_it_takes() {
    let body = stopping_at(Anthropic, &["1", "2", "3", "4", "5", "ny"]);
    let provider = strict("Sunny.");
    let seen = via(route(Chat), &provider, request(Anthropic, true, &body)).await;
    assert_eq!(seen.message(Anthropic).text, "Sun");
    let arrived = provider.received().remove(0);
    assert_eq!(arrived.json()["stop"], json!(["1", "2", "3", "4"]));
}

#[tokio::test(start_paused = true)]
async fn a_stop_string_that_the_target_refuses_still_ends_the_text() {
    for (from, to, field) in [
        (Chat, Anthropic, "stop_sequences"),
        (Anthropic, Chat, "stop"),
    ] {
        let backup =
            Provider::new("Yes\nand more").script(move |got| match got.json().get(field) {
                Some(_) => Step::error(
                    400,
                    "Unsupported parameter: 'stop' is not supported with this model.",
                ),
                None => Step::ok(),
            });
        let seen = Outage::with(route(to), backup)
            .ask(from, &stopping_at(from, &["\n"]))
            .await;
        assert_eq!(seen.message(from).text, "Yes");
    }
}
