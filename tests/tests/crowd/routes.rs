//! Which failures move a call, and where to.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tests::calls::{request_with, see, through};
use tower_mend::{Check, FailureKind, MendLayer, NoFallback, Notice, Prefill, Route, RouteRole};
use tower_mend_test::{Api, At, Provider, Received, Step};

use crate::support::*;

fn cut() -> Step {
    Step::ok().reset(At::Text(60))
}

fn overloads(count: usize) -> impl Iterator<Item = Step> {
    std::iter::repeat_n(Step::overloaded(), count)
}

#[tokio::test(start_paused = true)]
async fn overload_switches_once_the_tries_are_spent_and_is_labelled() {
    for &api in Api::ALL {
        let provider = primary(|_| Step::overloaded());
        let seen = through(with_backup(), &provider, api.streaming_request("Hi")).await;
        assert_eq!(
            models(&provider),
            ["primary", "primary", "primary", "primary", "backup"]
        );
        let message = seen.message(api);
        assert_eq!((&*message.text, &*message.model), (TEXT, "backup"));
        assert_eq!(seen.headers["tower-mend-fallback"], "backup");
        assert_eq!(seen.report.model(), Some("backup"));
        assert!(seen.report.fell_back());
    }
}

#[tokio::test(start_paused = true)]
async fn each_kind_moves_only_as_far_as_it_may() {
    let (backup, other_origin) = (
        Some("backup at provider.test"),
        Some("primary at other.test"),
    );
    let quota = r#"{"error":{"type":"insufficient_quota","code":"insufficient_quota"}}"#;
    for (step, expected) in [
        (Step::overloaded(), backup),
        (Step::server_error(), backup),
        (Step::connection_refused(), backup),
        (Step::ok().stall(At::Bytes(0)), backup),
        (Step::ok().cut(At::Events(1)), backup),
        (Step::ok().garble(At::Events(0)), backup),
        (Step::rate_limited(), None),
        (Step::rate_limited().retry_after(secs(1)), None),
        (Step::raw(429, quota), other_origin),
        (Step::error(401, "Bad key."), None),
        (Step::error(400, "Bad field."), None),
        (
            Step::error(400, "prompt is too long: 9 tokens > 8 maximum"),
            None,
        ),
    ] {
        let name = format!("{step:?}");
        let provider = primary(move |request| match request.uri().host() {
            Some("provider.test") => step.clone(),
            _ => Step::ok(),
        });
        let layer = with_backup().fallback(|fallback| fallback.to(elsewhere()));
        let seen = through(layer, &provider, streaming()).await;
        let mut places = models(&provider).into_iter().zip(hosts(&provider));
        let moved = places.find(|(model, host)| model != "primary" || host != "provider.test");
        let moved = moved.map(|(model, host)| format!("{model} at {host}"));
        assert_eq!(moved.as_deref(), expected, "{name}");
        assert_eq!(seen.failure.is_none(), expected.is_some(), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_widened_kind_switches_without_opening_a_circuit() {
    let provider = primary(|_| Step::error(400, "prompt is too long: 9 tokens > 8 maximum"));
    let layer = with_backup().fallback(|fallback| fallback.on(FailureKind::ContextOverflow));
    crowd(&client(layer, &provider), 5, secs(1), plain).await;
    assert_eq!(models(&provider), ["primary", "backup"].repeat(5));
}

#[tokio::test(start_paused = true)]
async fn output_that_stays_invalid_switches() {
    let provider = Provider::new(TEXT).script(|request| match request.model() {
        "primary" => Step::answer("Not JSON."),
        _ => Step::answer("{}"),
    });
    let layer =
        with_backup().validate(|validate| validate.text(Check::parses::<serde_json::Value>()));
    let seen = through(layer, &provider, streaming()).await;
    assert_eq!(seen.message(Api::Anthropic).text, "{}");
}

#[tokio::test(start_paused = true)]
async fn each_model_follows_its_own_chain_and_never_falls_back_to_itself() {
    for (model, expected) in [
        ("large", &["large", "medium", "small"][..]),
        ("other", &["other", "backup"]),
        ("backup", &["backup"]),
    ] {
        let layer = with_backup()
            .fallback(|fallback| fallback.chain("large", ["medium", "small"]))
            .backoff(|backoff| backoff.tries(1));
        let provider = Provider::new(TEXT).script(|_| Step::overloaded());
        let seen = through(layer, &provider, asking_for(model)).await;
        assert_eq!(seen.failed().kind(), FailureKind::Overloaded);
        assert_eq!(models(&provider), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_can_forbid_fallback_even_past_an_open_circuit() {
    let provider = primary(|_| Step::overloaded());
    let client = client(with_backup(), &provider);
    crowd(&client, 3, secs(0), distinct).await;
    assert_eq!(see(&client, plain()).await.report.attempts.len(), 1);
    let seen = see(&client, with(plain(), NoFallback)).await;
    assert_eq!(seen.failed().kind(), FailureKind::Overloaded);
    assert!(
        models(&provider)[16..]
            .iter()
            .all(|model| model == "primary")
    );
    assert!(seen.report.attempts.len() > 4);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_endpoint_is_never_switched_or_routed() {
    let provider = Provider::new(TEXT).script(|_| Step::overloaded());
    let layer = with_backup().fallback(|fallback| fallback.route_by(|_| vec!["chosen".into()]));
    let embeddings = || with_uri(plain(), "http://provider.test/v1/embeddings");
    for seen in crowd(&client(layer, &provider), 5, secs(10), embeddings).await {
        assert_eq!(seen.failed().kind(), FailureKind::Overloaded);
    }
    assert!(models(&provider).iter().all(|model| model == "primary"));
}

#[derive(Clone, Copy)]
enum Task {
    Reason,
    Scan,
}

fn by_task() -> MendLayer {
    let route = |model, effort| Route::new().model(model).patch(json!({"effort": effort}));
    MendLayer::new().fallback(|fallback| {
        fallback.route_by(move |request| match request.extensions().get() {
            Some(Task::Reason) => vec![route("flagship", "high"), route("older", "max")],
            Some(Task::Scan) => vec![route("light", "low")],
            None => Vec::new(),
        })
    })
}

#[tokio::test(start_paused = true)]
async fn routing_by_task_is_told_apart_from_falling_back() {
    let provider = Provider::new(TEXT);
    let last = || provider.received().pop().unwrap();
    let scan = through(by_task(), &provider, with(plain(), Task::Scan)).await;
    assert_eq!(
        (last().model(), &last().json()["effort"]),
        ("light", &json!("low"))
    );
    assert_eq!(scan.report.attempts[0].route, RouteRole::Chosen);
    assert!(matches!(scan.report.notices[..], [Notice::Routed { .. }]));
    assert!(!scan.report.fell_back() && !scan.headers.contains_key("tower-mend-fallback"));

    overloads(4).for_each(|step| provider.push(step));
    let reason = through(by_task(), &provider, with(plain(), Task::Reason)).await;
    assert_eq!(
        (last().model(), &last().json()["effort"]),
        ("older", &json!("max"))
    );
    assert_eq!(reason.report.attempts[3].route, RouteRole::Chosen);
    assert_eq!(reason.report.attempts[4].route, RouteRole::Fallback);

    overloads(4).for_each(|step| provider.push(step));
    let forbidden = with(with(plain(), Task::Reason), NoFallback);
    let kept = through(by_task(), &provider, forbidden).await;
    assert_eq!(
        (last().model(), kept.report.attempts.len()),
        ("flagship", 5)
    );

    let unlabelled = through(by_task(), &provider, plain()).await;
    assert_eq!(last().body(), plain().body());
    assert_eq!(unlabelled.report.attempts[0].route, RouteRole::Requested);
}

#[tokio::test(start_paused = true)]
async fn a_call_is_routed_once() {
    let asked = AtomicBool::new(false);
    let layer = MendLayer::new().fallback(|fallback| {
        fallback.route_by(move |_| match asked.swap(true, Ordering::Relaxed) {
            false => Vec::new(),
            true => vec!["another".into()],
        })
    });
    let provider = Provider::new(TEXT).steps([cut()]);
    through(layer, &provider, streaming()).await;
    assert_eq!(models(&provider), ["primary"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_continuation_stays_on_its_route_until_the_tries_are_spent() {
    for (failures, last) in [(3, "primary"), (4, "backup")] {
        let provider = Provider::new(TEXT)
            .steps([cut()])
            .steps(overloads(failures));
        let seen = through(with_backup(), &provider, streaming()).await;
        assert_eq!(seen.message(Api::Anthropic).text, TEXT);
        assert_eq!(
            models(&provider),
            [vec!["primary"; 1 + failures], vec![last]].concat()
        );
        assert_eq!(seen.report.fell_back(), last == "backup");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_begun_by_the_backup_is_continued_by_it() {
    let provider = Provider::new(TEXT).steps(overloads(1)).steps([cut()]);
    let seen = through(
        with_backup().backoff(|b| b.tries(1)),
        &provider,
        streaming(),
    )
    .await;
    assert_eq!(seen.message(Api::Anthropic).text, TEXT);
    assert_eq!(models(&provider), ["primary", "backup", "backup"]);
}

#[tokio::test(start_paused = true)]
async fn prefill_goes_only_to_routes_that_ask_for_it() {
    let is_prefill = |request: &Received| {
        request.json()["messages"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()["role"]
            == "assistant"
    };
    for (route, wanted) in [
        (Route::from("backup"), false),
        (elsewhere(), false),
        (Route::from("backup").prefill(Prefill::Plain), true),
    ] {
        let provider = Provider::new(TEXT)
            .prefill(true)
            .steps([cut()])
            .steps(overloads(4));
        let layer = MendLayer::new()
            .delays(millis(10), millis(10))
            .backoff(|backoff| backoff.tries(4))
            .continuation(|continuation| continuation.prefill(Prefill::Plain))
            .fallback(|fallback| fallback.to(route));
        let seen = through(layer, &provider, Api::Chat.streaming_request("Hi")).await;
        assert_eq!(seen.message(Api::Chat).text, TEXT);
        let prefills: Vec<_> = provider.received().iter().map(is_prefill).collect();
        assert_eq!(prefills, [false, true, true, true, true, wanted]);
        assert_eq!(seen.report.attempts[5].route, RouteRole::Fallback);
    }
}

#[tokio::test(start_paused = true)]
async fn a_background_response_is_resumed_where_it_began() {
    let layer = || {
        MendLayer::new()
            .fallback(|fallback| fallback.replica("http://other.test".parse().unwrap()))
            .delays(millis(10), millis(10))
    };
    let background = || request_with(Api::Responses, json!({"background": true}));

    let provider = Provider::new(TEXT).steps([cut()]).steps(overloads(5));
    let seen = through(layer(), &provider, background().await).await;
    assert_eq!(seen.message(Api::Responses).text, TEXT);
    assert_eq!(hosts(&provider), ["provider.test"; 7]);

    let provider = Provider::new(TEXT).steps(overloads(1)).steps([cut()]);
    let seen = through(layer(), &provider, background().await).await;
    assert_eq!(seen.message(Api::Responses).text, TEXT);
    assert_eq!(hosts(&provider)[1..], ["other.test"; 2]);
    assert_eq!(provider.received()[2].method(), "GET");
}
