//! Several servers for one route.

use std::time::Duration;

use http::{Request, Uri};
use serde_json::json;
use tests::calls::{see, through};
use tower_mend::{FailureKind, MendLayer, Route};
use tower_mend_test::{Answer, Api, At, Provider, Received, Step};

use crate::support::*;

const HOSTS: [&str; 3] = ["provider.test", "b.test", "c.test"];

fn origin(host: &str) -> Uri {
    format!("http://{host}").parse().unwrap()
}

fn replicated() -> MendLayer {
    MendLayer::new().fallback(|f| f.replica(origin(HOSTS[1])).replica(origin(HOSTS[2])))
}

fn pool() -> Route {
    Route::pool(HOSTS.map(|host| Route::new().origin(origin(host))))
}

fn is_at(request: &Received, host: &str) -> bool {
    request.uri().host() == Some(host)
}

fn count(provider: &Provider, host: &str) -> usize {
    hosts(provider).iter().filter(|used| *used == host).count()
}

/// The request for turn `turn`, from 0, of the conversation that opens with `topic`.
fn conversation(topic: usize, turn: usize) -> Request<String> {
    let said = |role, text: String| json!({"role": role, "content": text});
    let mut messages = vec![said("user", format!("Topic {topic}"))];
    for _ in 0..turn {
        messages.extend([
            said("assistant", "Yes.".into()),
            said("user", "And?".into()),
        ]);
    }
    let body = json!({"model": "primary", "max_tokens": 99, "stream": true, "messages": messages});
    with_body(streaming(), body)
}

#[tokio::test(start_paused = true)]
async fn the_slow_replica_of_three_gets_under_fifteen_percent_of_calls() {
    for (slow, gap, turns) in [
        (0, 20, 1),
        (1, 200, 1),
        (2, 1000, 1),
        (0, 9000, 1),
        (0, 200, 5),
    ] {
        // The head comes at once, so only counting to the end of the stream shows the difference.
        let provider = Provider::new(Answer::from("Hello there.")).script(move |request| {
            let seconds = if is_at(request, HOSTS[slow]) { 5 } else { 1 };
            Step::ok().pause(At::Text(5), secs(seconds))
        });
        let client = client(replicated(), &provider);
        let mut talks = Vec::new();
        for topic in 0..600 / turns {
            let client = client.clone();
            talks.push(tokio::spawn(async move {
                for turn in 0..turns {
                    assert!(
                        see(&client, conversation(topic, turn))
                            .await
                            .failure
                            .is_none()
                    );
                }
            }));
            tokio::time::sleep(millis(gap)).await;
        }
        for talk in talks {
            talk.await.unwrap();
        }
        let share = count(&provider, HOSTS[slow]) as f64 / 6.0;
        println!("a conversation of {turns} every {gap} ms: {share:.1}%");
        assert!(share < 15.0 && provider.request_count() == 600);
    }
}

#[tokio::test(start_paused = true)]
async fn a_conversation_stays_on_its_member_unless_that_is_clearly_busier() {
    let provider = Provider::new(TEXT).script(|_| Step::ok().pause(At::Text(5), secs(1)));
    let client = client(MendLayer::new().fallback(|f| f.first(pool())), &provider);
    let firsts = [0, 1, 2].map(|topic| start(&client, conversation(topic, 0)));
    for first in firsts {
        first.await.unwrap();
    }
    for topic in [2, 2, 0, 1] {
        see(&client, conversation(topic, 1)).await;
    }
    assert_eq!(hosts(&provider), [0, 1, 2, 2, 2, 0, 1].map(|at| HOSTS[at]));
    crowd(&client, 4, Duration::ZERO, || conversation(2, 2)).await;
    assert_eq!(hosts(&provider)[7..], [2, 2, 2, 0].map(|at| HOSTS[at]));
}

