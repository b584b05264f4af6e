//! The scripted provider keeps and refuses ids as the real one does.

use http::{Method, Request};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_mend_test::{Answer, At, Provider, Step};

use crate::support::{TEXT, about, after, post, user};

async fn send(provider: &Provider, request: Request<String>) -> (u16, String) {
    let (head, body) = provider
        .clone()
        .oneshot(request)
        .await
        .unwrap()
        .into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    (
        head.status.as_u16(),
        String::from_utf8_lossy(&body).into_owned(),
    )
}

async fn answer(provider: &Provider, store: bool) -> Value {
    let request = post(json!({"input": "One?", "stream": false, "store": store}));
    serde_json::from_str(&send(provider, request).await.1).unwrap()
}

fn model() -> Provider {
    Provider::new(Answer::new().reasoning("Tides, then.").text(TEXT)).strict(true)
}

#[tokio::test]
async fn items_are_refused_unless_stored_and_in_their_order() {
    let provider = model();
    let (stored, unstored) = (
        answer(&provider, true).await,
        answer(&provider, false).await,
    );
    let reference = |item: &Value| json!({"type": "item_reference", "id": item["id"]});
    let [reasoning, message] = [0, 1].map(|place| reference(&stored["output"][place]));
    let bare = json!({"type": "reasoning", "id": "rs_1", "summary": []});
    let said = json!({"role": "assistant", "content": "Hm."});
    for (mut input, status, reason) in [
        (
            vec![reasoning.clone(), message.clone()],
            200,
            "response.completed",
        ),
        (
            vec![message.clone()],
            400,
            "without its required 'reasoning' item",
        ),
        (
            vec![reasoning.clone()],
            400,
            "without its required following item",
        ),
        (
            vec![reasoning, message.clone(), message],
            400,
            "Duplicate item",
        ),
        (vec![reference(&unstored["output"][1])], 404, "not found"),
        (vec![bare, said], 404, "not found"),
    ] {
        input.push(user("Two?"));
        let reply = send(&provider, post(json!({"input": input}))).await;
        assert!(
            reply.0 == status && reply.1.contains(reason),
            "{reason}: {reply:?}"
        );
    }
}

#[tokio::test]
async fn a_response_is_known_only_to_its_provider_and_until_it_is_deleted() {
    let provider = model();
    let stored = answer(&provider, true).await;
    let id = stored["id"].as_str().unwrap();
    assert_eq!(
        send(&provider, about(Method::GET, id)).await,
        (200, stored.to_string())
    );
    assert_eq!(send(&model(), post(after(id, "Two?"))).await.0, 400);

    assert_eq!(send(&provider, about(Method::DELETE, id)).await.0, 200);
    assert_eq!(send(&provider, about(Method::DELETE, id)).await.0, 404);
    assert_eq!(send(&provider, post(after(id, "Two?"))).await.0, 400);
}

#[tokio::test]
async fn a_cut_response_is_stored_as_cancelled() {
    let provider = model().steps([Step::ok().cut(At::Events(1))]);
    let (_, cut) = send(&provider, post(json!({"input": "One?"}))).await;
    let created: Value = serde_json::from_str(cut.split_once("data:").unwrap().1).unwrap();
    let id = created["response"]["id"].as_str().unwrap();
    let (_, fetched) = send(&provider, about(Method::GET, id)).await;
    assert!(fetched.contains(r#""status":"cancelled""#), "{fetched}");
}
