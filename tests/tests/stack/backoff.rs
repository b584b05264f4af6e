use std::time::Duration;

use tower::{Layer, ServiceBuilder};
use tower_mend::{BackoffLayer, Call, ClassifyLayer, FailureKind, Hold, Jitter};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::*;

fn alone(layer: BackoffLayer, provider: &Provider) -> tower_mend::Backoff {
    let stack = ServiceBuilder::new()
        .layer(layer)
        .layer(ClassifyLayer::new());
    stack.service(provider.clone())
}

#[tokio::test(start_paused = true)]
async fn delays_double_up_to_the_longest_until_the_tries_are_spent() {
    let layer = steady().backoff(|backoff| backoff.tries(6).delays(secs(2), secs(10)));
    let run = run(layer, Api::Chat, always(Step::server_error())).await;
    let failure = run.assert_failed(FailureKind::Server, 6);
    assert_eq!(run.gaps(), [2.0, 4.0, 8.0, 10.0, 10.0]);
    assert!(failure.to_string().contains("tries are spent"));
    assert_eq!(failure.report().waited, secs(34));
}

#[tokio::test(start_paused = true)]
async fn delays_keep_growing_from_one_layer_to_the_next() {
    let steps = [
        Step::server_error(),
        Step::ok().cut(At::Text(60)),
        Step::server_error(),
    ];
    let run = run(steady(), Api::Chat, after(steps)).await;
    run.assert_whole(4);
    assert_eq!(run.gaps(), [1.0, 2.0, 4.0]);
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_jitter_fills_its_range_and_a_seed_repeats_it() {
    async fn delay(jitter: Jitter, seed: u64) -> f64 {
        let provider = after([Step::server_error()]);
        let layer = BackoffLayer::new()
            .jitter(jitter)
            .delays(secs(10), secs(10));
        let mut request = Api::Chat.request("Hi");
        request.extensions_mut().insert(Call::new().seed(seed));
        alone(layer, &provider).send(request).await.unwrap();
        provider.received()[1].time().as_secs_f64()
    }
    for (jitter, floor) in [
        (Jitter::Full, 0.0),
        (Jitter::Equal, 5.0),
        (Jitter::None, 10.0),
    ] {
        let mut delays = Vec::new();
        for seed in 0..60 {
            delays.push(delay(jitter, seed).await);
        }
        assert_eq!(delay(jitter, 7).await, delays[7]);
        delays.sort_by(f64::total_cmp);
        assert!((floor..floor + 1.0).contains(&delays[0]), "{delays:?}");
        assert!((9.0..=10.0).contains(&delays[59]), "{delays:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_the_server_asked_for_uses_no_try_but_is_bounded() {
    let hinted = |seconds| Step::rate_limited().retry_after(secs(seconds));
    let layer = || steady().backoff(|backoff| backoff.tries(2));
    run(layer(), Api::Chat, after(vec![hinted(2); 5]))
        .await
        .assert_whole(6);

    let endless = run(layer(), Api::Chat, always(hinted(50))).await;
    let failure = endless.assert_failed(FailureKind::RateLimited, 3);
    assert!(failure.to_string().contains("Limits::waiting"));
}

#[tokio::test(start_paused = true)]
async fn an_overload_that_always_has_a_hint_still_falls_back() {
    for layer in [
        with_backup(),
        with_backup().fallback(|fallback| fallback.open_after(1000)),
    ] {
        let overloaded = failing_primary(Step::overloaded().retry_after(secs(1)));
        let layer = layer.delays(Duration::from_millis(10), secs(1));
        assert_eq!(
            run(layer, Api::Chat, overloaded).await.message().model,
            "backup"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_retried_once() {
    for api in apis() {
        let run = run(steady(), api, always(Step::ok().stall(At::Text(0)))).await;
        run.assert_failed(FailureKind::Stalled, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_retried_only_while_it_is_held() {
    let cases = [
        (Hold::Opening, 0, true),
        (Hold::Opening, 1, false),
        (Hold::Bytes(0), 0, true),
        (Hold::Bytes(50), 49, true),
        (Hold::Bytes(50), 50, false),
        (Hold::Bytes(usize::MAX), 140, true),
        (Hold::Whole, 140, true),
    ];
    for api in apis() {
        for (hold, at, is_retried) in cases {
            let provider = after([Step::ok().reset(At::Text(at))]);
            let client = alone(BackoffLayer::new().hold(hold), &provider);
            let text = match answer(client.send(api.streaming_request("Hi"))).await {
                Ok(answer) => answer.text().to_owned(),
                Err(failure) => failure.partial().unwrap().text().to_owned(),
            };
            let expected = if is_retried {
                (TEXT, 2)
            } else {
                (&TEXT[..at], 1)
            };
            assert_eq!(
                (&*text, provider.request_count()),
                expected,
                "{api:?} {hold:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_head_waits_only_for_what_is_held() {
    for api in apis() {
        for (hold, seconds) in [(Hold::Opening, 1), (Hold::Bytes(4), 2), (Hold::Whole, 5)] {
            let slow = Provider::new(Answer::from("0123456789").delta_size(2).pace(secs(1)));
            let client = steady().backoff(|backoff| backoff.hold(hold)).layer(slow);
            let started = tokio::time::Instant::now();
            client.send(api.streaming_request("Hi")).await.unwrap();
            assert_eq!(started.elapsed(), secs(seconds), "{api:?} {hold:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_call_during_a_delay_sends_nothing_more() {
    let provider = always(Step::server_error());
    let call = steady()
        .layer(provider.clone())
        .send(Api::Chat.request("Hi"));
    assert!(tokio::time::timeout(secs(2), call).await.is_err());
    tokio::time::sleep(secs(100)).await;
    assert_eq!(
        (provider.request_count(), provider.open_responses()),
        (2, 0)
    );
}
