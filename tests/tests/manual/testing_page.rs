use tower::Layer;
use tower_mend::MendLayer;
use tower_mend_test::{Api, At, Provider, Step};

#[tokio::test(start_paused = true)]
async fn survives_a_bad_day() -> Result<(), tower::BoxError> {
    let text = "The Moon pulls harder on the near side of the Earth.";
    let provider = Provider::new(text).steps([Step::overloaded(), Step::ok().stall(At::Text(30))]);
    let client = MendLayer::new().seed(1).layer(provider.clone());

    let response = client
        .send(Api::Anthropic.streaming_request("Why tides?"))
        .await?;
    assert_eq!(response.into_body().answer().await?.text(), text);
    assert!(provider.received()[2].is_continuation());
    Ok(())
}
