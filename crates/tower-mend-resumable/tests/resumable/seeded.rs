//! Cuts the provider, the reader and the replica at random moments.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tests::strict;
use tokio::runtime::Builder;
use tokio::time::{sleep, timeout};
use tower_mend::Failure;
use tower_mend_test::{Answer, Api, At, Manner, Provider, Step};

use crate::simulated_store::{Network, Server};
use crate::support::*;

const ARGUMENTS: &str = r#"{"ships":11,"ledger":"green"}"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cut {
    /// The reader's connection breaks, and it resumes.
    Drop,
    /// The reader forgets all that it had.
    Reload,
    Kill,
    HandOver,
}

/// Prose whose words differ from seed to seed, with escapes and wide characters in it.
fn text(rng: &mut StdRng) -> String {
    let odd = [
        "naïve",
        "\"quoted\"",
        "灯台",
        "line\nbreak",
        "back\\slash",
        "🌊",
    ];
    let words: Vec<_> = TEXT.split(' ').chain(odd).collect();
    let chosen: Vec<_> = (0..rng.random_range(20..120))
        .map(|_| words[rng.random_range(0..words.len())])
        .collect();
    chosen.join(" ").trim_end_matches([',', '.']).to_owned() + "."
}

#[derive(Default, Debug)]
struct Tally {
    calls: usize,
    failed: usize,
    /// Calls whose answer is text alone, so that no cut can fall in reasoning or a tool call.
    text_calls: usize,
    /// Calls with any answer that failed, unless that was in reasoning before the text.
    text_failed: usize,
    provider_cuts: usize,
    reader_cuts: usize,
    replica_cuts: usize,
}

async fn run(seed: u64, tally: &mut Tally) {
    let mut rng = StdRng::seed_from_u64(seed);
    let (api, text) = (Api::ALL[seed as usize % Api::ALL.len()], text(&mut rng));
    let (reasons, calls) = (rng.random_ratio(1, 6), rng.random_ratio(1, 6));
    let mut answer = Answer::new();
    if reasons {
        answer = answer.reasoning("The keeper's night is what the user wants to hear about.");
    }
    answer = answer.text(&text);
    if calls {
        answer = answer.tool_call("log", ARGUMENTS);
    }
    let (delta, pace): (usize, _) = (
        rng.random_range(6..30),
        Duration::from_millis(rng.random_range(1..60)),
    );
    let manners = [
        Manner::Obeys,
        Manner::Obeys,
        Manner::LeadIn,
        Manner::Echoes,
        Manner::Restarts,
    ];
    let provider =
        Provider::new(answer.delta_size(delta).pace(pace)).manner(manners[rng.random_range(0..5)]);
    for _ in 0..rng.random_range(0..3) {
        let at = At::Text(rng.random_range(0..text.len()));
        provider.push(if rng.random() {
            Step::ok().cut(at)
        } else {
            Step::ok().reset(at)
        });
        tally.provider_cuts += 1;
    }

    let server = Server::default();
    let mut replicas = [(); 2].map(|()| Replica::new(&server, &provider));
    let mut reader = Reader::default();
    let mut ended: Option<Result<(), Failure>> = None;
    let lasts = pace * (text.len() / delta + 4) as u32;
    for _ in 0..rng.random_range(1..5) {
        let (here, time): (usize, _) = (
            rng.random_range(0..2),
            lasts.mul_f64(rng.random::<f64>() * 0.6),
        );
        let reading = async {
            // The time starts with the first new event, since a takeover takes longer than an answer.
            let request = reader.resuming(named(api));
            let mut body = replicas[here].client.send(request).await?.into_body();
            reader
                .read(&mut body, usize::from(rng.random_ratio(7, 8)))
                .await?;
            timeout(time, reader.read(&mut body, usize::MAX))
                .await
                .ok()
                .transpose()
        };
        ended = reading.await.transpose();
        if ended.is_some() {
            break;
        }
        let cut =
            [Cut::Drop, Cut::Reload, Cut::Kill, Cut::Kill, Cut::HandOver][rng.random_range(0..5)];
        match cut {
            Cut::Drop => tally.reader_cuts += 1,
            Cut::Reload => (reader, tally.reader_cuts) = (Reader::default(), tally.reader_cuts + 1),
            Cut::Kill | Cut::HandOver => {
                // Whichever of the two writes the log, it goes.
                for replica in &mut replicas {
                    if cut == Cut::HandOver {
                        replica.layer.hand_over().await;
                    }
                    replica.link.set(Network::Dead);
                    *replica = Replica::new(&server, &provider);
                }
                tally.replica_cuts += 1;
            }
        }
        sleep(Duration::from_millis(rng.random_range(0..200))).await;
    }
    let ended = match ended {
        Some(ended) => ended,
        None => {
            reader
                .finish(&replicas[rng.random_range(0..2)].client, named(api))
                .await
        }
    };

    let is_text = !reasons && !calls;
    tally.calls += 1;
    tally.text_calls += usize::from(is_text);
    if let Err(failure) = ended {
        let partial = failure.partial().map_or("", |partial| partial.text());
        assert!(
            text.starts_with(partial),
            "seed {seed}: a wrong partial answer"
        );
        println!("seed {seed}, {api:?}, reasons {reasons}, calls {calls}: {failure}");
        tally.failed += 1;
        tally.text_failed += usize::from(!reasons || !partial.is_empty());
        return;
    }
    let message =
        strict::read(api, &reader.bytes).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    assert_eq!(message.text, text, "seed {seed}");
    let arguments: Vec<serde_json::Value> = message
        .tool_calls
        .iter()
        .map(|call| call.arguments.parse().unwrap())
        .collect();
    let expected = calls.then(|| ARGUMENTS.parse::<serde_json::Value>().unwrap());
    assert_eq!(arguments, expected.as_slice(), "seed {seed}");
    let latecomer = whole(&Replica::new(&server, &provider).client, named(api)).await;
    assert!(
        latecomer.bytes == reader.bytes,
        "seed {seed}: two readers disagree"
    );
}

fn sweep(seeds: u64) {
    let mut tally = Tally::default();
    for seed in 0..seeds {
        // A runtime of its own, which takes the dead replicas' tasks with it.
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build();
        let run = async { timeout(seconds(3600), run(seed, &mut tally)).await };
        assert!(runtime.unwrap().block_on(run).is_ok(), "seed {seed} hangs");
    }
    println!("{tally:?}");
    assert!(
        tally.replica_cuts.min(tally.reader_cuts) > tally.calls / 2,
        "{tally:?}"
    );
    assert!(tally.text_failed * 100 <= tally.text_calls, "{tally:?}");
}

#[test]
fn the_joined_stream_is_exact_or_ends_in_a_failure() {
    sweep(400);
}

#[test]
#[ignore = "takes minutes unoptimised"]
fn in_ten_thousand_calls_the_joined_stream_is_exact_or_ends_in_a_failure() {
    sweep(10_000);
}
