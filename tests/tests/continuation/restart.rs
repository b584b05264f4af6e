//! Going on from a stored partial answer, as a new process would.

use tests::calls::{Seen, request_with, through};
use tower::Layer;
use tower_mend::{Answer, Conversation, FailureKind, MendLayer, Resume};
use tower_mend_test::{self as scripted, Api, At, Manner, Provider, Step};

use crate::{PROSE, call_with};

fn researched() -> scripted::Answer {
    scripted::Answer::new()
        .reasoning("Look it up.")
        .search("keepers")
        .text(PROSE)
}

fn never_continuing() -> MendLayer {
    MendLayer::new().continuation(|layer| layer.continuations(0))
}

async fn resume(layer: MendLayer, api: Api, provider: &Provider, resume: Resume) -> Seen {
    let mut request = api.streaming_request("Hi");
    request.extensions_mut().insert(resume);
    through(layer, provider, request).await
}

#[tokio::test(start_paused = true)]
async fn a_stored_partial_gets_only_the_rest() {
    for &api in Api::ALL {
        for cut in [10, 41, 90] {
            let provider = Provider::new(researched()).steps([Step::ok().cut(At::Text(cut))]);
            let seen = call_with(never_continuing(), api, &provider).await;
            let stored = serde_json::to_string(seen.failed().partial().unwrap()).unwrap();

            let partial = Resume::after(serde_json::from_str(&stored).unwrap());
            let rest = resume(MendLayer::new(), api, &provider, partial)
                .await
                .message(api);
            assert_eq!(rest.text, PROSE[cut..], "{api:?}");
            assert!(rest.provider_tools.is_empty(), "{api:?} {cut}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_conversation_gets_the_whole_turn_of_a_resumed_answer_once() {
    for &api in Api::ALL {
        let (start, _) = PROSE.split_at(50);
        let first = scripted::Answer::new()
            .text(start)
            .finish(scripted::Finish::Length);
        for has_start in [false, true] {
            let provider = Provider::new(PROSE).steps([Step::answer(first.clone())]);
            let client = MendLayer::new().layer(provider);
            let mut request = api.streaming_request("Hi");
            let dialect = format!("{api:?}").parse().unwrap();
            let mut conversation = Conversation::new(dialect, request.body()).unwrap();
            let answer = async |request| {
                let body = client.send(request).await.unwrap().into_body();
                body.whole_answer().await.unwrap()
            };
            let short = answer(request.clone()).await;
            if has_start {
                conversation.push_turn(&short).unwrap();
            }
            request.extensions_mut().insert(Resume::after(short));
            conversation.push_turn(&answer(request).await).unwrap();

            let history = conversation.to_string();
            let places = [start, &PROSE[50..]].map(|it| Vec::from_iter(history.match_indices(it)));
            let is_whole =
                matches!(places.each_ref().map(|it| &it[..]), [[start], [rest]] if start < rest);
            assert!(is_whole, "{api:?}: {history}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn saved_text_is_enough_and_the_rest_is_mended_like_any_stream() {
    for &api in Api::ALL {
        let steps = [
            Step::overloaded(),
            Step::ok().manner(Manner::OffTopic),
            Step::ok().cut(At::Text(60)),
        ];
        let provider = Provider::new(PROSE).steps(steps);
        let seen = resume(
            MendLayer::new(),
            api,
            &provider,
            Resume::after_text(&PROSE[..50]),
        )
        .await;
        assert_eq!(seen.message(api).text, PROSE[50..]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_failure_holds_both_parts() {
    let provider = Provider::new(PROSE).steps([Step::ok().cut(At::Text(80))]);
    let seen = resume(
        never_continuing(),
        Api::Chat,
        &provider,
        Resume::after_text(&PROSE[..50]),
    )
    .await;
    let partial = seen.failed().partial().unwrap().text();
    assert!(partial.len() > 60 && PROSE.starts_with(partial));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_does_not_stream_is_refused_with_the_reason() {
    let (provider, mut request) = (Provider::new(PROSE), Api::Chat.request("Hi"));
    request.extensions_mut().insert(Resume::after_text("The"));
    let seen = through(MendLayer::new(), &provider, request).await;
    assert_eq!(seen.failed().kind(), FailureKind::InvalidRequest);
    assert_eq!(provider.request_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn format_version_1_opens_whole() {
    let stored = include_str!("partial-v1.json");
    let partial: Answer = serde_json::from_str(stored).unwrap();
    assert_eq!(
        (partial.text(), partial.reasoning()),
        (&PROSE[..50], "Look it up.")
    );

    let provider = Provider::new(researched());
    let seen = resume(
        MendLayer::new(),
        Api::Anthropic,
        &provider,
        Resume::after(partial),
    )
    .await;
    assert_eq!(seen.message(Api::Anthropic).text, PROSE[50..]);
    let sent = provider.received()[0].json()["messages"][1]["content"].clone();
    let kinds: Vec<_> = sent
        .as_array()
        .unwrap()
        .iter()
        .map(|block| block["type"].as_str().unwrap())
        .collect();
    assert_eq!(
        kinds,
        [
            "thinking",
            "server_tool_use",
            "web_search_tool_result",
            "text"
        ]
    );
}

#[test]
fn a_later_format_is_refused_by_name() {
    let error = serde_json::from_str::<Answer>(r#"{"version":2,"text":""}"#).unwrap_err();
    assert!(error.to_string().contains("format version 2"));
}

#[tokio::test(start_paused = true)]
async fn what_could_not_be_continued_cannot_be_resumed_either() {
    let answer = scripted::Answer::new()
        .text(PROSE)
        .mcp_call("pay", "{}", "paid");
    let provider = Provider::new(answer).steps([Step::ok().cut(At::EventsLeft(4))]);
    let seen = call_with(MendLayer::new(), Api::Anthropic, &provider).await;
    let partial = Resume::after(seen.failed().partial().unwrap().clone());
    let seen = resume(MendLayer::new(), Api::Anthropic, &provider, partial).await;
    assert!(seen.failed().to_string().contains("side effects"));

    let mut request = request_with(Api::Chat, serde_json::json!({"n": 2})).await;
    request
        .extensions_mut()
        .insert(Resume::after_text(&PROSE[..50]));
    let seen = through(MendLayer::new(), &provider, request).await;
    assert!(seen.failed().to_string().contains("several choices"));
    assert_eq!(provider.request_count(), 1);
}
