//! What the caller of a proxy sees.

use http_body_util::BodyExt;
use serde_json::Value;
use tests::strict;
use tower::Layer;
use tower_mend::{Relay, RelayLayer};
use tower_mend_resumable::ResumableLayer;
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

fn relay(provider: &Provider) -> Relay {
    RelayLayer::new().layer(client(&ResumableLayer::new(), provider))
}

async fn fetch(relay: &Relay, request: http::Request<String>) -> (http::response::Parts, String) {
    let Ok(response) = relay.send(request).await;
    let (head, body) = response.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    (head, String::from_utf8(body.into()).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_an_error_in_the_callers_dialect_with_its_own_status() {
    for &api in Api::ALL {
        let relay = relay(&provider());
        fetch(&relay, named(api)).await;
        let unknown_id = with(named(api), "last-event-id", "7");
        for (request, status) in [(adding(r#""x":1"#, named(api)), 422), (unknown_id, 410)] {
            let (head, body) = fetch(&relay, request).await;
            assert_eq!(head.status, status);
            let error: Value = serde_json::from_str(&body).unwrap();
            let message = error["error"]["message"].as_str().unwrap();
            assert!(!message.contains("check the URL"), "{message}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_attaches_gets_keep_alives_that_are_no_events() {
    for &api in Api::ALL {
        let step = Step::ok().ping_for(At::Text(40), seconds(20), seconds(60));
        let relay = relay(&provider().steps([step.latency(seconds(50))]));
        let (_, (head, body)) = tokio::join!(fetch(&relay, named(api)), fetch(&relay, named(api)));
        assert_eq!(head.status, 200);
        assert_eq!(strict::read(api, body.as_bytes()).unwrap().text, TEXT);
        if matches!(api, Api::Chat | Api::Responses) {
            assert!(body.contains(": keep-alive\n"));
            // After an id, OpenAI's Python SDK raises on a blank line that ends no data.
            assert!(
                body.split_terminator("\n\n")
                    .all(|event| event.contains("data: "))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_replayed_failure_is_an_error_event_and_then_a_final_status() {
    let provider = provider()
        .steps([Step::ok().cut(At::Text(64))])
        .script(|_| Step::server_error());
    let relay = relay(&provider);
    let (_, live) = fetch(&relay, named(Api::Anthropic)).await;
    let (_, replayed) = fetch(&relay, named(Api::Anthropic)).await;
    assert!(replayed.contains("event: error"));
    assert_eq!(live.lines().last(), replayed.lines().last());

    let last = replayed
        .lines()
        .filter_map(|line| line.strip_prefix("id: "))
        .next_back();
    let (head, _) = fetch(
        &relay,
        with(named(Api::Anthropic), "last-event-id", last.unwrap()),
    )
    .await;
    assert_eq!(
        (head.status.as_u16(), &head.headers["x-should-retry"]),
        (500, &"false".parse().unwrap())
    );
}
