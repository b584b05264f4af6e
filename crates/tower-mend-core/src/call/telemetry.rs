//! Spans and log events, named as OpenTelemetry's GenAI conventions name them.

use std::time::Duration;

use http::Uri;
use tower_mend_wire::endpoint::Operation;
use tracing::field::Empty;
use tracing::{Span, info, info_span};

use super::{Attempt, Notice, Outcome};
use crate::failure::FailureKind;
use crate::outage::RouteLabel;

const TARGET: &str = "tower_mend";

pub(super) fn call_span() -> Span {
    info_span!(target: TARGET, "llm_call", otel.status_code = Empty, tower_mend.outcome = Empty, "error.type" = Empty)
}

pub(super) fn call_ended(span: &Span, outcome: Outcome) {
    record_outcome(span, outcome);
    #[cfg(feature = "metrics")]
    super::meters::call(outcome);
}

pub(super) fn attempt_span(call: &Span, attempt: &Attempt, number: u32) -> Span {
    info_span!(
        target: TARGET,
        parent: call,
        "llm_request",
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = Empty,
        gen_ai.provider.name = Empty,
        gen_ai.request.stream = Empty,
        gen_ai.request.model = attempt.model,
        server.address = attempt.host,
        server.port = Empty,
        http.request.resend_count = number - 1,
        tower_mend.dialect = attempt.dialect,
        tower_mend.purpose = attempt.purpose.as_str(),
        tower_mend.route = attempt.route.as_str(),
        tower_mend.outcome = Empty,
        "error.type" = Empty,
        http.response.status_code = Empty,
        gen_ai.response.id = Empty,
        gen_ai.response.model = Empty,
        gen_ai.response.time_to_first_chunk = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_write.input_tokens = Empty,
    )
}

/// Whether [`attempt_ended`] has anywhere to write.
pub(super) fn wants_attempt(span: &Span) -> bool {
    cfg!(feature = "metrics") || !span.is_disabled()
}

pub(super) fn attempt_described(span: &Span, uri: &Uri, operation: Option<Operation>) {
    let usual_port = || {
        uri.scheme_str()
            .map(|scheme| if scheme == "http" { 80 } else { 443 })
    };
    span.record("server.port", uri.port_u16().or_else(usual_port));
    if let Some(operation) = operation {
        span.record("gen_ai.operation.name", operation.name);
        span.record("gen_ai.provider.name", operation.provider);
        span.record("gen_ai.request.stream", operation.is_streaming);
    }
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(super) fn attempt_ended(span: &Span, attempt: &Attempt, operation: Option<Operation>) {
    let usage = attempt.usage;
    let first_token = attempt.first_token.map(|time| time.as_secs_f64());
    record_outcome(span, attempt.outcome);
    span.record("http.response.status_code", attempt.status);
    span.record("gen_ai.response.id", &attempt.response_id);
    span.record("gen_ai.response.model", &attempt.response_model);
    span.record("gen_ai.response.time_to_first_chunk", first_token);
    span.record("gen_ai.usage.input_tokens", usage.input_tokens);
    span.record("gen_ai.usage.output_tokens", usage.output_tokens);
    let (read, written) = (usage.cache_read_tokens, usage.cache_write_tokens);
    span.record("gen_ai.usage.cache_read.input_tokens", read);
    span.record("gen_ai.usage.cache_write.input_tokens", written);
    #[cfg(feature = "metrics")]
    super::meters::attempt(attempt, operation);
}

pub(super) fn notice(call: &Span, notice: &Notice) {
    let (error, model) = match notice {
        Notice::AttemptFailed { kind: cause, .. }
        | Notice::Waiting { cause, .. }
        | Notice::SwitchedKey { cause, .. } => (Some(cause), None),
        Notice::Switched { cause, model, .. } => (Some(cause), model.as_deref()),
        Notice::Routed { model } | Notice::Hedged { model } | Notice::PassedOver { model, .. } => {
            (None, model.as_deref())
        }
        _ => (None, None),
    };
    let error = error.map(|kind| kind.as_str());
    info!(target: TARGET, parent: call, { "error.type" = error, gen_ai.request.model = model }, "{notice}");
    #[cfg(feature = "metrics")]
    super::meters::notice(notice);
}

/// The time really waited: the notice of a shared pause has only an estimate.
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(super) fn waited(cause: FailureKind, time: Duration) {
    #[cfg(feature = "metrics")]
    super::meters::wait(cause, time);
}

impl RouteLabel {
    /// Records the `share` of the calls to the host `backup_for` that this route could carry.
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn record_readiness(&self, backup_for: &Option<String>, share: f64) {
        #[cfg(feature = "metrics")]
        super::meters::readiness(self, backup_for, share);
    }
}

fn record_outcome(span: &Span, outcome: Outcome) {
    span.record("tower_mend.outcome", outcome.as_str());
    if let Outcome::Failed(kind) = outcome {
        span.record("error.type", kind.as_str());
        span.record("otel.status_code", "error");
    }
}
