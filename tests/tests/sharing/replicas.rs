//! Replicas of a service that share a key keep to its limit together.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_mend::{MendLayer, Store};
use tower_mend_core::replicas::{Exchange, Fact, Spend, Topic, over};
use tower_mend_test::{Api, Refill};

use crate::support::*;

const REPLICAS: usize = 3;
/// Twice the interval at which a replica writes to Redis.
const LAG: Duration = Duration::from_millis(100);

type Inbox = Vec<(Instant, Spend)>;

/// Carries only spending, and of one key. Each replica has an inbox.
struct Link {
    replica: usize,
    inboxes: Arc<Mutex<[Inbox; REPLICAS]>>,
    store: Store,
}

impl Exchange for Link {
    fn publish_spend(&self, _: &[u8], spend: Spend) {
        for (replica, inbox) in self.inboxes.lock().unwrap().iter_mut().enumerate() {
            inbox.extend((replica != self.replica).then(|| (Instant::now(), spend)));
        }
    }

    fn take_spends(&self, _: &[u8]) -> Vec<(Instant, Spend)> {
        let inbox = &mut self.inboxes.lock().unwrap()[self.replica];
        let arrived = inbox.partition_point(|(sent, _)| sent.elapsed() >= LAG);
        inbox.drain(..arrived).collect()
    }

    fn peers(&self) -> usize {
        REPLICAS - 1
    }

    fn store(&self) -> &Store {
        &self.store
    }

    fn publish(&self, _: Topic, _: &[u8], _: Fact) {}

    fn has_facts(&self, _: Topic) -> bool {
        false
    }

    fn take_fact(&self, _: Topic, _: &[u8]) -> Option<Fact> {
        None
    }
}

/// Each replica starts a batch at the same moment. Gives the 429s, and the time over the least.
async fn three_batches(api: Api, refill: Refill, are_linked: bool) -> (usize, f64) {
    let (limited, inboxes) = (Limited::new(token_limit(refill)), Arc::default());
    let mut clients = Vec::new();
    for replica in 0..REPLICAS {
        let mut layer = MendLayer::batch();
        if api == Api::Gemini {
            layer = layer.retry_after(|queue| queue.tokens_per_minute(LIMIT));
        }
        if are_linked {
            layer = layer.replicas(over(Arc::new(Link {
                replica,
                inboxes: Arc::clone(&inboxes),
                store: Store::new(),
            })));
        }
        clients.push(limited.warm_client(layer, api).await);
    }
    sleep(secs(60) - millis(900)).await;
    let batches = (clients.iter()).map(|client| batch(client, 175, sized(api, 2000)));
    let times = join_all(batches).await.into_iter().map(Result::unwrap);
    // With no headers to show its shape, a limit has to be kept as a sliding window.
    let shape = match api {
        Api::Gemini => Refill::SlidingWindow,
        _ => refill,
    };
    let slowness = times.fold(0.0, f64::max) / least_seconds(shape, 10.5);
    let refused = limited.refused();
    println!("{api:?}, {refill:?}, {are_linked}: {refused} refused, {slowness:.3} of the least");
    (refused, slowness)
}

#[tokio::test(start_paused = true)]
async fn replicas_keep_to_one_limit_together_whether_it_is_shown_or_stated() {
    let mut runs = Vec::new();
    for refill in Refill::ALL {
        runs.push(three_batches(Api::Chat, refill, true).await);
    }
    runs.push(three_batches(Api::Gemini, Refill::SlidingWindow, true).await);
    let is_kept = |(refused, slowness): &(usize, f64)| *refused == 0 && *slowness <= 1.15;
    assert!(runs.iter().all(is_kept), "{runs:?}");
    let (refused_alone, _) = three_batches(Api::Chat, Refill::Bucket, false).await;
    assert!(refused_alone >= 50);
}
