//! When a call moves, with the default settings.

use std::io;
use std::time::Duration;

use http::Request;
use tests::calls::{see, through};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_mend::{FailureKind, MendLayer, Route};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

fn at(host: &str) -> Route {
    let origin = format!("http://{host}.test").parse().unwrap();
    Route::new().origin(origin).model(host)
}

#[tokio::test(start_paused = true)]
async fn a_backup_model_is_tried_after_any_passing_fault() {
    for &api in Api::ALL {
        for (step, tries) in [
            (Step::server_error(), 4),
            (Step::connection_refused(), 4),
            (Step::ok().garble(At::Events(0)), 4),
            (Step::ok().reset(At::Text(20)), 3),
            (Step::ok().latency(secs(9999)), 1),
            (Step::ok().stall(At::Text(60)), 1),
        ] {
            let name = format!("{api:?} {step:?}");
            let provider = primary(move |_| step.clone());
            let seen = through(with_backup(), &provider, api.streaming_request("Hi")).await;
            assert_eq!(seen.message(api).text, TEXT, "{name}");
            let expected = [vec!["primary"; tries], vec!["backup"]].concat();
            assert_eq!(models(&provider), expected, "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_account_moves_to_another_provider_and_not_to_another_model() {
    let spent = Step::error(400, "You have reached your specified API usage limits.");
    let provider = primary(move |_| spent.clone());
    let client = client(with_backup().route(at("other").key("theirs")), &provider);
    for _ in 0..2 {
        let seen = see(&client, plain()).await;
        assert_eq!(seen.report.model(), Some("other"));
        assert!(seen.report.waited.is_zero());
    }
    assert_eq!(models(&provider), ["primary", "other", "other"]);
}

#[tokio::test(start_paused = true)]
async fn an_added_kind_sits_out_no_hint() {
    let provider = primary(|_| Step::rate_limited().retry_after(secs(20)));
    let layer = with_backup().fallback(|fallback| fallback.on(FailureKind::RateLimited));
    for seen in crowd(&client(layer, &provider), 2, secs(1), plain).await {
        assert!(seen.failure.is_none() && seen.report.waited.is_zero());
    }
    assert_eq!(models(&provider), ["primary", "backup", "backup"]);
}

#[tokio::test(start_paused = true)]
async fn with_three_routes_down_the_middle_ones_return_is_seen_at_once() {
    let back = secs(20);
    let provider = Provider::new(TEXT).script(move |request| match request.model() {
        "middle" if request.time() >= back => Step::ok(),
        _ => Step::connection_refused(),
    });
    let layer = MendLayer::new().route(at("middle")).route(at("last"));
    for (second, seen) in (0..).zip(crowd(&client(layer, &provider), 25, secs(1), distinct).await) {
        assert_eq!(seen.report.model(), Some("middle"), "{:?}", seen.failure);
        assert!(secs(second) < back || seen.report.waited.is_zero());
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_route_left_each_is_tried_in_turn() {
    let provider = Provider::new(TEXT).script(|_| Step::server_error());
    let layer = MendLayer::new().route(at("middle")).route(at("last"));
    let seen = through(layer, &provider, plain()).await;
    assert_eq!(seen.failed().kind(), FailureKind::Server);
    assert!(seen.failed().to_string().contains("Limits::"));
    let models = models(&provider);
    let rounds = models.windows(6);
    let rounds = rounds.filter(|six| *six == ["primary", "middle", "last"].repeat(2));
    assert!(rounds.count() >= 2, "{models:?}");
}

#[tokio::test(start_paused = true)]
async fn hedges_leave_a_sick_backup_alone() {
    let provider = Provider::new(TEXT).script(|request| match request.model() {
        "primary" => Step::ok().latency(secs(3)),
        _ => Step::server_error(),
    });
    let layer = with_backup().fallback(|fallback| fallback.hedge(secs(2)));
    let seen = crowd(&client(layer, &provider), 8, secs(4), distinct).await;
    assert!(seen.iter().all(|seen| seen.failure.is_none()));
    let was_hedged = Vec::from_iter(seen.iter().map(|seen| seen.report.fell_back()));
    assert_eq!(was_hedged, [[true; 3].as_slice(), &[false; 5]].concat());
}

#[tokio::test(start_paused = true)]
async fn one_request_opens_no_circuit_however_often_it_is_sent() {
    let provider = primary(
        |request| match request.json().to_string().contains("poison") {
            true => Step::server_error(),
            false => Step::ok(),
        },
    );
    let client = client(MendLayer::new().route(at("other")), &provider);
    for _ in 0..5 {
        let poison = Api::Anthropic.request("poison");
        assert!(see(&client, poison).await.report.fell_back());
    }
    assert!(!see(&client, plain()).await.report.fell_back());
}

#[cfg(unix)]
const EMFILE: i32 = 24;

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn our_own_lack_of_descriptors_opens_no_circuit() {
    let (provider, began) = (Provider::new(TEXT), Instant::now());
    let starved = service_fn(move |request: Request<_>| {
        let provider = provider.clone();
        async move {
            match request.uri().host() == Some("provider.test") && began.elapsed() < secs(10) {
                true => Err(io::Error::from_raw_os_error(EMFILE)),
                false => provider.oneshot(request).await,
            }
        }
    });
    let client = MendLayer::new().route(at("other")).layer(starved);
    let seen = crowd(&client, 12, secs(1), distinct).await;
    assert!(seen[0].report.fell_back() && !seen[11].report.fell_back());
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn our_own_lack_of_descriptors_is_not_blamed_on_the_url() {
    let starved = service_fn(|_| async {
        Err::<http::Response<String>, _>(io::Error::from_raw_os_error(EMFILE))
    });
    let seen = see(&MendLayer::new().layer(starved), plain()).await;
    assert!(!seen.failed().to_string().contains("URL"));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_never_read_keeps_the_circuit_open_for_one_cooldown_only() {
    let provider = primary(|request| match request.time() < secs(20) {
        true => Step::overloaded(),
        false => Step::ok(),
    });
    let client = client(with_backup(), &provider);
    crowd(&client, 3, Duration::ZERO, distinct).await;
    sleep(secs(30)).await;
    let _unread = client.send(streaming()).await.unwrap();
    assert!(see(&client, plain()).await.report.fell_back());
    sleep(secs(30)).await;
    assert!(!see(&client, plain()).await.report.fell_back());
}

#[tokio::test(start_paused = true)]
async fn failures_of_long_ago_open_no_circuit() {
    let provider = primary(|_| Step::overloaded());
    for seen in crowd(&client(with_backup(), &provider), 5, secs(3600), distinct).await {
        assert_eq!(seen.report.attempts.len(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn delays_against_a_dead_provider_keep_growing() {
    for seed in 0..50 {
        let provider = Provider::new(TEXT).script(|_| Step::connection_refused());
        see(
            &MendLayer::new().seed(seed).layer(provider.clone()),
            plain(),
        )
        .await;
        let times = Vec::from_iter(provider.received().iter().map(|request| request.time()));
        let gaps = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(gaps[..5].is_sorted(), "{gaps:?}");
        assert!(gaps[5..].iter().all(|gap| *gap >= secs(7)), "{gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_interactive_preset_sends_three_requests_to_a_hinted_overload() {
    let provider = Provider::new(TEXT).script(|_| Step::overloaded().retry_after(secs(2)));
    let seen = through(MendLayer::interactive(), &provider, plain()).await;
    assert_eq!(seen.failed().kind(), FailureKind::Overloaded);
    assert_eq!(provider.request_count(), 3);
}
