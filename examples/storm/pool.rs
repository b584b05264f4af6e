//! Three replicas of a model, of which the first is five times slower than the others.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::{BoxError, Layer};
use tower_mend::{MendLayer, Route};
use tower_mend_test::{Api, At, Provider, Received, Step};

const HOSTS: [&str; 3] = ["slow.test", "second.test", "third.test"];
const CALLS: usize = 600;
const INTERVAL: Duration = Duration::from_millis(50);

fn is_at_slow_one(request: &Received) -> bool {
    request.uri().host() == Some(HOSTS[0])
}

/// The percentage of a steady flow of calls that the slow replica gets.
pub(crate) async fn share_of_slow_replica() -> Result<f64, BoxError> {
    // Every head comes at once, so the difference shows only at the end of a stream.
    let provider = Provider::new("Hello there.").script(|request| {
        let seconds = if is_at_slow_one(request) { 5 } else { 1 };
        Step::ok().pause(At::Text(5), Duration::from_secs(seconds))
    });
    let pool = Route::pool(HOSTS.map(|host| Route::compatible(format!("http://{host}/v1"), "m")));
    let layer = MendLayer::new().fallback(|fallback| fallback.first(pool));
    let (client, mut calls) = (layer.layer(provider.clone()), JoinSet::new());
    for _ in 0..CALLS {
        let response = client.send(Api::Chat.streaming_request("Hi"));
        calls.spawn(async { response.await?.into_body().answer().await });
        sleep(INTERVAL).await;
    }
    while let Some(answer) = calls.join_next().await {
        answer??;
    }
    let slow = provider.received().into_iter().filter(is_at_slow_one);
    Ok(100.0 * slow.count() as f64 / CALLS as f64)
}
