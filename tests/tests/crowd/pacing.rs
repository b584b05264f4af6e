//! A queue drains at a pace that the provider accepts, whatever kind of limit it has.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;
use tower::Layer;
use tower_mend::MendLayer;
use tower_mend_test::{Api, Provider, Step};

use crate::support::{crowd, millis, secs};

#[derive(Clone, Copy, Debug)]
enum Shape {
    Bucket,
    FixedWindow,
    SlidingWindow,
}

const SHAPES: [Shape; 3] = [Shape::Bucket, Shape::FixedWindow, Shape::SlidingWindow];

struct Limiter {
    shape: Shape,
    /// How far into a fixed window the clock starts.
    phase: f64,
    /// The tokens taken from a bucket, and when.
    drawn: (f64, f64),
    accepted: VecDeque<f64>,
}

impl Limiter {
    fn admits(&mut self, time: Duration, rate: f64) -> bool {
        let now = time.as_secs_f64() + self.phase;
        let used = match self.shape {
            Shape::Bucket => (self.drawn.0 - (now - self.drawn.1) * rate).max(0.0),
            Shape::FixedWindow => self.accepted_since(now.floor()),
            Shape::SlidingWindow => self.accepted_since(now - 1.0 + 1e-9),
        };
        let admitted = used + 1.0 <= rate + 1e-9;
        if admitted {
            self.drawn = (used + 1.0, now);
            self.accepted.push_back(now);
        }
        admitted
    }

    fn accepted_since(&mut self, start: f64) -> f64 {
        let old = self.accepted.partition_point(|time| *time < start);
        self.accepted.drain(..old);
        self.accepted.len() as f64
    }
}

#[derive(Clone, Copy, Debug)]
struct Storm {
    calls: usize,
    shape: Shape,
    /// The requests allowed a second, by the time.
    rate: fn(Duration) -> f64,
    /// Zero for a 429 with no hint.
    hint: Duration,
    /// Every response's latency with an odd seed, and the greatest with an even one.
    latency: Duration,
    seed: u64,
}

impl Storm {
    fn new(shape: Shape) -> Self {
        Self {
            calls: 1000,
            shape,
            rate: |_| 20.0,
            hint: secs(1),
            latency: millis(200),
            seed: 1,
        }
    }

    /// Every call must succeed, and none be sent early, within these requests a call and seconds.
    async fn passes(self, layer: MendLayer, most_requests: f64, most_seconds: f64) {
        let mut chance = SmallRng::seed_from_u64(self.seed);
        let mut limiter = Limiter {
            shape: self.shape,
            phase: chance.random::<f64>(),
            drawn: (0.0, 0.0),
            accepted: VecDeque::new(),
        };
        // When each request came, and when its hint was given.
        let log = Arc::new(Mutex::new((Vec::new(), Vec::new())));
        let written = log.clone();
        let provider = Provider::new("Hi.")
            .keep_requests(false)
            .script(move |request| {
                let (now, mut log) = (request.time(), written.lock().unwrap());
                let share = if self.seed % 2 == 1 {
                    100
                } else {
                    chance.random_range(20..=100)
                };
                let latency = millis(self.latency.as_millis() as u64 * share / 100);
                log.0.push(now);
                if limiter.admits(now, (self.rate)(now)) {
                    return Step::ok().latency(latency);
                }
                log.1.push(now + latency);
                let hint = Some(self.hint).filter(|hint| !hint.is_zero());
                hint.into_iter()
                    .fold(Step::rate_limited().latency(latency), Step::retry_after)
            });
        let (client, start) = (layer.seed(self.seed).layer(provider), Instant::now());
        let seen = crowd(&client, self.calls, Duration::ZERO, || {
            Api::Chat.request("Hi")
        })
        .await;
        let seconds = start.elapsed().as_secs_f64();

        let (sent, hints) = &*log.lock().unwrap();
        let requests = sent.len() as f64 / self.calls as f64;
        let Self {
            shape,
            latency,
            seed,
            ..
        } = self;
        let result =
            format!("{shape:?}, {latency:?}, seed {seed}: {requests:.2} a call, {seconds:.1} s");
        println!("{result}");
        let failure = seen.iter().find_map(|seen| seen.failure.as_ref());
        assert!(failure.is_none(), "{result}: {failure:?}");
        assert!(
            requests <= most_requests && seconds <= most_seconds,
            "{result}"
        );
        for &given in hints {
            let next = sent.get(sent.partition_point(|time| *time <= given));
            assert!(
                next.is_none_or(|next| *next >= given + self.hint),
                "{result}: early at {next:?}"
            );
        }
    }
}

async fn a_thousand_calls_drain(shape: Shape) {
    for (seed, latency) in (1..).zip([0, 50, 100, 200, 300, 500, 500]) {
        let storm = Storm {
            latency: millis(latency),
            seed,
            ..Storm::new(shape)
        };
        storm.passes(MendLayer::new(), 2.3, 65.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_drain_through_a_token_bucket() {
    a_thousand_calls_drain(Shape::Bucket).await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_drain_through_a_fixed_window() {
    a_thousand_calls_drain(Shape::FixedWindow).await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_drain_through_a_sliding_window() {
    a_thousand_calls_drain(Shape::SlidingWindow).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "needs a release build"]
async fn fifty_thousand_calls_drain_with_the_batch_preset() {
    for shape in SHAPES {
        let storm = Storm {
            calls: 50_000,
            ..Storm::new(shape)
        };
        storm.passes(MendLayer::batch(), 2.3, 3250.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_gives_no_hint_is_found() {
    for shape in SHAPES {
        for (seed, latency) in (1..).zip([0, 300, 300]) {
            let storm = Storm {
                calls: 200,
                hint: Duration::ZERO,
                latency: millis(latency),
                seed,
                ..Storm::new(shape)
            };
            storm.passes(MendLayer::new(), 2.3, 20.0).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_one_a_second_is_found() {
    for shape in SHAPES {
        let storm = Storm {
            calls: 60,
            rate: |_| 1.0,
            ..Storm::new(shape)
        };
        storm.passes(MendLayer::new(), 2.5, 90.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_five_hundred_a_second_is_found() {
    let storm = Storm {
        calls: 8000,
        rate: |_| 500.0,
        ..Storm::new(Shape::SlidingWindow)
    };
    // The ideal 16 s, and as much again to climb from 10 a second.
    storm.passes(MendLayer::new(), 2.3, 32.0).await;
}

#[tokio::test(start_paused = true)]
async fn long_pauses_are_brought_on_seldom() {
    for shape in SHAPES {
        let storm = Storm {
            hint: secs(30),
            ..Storm::new(shape)
        };
        // The ideal 50 s at three quarters of the limit, and five pauses.
        storm.passes(MendLayer::batch(), 2.3, 220.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_spell_of_nothing_but_refusals_does_not_slow_what_follows() {
    let spell = |now| {
        if (secs(10)..secs(40)).contains(&now) {
            0.0
        } else {
            20.0
        }
    };
    for shape in SHAPES {
        let storm = Storm {
            rate: spell,
            ..Storm::new(shape)
        };
        storm.passes(MendLayer::new(), 2.3, 30.0 + 70.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_raised_limit_is_found() {
    let raised = |now| if now < secs(30) { 2.0 } else { 100.0 };
    let storm = Storm {
        rate: raised,
        ..Storm::new(Shape::Bucket)
    };
    // At the old limit it would take 500 s.
    storm.passes(MendLayer::batch(), 2.3, 130.0).await;
}
