//! Any replica serves any reader, and takes over from one that is gone.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceBuilder;
use tower_mend::{ClassifyLayer, FailureKind, Route};
use tower_mend_resumable::ResumableLayer;
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::simulated_store::{Network, Server};
use crate::support::*;

pub(crate) fn replicas<const N: usize>(provider: &Provider) -> [Replica; N] {
    let server = Server::default();
    std::array::from_fn(|_| Replica::new(&server, provider))
}

#[tokio::test(start_paused = true)]
async fn a_reader_moves_to_another_replica_and_nothing_is_paid_for_twice() {
    for &api in Api::ALL {
        let provider = provider();
        let [a, b, c] = replicas(&provider);
        let mut reader = Reader::default();
        for replica in [&a, &b, &a, &b] {
            drop(reader.begin(&replica.client, named(api), 3).await);
        }
        reader.finish(&b.client, named(api)).await.unwrap();
        assert_eq!(reader.message(api).text, TEXT);
        assert_eq!(whole(&c.client, named(api)).await.bytes, reader.bytes);
        let other = adding(r#""x":1"#, named(api));
        assert_refusal(&failure(&c.client, other).await, 422, "call_name_reused");
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn of_replicas_that_get_a_new_name_at_once_only_one_sends_it() {
    let provider = provider();
    let all: [_; 4] = replicas(&provider);
    let readers = join_all(all.iter().map(|it| whole(&it.client, named(Api::Chat)))).await;
    assert!(
        readers
            .iter()
            .all(|reader| reader.bytes == readers[0].bytes)
    );
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_dies_after_any_event_is_taken_over_through_the_seam() {
    for &api in Api::ALL {
        let events = whole(&client(&ResumableLayer::new(), &provider()), named(api))
            .await
            .ids
            .len();
        for count in 0..=events {
            let (provider, start) = (provider(), Instant::now());
            let [a, b] = replicas(&provider);
            let mut reader = Reader::default();
            drop(reader.begin(&a.client, named(api), count).await);
            a.link.set(Network::Dead);
            let death = start.elapsed();
            reader.finish(&b.client, named(api)).await.unwrap();
            if let Some(takeover) = provider.received().get(1) {
                assert!(
                    takeover.time() - death < seconds(4),
                    "{api:?} after {count}"
                );
            }
            assert_eq!(reader.message(api).text, TEXT, "{api:?} after {count}");
            if (12..18).contains(&count) {
                assert!(provider.received()[1].is_continuation());
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn exactly_one_takes_over_and_the_old_writer_comes_back_as_a_follower() {
    let provider = provider().steps([Step::ok().pause(At::Text(64), seconds(30))]);
    let [a, b, c, d] = replicas(&provider);
    let mut stayed = Reader::default();
    let mut body = stayed.begin(&a.client, named(Api::Chat), 9).await;
    a.link.set(Network::Down);
    let moved = join_all([b, c, d].map(async |it| whole(&it.client, named(Api::Chat)).await)).await;
    assert_eq!(provider.request_count(), 2);

    a.link.set(Network::Up);
    stayed.read(&mut body, usize::MAX).await.unwrap();
    assert_eq!(stayed.message(Api::Chat).text, TEXT);
    assert!(moved.iter().all(|reader| reader.bytes == stayed.bytes));
    assert_eq!(provider.open_responses(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_silent_provider_is_not_taken_for_a_dead_replica() {
    let provider = provider().steps([Step::ok().pause(At::Text(64), seconds(60))]);
    let [a, b] = replicas(&provider);
    drop(a.client.send(named(Api::Chat)).await.unwrap());
    assert_eq!(
        whole(&b.client, named(Api::Chat))
            .await
            .message(Api::Chat)
            .text,
        TEXT
    );
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_tool_call_that_was_held_when_its_replica_died_comes_once_and_whole() {
    let arguments = r#"{"ships":11,"ledger":"green","note":"written before dawn"}"#;
    let answer = Answer::from(TEXT)
        .tool_call("log", arguments)
        .delta_size(8)
        .pace(PACE);
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let [a, b] = replicas(&Provider::new(answer.clone()));
        let mut reader = Reader::default();
        let mut body = reader.begin(&a.client, named(api), 1).await;
        while timeout(PACE * 4, reader.read(&mut body, 1)).await.is_ok() {}
        a.link.set(Network::Dead);
        reader.finish(&b.client, named(api)).await.unwrap();
        let message = reader.message(api);
        assert_eq!((&*message.text, message.tool_calls.len()), (TEXT, 1));
        assert_eq!(message.tool_calls[0].arguments, arguments);
    }
}

#[tokio::test(start_paused = true)]
async fn what_may_have_had_side_effects_is_not_taken_over() {
    for latency in [0, 60] {
        let provider = provider().steps([Step::ok().latency(seconds(latency))]);
        let [a, b, c] = replicas(&provider);
        _ = timeout(seconds(1), whole(&a.client, with_side_effects())).await;
        a.link.set(Network::Dead);
        for replica in [b, c] {
            let lost = failure(&replica.client, with_side_effects()).await;
            assert_refusal(&lost, 502, "call_lost");
            assert!(!lost.is_retryable());
        }
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unstreamed_call_is_sent_again_by_the_replica_that_takes_it_over() {
    let provider = Provider::new(TEXT).steps([Step::ok().latency(seconds(60))]);
    let [a, b] = replicas(&provider);
    let request = || with(Api::Chat.request("Hi"), "idempotency-key", NAME);
    timeout(seconds(1), a.client.send(request()))
        .await
        .unwrap_err();
    a.link.set(Network::Dead);
    let body = b.client.send(request()).await.unwrap().into_body();
    assert_eq!(body.whole_answer().await.unwrap().text(), TEXT);
}

#[tokio::test(start_paused = true)]
async fn with_no_continuation_layer_a_takeover_fails_and_never_starts_again() {
    let provider = provider();
    let [a, b] = replicas(&provider);
    let bare = ServiceBuilder::new()
        .layer(&b.layer)
        .layer(ClassifyLayer::new())
        .service(provider);
    let mut reader = Reader::default();
    drop(reader.begin(&a.client, named(Api::Chat), 5).await);
    a.link.set(Network::Dead);
    let lost = reader.finish(&bare, named(Api::Chat)).await.unwrap_err();
    assert!(lost.to_string().contains("ContinuationLayer"), "{lost}");
    assert_eq!(reader.ids.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_follower_with_no_request_cannot_take_over_but_is_told_how() {
    let provider = provider();
    let [a, b] = replicas(&provider);
    drop(
        Reader::default()
            .begin(&a.client, named(Api::Chat), 5)
            .await,
    );
    a.link.set(Network::Dead);
    let mut reader = Reader::default();
    let followed = reader
        .take(b.layer.follow(&nobody(), NAME, None).await)
        .await;
    assert_refusal(&followed.unwrap_err(), 503, "call_orphaned");
    reader.finish(&b.client, named(Api::Chat)).await.unwrap();
    assert_eq!(reader.message(Api::Chat).text, TEXT);
}

#[tokio::test(start_paused = true)]
async fn a_stopping_replica_hands_a_stream_over_at_once() {
    for &api in Api::ALL {
        let provider = provider();
        let [a, b] = replicas(&provider);
        let mut reader = Reader::default();
        let mut body = reader.begin(&a.client, named(api), 8).await;
        let start = Instant::now();
        a.layer.hand_over().await;
        assert_eq!(provider.open_responses(), 0);
        let told = reader.read(&mut body, usize::MAX).await.unwrap_err();
        assert_refusal(&told, 503, "call_handed_over");
        assert!(told.is_retryable());

        let finished = async {
            sleep(PACE * 2).await;
            assert_eq!(provider.request_count(), 2, "after {:?}", start.elapsed());
        };
        tokio::join!(reader.finish(&b.client, named(api)), finished)
            .0
            .unwrap();
        assert_eq!(reader.message(api).text, TEXT);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopping_replica_finishes_what_another_could_not() {
    let provider = provider();
    let [a, b] = replicas(&provider);
    drop(a.client.send(with_side_effects()).await.unwrap());
    a.layer.hand_over().await;
    a.link.set(Network::Dead);
    assert_eq!(
        whole(&b.client, with_side_effects())
            .await
            .message(Api::Anthropic)
            .text,
        TEXT
    );
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stopping_replica_finishes_a_tool_call_that_is_held_back() {
    let arguments = r#"{"ships":11,"ledger":"green","note":"written before dawn"}"#;
    let answer = Answer::from(TEXT).tool_call("log", arguments);
    // Continuation holds it, or the translator does, since Gemini gives a call in one event.
    let mut translated = named(Api::Gemini);
    let route = Route::compatible("http://other.test/v1", "other");
    translated.extensions_mut().insert(route);
    let plain = [Api::Anthropic, Api::Chat, Api::Responses].map(|api| (api, named(api)));
    for (api, request) in plain.into_iter().chain([(Api::Gemini, translated)]) {
        let provider = Provider::new(answer.clone().delta_size(8).pace(PACE));
        let [a] = replicas(&provider);
        let mut reader = Reader::default();
        let mut body = reader.begin(&a.client, request, 1).await;
        while timeout(PACE * 4, reader.read(&mut body, 1)).await.is_ok() {}
        a.layer.hand_over().await;
        reader.read(&mut body, usize::MAX).await.unwrap();
        assert_eq!(reader.message(api).tool_calls.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn any_replica_stops_a_call() {
    for is_dead in [false, true] {
        let provider = provider().steps([Step::ok().stall(At::Text(32))]);
        let [a, b, c] = replicas(&provider);
        let mut reader = Reader::default();
        let mut body = reader.begin(&a.client, named(Api::Chat), 5).await;
        if is_dead {
            a.link.set(Network::Dead);
        }
        assert_refusal(
            &b.layer.stop(&nobody(), "other").await.unwrap_err(),
            404,
            "no_such_call",
        );
        b.layer.stop(&nobody(), NAME).await.unwrap();
        assert_refusal(
            &failure(&c.client, named(Api::Chat)).await,
            410,
            "call_stopped",
        );
        if !is_dead {
            let stopped = timeout(seconds(2), reader.read(&mut body, usize::MAX)).await;
            assert_refusal(&stopped.unwrap().unwrap_err(), 410, "call_stopped");
            assert_eq!(provider.open_responses(), 0);
        }
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_on_another_replica_keeps_a_call_running() {
    let provider = Provider::new(Answer::from(TEXT).delta_size(1).pace(seconds(1)));
    let server = Server::default();
    let impatient = || ResumableLayer::new().unread_for(seconds(10));
    let [a, b] = [(); 2].map(|()| Replica::with(impatient(), &server, &provider));
    drop(a.client.send(named(Api::Chat)).await.unwrap());
    drop(
        Reader::default()
            .begin(&b.client, named(Api::Chat), 60)
            .await,
    );
    assert_eq!(provider.open_responses(), 1);
    sleep(seconds(16)).await;
    assert_eq!(provider.open_responses(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_failed_before_content_is_tried_again_once_for_all_replicas() {
    let provider = provider().steps([Step::error(401, "Not yet")]);
    let [a, b, c] = replicas(&provider);
    assert_eq!(
        failure(&a.client, named(Api::Chat)).await.kind(),
        FailureKind::Auth
    );
    let readers = join_all([&b, &c].map(|it| whole(&it.client, named(Api::Chat)))).await;
    assert_eq!(readers[0].bytes, readers[1].bytes);
    assert_eq!(
        whole(&a.client, named(Api::Chat)).await.bytes,
        readers[0].bytes
    );
    assert_eq!(provider.request_count(), 2);
}
