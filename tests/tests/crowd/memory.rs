//! What the layers remember is bounded, however many keys and models pass.

use tests::calls::see;
use tower_mend::MendLayer;
use tower_mend_test::{Provider, Step};

use crate::support::*;

/// The bytes still held after `models` calls have each left a pause and an open circuit.
fn held_after(models: usize, capacity: usize) -> i64 {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _entered = runtime.enter();
    let provider =
        Provider::new("Hi.")
            .keep_requests(false)
            .script(|request| match request.model() {
                "backup" => Step::ok(),
                _ => Step::overloaded().retry_after(secs(3600)),
            });
    let layer: MendLayer = with_backup()
        .fallback(|fallback| fallback.open_after(1).capacity(capacity))
        .retry_after(|pause| pause.capacity(capacity));
    let client = client(layer, &provider);
    let calls = async {
        for number in 0..models {
            let request = asking_for(&format!("model-{number}"));
            let seen = see(
                &client,
                with_header(request, "x-api-key", &number.to_string()),
            )
            .await;
            assert!(seen.failure.is_none() && seen.report.fell_back());
        }
    };
    allocation_counter::measure(|| runtime.block_on(calls)).bytes_current
}

fn stays_bounded(models: usize, capacity: usize) {
    let (full, overrun) = (held_after(capacity, capacity), held_after(models, capacity));
    println!("{full} bytes after {capacity} keys, {overrun} after {models}");
    assert!(
        full > 100 * capacity as i64,
        "nothing was remembered: {full}"
    );
    assert!(overrun < full * 3 / 2, "{full} grew to {overrun}");
}

#[test]
fn pauses_and_circuits_stay_within_their_capacity() {
    stays_bounded(2000, 100);
}

#[test]
#[ignore = "needs an optimised build"]
fn ten_times_the_default_capacity_of_keys_stays_bounded() {
    stays_bounded(100_000, 10_000);
}

#[test]
#[ignore = "takes minutes in release"]
fn long_a_million_keys_and_models_stay_bounded() {
    stays_bounded(1_000_000, 10_000);
}

#[test]
fn keys_that_are_rotated_away_are_forgotten() {
    let [few, many] = [300, 3000].map(|keys| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let client = client(MendLayer::new(), &Provider::new("Hi.").keep_requests(false));
        let calls = async {
            for number in 0..keys {
                let request = with_header(asking_for("m"), "x-api-key", &number.to_string());
                assert!(see(&client, request).await.failure.is_none());
                tokio::time::sleep(secs(10)).await;
            }
        };
        allocation_counter::measure(|| runtime.block_on(calls)).bytes_current
    });
    assert!(many < 2 * few, "{few} grew to {many}");
}
