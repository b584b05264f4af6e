//! Metrics. Those in `gen_ai` follow OpenTelemetry's GenAI conventions.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics::{Label, counter, gauge, histogram};
use tower_mend_wire::endpoint::Operation;

use super::{Attempt, Notice, Outcome, Usage, lock};
use crate::failure::FailureKind;
use crate::outage::RouteLabel;

/// A label whose values come from outside. A recorder keeps each series for ever, and a gateway's
/// callers can make up names without end, so only the first few get a series of their own.
struct CappedLabel {
    name: &'static str,
    values: Mutex<BTreeSet<Arc<str>>>,
}

static REQUEST_MODEL: CappedLabel = CappedLabel::new("gen_ai.request.model");
static RESPONSE_MODEL: CappedLabel = CappedLabel::new("gen_ai.response.model");
static HOST: CappedLabel = CappedLabel::new("server.address");
static BACKUP_FOR: CappedLabel = CappedLabel::new("tower_mend.backup_for");

impl CappedLabel {
    const MOST_VALUES: usize = 100;
    const LONGEST_VALUE: usize = 128;

    const fn new(name: &'static str) -> Self {
        let values = Mutex::new(BTreeSet::new());
        Self { name, values }
    }

    /// The label for `value`. A new value takes one of the places only if `may_be_new`.
    fn of(&self, value: &Option<String>, may_be_new: bool) -> Label {
        let Some(value) = value.as_deref() else {
            return Label::new(self.name, "");
        };
        let mut values = lock(&self.values);
        let fits = values.len() < Self::MOST_VALUES && value.len() <= Self::LONGEST_VALUE;
        if may_be_new && fits && !values.contains(value) {
            values.insert(value.into());
        }
        match values.get(value) {
            Some(value) => Label::new(self.name, value.clone()),
            None => Label::new(self.name, "other"),
        }
    }
}

pub(super) fn call(outcome: Outcome) {
    counter!("tower_mend.calls", "outcome" => outcome.as_str()).increment(1);
}

pub(super) fn wait(cause: FailureKind, time: Duration) {
    histogram!("tower_mend.wait.duration", "error.type" => cause.as_str()).record(time);
}

pub(super) fn readiness(backup: &RouteLabel, backup_for: &Option<String>, share: f64) {
    let labels = vec![
        HOST.of(&backup.host, true),
        REQUEST_MODEL.of(&backup.model, true),
        BACKUP_FOR.of(backup_for, true),
    ];
    gauge!("tower_mend.backup.readiness", labels).set(share);
}

pub(super) fn notice(notice: &Notice) {
    let step = match notice {
        Notice::Waiting { .. } => "waiting",
        Notice::Switched { .. } => "switched",
        Notice::SwitchedKey { .. } => "switched_key",
        Notice::Hedged { .. } => "hedged",
        Notice::PassedOver { .. } => "passed_over",
        Notice::Dropped { .. } => "dropped",
        Notice::Resumed { .. } => "resumed",
        Notice::SeamRejected => "seam_rejected",
        Notice::ToolCallDropped { .. } => "tool_call_dropped",
        Notice::ReasoningCut => "reasoning_cut",
        Notice::OutputRejected => "output_rejected",
        _ => return,
    };
    counter!("tower_mend.recoveries", "step" => step).increment(1);
}

pub(super) fn attempt(attempt: &Attempt, operation: Option<Operation>) {
    // A name that the provider refused may be anything, and must not take a real model's place.
    let was_refused = matches!(
        attempt.outcome,
        Outcome::Failed(FailureKind::InvalidRequest | FailureKind::Auth)
    );
    let route = [
        Label::new("tower_mend.route", attempt.route.as_str()),
        HOST.of(&attempt.host, true),
        REQUEST_MODEL.of(&attempt.model, !was_refused),
        RESPONSE_MODEL.of(&attempt.response_model, true),
    ];
    let outcome = Label::new("outcome", attempt.outcome.as_str());
    counter!("tower_mend.requests", [&route[..], &[outcome]].concat()).increment(1);

    let Some(operation) = operation else { return };
    let labels = |more: Option<Label>| -> Vec<Label> {
        let operation = [
            Label::new("gen_ai.operation.name", operation.name),
            Label::new("gen_ai.provider.name", operation.provider),
        ];
        route.iter().cloned().chain(more).chain(operation).collect()
    };
    let error = match attempt.outcome {
        Outcome::Failed(kind) => Some(Label::new("error.type", kind.as_str())),
        _ => None,
    };
    let time = |name: &'static str, time: Option<Duration>, error: Option<Label>| {
        time.inspect(|time| histogram!(name, labels(error)).record(*time));
    };
    if !operation.is_inference {
        return time("gen_ai.client.operation.duration", attempt.duration, error);
    }
    time("gen_ai.client.inference.duration", attempt.duration, error);
    let first = attempt.first_token.filter(|_| operation.is_streaming);
    time("gen_ai.client.inference.time_to_first_chunk", first, None);
    tokens(attempt.usage, labels);
}

fn tokens(usage: Usage, labels: impl Fn(Option<Label>) -> Vec<Label>) {
    const COUNTERS: [&str; 4] = [
        "gen_ai.client.inference.usage.input_tokens",
        "gen_ai.client.inference.usage.output_tokens",
        "gen_ai.client.inference.usage.cache_read.input_tokens",
        "gen_ai.client.inference.usage.cache_write.input_tokens",
    ];
    const HISTOGRAMS: [&str; 2] = [
        "gen_ai.client.inference.operation.input_tokens",
        "gen_ai.client.inference.operation.output_tokens",
    ];
    let (input, output) = (usage.input_tokens, usage.output_tokens);
    let (read, written) = (usage.cache_read_tokens, usage.cache_write_tokens);
    let modality = || Some(Label::new("gen_ai.token.modality", "unknown"));
    for (name, count) in COUNTERS.into_iter().zip([input, output, read, written]) {
        count.inspect(|count| counter!(name, labels(modality())).increment(*count));
    }
    for (name, count) in HISTOGRAMS.into_iter().zip([input, output]) {
        count.inspect(|count| histogram!(name, labels(None)).record(*count as f64));
    }
}