#[tokio::test(start_paused = true)]
async fn a_stored_response_is_gone_on_from_where_it_is_held() {
    let provider = Provider::new(TEXT).script(|_| Step::ok().latency(secs(1)));
    let client = client(replicated(), &provider);
    let firsts = crowd(&client, 2, Duration::ZERO, || Api::Responses.request("Hi")).await;
    let id = firsts[1].report.response_id().unwrap();
    let body = json!({"model": "primary", "input": "And?", "previous_response_id": id});
    let next = || with_body(Api::Responses.request("Hi"), &body);
    crowd(&client, 9, Duration::ZERO, next).await;
    assert_eq!(hosts(&provider)[1..], [HOSTS[1]; 10]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_member_is_left_at_once_and_the_backup_only_when_all_have_failed() {
    for step in [
        Step::connection_refused(),
        Step::overloaded().retry_after(secs(30)),
        Step::rate_limited().retry_after(secs(30)),
        Step::ok().reset(At::Text(60)),
    ] {
        let provider = Provider::new(TEXT).steps([step]);
        let seen = through(replicated().route("backup"), &provider, streaming()).await;
        assert_eq!(seen.message(Api::Anthropic).text, TEXT);
        assert_eq!(hosts(&provider), HOSTS[..2]);
        assert!(seen.report.waited.is_zero() && !seen.report.fell_back());
    }
    let provider = primary(|_| Step::overloaded());
    let seen = through(replicated().route("backup"), &provider, plain()).await;
    assert_eq!(hosts(&provider)[..3], HOSTS);
    assert_eq!(seen.report.model(), Some("backup"));

    let provider = primary(|_| Step::error(400, "Bad field."));
    let seen = through(replicated(), &provider, plain()).await;
    assert_eq!(seen.failed().kind(), FailureKind::InvalidRequest);
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dead_member_does_not_draw_the_calls_that_it_is_so_quick_to_fail() {
    let provider = Provider::new(TEXT).script(|request| match is_at(request, HOSTS[0]) {
        true => Step::connection_refused(),
        false => Step::ok().latency(secs(1)),
    });
    let seen = crowd(&client(replicated(), &provider), 200, millis(100), distinct).await;
    assert!(seen.iter().all(|seen| seen.failure.is_none()));
    assert_eq!(count(&provider, HOSTS[0]), 3);
}

#[tokio::test(start_paused = true)]
async fn the_callers_key_goes_to_a_replica_but_not_to_another_pool() {
    let first = |route| MendLayer::new().fallback(|fallback| fallback.first(route));
    for (layer, expected) in [
        (replicated(), Some("mine")),
        (replicated().fallback(|f| f.key("held")), Some("held")),
        (first(pool()), None),
        (first(pool().key("the pool's")), Some("the pool's")),
    ] {
        let provider = Provider::new(TEXT).steps([Step::server_error()]);
        through(layer, &provider, with_header(plain(), "x-api-key", "mine")).await;
        let second = &provider.received()[1];
        let key = second.headers().get("x-api-key");
        assert!(is_at(second, HOSTS[1]));
        assert_eq!(key.map(|key| key.to_str().unwrap()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_can_be_made_for_a_pool() {
    let member = |host| Route::compatible(format!("http://{host}/v1"), "primary");
    let request = Route::pool(HOSTS.map(member))
        .request(json!({"messages": [{"role": "user", "content": "Hi"}]}));
    let provider = primary(|_| Step::server_error());
    let layer = with_backup().backoff(|backoff| backoff.tries(1));
    assert!(through(layer, &provider, request).await.failure.is_none());
    assert_eq!(hosts(&provider), [0, 1, 2, 0].map(|at| HOSTS[at]));
    assert_eq!(models(&provider)[3], "backup");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_addressed_by_its_route_has_replicas_too() {
    let route = Route::compatible("http://provider.test/api/v1", "primary").key("own");
    let request = route.request(json!({"messages": [{"role": "user", "content": "Hi"}]}));
    let provider = Provider::new(TEXT).steps([Step::server_error()]);
    assert!(
        through(replicated(), &provider, request)
            .await
            .failure
            .is_none()
    );
    let second = &provider.received()[1];
    assert_eq!(second.uri(), "http://b.test/api/v1/chat/completions");
    assert_eq!(second.headers()["authorization"], "Bearer own");
}

#[test]
fn a_check_finds_a_bad_pool_or_replica() {
    let with_path = origin("b.test/v1");
    assert_eq!(replicated().route(pool()).check(), Ok(()));
    for layer in [
        MendLayer::new().route(Route::pool(Vec::<Route>::new())),
        MendLayer::new().route(Route::pool([pool(), Route::compatible("b.test", "m")])),
        MendLayer::new().fallback(|fallback| fallback.replica(with_path)),
    ] {
        assert!(layer.check().is_err());
    }
}
