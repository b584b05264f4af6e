//! Finding out from healthy calls what a backup could not carry, before an outage does.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;
use tower_mend_core::outage::RouteLabel;
use tower_mend_core::request::Outgoing;
use tower_mend_core::table::Table;
use tower_mend_wire::fit::Ineligible;

use crate::chain::Chain;
use crate::route::Refusals;

/// The least time between two samples.
const GAP: Duration = Duration::from_millis(100);
/// The gap grows by this for each byte that was fitted. Fitting a byte takes a few nanoseconds, so
/// sampling takes well under 1% of one core, whatever the traffic.
const GAP_PER_BYTE: Duration = Duration::from_micros(1);
/// How many of a backup's latest samples count.
const WINDOW: usize = 1000;
const MOST_BACKUPS: usize = 256;
/// A sample has one bit for each of these, and one more for all the others.
const MOST_OBSTACLES: usize = u64::BITS as usize - 1;

/// How much of the recent traffic one backup could have carried. Nothing was sent to find that out.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Readiness {
    /// The backup's host.
    pub host: Option<String>,
    /// The backup's model, unless it keeps the caller's.
    pub model: Option<String>,
    /// The host that answered the calls.
    pub backup_for: Option<String>,
    /// How many requests were sampled. Only the latest 1,000 count.
    pub sampled: usize,
    /// The share of them that the backup could have carried, from 0 to 1.
    pub share: f64,
    /// What stood in the way of the rest, the most frequent first.
    pub obstacles: Vec<Obstacle>,
}

/// A part of a request that a backup cannot carry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Obstacle {
    /// The name of the field or tool, or else a few words on what is wrong.
    pub name: String,
    /// How many of the sampled requests had it.
    pub requests: usize,
    /// Whether [`Route::allow_dropping`](crate::Route::allow_dropping) takes the name.
    pub droppable: bool,
}

pub(crate) struct Sampler {
    /// When the next sample may be taken. It is locked while one is.
    due: Mutex<Option<Instant>>,
    backups: Table<u64, Samples>,
}

impl Default for Sampler {
    fn default() -> Self {
        Self {
            due: Mutex::default(),
            backups: Table::new(MOST_BACKUPS),
        }
    }
}

impl Sampler {
    /// Fits `request`, which the chain's first route has answered, to each of its backups, unless
    /// another was sampled too recently.
    pub(crate) fn sample(&self, chain: &Chain, request: &Outgoing, refusals: &Refusals) {
        let (Ok(mut due), now) = (self.due.try_lock(), Instant::now()) else {
            return;
        };
        if due.is_some_and(|due| now < due) {
            return;
        }
        let mut fittings = 0;
        for (index, member) in chain.members.iter().enumerate() {
            if member.rank > 0 && member.replica.is_none() {
                let obstacles = member.route.obstacles(request, chain.route(0), refusals);
                fittings += obstacles.len() + 1;
                self.record(chain, index, obstacles);
            }
        }
        let bytes = request.body().len().saturating_mul(fittings);
        *due = Some(now + GAP + GAP_PER_BYTE * u32::try_from(bytes).unwrap_or(u32::MAX));
    }

    fn record(&self, chain: &Chain, member: usize, obstacles: Vec<Ineligible>) {
        let route = chain.route(member);
        let host = chain.host(member).map(|authority| authority.host());
        let label = RouteLabel::new(host, route.model_name());
        let backup_for = chain.label(0).host;
        let key = (route.identity(), &label.host, &label.model, &backup_for);
        let key = self.backups.digest(key);
        let (share, first_seen) = self.backups.change(|backups| {
            let mut samples = backups.remove(&key).unwrap_or_else(|| Samples {
                label: label.clone(),
                backup_for: backup_for.clone(),
                obstacles: Vec::new(),
                latest: VecDeque::new(),
            });
            let first_seen = samples.add(obstacles);
            let share = samples.share();
            backups.insert(key, samples);
            (share, first_seen)
        });
        label.record_readiness(&backup_for, share);
        for obstacle in first_seen {
            let advice = match obstacle.is_droppable() {
                true => format!(
                    "; to do without it there, add `{}` to the route's `allow_dropping`",
                    obstacle.name()
                ),
                false => String::new(),
            };
            tracing::warn!(
                target: "tower_mend",
                host = label.host,
                model = label.model,
                "in an outage this backup would be passed over for some calls: {obstacle}{advice}",
            );
        }
    }

    pub(crate) fn readiness(&self) -> Vec<Readiness> {
        let mut all: Vec<_> =
            (self.backups).change(|backups| backups.iter().map(|(_, it)| it.readiness()).collect());
        all.sort_by_cached_key(|it| (it.host.clone(), it.model.clone()));
        all
    }
}

/// One backup's latest samples.
struct Samples {
    label: RouteLabel,
    backup_for: Option<String>,
    /// All that has ever stood in the way, so that each is logged only once.
    obstacles: Vec<Ineligible>,
    /// For each sample, the set of its obstacles' places in that list.
    latest: VecDeque<u64>,
}

impl Samples {
    /// Adds a sample, and gives those of its `obstacles` that are new.
    fn add(&mut self, obstacles: Vec<Ineligible>) -> Vec<Ineligible> {
        let (mut places, known) = (0, self.obstacles.len());
        for obstacle in obstacles {
            let is_same = |known: &Ineligible| known.name() == obstacle.name();
            let place = self.obstacles.iter().position(is_same);
            places |= 1 << place.unwrap_or(self.obstacles.len());
            if place.is_none() && self.obstacles.len() < MOST_OBSTACLES {
                self.obstacles.push(obstacle);
            }
        }
        if self.latest.len() == WINDOW {
            self.latest.pop_front();
        }
        self.latest.push_back(places);
        self.obstacles[known..].to_vec()
    }

    fn count(&self, test: impl Fn(u64) -> bool) -> usize {
        self.latest.iter().filter(|places| test(**places)).count()
    }

    fn share(&self) -> f64 {
        self.count(|places| places == 0) as f64 / self.latest.len() as f64
    }

    fn readiness(&self) -> Readiness {
        let places = self.obstacles.iter().enumerate();
        let obstacles = places.map(|(place, it)| Obstacle {
            name: it.name().to_owned(),
            requests: self.count(|places| places & (1 << place) != 0),
            droppable: it.is_droppable(),
        });
        let mut obstacles: Vec<_> = obstacles.filter(|it| it.requests > 0).collect();
        obstacles.sort_by_key(|it| std::cmp::Reverse(it.requests));
        Readiness {
            host: self.label.host.clone(),
            model: self.label.model.clone(),
            backup_for: self.backup_for.clone(),
            sampled: self.latest.len(),
            share: self.share(),
            obstacles,
        }
    }
}
