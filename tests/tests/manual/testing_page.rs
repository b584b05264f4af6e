use serde_json::json;
use tower::Layer;
use tower_mend::{MendLayer, Route};
use tower_mend_test::{At, Provider, Step};

#[tokio::test(start_paused = true)]
async fn survives_a_bad_day() -> Result<(), tower::BoxError> {
    let text = "The Moon pulls harder on the near side of the Earth.";
    let provider = Provider::new(text).steps([Step::overloaded(), Step::ok().stall(At::Text(30))]);
    let client = MendLayer::new().seed(1).layer(provider.clone());

    let messages = json!([{"role": "user", "content": "Why tides?"}]);
    let body = json!({"messages": messages, "max_tokens": 1024, "stream": true});
    let request = Route::anthropic("a-model").key("test").request(body);
    let response = client.send(request).await?;
    assert_eq!(response.into_body().whole_answer().await?.text(), text);
    assert!(provider.received()[2].is_continuation());
    Ok(())
}
