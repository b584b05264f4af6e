//! Crowds of conversations through random stacks with random faults, on paused time.
//!
//! `TOWER_MEND_SIMULATION_CALLS` sets how many calls are made, and `TOWER_MEND_SIMULATION_SEED` the
//! first seed. A failure prints the values that repeat it. `TOWER_MEND_SIMULATION_TENANT_SEEDS` sets
//! how many seeds the tenants' simulation runs.

mod apart;
mod caller;
mod conversation;
mod dice;
mod faults;
mod promises;
mod question;
mod script;
mod seen;
mod settings;
mod stack;
mod upstream;
mod wire;
mod world;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Mutex;
use std::thread;

use crate::promises::Breach;

#[derive(Default)]
struct Tally {
    outcomes: BTreeMap<&'static str, u64>,
    breaches: Vec<(u64, Breach)>,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn simulate(default_calls: u64) {
    let first = setting("TOWER_MEND_SIMULATION_SEED", 0);
    let calls = setting("TOWER_MEND_SIMULATION_CALLS", default_calls);
    let seeds = Mutex::new(first..first + calls.div_ceil(world::CALLS));
    let next_seed = || seeds.lock().unwrap().next();
    let tally = Mutex::new(Tally::default());
    let work = || {
        while let Some(seed) = next_seed() {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build().unwrap();
            let outcomes = runtime.block_on(world::run(seed));
            let mut tally = tally.lock().unwrap();
            for outcome in outcomes {
                match outcome {
                    Ok(name) => *tally.outcomes.entry(name).or_default() += 1,
                    Err(breach) => tally.breaches.push((seed, breach)),
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });

    let Tally {
        outcomes,
        mut breaches,
    } = tally.into_inner().unwrap();
    println!("{calls} calls: {outcomes:#?}");
    breaches.sort();
    for (seed, (promise, account)) in &breaches {
        println!(
            "seed {seed} broke \"{promise}\": {}",
            account.lines().next().unwrap_or_default()
        );
    }
    if let Some((seed, (_, account))) = breaches.first() {
        let (count, calls) = (breaches.len(), world::CALLS);
        panic!(
            "{account}\n{count} breaches; repeat the first with \
             TOWER_MEND_SIMULATION_SEED={seed} TOWER_MEND_SIMULATION_CALLS={calls}"
        );
    }
    // A stack that failed every call would keep most promises too.
    if calls >= default_calls {
        for (outcome, one_in) in [
            ("whole, after retries", 50),
            ("whole, from a fallback", 50),
            ("whole, across a seam", 50),
            ("whole, after a hedge", 200),
            ("whole, on another key", 200),
        ] {
            let count = outcomes.get(outcome).copied().unwrap_or_default();
            assert!(count * one_in > calls, "only {count} calls were {outcome}");
        }
        for feature in promises::features() {
            assert!(outcomes.contains_key(feature), "no call had: {feature}");
        }
    }
}

#[test]
fn every_call_keeps_every_promise() {
    simulate(5_000);
}

#[test]
#[ignore = "takes minutes in release"]
fn long_a_million_calls_keep_every_promise() {
    simulate(1_000_000);
}

/// In the first seed a pool has a second route at the very server that holds a stored response. In
/// the second, that server's calls are paced, and the call may not wait.
#[tokio::test(start_paused = true)]
async fn a_holder_that_is_rate_limited_is_not_passed_over() {
    for seed in [1134, 47528] {
        for outcome in world::run(seed).await {
            outcome.unwrap();
        }
    }
}
