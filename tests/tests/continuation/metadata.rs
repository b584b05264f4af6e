//! What comes with the text across a seam: signatures, citations, token counts and the model.

use serde_json::{Value, json};
use tests::calls::{Seen, request_with, through};
use tower::{ServiceBuilder, ServiceExt};
use tower_mend::{
    BackoffLayer, Check, ClassifyLayer, FailureKind, FallbackLayer, MendLayer, ValidateLayer,
};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::{PROSE, call, event_count};

fn log() -> String {
    let hours = (0..28).map(|hour| format!("At hour {hour} the sea was calm. "));
    hours.collect()
}

fn body(seen: &Seen) -> &str {
    str::from_utf8(&seen.body).unwrap()
}

#[tokio::test(start_paused = true)]
async fn whatever_succeeds_is_history_that_the_provider_takes_directly() {
    let answer = Answer::new().reasoning(PROSE).text("Done.").delta_size(40);
    for &api in Api::ALL {
        let mut failures = 0;
        for events in 0..event_count(api, &Provider::new(answer.clone())).await {
            let provider = Provider::new(answer.clone());
            let provider = provider.steps([Step::ok().cut(At::Events(events))]);
            let seen = call(api, &provider).await;
            assert!(!body(&seen).contains("tower-mend-cut"), "{api:?} {events}");
            if seen.failure.is_some() {
                assert!(!body(&seen).contains("signature_delta"), "{events}");
                failures += 1;
                continue;
            }
            let history = seen.message(api).follow_up(provider.received()[0].json());
            let next = request_with(api, history).await;
            assert_eq!(provider.oneshot(next).await.unwrap().status(), 200);
        }
        assert_eq!(failures == 0, api == Api::Gemini, "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_corrected_answer_has_no_reasoning_that_is_signed_against_the_feedback() {
    let check = Check::new(|text| if text == "Good." { Ok(()) } else { Err("no") });
    let layer = MendLayer::new().validate(|layer| layer.text(check));
    let thinking = |text| Answer::new().reasoning("Let me see.").text(text);
    for api in [Api::Anthropic, Api::Chat] {
        for streams in [true, false] {
            for (first, is_signed) in [("Good.", true), ("Bad.", false)] {
                let provider = Provider::new(thinking("Good."));
                let provider = provider.steps([Step::answer(thinking(first))]);
                let request = match streams {
                    true => api.streaming_request("Hi"),
                    false => api.request("Hi"),
                };
                let seen = through(layer.clone(), &provider, request).await;
                assert_eq!(body(&seen).contains("signature"), is_signed, "{api:?}");
                if streams {
                    assert_eq!(seen.message(api).text, "Good.");
                } else {
                    let answer: Value = serde_json::from_slice(&seen.body).unwrap();
                    assert!(answer.to_string().contains("Good."));
                    let length = seen.headers.get("content-length");
                    assert!(length.is_none_or(|length| *length == seen.body.len().to_string()));
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_misplaced_validate_layer_is_refused() {
    let (provider, request) = (Provider::new("Hi"), || Api::Chat.request("Hi"));
    let above_fallback = ServiceBuilder::new()
        .layer(ValidateLayer::new())
        .layer(FallbackLayer::new().to("backup"))
        .layer(ClassifyLayer::new())
        .service(provider.clone());
    let beneath_backoff = ServiceBuilder::new()
        .layer(BackoffLayer::new())
        .layer(ValidateLayer::new())
        .layer(ClassifyLayer::new())
        .service(provider.clone());
    for reply in [
        above_fallback.send(request()),
        beneath_backoff.send(request()),
    ] {
        let failure = reply.await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::InvalidRequest);
        assert!(failure.to_string().contains("`ValidateLayer`"));
    }
    assert_eq!(provider.request_count(), 0);
}

fn cited() -> Answer {
    let answer = Answer::new().text(PROSE).cite("https://a.example");
    answer
        .text(log())
        .text("So it ends.")
        .cite("https://b.example")
}

fn searches() -> [(Api, Value); 2] {
    [
        (Api::Chat, json!({"web_search_options": {}})),
        (Api::Gemini, json!({"tools": [{"googleSearch": {}}]})),
    ]
}

#[tokio::test(start_paused = true)]
async fn citations_that_come_last_are_all_there_or_the_call_fails() {
    for (api, search) in searches() {
        let original = call(api, &Provider::new(cited())).await.message(api);
        // Without the request's word for it, the reply shows that there are such citations.
        for fields in [search, json!({})] {
            let cut = Step::ok().cut(At::Text(600));
            let provider = Provider::new(cited()).steps([cut]);
            let request = request_with(api, fields.clone()).await;
            let message = through(MendLayer::new(), &provider, request)
                .await
                .message(api);
            assert_eq!(message.citations, original.citations, "{api:?} {fields}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_that_cannot_be_replayed_fails() {
    for (api, search) in searches() {
        let provider = Provider::new(cited()).steps([Step::ok().cut(At::Text(600))]);
        let provider = provider.script(|request| match request.is_continuation() {
            true => Step::answer(&*format!("{PROSE}{}So it ends.", log())),
            false => Step::answer("Another answer."),
        });
        let seen = through(MendLayer::new(), &provider, request_with(api, search).await).await;
        assert_eq!(seen.failed().kind(), FailureKind::Truncated);
    }
}

/// The answer had reached its output limit, and only its finish was cut off.
#[tokio::test(start_paused = true)]
async fn no_text_is_added_after_citations_that_come_once() {
    let page = json!({"url": "https://a.example", "title": "A", "start_index": 0, "end_index": 60});
    let notes = json!([{"type": "url_citation", "url_citation": page}]);
    let deltas = [
        json!({"role": "assistant", "content": &PROSE[..60]}),
        json!({"annotations": notes}),
    ];
    let chunk = |delta| json!({"id": "1", "choices": [{"index": 0, "delta": delta}]});
    let cut = Step::raw_stream(deltas.map(|delta| format!("data: {}\n\n", chunk(delta))));
    let provider = Provider::new(cited()).steps([cut]);
    let request = request_with(Api::Chat, json!({"web_search_options": {}})).await;
    let seen = through(MendLayer::new(), &provider, request).await;
    assert_eq!(seen.failed().partial().unwrap().text(), &PROSE[..60]);
}

/// A stream in Perplexity's manner, with its sources in every chunk.
fn numbered(text: &str, sources: &[&str], finish: Option<&str>) -> Step {
    let delta = json!({"role": "assistant", "content": text});
    let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish}]);
    let chunk = json!({"id": "1", "citations": sources, "choices": choices});
    Step::raw_stream([format!("data: {chunk}\n\n")])
}

#[tokio::test(start_paused = true)]
async fn a_numbered_source_names_the_same_page_after_the_seam() {
    let (said, whole) = (
        "High water is at nine today[1].",
        "High water is at nine today[1]. Sail[2].",
    );
    let (a, b) = ("https://a.example", "https://b.example");
    for (first, later, fits) in [
        (&[a, b][..], &[a, b][..], true),
        (&[a], &[a, b], true),
        (&[a, b], &[b, a], false),
        (&[a, b], &[], false),
    ] {
        let provider = Provider::new("").steps([numbered(said, first, None)]);
        let reply = numbered(whole, later, Some("stop"));
        let seen = call(Api::Chat, &provider.script(move |_| reply.clone())).await;
        assert_eq!(seen.failure.is_none(), fits, "{first:?} {later:?}");
        assert_eq!(body(&seen).contains("Sail"), fits);
    }
}

/// A Chat stream with one of `choices` in each chunk.
fn chat_stream(choices: &[Value]) -> Step {
    let chunk = |choice| format!("data: {}\n\n", json!({"id": "1", "choices": [choice]}));
    Step::raw_stream(choices.iter().map(chunk))
}

fn choices(seen: &Seen) -> Vec<Value> {
    let chunks = body(seen)
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    let chunks = chunks.filter_map(|data| data.parse::<Value>().ok());
    chunks.map(|chunk| chunk["choices"][0].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_message_beside_the_last_delta_restates_the_spliced_text() {
    let restating = |text: &str, finish: Option<&str>| json!({"delta": {"content": text}, "message": {"content": text}, "finish_reason": finish});
    let reply = format!("Sorry, here it is again:\n\n{PROSE}");
    let steps = [
        restating(&PROSE[..80], None),
        restating(&reply, Some("stop")),
    ];
    let provider = Provider::new("").steps(steps.map(|choice| chat_stream(&[choice])));
    let seen = call(Api::Chat, &provider).await;
    assert!(seen.failure.is_none(), "{:?}", seen.report.notices);
    let last = choices(&seen).pop().unwrap();
    assert_eq!(last["message"]["content"], PROSE);
}

#[tokio::test(start_paused = true)]
async fn encrypted_reasoning_from_two_responses_is_not_merged() {
    let sealed = |data: &str| {
        let detail = json!({"type": "reasoning.encrypted", "id": data, "data": data, "index": 0});
        json!({"delta": {"role": "assistant", "reasoning_details": [detail]}})
    };
    let calling = |arguments: &str, finish: Option<&str>| {
        let call =
            json!({"index": 0, "id": "c", "function": {"name": "f", "arguments": arguments}});
        json!({"delta": {"tool_calls": [call]}, "finish_reason": finish})
    };
    let provider = Provider::new("").steps([
        chat_stream(&[sealed("one"), calling("{", None)]),
        chat_stream(&[sealed("two"), calling("{}", Some("tool_calls"))]),
    ]);
    let seen = call(Api::Chat, &provider).await;
    assert!(seen.failure.is_none(), "{:?}", seen.failure);
    let choices = choices(&seen);
    let indices = choices
        .iter()
        .filter_map(|it| it["delta"]["reasoning_details"][0]["index"].as_u64());
    assert_eq!(Vec::from_iter(indices), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_limit_for_the_rest_stays_above_a_routers_budget_for_reasoning() {
    let provider = Provider::new(&*log()).steps([Step::ok().cut(At::Text(740))]);
    let fields = json!({"max_tokens": 1100, "reasoning": {"max_tokens": 1024}});
    through(
        MendLayer::new(),
        &provider,
        request_with(Api::Chat, fields).await,
    )
    .await;
    let limit = provider.received()[1].json()["max_tokens"].as_u64();
    assert!((1025..1100).contains(&limit.unwrap()), "{limit:?}");
}

#[tokio::test(start_paused = true)]
async fn usage_describes_the_callers_request_and_all_its_output() {
    let text = log();
    for &api in Api::ALL {
        let counted = |seen: Seen| tests::usage::last_in(api, &seen.body).unwrap();
        let [input, output] = counted(call(api, &Provider::new(&*text)).await);
        for cuts in [&[10][..], &[200], &[740], &[450, 200]] {
            let steps = cuts.iter().map(|at| Step::ok().cut(At::Text(*at)));
            let seen = call(api, &Provider::new(&*text).steps(steps)).await;
            let last_attempt = seen.report.attempts.last().unwrap().usage;
            let spliced = counted(seen);
            let place = format!("{api:?} {cuts:?}: {spliced:?} for {input} and {output}");
            assert!(spliced[0].abs_diff(input) <= 1, "{place}");
            assert!(spliced[1].abs_diff(output) <= output / 20, "{place}");
            // The report keeps what the provider charged for.
            assert!(cuts[0] < 400 || last_attempt.output_tokens < Some(output / 2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_stream_names_the_model_that_finished_it() {
    for &api in Api::ALL {
        let provider = Provider::new(PROSE).steps([Step::ok().cut(At::Text(50))]);
        let provider = provider.script(|request| match request.model() {
            "backup" => Step::ok(),
            _ => Step::overloaded(),
        });
        let layer = MendLayer::new().route("backup");
        let seen = through(layer, &provider, api.streaming_request("Hi")).await;
        assert_eq!(seen.message(api).text, PROSE);
        assert!(body(&seen).contains("\"backup\""), "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_that_has_gone_out_gets_its_annotation_or_the_call_fails() {
    let link = format!("{PROSE} ([a.example](https://a.example))");
    let answer = Answer::new()
        .search("tides")
        .text(&link)
        .cite("https://a.example");
    let (answer, api) = (answer.text(" The keeper sleeps."), Api::Responses);
    for at in [PROSE.len() + 8, link.len()] {
        let provider = Provider::new(answer.clone()).steps([Step::ok().cut(At::Text(at))]);
        let seen = call(api, &provider).await;
        assert_eq!(seen.message(api).citations.len(), 1, "{at}");
        assert_eq!(crate::methods(&seen), [tower_mend::ResumeMethod::Replay]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_brings_the_annotation_of_a_link_that_the_text_had_run_past() {
    let link = format!("{PROSE} ([a.example](https://a.example))");
    let linking = || Answer::new().search("tides").text(&link);
    for rest in [". The keeper sleeps.", "."] {
        let uncited = Answer::new().search("tides").text(format!("{link}{rest}"));
        let cited = linking().cite("https://a.example").text(rest);
        let cut = Step::answer(uncited).cut(At::Text(link.len() + 1));
        let seen = call(Api::Responses, &Provider::new(cited).steps([cut])).await;
        assert_eq!(seen.message(Api::Responses).citations.len(), 1, "{rest}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_item_whose_reasoning_is_left_out_loses_the_id_that_ties_it_to_that() {
    let answer = Answer::new().reasoning("Let me see.").text(PROSE);
    let (answer, api) = (
        answer.tool_call("look", r#"{"at":"the sea"}"#),
        Api::Responses,
    );
    for at in [At::Text(50), At::EventsLeft(4)] {
        let provider = Provider::new(answer.clone()).manner(tower_mend_test::Manner::Restarts);
        let history = call(api, &provider.steps([Step::ok().cut(at)]))
            .await
            .message(api)
            .history;
        let kinds: Vec<_> = history.iter().map(|item| &item["type"]).collect();
        assert_eq!(kinds, ["reasoning", "message", "function_call"]);
        assert!(
            history[2]["id"].as_str().unwrap().starts_with("fc_mended"),
            "{history:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_cites_its_echo_again_doubles_no_citation() {
    let (api, said) = (Api::Responses, log());
    let cited = |text: &str| Answer::new().text(text).cite("https://a.example");
    let first = cited(&said).text("So it ends.");
    let reply = cited(&said[said.len() - 60..]).text("So it ends.");
    let steps = [
        Step::answer(first).cut(At::Text(said.len() + 3)),
        Step::raw_stream([crate::pretence::stream_of(api, reply)]),
    ];
    let message = call(api, &Provider::new("").steps(steps))
        .await
        .message(api);
    assert_eq!(
        (message.text, message.citations.len()),
        (said + "So it ends.", 1)
    );
}
