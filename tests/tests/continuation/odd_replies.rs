//! Replies that real models give, none of which may pass for the rest of the answer.

use serde_json::json;
use tests::calls::{request_with, through};
use tower_mend::{FailureKind, MendLayer, ResumeMethod};
use tower_mend_test::{Answer, Api, At, Finish, Manner, Provider, Step};

use crate::{PROSE, another_sample, call, call_with, methods};

const STORY: &str = "The keeper climbed the stairs at dusk. Then he trimmed the wick with care. \
                     The oil cost $3.50 a can, which is 1250 a year.\n\n```python\n\
                     def total(cans):\n    sum = 0\n    for can in cans:\n        sum += can.price\n\n    \
                     return sum\n```\n\n- wicks\n- matches\n\nThat is all.";

#[tokio::test(start_paused = true)]
async fn a_model_that_is_odd_once_ends_whole_wherever_the_cut() {
    let apis = Api::ALL.iter().cycle();
    // After its last word, only a replay could show that the text is whole.
    for (cut, &api) in (20..STORY.len() - 1)
        .step_by(3)
        .chain([38, 74, 91])
        .zip(apis)
    {
        for &manner in tests::ODD_MANNERS {
            let steps = [Step::ok().reset(At::Text(cut)), Step::ok().manner(manner)];
            let provider = another_sample(Provider::new(STORY)).steps(steps);
            let seen = call(api, &provider).await;
            assert_eq!(seen.message(api).text, STORY, "{api:?} {manner:?} at {cut}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn certain_decoration_costs_no_further_request() {
    for &api in Api::ALL {
        for manner in [Manner::Quotes, Manner::Apologizes, Manner::ThinksInText] {
            let provider = Provider::new(STORY).manner(manner);
            let provider = provider.steps([Step::ok().cut(At::Text(65))]);
            assert_eq!(call(api, &provider).await.message(api).text, STORY);
            assert_eq!(provider.request_count(), 2, "{api:?} {manner:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_always_stops_never_ends_an_unfinished_text() {
    let after = |words: &str| STORY.find(words).unwrap() + words.len();
    for cut in ["$3.", "sum = 0\n", "can.price\n", "- wi", "trimm"].map(after) {
        for manner in [Manner::EchoesAndStops, Manner::ParrotsAndStops] {
            let provider = another_sample(Provider::new(STORY)).manner(manner);
            let seen = call(Api::Chat, &provider.steps([Step::ok().cut(At::Text(cut))])).await;
            assert_eq!(seen.failed().partial().unwrap().text(), &STORY[..cut]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn by_choice_the_end_is_believed_when_two_sorts_of_request_agree() {
    let layer = || MendLayer::new().continuation(|layer| layer.accept_early_stop(true));
    for &api in Api::ALL {
        let provider = another_sample(Provider::new(STORY));
        let seen = call_with(
            layer(),
            api,
            &provider.steps([Step::ok().cut(At::Text(STORY.len()))]),
        )
        .await;
        assert_eq!(seen.message(api).text, STORY);
        if api != Api::Gemini {
            assert_eq!(methods(&seen), [ResumeMethod::Ask], "{api:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_misfit_the_request_differs_and_the_failure_says_why() {
    let provider = another_sample(Provider::new(STORY)).manner(Manner::OffTopic);
    let provider = provider.steps([Step::ok().reset(At::Text(70))]);
    let seen = call(Api::Chat, &provider).await;
    assert_eq!(seen.failed().kind(), FailureKind::Transport);
    assert!(seen.failed().to_string().contains("did not fit"));
    let requests = provider.received();
    let mut bodies: Vec<_> = requests[1..5]
        .iter()
        .map(|request| request.body())
        .collect();
    bodies.sort();
    bodies.dedup();
    assert_eq!(bodies.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_must_come_back() {
    const PROMISE: &str = "I have read the log, and I will write the file now.";
    let answer = Answer::new()
        .text(PROMISE)
        .tool_call("write", r#"{"path":"log.txt","content":"calm"}"#);
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let cut = Step::ok().cut(At::EventsLeft(4));
        for excuse in [PROMISE.to_owned(), format!("{PROMISE} It is done.")] {
            let provider = Provider::new(answer.clone()).steps([cut.clone()]);
            let seen = call(api, &provider.script(move |_| Step::answer(&*excuse))).await;
            assert!(seen.failed().partial().unwrap().text().starts_with(PROMISE));
        }
        let steps = [cut, Step::ok().manner(Manner::EchoesAndStops)];
        let provider = another_sample(Provider::new(answer.clone())).steps(steps);
        let message = call(api, &provider).await.message(api);
        assert_eq!((&*message.text, message.tool_calls.len()), (PROMISE, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_forced_call_waits_for_the_rest_of_the_text() {
    for (api, forced) in [
        (Api::Anthropic, json!({"tool_choice": {"type": "any"}})),
        (Api::Chat, json!({"tool_choice": "required"})),
        (
            Api::Responses,
            json!({"tool_choice": {"type": "function", "name": "log"}}),
        ),
        (
            Api::Gemini,
            json!({"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}),
        ),
    ] {
        let provider = Provider::new(Answer::new().text(PROSE).tool_call("log", "{}"));
        let steps = [Step::ok().cut(At::Text(60)), Step::ok()];
        let provider = provider.manner(Manner::Obeys).steps(steps);
        let provider = provider.script(|_| Step::ok().manner(Manner::CallsAtOnce));
        let request = request_with(api, forced.clone()).await;
        let message = through(MendLayer::new(), &provider, request)
            .await
            .message(api);
        assert_eq!(
            (&*message.text, message.tool_calls.len()),
            (PROSE, 1),
            "{api:?}"
        );
        let (field, choice) = forced.as_object().unwrap().iter().next().unwrap();
        let forces: Vec<_> = provider
            .received()
            .iter()
            .map(|sent| sent.json()[field] == *choice)
            .collect();
        assert_eq!(forces, [true, false, true], "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_forced_call_that_the_providers_search_has_met_is_not_forced_again() {
    for (api, forced, free) in [
        (
            Api::Anthropic,
            json!({"type": "any"}),
            json!({"type": "auto"}),
        ),
        (Api::Responses, json!("required"), json!("auto")),
    ] {
        let provider = Provider::new(Answer::new().search("tides").text(PROSE));
        let provider = provider.steps([Step::ok().cut(At::Text(60))]);
        let request = request_with(api, json!({"tool_choice": forced})).await;
        let seen = through(MendLayer::new(), &provider, request).await;
        assert_eq!(seen.message(api).text, PROSE);
        let sent = provider.received();
        let choices = Vec::from_iter(sent.iter().map(|it| &it.json()["tool_choice"]));
        assert_eq!(choices, [&forced, &free], "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_search_and_another_answer_is_not_joined_on() {
    let found = "High water is at nine in the morning.";
    let answer = Answer::new()
        .search("tides")
        .text(found)
        .cite("https://a.example")
        .text(" Leave by ten.");
    let other = |echo| {
        Answer::new()
            .text(echo)
            .search("tide tables")
            .text("The tables give nine.")
    };
    for reply in [other(""), other(found)] {
        let provider = Provider::new(answer.clone()).steps([Step::ok().cut(At::EventsLeft(6))]);
        let raw = Step::raw_stream([call(Api::Anthropic, &Provider::new(reply)).await.body]);
        let provider = provider.script(move |request| match request.is_continuation() {
            true => raw.clone(),
            false => Step::answer("Another answer."),
        });
        let seen = call(Api::Anthropic, &provider).await;
        assert_eq!(seen.failed().partial().unwrap().text(), found);
    }
}

#[tokio::test(start_paused = true)]
async fn one_output_limit_covers_all_attempts() {
    let words: String = (0..400).map(|number| format!("{number:03} ")).collect();
    let provider = Provider::new(&*words).script({
        let words = words.clone();
        move |request| {
            let limit = request.json()["max_tokens"].as_u64().unwrap() as usize;
            let said = request.json()["messages"][1]["content"].as_str();
            // An ask spends eight of its tokens on the echo, and every reply is cut after 90.
            let is_ask = request.json()["messages"][2].is_object();
            let start = said.filter(|_| is_ask).map_or(0, |said| said.len() - 32);
            let end = start + limit * 4;
            Step::answer(Answer::new().text(&words[..end]).finish(Finish::Length))
                .cut(At::Text(360))
        }
    });
    let request = request_with(Api::Chat, json!({"max_tokens": 100})).await;
    let message = through(MendLayer::new(), &provider, request)
        .await
        .message(Api::Chat);
    assert!(message.hit_limit() && words.starts_with(&message.text));
    assert!(
        (100..=115).contains(&(message.text.len() / 4)),
        "{}",
        message.text
    );
}

#[tokio::test(start_paused = true)]
async fn a_character_split_over_two_events_after_the_seam_stays_whole() {
    for &api in Api::ALL {
        let reply = Answer::new()
            .text(format!("{PROSE}<1>{:>9}<2> Good night.", ""))
            .delta_size(PROSE.len() + 3);
        let wire = String::from_utf8(call(api, &Provider::new(reply)).await.body).unwrap();
        let wire = wire
            .replace("<1>\"", "\\ud83c\"")
            .replace("\"         <2>", "\"\\udf19");
        let steps = [Step::ok().cut(At::Text(50)), Step::raw_stream([wire])];
        let message = call(api, &Provider::new(PROSE).steps(steps))
            .await
            .message(api);
        assert_eq!(message.text, format!("{PROSE}🌙 Good night."), "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_gemini_signature_on_the_echo_is_kept() {
    let part = json!({"text": &PROSE[..50], "thoughtSignature": "c2lnbmVk"});
    let reply = Provider::new(Answer::new().native(part).text(&PROSE[50..]));
    let steps = [
        Step::ok().cut(At::Text(50)),
        Step::raw_stream([call(Api::Gemini, &reply).await.body]),
    ];
    let message = call(Api::Gemini, &Provider::new(PROSE).steps(steps))
        .await
        .message(Api::Gemini);
    assert_eq!(message.text, PROSE);
    assert!(json!(message.history).to_string().contains("c2lnbmVk"));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_comes_before_the_echo_in_one_event_is_kept() {
    let parts = json!([{"functionCall": {"name": "ring", "args": {}}}, {"text": PROSE}]);
    let gemini = json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]});
    let output = json!([
        {"type": "function_call", "id": "fc", "call_id": "a", "name": "ring", "arguments": "{}"},
        {"type": "message", "id": "msg", "content": [{"type": "output_text", "text": PROSE}]},
    ]);
    let response = json!({"id": "resp", "status": "completed", "output": output});
    let responses = json!({"type": "response.completed", "response": response});
    for (api, data) in [(Api::Gemini, gemini), (Api::Responses, responses)] {
        let reply = Step::raw_stream([format!("data: {data}\n\n")]);
        let provider = Provider::new(PROSE).steps([Step::ok().cut(At::Text(50)), reply]);
        let client = tower::Layer::layer(&MendLayer::new(), provider);
        let response = client.send(api.streaming_request("Hi")).await.unwrap();
        let answer = response.into_body().answer().await.unwrap();
        assert_eq!(
            (answer.text(), answer.tool_calls().len()),
            (PROSE, 1),
            "{api:?}"
        );
    }
}
