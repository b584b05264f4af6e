use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tower_layer::Layer;
use tower_service::Service;

use super::{Fault, Injection};
use crate::transport::{BoxError, erase};

/// Injects faults into a client's responses. See the [module](super) for an example.
///
/// Clones, and the services made from them, share their place in the script.
#[derive(Clone, Debug, Default)]
pub struct FaultLayer {
    script: Vec<Injection>,
    chance: Option<RandomFaults>,
    counts: Arc<Counts>,
}

#[derive(Clone, Debug)]
struct RandomFaults {
    seed: u64,
    rate: f64,
    choices: Vec<Injection>,
}

#[derive(Debug, Default)]
struct Counts {
    requests: AtomicUsize,
    injected: AtomicUsize,
}

impl FaultLayer {
    /// A layer that injects nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// What happens to the first requests, one each, in the order of their calls.
    pub fn script(mut self, injections: impl IntoIterator<Item = Injection>) -> Self {
        self.script = injections.into_iter().collect();
        self
    }

    /// Gives each request after the script one of `choices`, with probability `rate`. With one
    /// seed, the nth request always gets the same.
    pub fn random(
        mut self,
        seed: u64,
        rate: f64,
        choices: impl IntoIterator<Item = Injection>,
    ) -> Self {
        self.chance = Some(RandomFaults {
            seed,
            rate,
            choices: choices.into_iter().collect(),
        });
        self
    }

    /// How many faults have struck. One whose point was never reached does not count, so a test can
    /// check that it tested something.
    pub fn injected(&self) -> usize {
        self.counts.injected.load(Ordering::Relaxed)
    }

    pub(super) fn count_injection(&self) {
        self.counts.injected.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn next_injection(&self) -> Injection {
        let request = self.counts.requests.fetch_add(1, Ordering::Relaxed);
        let chosen = self
            .script
            .get(request)
            .or_else(|| self.chance.as_ref()?.draw(request));
        chosen.cloned().unwrap_or_else(Injection::none)
    }
}

impl RandomFaults {
    fn draw(&self, request: usize) -> Option<&Injection> {
        // The seed is mixed first, or neighbouring seeds would give one sequence, shifted.
        let base = SmallRng::seed_from_u64(self.seed).random::<u64>();
        let mut rng = SmallRng::seed_from_u64(base.wrapping_add(request as u64)).fork();
        (rng.random::<f64>() < self.rate).then(|| self.choices.choose(&mut rng))?
    }
}

impl<S, B> Layer<S> for FaultLayer
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Service = Fault;

    fn layer(&self, client: S) -> Fault {
        Fault::new(self.clone(), erase(client))
    }
}
