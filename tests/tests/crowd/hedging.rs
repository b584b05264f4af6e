//! A second route beside one that is slow to give content.

use std::time::Duration;

use serde_json::json;
use tests::calls::{request_with, see, through};
use tokio::time::{Instant, sleep};
use tower::ServiceBuilder;
use tower_mend::{Call, ClassifyLayer, FailureKind, FallbackLayer, Hold, MendLayer, Outcome};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

fn hedged() -> MendLayer {
    with_backup().fallback(|fallback| fallback.hedge(secs(2)))
}

fn silent_for(seconds: u64) -> Step {
    Step::ok().pause(At::Text(0), secs(seconds))
}

#[tokio::test(start_paused = true)]
async fn the_first_route_with_content_wins_and_the_other_is_closed() {
    use Outcome::{Cancelled, Completed};
    for &api in Api::ALL {
        for (steps, model, took, outcomes) in [
            ([silent_for(1), Step::ok()], "primary", 1, &[Completed][..]),
            (
                [silent_for(9), silent_for(1)],
                "backup",
                3,
                &[Cancelled, Completed],
            ),
            (
                [Step::ok().latency(secs(9)), Step::ok()],
                "backup",
                2,
                &[Cancelled, Completed],
            ),
            (
                [silent_for(4), silent_for(9)],
                "primary",
                4,
                &[Completed, Cancelled],
            ),
        ] {
            let (provider, began) = (Provider::new(TEXT).steps(steps), Instant::now());
            let seen = through(hedged(), &provider, api.streaming_request("Hi")).await;
            let (message, report) = (seen.message(api), &seen.report);
            assert_eq!((&*message.text, &*message.model), (TEXT, model));
            assert_eq!((report.model(), began.elapsed()), (Some(model), secs(took)));
            assert!(report.attempts.iter().map(|a| &a.outcome).eq(outcomes));
            assert_eq!(
                seen.headers.contains_key("tower-mend-fallback"),
                model == "backup"
            );
            assert_eq!(provider.open_responses(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_slow_route_brings_in_the_next_while_requests_are_left() {
    for (requests, model, times) in [
        (9, "third", &[0, 2, 4][..]),
        (2, "primary", &[0, 2]),
        (1, "primary", &[0]),
    ] {
        let slow = Step::ok().latency(secs(9));
        let provider = Provider::new(TEXT).steps([slow.clone(), slow]);
        let layer = hedged().route("third").limits(|l| l.requests(requests));
        assert_eq!(
            through(layer, &provider, plain()).await.report.model(),
            Some(model)
        );
        let received = provider.received();
        assert!(
            received
                .iter()
                .map(|r| r.time().as_secs())
                .eq(times.iter().copied())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn content_that_is_held_back_still_counts() {
    let layer = || hedged().backoff(|backoff| backoff.hold(Hold::Whole));
    let slow_to_finish = Step::ok().pause(At::Text(60), secs(50));
    let provider = Provider::new(TEXT).steps([slow_to_finish.clone()]);
    through(layer(), &provider, streaming()).await;
    assert_eq!(models(&provider), ["primary"]);

    let provider = Provider::new(TEXT).steps([silent_for(9), slow_to_finish]);
    let call = start(&client(layer(), &provider), streaming());
    sleep(secs(3)).await;
    assert_eq!(provider.open_responses(), 1);
    assert_eq!(call.await.unwrap().message(Api::Anthropic).model, "backup");
}

#[tokio::test(start_paused = true)]
async fn a_head_does_not_win_without_a_backoff_layer_either() {
    let client = ServiceBuilder::new()
        .layer(FallbackLayer::new().to("backup").hedge(secs(2)))
        .layer(ClassifyLayer::new())
        .service(Provider::new(TEXT).steps([silent_for(9)]));
    let response = client.send(streaming()).await.unwrap();
    assert_eq!(response.headers()["tower-mend-fallback"], "backup");
    assert_eq!(response.into_body().answer().await.unwrap().text(), TEXT);
}

#[tokio::test(start_paused = true)]
async fn one_routes_failure_leaves_the_race_to_the_other() {
    let late = |step: Step| step.latency(secs(3));
    for (steps, expected) in [
        (
            vec![silent_for(9), Step::error(404, "No such model.")],
            Ok("primary"),
        ),
        (vec![silent_for(60), Step::server_error()], Ok("backup")),
        (
            vec![late(Step::server_error()), silent_for(5)],
            Ok("primary"),
        ),
        (
            vec![
                late(Step::server_error().header("x-should-retry", "false")),
                silent_for(5),
            ],
            Ok("backup"),
        ),
        (
            vec![late(Step::server_error()), late(Step::error(404, "Gone."))],
            Ok("primary"),
        ),
        (
            vec![late(Step::error(400, "No.")), silent_for(5)],
            Err(FailureKind::InvalidRequest),
        ),
    ] {
        let provider = Provider::new(TEXT).steps(steps);
        let seen = through(hedged(), &provider, streaming()).await;
        let result = match &seen.failure {
            Some(failure) => Err(failure.kind()),
            None => Ok(seen.report.model().unwrap()),
        };
        assert_eq!(result, expected, "{:?}", seen.report);
        assert_eq!(provider.open_responses(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_winner_is_continued_where_it_began_and_without_a_hedge() {
    let provider =
        Provider::new(TEXT).steps([silent_for(9), Step::ok().reset(At::Text(60)), silent_for(9)]);
    let seen = through(hedged().route("third"), &provider, streaming()).await;
    assert_eq!(seen.message(Api::Anthropic).text, TEXT);
    assert_eq!(models(&provider), ["primary", "backup", "backup"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_may_have_side_effects_is_never_hedged() {
    let mcp = json!([{"type": "mcp", "server_label": "shop", "server_url": "https://shop.test"}]);
    for fields in [json!({"tools": mcp}), json!({"background": true})] {
        let provider = Provider::new(TEXT).steps([Step::ok().latency(secs(9))]);
        through(
            hedged(),
            &provider,
            request_with(Api::Responses, fields).await,
        )
        .await;
        assert_eq!(models(&provider), ["primary"]);
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_out_a_rate_limit_is_no_reason_to_hedge() {
    let provider = Provider::new(TEXT).steps([Step::rate_limited().retry_after(secs(20))]);
    let seen = crowd(&client(hedged(), &provider), 2, secs(1), streaming).await;
    assert!(seen.iter().all(|seen| seen.failure.is_none()));
    assert_eq!(models(&provider), ["primary"; 3]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_call_closes_both_and_lost_races_open_no_circuit() {
    let provider = Provider::new(TEXT).script(|_| silent_for(9));
    let (client, call) = (client(hedged(), &provider), Call::new());
    let sent = client.send(with(streaming(), call.clone()));
    assert!(tokio::time::timeout(secs(3), sent).await.is_err());
    assert_eq!(
        (call.report().attempts.len(), provider.open_responses()),
        (2, 0)
    );

    let provider = primary(|_| silent_for(9));
    let client = super::support::client(hedged(), &provider);
    crowd(&client, 5, Duration::ZERO, distinct).await;
    assert_eq!(see(&client, streaming()).await.report.attempts.len(), 2);
}
