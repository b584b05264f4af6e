//! The shared store goes away, and comes back.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::replicas::replicas;
use crate::simulated_store::{Network, Server};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_event_is_stored_before_it_is_delivered() {
    let server = Server::default();
    let replica = Replica::new(&server, &provider());
    let mut reader = Reader::default();
    let mut body = reader.begin(&replica.client, named(Api::Chat), 0).await;
    for _ in 0..20 {
        reader.read(&mut body, 1).await.unwrap();
        let stored = String::from_utf8_lossy(&server.entries().concat()).into_owned();
        assert!(stored.contains(&format!("id: {}\n", reader.ids.last().unwrap())));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_go_on_in_memory_and_another_replica_says_why_it_cannot_serve_them() {
    for events_before_the_outage in [None, Some(3)] {
        let provider = provider();
        let [a, b] = replicas(&provider);
        let mut reader = Reader::default();
        if let Some(count) = events_before_the_outage {
            drop(reader.begin(&a.client, named(Api::Chat), count).await);
        }
        a.link.set(Network::Down);
        b.link.set(Network::Down);
        drop(reader.begin(&a.client, named(Api::Chat), 5).await);
        for refused in [
            reader
                .finish(&b.client, named(Api::Chat))
                .await
                .unwrap_err(),
            b.layer.follow(&nobody(), NAME, None).await.unwrap_err(),
            b.layer.stop(&nobody(), NAME).await.unwrap_err(),
        ] {
            assert_refusal(&refused, 503, "store_unavailable");
        }
        reader.finish(&a.client, named(Api::Chat)).await.unwrap();
        assert_eq!(reader.message(Api::Chat).text, TEXT);
        sleep(seconds(60)).await;
        assert_eq!(whole(&a.client, named(Api::Chat)).await.bytes, reader.bytes);
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_the_log_is_whole_again_and_followers_go_on() {
    for network in [Network::Down, Network::LosesReplies] {
        for (forgets, lasting) in [(false, 1), (true, 1), (false, 8), (true, 8)] {
            let provider = provider().steps([Step::ok().pause(At::Text(96), seconds(4))]);
            let server = Server::default();
            let [a, b, c] = [(); 3].map(|()| Replica::new(&server, &provider));
            drop(a.client.send(named(Api::Chat)).await.unwrap());
            let mut follower = Reader::default();
            let mut body = follower.begin(&b.client, named(Api::Chat), 4).await;
            a.link.set(network);
            b.link.set(network);
            sleep(seconds(lasting)).await;
            if forgets {
                server.forget();
            }
            a.link.set(Network::Up);
            b.link.set(Network::Up);
            follower.read(&mut body, usize::MAX).await.unwrap();
            assert_eq!(follower.message(Api::Chat).text, TEXT);
            assert_eq!(
                whole(&c.client, named(Api::Chat)).await.bytes,
                follower.bytes
            );
            assert_eq!(provider.request_count(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_was_never_stored_is_not_taken_for_its_successors() {
    let provider = provider();
    let [a, b] = replicas(&provider);
    let mut cut_off = Reader::default();
    let mut body = cut_off.begin(&a.client, named(Api::Chat), 5).await;
    a.link.set(Network::Down);
    cut_off.read(&mut body, 3).await.unwrap();
    // Before another reader has had the call taken over, and after.
    for requests in [1, 2] {
        let moved = cut_off.finish(&b.client, named(Api::Chat)).await;
        assert_refusal(&moved.unwrap_err(), 410, "no_such_event");
        assert_eq!(provider.request_count(), requests);
        assert_eq!(
            whole(&b.client, named(Api::Chat))
                .await
                .message(Api::Chat)
                .text,
            TEXT
        );
    }
    let taken_over = whole(&b.client, named(Api::Chat)).await;

    a.link.set(Network::Up);
    sleep(seconds(5)).await;
    cut_off.read(&mut body, usize::MAX).await.unwrap();
    assert_eq!(cut_off.message(Api::Chat).text, TEXT);
    assert_eq!(
        whole(&b.client, named(Api::Chat)).await.bytes,
        taken_over.bytes
    );
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_reach_the_store_does_not_hand_over() {
    let [a] = replicas(&provider());
    let mut reader = Reader::default();
    let mut body = reader.begin(&a.client, named(Api::Chat), 3).await;
    a.link.set(Network::Down);
    reader.read(&mut body, 2).await.unwrap();
    a.layer.hand_over().await;
    reader.read(&mut body, usize::MAX).await.unwrap();
    assert_eq!(reader.message(Api::Chat).text, TEXT);
}

/// It takes 16 seconds over `TEXT`.
fn slow_provider() -> Provider {
    Provider::new(Answer::from(TEXT).delta_size(1).pace(PACE))
}

#[tokio::test(start_paused = true)]
async fn a_follower_never_joins_entries_that_the_store_lost_to_those_of_the_next_writer() {
    // Long enough that its continuation is stored in many entries.
    let text = String::from_iter((0..200).map(|number| format!("Ship {number} came in. ")));
    let provider = Provider::new(Answer::from(text.trim()).delta_size(8).pace(PACE));
    let server = Server::default();
    let [a, b, c] = [(); 3].map(|()| Replica::new(&server, &provider));
    drop(a.client.send(named(Api::Chat)).await.unwrap());
    let mut follower = Reader::default();
    let mut body = follower.begin(&c.client, named(Api::Chat), 60).await;
    a.link.set(Network::Dead);
    c.link.set(Network::Down);
    let entries = server.entries();
    server.set_entries(entries[..entries.len() - 3].to_vec());
    let mut successor = Reader::default();
    let _body = successor.begin(&b.client, named(Api::Chat), 90).await;
    assert!(server.entries().len() > entries.len());

    c.link.set(Network::Up);
    let failure = follower.read(&mut body, usize::MAX).await.unwrap_err();
    assert_refusal(&failure, 503, "store_unavailable");
    assert_eq!(follower.ids.len(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_lapsed_in_an_outage_is_not_taken_for_a_death() {
    let provider = slow_provider();
    let [a, b] = replicas(&provider);
    let mut reader = Reader::default();
    drop(reader.begin(&a.client, named(Api::Chat), 5).await);
    a.link.set(Network::Down);
    sleep(seconds(5)).await;
    // The writer finds the store again a little later than the reader's replica does.
    let back = async {
        sleep(seconds(1)).await;
        a.link.set(Network::Up);
    };
    let (ended, ()) = tokio::join!(reader.finish(&b.client, named(Api::Chat)), back);
    ended.unwrap();
    assert_eq!(reader.message(Api::Chat).text, TEXT);
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_writer_whose_unstored_events_nobody_had_gives_way_to_its_successor() {
    let provider = slow_provider();
    let [a, b] = replicas(&provider);
    let mut reader = Reader::default();
    drop(reader.begin(&a.client, named(Api::Chat), 5).await);
    a.link.set(Network::Down);
    let mut body = reader.begin(&b.client, named(Api::Chat), 5).await;
    a.link.set(Network::Up);
    sleep(seconds(1)).await;
    assert_eq!(provider.open_responses(), 1);
    reader.read(&mut body, usize::MAX).await.unwrap();
    assert_eq!(whole(&a.client, named(Api::Chat)).await.bytes, reader.bytes);
}

#[tokio::test(start_paused = true)]
async fn a_stop_reaches_a_call_that_has_gone_on_without_the_store() {
    let provider = slow_provider();
    let [a, b] = replicas(&provider);
    let mut reader = Reader::default();
    let mut body = reader.begin(&a.client, named(Api::Chat), 5).await;
    a.link.set(Network::Down);
    reader.read(&mut body, 3).await.unwrap();
    b.layer.stop(&nobody(), NAME).await.unwrap();
    a.link.set(Network::Up);
    let stopped = timeout(seconds(2), reader.read(&mut body, usize::MAX)).await;
    assert_refusal(&stopped.unwrap().unwrap_err(), 410, "call_stopped");
    assert_eq!(provider.open_responses(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stop_at_a_writer_that_is_cut_off_reaches_its_successor() {
    let provider = slow_provider();
    let [a, b] = replicas(&provider);
    let _first = Reader::default()
        .begin(&a.client, named(Api::Chat), 5)
        .await;
    a.link.set(Network::Down);
    let mut reader = Reader::default();
    let mut body = reader.begin(&b.client, named(Api::Chat), 10).await;
    a.layer.stop(&nobody(), NAME).await.unwrap();
    a.link.set(Network::Up);
    let stopped = reader.read(&mut body, usize::MAX).await;
    assert_refusal(&stopped.unwrap_err(), 410, "call_stopped");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_tried_again_in_an_outage_is_stored_after_it() {
    // The first try fails before the outage, or in it.
    for outage_from in [1500, 500, 600, 700] {
        let refusal = Step::error(401, "Not yet").latency(seconds(1));
        let provider = slow_provider().steps([refusal]);
        let [a, b] = replicas(&provider);
        let outage = async {
            sleep(Duration::from_millis(outage_from)).await;
            a.link.set(Network::Down);
        };
        tokio::join!(failure(&a.client, named(Api::Chat)), outage);
        let mut reader = Reader::default();
        drop(reader.begin(&a.client, named(Api::Chat), 3).await);
        sleep(Duration::from_millis(outage_from)).await;
        a.link.set(Network::Up);
        sleep(seconds(2)).await;
        reader.finish(&b.client, named(Api::Chat)).await.unwrap();
        assert_eq!(reader.message(Api::Chat).text, TEXT);
        assert_eq!(provider.request_count(), 2);
    }
}
