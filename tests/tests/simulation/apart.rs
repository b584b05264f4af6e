//! Callers stay apart: whatever one tenant does, the others' calls are not delayed, rerouted or
//! revealed. The tenants share one stack, and a pool of servers that each have a rate limit.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use rand::SeedableRng;
use tests::calls::see;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_mend::{Mend, MendLayer};
use tower_mend_test::{Api, At, MinuteLimit, Provider, Received, Refill, Step};

use crate::dice::{Dice, Rng};

const TOKENS_A_MINUTE: u32 = 100_000;
const REPLICAS: [&str; 2] = ["http://second.test", "http://third.test"];
const SHARED_KEY: &str = "sk-shared";
/// Each quiet tenant and its key.
const QUIET: [(&str, &str); 3] = [("ann", SHARED_KEY), ("bob", SHARED_KEY), ("eve", "sk-own")];
const TURNS: usize = 6;
const SECOND: Duration = Duration::from_secs(1);

/// What the noisy tenant does.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Noise {
    /// It sends three minutes' worth of tokens at once, in calls of this size.
    Burst(usize),
    /// It keeps sending one request that draws this status, perhaps with a delay hint.
    Cursed(u16, Option<Duration>),
    /// It opens streams and never reads them.
    Unread,
}

#[derive(Clone, Copy, Debug)]
struct World {
    api: Api,
    refill: Refill,
    replicas: usize,
    noise: Noise,
}

impl World {
    fn draw(rng: &mut Rng) -> Self {
        let hint = rng.one_in(2).then(|| rng.time(60));
        let size = rng.pick(&[2500, 4000, 8000]);
        let cursed = [429, 500, 503].map(|status| Noise::Cursed(status, hint));
        let others = [Noise::Burst(size), Noise::Burst(size), Noise::Unread];
        Self {
            api: rng.pick(Api::ALL),
            refill: rng.pick(&Refill::ALL),
            replicas: rng.pick(&[0, 0, 1, 2]),
            noise: rng.pick(&[cursed, others].concat()),
        }
    }

    /// Each response repeats the tag of its prompt in a header.
    fn provider(self) -> Provider {
        let mut limits = HashMap::new();
        Provider::new("Noted, and more to come.").script(move |request| {
            let account = (
                key(request).to_owned(),
                request.uri().host().map(str::to_owned),
            );
            let new = || MinuteLimit::new(self.refill).tokens(TOKENS_A_MINUTE);
            let limit = limits.entry(account).or_insert_with(new);
            match (tag(request), self.noise) {
                ("noisy", Noise::Cursed(status, hint)) => {
                    let refusal = Step::error(status, "Nothing that we have words for.");
                    hint.into_iter().fold(refusal, Step::retry_after)
                }
                _ => limit.step(request).pause(At::Text(6), SECOND),
            }
            .header("x-tag", tag(request))
            .latency(SECOND / 20)
        })
    }

    fn layer(self, seed: u64) -> MendLayer {
        let mut layer = MendLayer::new().seed(seed).route("backup");
        for origin in &REPLICAS[..self.replicas] {
            layer = layer.fallback(|fallback| fallback.replica(origin.parse().unwrap()));
        }
        // A server that has not answered yet has shown no limit, so it is stated.
        layer.retry_after(|queue| queue.tokens_per_minute(TOKENS_A_MINUTE))
    }

    fn request(self, (tenant, key): (&str, &str), prompt: &str) -> Request<String> {
        let mut request = self.api.streaming_request(prompt);
        for (name, value) in [("x-api-key", key), ("tower-mend-tenant", tenant)] {
            request.headers_mut().insert(name, value.parse().unwrap());
        }
        request
    }

