//! After a connection fails or stalls, the next try is on a new one.

use std::time::Duration;

use futures_util::future::join_all;
use tower::Layer;
use tower_mend::{Call, FailureKind, HttpClient, Mend, MendLayer, Outcome};
use tower_mend_test::{Answer, At, Provider, Server, Step};

use crate::balancer::{Balancer, Forgotten};
use crate::{TEXT, ask, quick, request_to};

const POOLED: usize = 20;
const SILENCE: Duration = Duration::from_secs(2);

fn watchful() -> MendLayer {
    quick().watchdog(|watchdog| watchdog.first_token(SILENCE).idle(SILENCE))
}

async fn behind_a_balancer(provider: &Provider) -> (Balancer, Server) {
    let server = provider.serve().await.unwrap();
    (Balancer::before(server.address()).await, server)
}

/// Leaves `POOLED` idle connections, or one in HTTP/2.
async fn fill_pool(client: &Mend, provider: &Provider, url: &str) {
    for _ in 0..POOLED {
        provider.push(Step::ok().latency(Duration::from_millis(300)));
    }
    for answer in join_all((0..POOLED).map(|_| ask(client, url))).await {
        assert_eq!(answer.unwrap(), (TEXT.into(), 1));
    }
}

#[tokio::test]
async fn a_pool_of_forgotten_connections_costs_one_try() {
    use Forgotten::{Closes, StaysSilent};
    let cases = [
        (false, Closes),
        (false, StaysSilent),
        (true, Closes),
        (true, StaysSilent),
    ];
    join_all(cases.map(async |(http2, how)| {
        let provider = Provider::new(TEXT);
        let (balancer, _server) = behind_a_balancer(&provider).await;
        let client = watchful().layer(HttpClient::new().http2_only(http2));
        fill_pool(&client, &provider, &balancer.url).await;
        let before = balancer.connections();
        assert_eq!(before > 1, !http2);

        balancer.forget(how);
        let answer = ask(&client, &balancer.url).await.unwrap();
        assert_eq!(answer, (TEXT.into(), 2), "{how:?}, HTTP/2: {http2}");
        assert_eq!(balancer.connections(), before + 1);
    }))
    .await;
}

/// Forgets every connection in the middle of an answer, and gives how that attempt ended.
async fn forget_in_mid_answer(client: Mend) -> Outcome {
    let provider = Provider::new(TEXT);
    let (balancer, _server) = behind_a_balancer(&provider).await;
    fill_pool(&client, &provider, &balancer.url).await;
    provider.push(Step::ok().stall(At::Text(40)));

    let response = client.send(request_to(&balancer.url)).await.unwrap();
    let call = Call::of(&response).unwrap().clone();
    let mut body = response.into_body();
    let mut text = body.next_text().await.unwrap().unwrap().to_string();
    balancer.forget(Forgotten::StaysSilent);
    while let Some(piece) = body.next_text().await.unwrap() {
        text.push_str(&piece);
    }
    assert_eq!(text, TEXT);
    let report = call.report();
    assert_eq!(report.attempts.len(), 2, "{report:?}");
    report.attempts[0].outcome
}

#[tokio::test]
async fn a_stall_in_mid_answer_is_continued_on_a_new_connection() {
    let clients = [false, true].map(|http2| watchful().layer(HttpClient::new().http2_only(http2)));
    let outcomes = join_all(clients.map(forget_in_mid_answer)).await;
    assert_eq!(outcomes, [Outcome::Failed(FailureKind::Stalled); 2]);
}

#[tokio::test]
async fn pings_find_a_silent_http2_connection_long_before_the_watchdog() {
    let http = HttpClient::new().http2_only(true).keep_alive(SILENCE / 2);
    let outcome = forget_in_mid_answer(quick().layer(http)).await;
    assert_eq!(outcome, Outcome::Failed(FailureKind::Transport));
}

#[tokio::test]
async fn a_cut_in_mid_answer_retires_the_idle_connections_too() {
    let provider = Provider::new(TEXT);
    let (balancer, _server) = behind_a_balancer(&provider).await;
    let client = quick().client();
    fill_pool(&client, &provider, &balancer.url).await;
    let before = balancer.connections();

    provider.push(Step::ok().reset(At::Text(40)));
    assert_eq!(ask(&client, &balancer.url).await.unwrap(), (TEXT.into(), 2));
    assert_eq!(balancer.connections(), before + 1);
}

#[tokio::test]
async fn error_statuses_cancelled_calls_and_other_origins_leave_a_pool_alone() {
    let slow = Answer::from(TEXT).pace(Duration::from_millis(20));
    let provider = Provider::new(TEXT).steps([Step::server_error(), Step::answer(slow)]);
    let (balancer, _server) = behind_a_balancer(&provider).await;
    let broken = Provider::new(TEXT).steps([Step::ok().reset(At::Text(40))]);
    let broken = broken.serve().await.unwrap();
    let client = quick().layer(HttpClient::new().http2_only(true));

    let response = client.send(request_to(&balancer.url)).await.unwrap();
    response.into_body().next_text().await.unwrap();
    assert_eq!(ask(&client, &broken.url()).await.unwrap().1, 2);
    assert_eq!(ask(&client, &balancer.url).await.unwrap().1, 1);
    assert_eq!(balancer.connections(), 1);
}
