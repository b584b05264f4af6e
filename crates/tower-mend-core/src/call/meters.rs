//! Metrics. Those in `gen_ai` follow OpenTelemetry's GenAI conventions, which have renamed them, so
//! each is recorded under its older name too.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Label, counter, histogram};
use tower_mend_wire::endpoint::Operation;

use super::{Attempt, Notice, Outcome, Usage};
use crate::failure::FailureKind;

pub(super) fn call(outcome: Outcome) {
    counter!("tower_mend.calls", "outcome" => outcome.as_str()).increment(1);
}

pub(super) fn wait(cause: FailureKind, time: Duration) {
    histogram!("tower_mend.wait.duration", "error.type" => cause.as_str()).record(time);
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
    // The provider's name for the model, since a gateway's callers can ask for endless others.
    let model = Arc::<str>::from(attempt.response_model.as_deref().unwrap_or_default());
    let model = Label::new("gen_ai.response.model", model);
    let outcome = Label::new("outcome", attempt.outcome.as_str());
    counter!("tower_mend.requests", vec![model.clone(), outcome.clone()]).increment(1);

    let labels = |more: &[Option<Label>]| -> Vec<Label> {
        let mut labels = Vec::with_capacity(more.len() + 3);
        labels.push(model.clone());
        labels.extend(more.iter().flatten().cloned());
        if let Some(operation) = operation {
            labels.push(Label::new("gen_ai.operation.name", operation.name));
            labels.push(Label::new("gen_ai.provider.name", operation.provider));
        }
        labels
    };
    let error = match attempt.outcome {
        Outcome::Failed(kind) => Some(Label::new("error.type", kind.as_str())),
        _ => None,
    };
    older_names(attempt, outcome, error.clone(), labels);
    if let Some(operation) = operation.filter(|operation| operation.is_inference) {
        let first_chunk = attempt.first_token.filter(|_| operation.is_streaming);
        time("gen_ai.client.inference.duration", attempt.duration, || {
            labels(&[error])
        });
        time(
            "gen_ai.client.inference.time_to_first_chunk",
            first_chunk,
            || labels(&[]),
        );
        tokens(attempt.usage, labels);
    }
}

fn older_names(
    attempt: &Attempt,
    outcome: Label,
    error: Option<Label>,
    labels: impl Fn(&[Option<Label>]) -> Vec<Label>,
) {
    let (outcome, usage) = (Some(outcome), attempt.usage);
    time("gen_ai.client.operation.duration", attempt.duration, || {
        labels(&[outcome.clone(), error])
    });
    time(
        "gen_ai.client.operation.time_to_first_chunk",
        attempt.first_token,
        || labels(&[outcome]),
    );
    for (kind, count) in [
        ("input", usage.input_tokens),
        ("output", usage.output_tokens),
    ] {
        if let Some(count) = count {
            let labels = labels(&[Some(Label::new("gen_ai.token.type", kind))]);
            histogram!("gen_ai.client.token.usage", labels).record(count as f64);
        }
    }
}

fn time(name: &'static str, time: Option<Duration>, labels: impl FnOnce() -> Vec<Label>) {
    if let Some(time) = time {
        histogram!(name, labels()).record(time);
    }
}

fn tokens(usage: Usage, labels: impl Fn(&[Option<Label>]) -> Vec<Label>) {
    let modality = [Some(Label::new("gen_ai.token.modality", "unknown"))];
    for (name, count) in [
        (
            "gen_ai.client.inference.usage.input_tokens",
            usage.input_tokens,
        ),
        (
            "gen_ai.client.inference.usage.output_tokens",
            usage.output_tokens,
        ),
        (
            "gen_ai.client.inference.usage.cache_read.input_tokens",
            usage.cache_read_tokens,
        ),
        (
            "gen_ai.client.inference.usage.cache_write.input_tokens",
            usage.cache_write_tokens,
        ),
    ] {
        count.inspect(|count| counter!(name, labels(&modality)).increment(*count));
    }
    for (name, count) in [
        (
            "gen_ai.client.inference.operation.input_tokens",
            usage.input_tokens,
        ),
        (
            "gen_ai.client.inference.operation.output_tokens",
            usage.output_tokens,
        ),
    ] {
        count.inspect(|count| histogram!(name, labels(&[])).record(*count as f64));
    }
}