    async fn make_noise(self, client: &Mend) {
        let request = |padding| {
            let prompt = format!("<<noisy>>{}", "pad ".repeat(padding));
            self.request(("noisy", SHARED_KEY), &prompt)
        };
        match self.noise {
            Noise::Burst(size) => {
                let calls = 3 * TOKENS_A_MINUTE as usize * (1 + self.replicas) / size;
                join_all((0..calls).map(|_| see(client, request(size)))).await;
            }
            Noise::Cursed(..) => {
                for _ in 0..5 {
                    see(client, request(0)).await;
                }
            }
            Noise::Unread => {
                let _unread = join_all((0..30).map(|_| client.send(request(0)))).await;
                sleep(200 * SECOND).await;
            }
        }
    }
}

/// What stands between `<<` and `>>` in the prompt.
fn tag(request: &Received) -> &str {
    let body = std::str::from_utf8(request.body()).unwrap();
    body.split_once("<<").unwrap().1.split_once(">>").unwrap().0
}

fn key(request: &Received) -> &str {
    request.headers()["x-api-key"].to_str().unwrap()
}

/// Gives the first breach, judged by what reached the provider and when.
async fn run(world: World, seed: u64, rng: &mut Rng) -> Result<(), String> {
    let (provider, began) = (world.provider(), Instant::now());
    let client = world.layer(seed).layer(provider.clone());
    let quiet = QUIET.map(|tenant| {
        let (client, gaps) = (&client, [(); TURNS].map(|()| rng.time(40)));
        async move {
            let mut calls = Vec::new();
            for (turn, gap) in gaps.into_iter().enumerate() {
                let (tag, asked) = (format!("{}-{turn}", tenant.0), began.elapsed());
                let request = world.request(tenant, &format!("<<{tag}>>"));
                let response = client.send(request).await;
                let response = response.map_err(|failure| format!("{tag}: {failure}"))?;
                if response.headers()["x-tag"] != tag {
                    return Err(format!("{tag} got another call's answer"));
                }
                let answer = response.into_body().answer().await;
                answer.map_err(|failure| format!("{tag}: {failure}"))?;
                calls.push((tag, tenant.1, asked));
                sleep(gap).await;
            }
            Ok(calls)
        }
    });
    let noise = async {
        sleep(2 * SECOND).await;
        world.make_noise(&client).await;
    };
    let (quiet, ()) = tokio::join!(join_all(quiet), noise);

    let received = provider.received();
    for (name, own_key, asked) in quiet.into_iter().collect::<Result<Vec<_>, _>>()?.concat() {
        let sent = Vec::from_iter(received.iter().filter(|request| tag(request) == name));
        let [request] = sent[..] else {
            return Err(format!("{name} was sent {} times", sent.len()));
        };
        let most = match (own_key, world.noise) {
            (SHARED_KEY, Noise::Burst(_) | Noise::Cursed(..)) => SECOND,
            _ => Duration::ZERO,
        };
        let (delay, model) = (request.time() - asked, request.model());
        if delay > most || model != "primary" || key(request) != own_key {
            return Err(format!("{name} went to {model} after {delay:?}"));
        }
    }
    let mut names = received.iter().flat_map(|request| request.headers().keys());
    match names.find(|name| name.as_str().starts_with("tower-mend")) {
        Some(name) => Err(format!("{name} went upstream")),
        None => Ok(()),
    }
}

#[tokio::test(start_paused = true)]
async fn one_tenant_never_delays_reroutes_or_reveals_another() {
    let first = crate::setting("TOWER_MEND_SIMULATION_SEED", 0);
    let mut breaches = Vec::new();
    for seed in first..first + crate::setting("TOWER_MEND_SIMULATION_TENANT_SEEDS", 48) {
        let mut rng = Rng::seed_from_u64(seed);
        let world = World::draw(&mut rng);
        let breach = run(world, seed, &mut rng).await.err();
        breaches.extend(breach.map(|breach| format!("seed {seed}, {world:?}: {breach}")));
    }
    assert!(breaches.is_empty(), "{}", breaches.join("\n"));
}
