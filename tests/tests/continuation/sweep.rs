//! Every recording, cut at every event boundary and inside every event.

use std::collections::BTreeMap;

use tests::calls::{Seen, through};
use tests::recordings::{self, Recording};
use tests::strict;
use tower_mend::{FailureKind, MendLayer};
use tower_mend_test::{At, Manner};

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
        "anthropic/mcp_tools" => says("side effects"),
        "openai-chat/llamacpp_two_choices" => says("several choices"),
        "openai-chat/openai_refusal" => failure.kind() == FailureKind::Refused,
        _ => false,
    }
}

/// Exact answers and typed failures, by dialect.
async fn sweep(manner: Manner, hold_reasoning: bool) {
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
            let provider = recording.model(manner).steps([step]);
            let layer = MendLayer::new().continuation(|layer| layer.hold_reasoning(hold_reasoning));
            let seen = through(layer, &provider, recording.request()).await;

            let checked = match &seen.failure {
                None => strict::read(recording.api, &closed(&seen.body, &recording.body[..cut]))
                    .and_then(|m| m.same_answer_as(&original)),
                Some(failure) => {
                    let partial = failure.partial().map_or("", |partial| partial.text());
                    let must_mend = match manner {
                        Manner::Obeys if hold_reasoning => !is_unmendable(&recording, &seen),
                        Manner::Obeys => {
                            !is_unmendable(&recording, &seen)
                                && !failure.to_string().contains("hold_reasoning")
                        }
                        _ => false,
                    };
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
                    .push(format!("at {cut}: {fault:.300}"));
            }
            counts.entry(format!("{:?}", recording.api)).or_default()
                [usize::from(seen.failure.is_some())] += 1;
        }
    }
    let row: Vec<_> = counts
        .iter()
        .map(|(api, [exact, failed])| format!("{api} {exact} / {failed}"))
        .collect();
    println!(
        "{manner:?}, reasoning held: {hold_reasoning} | {}",
        row.join(" | ")
    );
    let firsts = faults
        .iter()
        .map(|(name, all)| format!("{name}, {} cuts, first {}", all.len(), all[0]));
    assert!(
        faults.is_empty(),
        "{}",
        firsts.collect::<Vec<_>>().join("\n")
    );
    assert_eq!(counts.len(), 4);
}

macro_rules! sweeps {
    ($($name:ident: $manner:ident, $hold_reasoning:literal;)*) => {$(
        #[tokio::test(start_paused = true)]
        #[ignore = "needs TOWER_MEND_RECORDINGS"]
        async fn $name() {
            sweep(Manner::$manner, $hold_reasoning).await;
        }
    )*};
}

sweeps! {
    an_obedient_model_mends_every_cut: Obeys, true;
    live_reasoning_fails_only_before_its_signature: Obeys, false;
    a_lead_in_corrupts_nothing: LeadIn, true;
    a_verbatim_restart_corrupts_nothing: Restarts, true;
    a_diverging_restart_corrupts_nothing: Diverges, true;
    an_off_topic_reply_corrupts_nothing: OffTopic, true;
}
