//! Real outages, met with the default settings.

use std::time::Duration;

use serde_json::json;
use tests::calls::{Seen, see, through};
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_mend::{FailureKind, MendLayer, Notice, Purpose, Route, RouteRole};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

fn second_provider() -> Route {
    elsewhere().model("theirs")
}

fn retired() -> Step {
    Step::error(404, "No such model.")
}

/// A provider whose models always answer with these steps; any other is well.
fn by_model<const N: usize>(steps: [(&'static str, Step); N]) -> Provider {
    Provider::new(TEXT).script(move |request| {
        let own = steps.iter().find(|(model, _)| *model == request.model());
        own.map(|(_, step)| step.clone()).unwrap_or_default()
    })
}

fn passed_over(seen: &Seen) -> Vec<&str> {
    let models = seen
        .report
        .notices
        .iter()
        .filter_map(|notice| match notice {
            Notice::PassedOver { model, .. } => model.as_deref(),
            _ => None,
        });
    models.collect()
}

#[tokio::test(start_paused = true)]
async fn every_call_outlasts_a_provider_that_is_unreachable_for_eight_seconds() {
    let provider = Provider::new(TEXT).script(|request| match request.time() < secs(8) {
        true => Step::connection_refused(),
        false => Step::ok(),
    });
    let seen = crowd(
        &client(MendLayer::new(), &provider),
        200,
        Duration::ZERO,
        plain,
    )
    .await;
    println!("{} requests", provider.request_count());
    for seen in seen {
        assert!(seen.failure.is_none() && seen.report.attempts.len() < 10);
    }
}

#[tokio::test(start_paused = true)]
async fn five_server_errors_in_a_row_are_outlasted_unless_the_tries_are_set() {
    let provider = || Provider::new(TEXT).steps(vec![Step::server_error(); 5]);
    let seen = through(MendLayer::new(), &provider(), streaming()).await;
    assert_eq!(seen.message(Api::Anthropic).text, TEXT);
    let seen = through(
        MendLayer::new().backoff(|b| b.tries(4)),
        &provider(),
        streaming(),
    )
    .await;
    assert_eq!(
        (seen.failed().kind(), seen.report.attempts.len()),
        (FailureKind::Server, 4)
    );
}

#[tokio::test(start_paused = true)]
async fn a_head_that_never_comes_is_waited_for_as_often_as_an_sdk_would() {
    for (silences, succeeds) in [(2, true), (3, false)] {
        let provider = Provider::new(TEXT).steps(vec![Step::ok().latency(secs(9999)); silences]);
        let seen = through(MendLayer::new(), &provider, plain()).await;
        assert_eq!(
            (seen.failure.is_none(), provider.request_count()),
            (succeeds, 3)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_within_the_cooldown_ends_a_pause_of_a_day_or_of_decades() {
    for hint in ["86400", "1798000000"] {
        let step = Step::overloaded().header("retry-after", hint);
        let provider = Provider::new(TEXT).steps([step]);
        let seen = crowd(&client(MendLayer::new(), &provider), 40, secs(1), plain).await;
        let answered: Vec<_> = seen.iter().map(|seen| seen.failure.is_none()).collect();
        assert_eq!(answered, [[false; 30].as_slice(), &[true; 10]].concat());
        assert!(seen.iter().all(|seen| seen.report.waited.is_zero()));
        assert_eq!(provider.request_count(), 11);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_that_holds_gets_one_probe_each_cooldown_and_its_newest_hint() {
    let day = Step::rate_limited().retry_after(secs(86_400));
    let short = Step::rate_limited().retry_after(secs(2));
    let provider = Provider::new(TEXT).steps([day.clone(), day, Step::server_error(), short]);
    let client = client(MendLayer::new().cooldown(secs(10)), &provider);
    let seen = crowd(&client, 31, secs(1), plain).await;
    let times: Vec<_> = provider
        .received()
        .iter()
        .map(|r| r.time().as_secs())
        .collect();
    assert_eq!(times, [0, 10, 20, 30, 32]);
    assert!(seen[30].failure.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_asked_for_a_day_is_back_within_a_cooldown_behind_a_fallback() {
    let provider = Provider::new(TEXT).steps(vec![Step::overloaded().retry_after(secs(86_400))]);
    let client = client(with_backup().fallback(|f| f.open_after(1)), &provider);
    let seen = crowd(&client, 40, secs(1), plain).await;
    let fell_back: Vec<_> = seen.iter().map(|seen| seen.report.fell_back()).collect();
    assert_eq!(fell_back, [[true; 30].as_slice(), &[false; 10]].concat());
}

#[tokio::test(start_paused = true)]
async fn short_hints_do_not_keep_calls_from_a_healthy_fallback() {
    for (route, limit) in [(Route::from("backup"), 10), (second_provider(), 4)] {
        for calls in [1, 200] {
            let provider = primary(|_| Step::overloaded().retry_after(secs(1)).latency(millis(50)));
            let (client, began) = (
                client(MendLayer::new().route(route.clone()), &provider),
                Instant::now(),
            );
            let seen = crowd(&client, calls, Duration::ZERO, plain).await;
            println!("{calls} to {route:?}: {:?}", began.elapsed());
            assert!(seen.iter().all(|seen| seen.failure.is_none()));
            assert!(began.elapsed() < secs(limit), "{:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn another_origin_with_its_own_model_answers_within_about_three_seconds() {
    for step in [
        Step::server_error(),
        Step::connection_refused(),
        Step::overloaded().retry_after(secs(30)),
        Step::ok().cut(At::Events(1)),
    ] {
        for seed in 0..10 {
            let provider = by_model([("primary", step.clone())]);
            let client = MendLayer::new()
                .route(second_provider())
                .seed(seed)
                .layer(provider.clone());
            let began = Instant::now();
            assert_eq!(
                see(&client, streaming())
                    .await
                    .message(Api::Anthropic)
                    .model,
                "theirs"
            );
            // The next call meets whatever pause or circuit the first has left.
            assert_eq!(
                see(&client, streaming())
                    .await
                    .message(Api::Anthropic)
                    .model,
                "theirs"
            );
            assert!(
                began.elapsed() <= millis(6010),
                "{step:?}: {:?}",
                began.elapsed()
            );
            let moved = provider
                .received()
                .into_iter()
                .find(|r| r.model() == "theirs");
            assert!(moved.unwrap().time() <= millis(3005));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_says_why_the_fallback_was_not_taken() {
    let seen = through(with_backup(), &primary(|_| Step::rate_limited()), plain()).await;
    assert!(seen.failed().to_string().contains("FallbackLayer::on"));
}

#[tokio::test(start_paused = true)]
async fn the_first_stall_moves_to_another_origin_but_a_first_cut_does_not() {
    for (step, second) in [
        (Step::ok().latency(secs(9999)), "theirs"),
        (Step::ok().stall(At::Text(0)), "theirs"),
        (Step::ok().stall(At::Text(60)), "theirs"),
        (Step::ok().reset(At::Text(60)), "primary"),
    ] {
        let provider = Provider::new(TEXT).steps([step]);
        let seen = through(
            MendLayer::new().route(second_provider()),
            &provider,
            streaming(),
        )
        .await;
        assert_eq!(seen.message(Api::Anthropic).text, TEXT);
        assert_eq!(models(&provider), ["primary", second]);
        assert_eq!(seen.report.waited.is_zero(), second == "theirs");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_cannot_serve_is_passed_over_and_reported() {
    let too_long = Step::error(400, "prompt is too long: 9 tokens > 8 maximum");
    let spent = Step::rate_limited().retry_after(secs(86_400));
    for step in [
        retired(),
        Step::error(401, "Bad key."),
        Step::error(400, "Bad field."),
        too_long,
        spent,
    ] {
        let provider = by_model([("primary", Step::overloaded()), ("backup", step)]);
        let seen = through(with_backup().route("third"), &provider, streaming()).await;
        assert_eq!(seen.message(Api::Anthropic).model, "third");
        assert_eq!(models(&provider)[4..], ["backup", "third"]);
        assert_eq!(passed_over(&seen), ["backup"]);
        let last = seen.report.notices.last().unwrap().to_string();
        assert_eq!(last, "overloaded: switched to third");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_fallback_that_can_serve_the_failure_stays_the_real_one() {
    for layer in [with_backup(), with_backup().backoff(|b| b.tries(2))] {
        let provider = by_model([("primary", Step::overloaded()), ("backup", retired())]);
        let client = client(layer, &provider);
        // The later calls find the primary's circuit open.
        for _ in 0..5 {
            let seen = see(&client, distinct()).await;
            assert_eq!(seen.failed().status().unwrap(), 529);
            assert!(
                seen.failed()
                    .to_string()
                    .contains("passed over: the provider answered 404")
            );
            assert_eq!(passed_over(&seen), ["backup"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_is_no_better_does_not_cost_the_call_its_patience() {
    for broken in [retired(), Step::connection_refused()] {
        let provider = Provider::new(TEXT).script(move |request| match request.model() {
            "theirs" => broken.clone(),
            _ if request.time() < secs(20) => Step::server_error(),
            _ => Step::ok(),
        });
        let client = client(MendLayer::new().route(second_provider()), &provider);
        for seen in crowd(&client, 50, millis(100), streaming).await {
            assert_eq!(seen.message(Api::Anthropic).model, "primary");
            assert!(!seen.headers.contains_key("tower-mend-fallback"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_continuation_passes_over_a_retired_model() {
    let provider = by_model([("primary", Step::overloaded()), ("backup", retired())]);
    provider.push(Step::ok().reset(At::Text(60)));
    let seen = through(with_backup().route("third"), &provider, streaming()).await;
    assert_eq!(seen.message(Api::Anthropic).text, TEXT);
    assert_eq!(models(&provider)[5..], ["backup", "third"]);
}

#[tokio::test(start_paused = true)]
async fn a_continuation_that_is_turned_down_moves_nowhere() {
    let provider = by_model([("primary", Step::error(400, "Not like that."))]);
    provider.push(Step::ok().reset(At::Text(60)));
    let layer = with_backup().fallback(|fallback| fallback.on(FailureKind::InvalidRequest));
    let seen = through(layer, &provider, streaming()).await;
    assert_eq!(seen.report.attempts[1].purpose, Purpose::Continuation);
    assert_eq!(seen.failed().kind(), FailureKind::Transport);
    assert!(!seen.report.fell_back());
}

#[tokio::test(start_paused = true)]
async fn the_interactive_preset_obeys_a_hint_of_fifteen_seconds() {
    let provider = Provider::new(TEXT).steps([Step::rate_limited().retry_after(secs(15))]);
    let seen = through(MendLayer::interactive(), &provider, plain()).await;
    assert_eq!(
        (seen.failure.is_none(), seen.report.waited),
        (true, secs(15))
    );
}

#[tokio::test(start_paused = true)]
async fn a_first_route_is_deliberate_and_a_requests_own_comes_before_it() {
    let layer = || with_backup().fallback(|f| f.first("cheap").chain("mine", ["spare"]));
    let provider = by_model([("cheap", Step::overloaded()), ("mine", Step::overloaded())]);
    let seen = through(layer(), &provider, plain()).await;
    assert_eq!(
        models(&provider),
        ["cheap", "cheap", "cheap", "cheap", "backup"]
    );
    assert_eq!(seen.report.attempts[0].route, RouteRole::Chosen);
    let seen = through(layer(), &provider, with(plain(), Route::from("mine"))).await;
    assert_eq!(seen.report.model(), Some("spare"));

    // A fallback would hide a mistake in the first route.
    for first in [Route::from("retired"), Route::new().patch(json!([]))] {
        let layer = with_backup().fallback(|fallback| fallback.first(first));
        let seen = through(layer, &by_model([("retired", retired())]), plain()).await;
        assert_eq!(seen.failed().kind(), FailureKind::InvalidRequest);
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_can_list_open_circuits_and_pauses() {
    let layer = with_backup().fallback(|fallback| fallback.open_after(1));
    let provider = primary(|_| Step::overloaded().retry_after(secs(600)));
    through(
        layer.clone(),
        &provider,
        with_header(plain(), "x-api-key", "secret"),
    )
    .await;
    sleep(secs(10)).await;
    let outage = |left| json!([{"host": "provider.test", "model": "primary", "cause": "overloaded", "seconds_left": left}]);
    assert_eq!(
        json!(layer.outages()),
        json!({"circuits": outage(20.0), "pauses": outage(590.0)})
    );
}

#[tokio::test(start_paused = true)]
async fn an_observer_that_panics_is_not_called_again_while_that_unwinds() {
    let layer = MendLayer::new().observe(|notice| panic!("{notice}"));
    let call = start(&client(layer, &Provider::new(TEXT)), streaming());
    assert!(call.await.is_err_and(|error| error.is_panic()));
}
