//! The examples of the manual's page on crowds do what it says.

use http::Request;
use tokio::time::sleep;
use tower::Layer;
use tower_mend::{MendLayer, Priority, Tenant};
use tower_mend_test::{Api, Refill};

use crate::support::*;

fn layer() -> MendLayer {
    MendLayer::new().retry_after(|queue| queue.tokens_per_minute(100_000))
}

fn of_batch(mut request: Request<String>) -> Request<String> {
    request.extensions_mut().insert(Priority::Low);
    request
}

fn of_acme(mut request: Request<String>) -> Request<String> {
    request.extensions_mut().insert(Tenant::new("acme"));
    request
}

#[tokio::test(start_paused = true)]
async fn live_calls_and_tenants_pass_a_batch_that_outlasts_the_usual_allowance() {
    let limited = Limited::new(token_limit(Refill::Bucket));
    let client = layer().layer(limited.provider.clone());
    let all = batch(&client, 80, of_batch(sized(Api::Chat, 5000)));
    sleep(secs(30)).await;
    for request in [sized(Api::Chat, 2000), of_acme(sized(Api::Chat, 2000))] {
        assert!(waited(&client, request).await.is_zero());
    }
    assert!(all.await.unwrap() > 120.0);
    assert_eq!(limited.refused(), 0);
}

#[test]
fn the_page_shows_the_code_that_runs_here() {
    let page = include_str!("../../../docs/crowds.md");
    let (tasks, _) = page.split_once("## Replicas").unwrap();
    let blocks = Vec::from_iter(tasks.split("```rust").skip(1));
    assert_eq!(blocks.len(), 2);
    let lines = blocks
        .iter()
        .flat_map(|it| it.split("```").next().unwrap().lines());
    for line in lines.filter(|line| !line.starts_with("//")) {
        let code = line
            .trim_start_matches("let layer = ")
            .trim_end_matches(';');
        assert!(include_str!("manual.rs").contains(code), "{code}");
    }
}
