//! Every recording, cut at every event boundary and inside every event.

use std::collections::{BTreeMap, BTreeSet};

use tests::calls::{Seen, through};
use tests::recordings::{self, Recording};
use tests::strict::{self, Message};
use tower_mend::{FailureKind, MendLayer};
use tower_mend_test::{Api, At, Manner};

/// Each boundary, the middle of each event, and the bytes around its blank line.
fn cuts(recording: &Recording) -> Vec<usize> {
    let (mut cuts, mut start) = (vec![0], 0);
    for end in recording.boundaries() {
        cuts.extend([(start + end) / 2, end - 1, end]);
        start = end;
    }
    cuts.retain(|cut| *cut < recording.body.len());
    cuts.dedup();
    cuts
}

/// A stream that ends cleanly after its finish, with only its last blank line missing, is healthy
/// and comes out as it was `sent`. Any other body must have all its blank lines.
fn closed(body: &[u8], sent: &[u8]) -> Vec<u8> {
    let lacks_blank_line = body == sent && !body.ends_with(b"\n\n") && !body.ends_with(b"\n\r\n");
    [body, if lacks_blank_line { b"\n" } else { b"" }].concat()
}

/// The rows of the cut table that end in a failure, whatever the model does.
fn is_unmendable(recording: &Recording, seen: &Seen) -> bool {
    let failure = seen.failed();
    let says = |words: &str| failure.to_string().contains(words);
    match recording.name.as_str() {
        // After the last word only a replay shows that the text was over, and it would run the tool.
        "anthropic/mcp_tools" => {
            let whole = recording
                .message
                .as_ref()
                .ok()
                .map(|message| &*message.text);
            says("side effects") || failure.partial().map(|partial| partial.text()) == whole
        }
        "openai-responses/background_full" => says("side effects") && seen.body.is_empty(),
        "openai-chat/llamacpp_two_choices" => says("several choices"),
        "openai-chat/openai_refusal" => failure.kind() == FailureKind::Refused,
        _ => false,
    }
}

/// How the model answers continuations.
#[derive(Clone, Copy, Debug)]
enum Model {
    Always(Manner),
    /// Each cut's first continuation gets the next odd manner, and the later ones are obeyed.
    OddOnce,
    /// Each cut's continuations all get the next odd manner.
    AlwaysOdd,
}

/// What becomes of a cut in signed reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reasoning {
    /// It fails, as by default.
    Live,
    Held,
    Marked,
}

/// A success has all the recording's citations, where they come last, and no signature of ours.
fn check(message: &Message, original: &Message, reasoning: Reasoning) -> Result<(), String> {
    let cites_last = matches!(message.api, Api::Chat | Api::Gemini);
    let sources = |message: &Message| -> BTreeSet<_> {
        let citations = message.citations.iter();
        citations.map(|citation| citation.source.clone()).collect()
    };
    if cites_last && sources(message) != sources(original) {
        return Err(format!("it cites {:?}", message.citations));
    }
    let is_marked = format!("{:?}", message.history).contains("tower-mend-cut");
    if is_marked && reasoning != Reasoning::Marked {
        return Err("it has a signature that the provider did not give".to_owned());
    }
    message.same_answer_as(original)
}

/// Exact answers and typed failures, by dialect.
async fn sweep(model: Model, reasoning: Reasoning) {
    let mut odd = tests::ODD_MANNERS.iter().copied().cycle();
    let mut counts = BTreeMap::<String, [usize; 2]>::new();
    let mut faults = BTreeMap::<String, Vec<String>>::new();
    for recording in recordings::successes() {
        let original = recording.message.clone().unwrap();
        for (index, cut) in cuts(&recording).into_iter().enumerate() {
            let (step, at) = (recording.step(), At::Bytes(cut));
            let step = if index % 2 == 0 {
                step.cut(at)
            } else {
                step.reset(at)
            };
            let odd = odd.next().unwrap();
            let provider = match model {
                Model::Always(manner) => recording.model(manner),
                Model::OddOnce => recording.model_with(odd, Manner::Obeys),
                Model::AlwaysOdd => recording.model(odd),
            };
            let provider = provider.steps([step]);
            let layer = MendLayer::new().continuation(|layer| {
                layer
                    .hold_reasoning(reasoning == Reasoning::Held)
                    .mend_cut_reasoning(reasoning == Reasoning::Marked)
            });
            let seen = through(layer, &provider, recording.request()).await;

            let checked = match &seen.failure {
                None => strict::read(recording.api, &closed(&seen.body, &recording.body[..cut]))
                    .and_then(|m| check(&m, &original, reasoning)),
                Some(failure) => {
                    let partial = failure.partial().map_or("", |partial| partial.text());
                    let obeys = matches!(model, Model::Always(Manner::Obeys) | Model::OddOnce);
                    let is_unsigned = reasoning == Reasoning::Live
                        && failure.to_string().contains("without its signature");
                    let must_mend = obeys && !is_unsigned && !is_unmendable(&recording, &seen);
                    if must_mend || !original.text.starts_with(partial) {
                        Err(failure.to_string())
                    } else {
                        Ok(())
                    }
                }
            };
            let rejection = provider
                .received()
                .iter()
                .find_map(|request| request.rejection().map(str::to_owned));
            if let Some(fault) = checked
                .err()
                .or(rejection.map(|why| format!("rejected: {why}")))
            {
                faults
                    .entry(recording.name.clone())
                    .or_default()
                    .push(format!("at {cut}, {odd:?}: {fault:.300}"));
            }
            counts.entry(format!("{:?}", recording.api)).or_default()
                [usize::from(seen.failure.is_some())] += 1;
        }
    }
    let row: Vec<_> = counts
        .iter()
        .map(|(api, [exact, failed])| format!("{api} {exact} / {failed}"))
        .collect();
    println!("{model:?}, reasoning {reasoning:?} | {}", row.join(" | "));
    let firsts = faults
        .iter()
        .map(|(name, all)| format!("{name}, {} cuts, first {}", all.len(), all[0]));
    assert!(
        faults.is_empty(),
        "{}",
        firsts.collect::<Vec<_>>().join("\n")
    );
    assert_eq!(counts.len(), 4);
    if matches!(model, Model::Always(Manner::Obeys)) && reasoning != Reasoning::Live {
        let [exact, failed] =
            [0, 1].map(|column| counts.values().map(|row| row[column]).sum::<usize>());
        assert!(
            exact * 100 >= (exact + failed) * 98,
            "{exact} exact, {failed} failed"
        );
    }
}

macro_rules! sweeps {
    ($($name:ident: $model:expr, $reasoning:ident;)*) => {$(
        #[tokio::test(start_paused = true)]
        #[ignore = "needs TOWER_MEND_RECORDINGS"]
        async fn $name() {
            sweep($model, Reasoning::$reasoning).await;
        }
    )*};
}

sweeps! {
    an_obedient_model_mends_every_cut: Model::Always(Manner::Obeys), Live;
    so_it_does_with_reasoning_held: Model::Always(Manner::Obeys), Held;
    and_with_cut_reasoning_marked: Model::Always(Manner::Obeys), Marked;
    a_model_that_is_odd_once_mends_every_cut: Model::OddOnce, Live;
    a_model_that_is_always_odd_corrupts_nothing: Model::AlwaysOdd, Live;
    a_model_that_always_stops_shortens_nothing: Model::Always(Manner::EchoesAndStops), Live;
}
