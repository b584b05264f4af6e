//! Each call's id, and its one line in the log.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::Instant;
use tower_mend::{Attempt, Call, Notice, Outcome, Prices, Report};
use tower_mend_core::service::RequestSlot;
use tower_mend_wire::{RawRequest, endpoint};
use tracing::{Level, event, info};

/// Names and ids that come from a caller are cut to this many characters.
const LONGEST_NAME: usize = 128;

/// What is logged.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verbosity {
    /// Only the calls that were mended, abandoned, failed or refused.
    Trouble,
    /// Every call.
    Calls,
    /// Every call, and each of its steps as it happens.
    Steps,
}

/// Writes its line when it is dropped. Reports, notices and failures show no key and no prompt. A
/// URL can, so there is none here.
pub(super) struct CallLog {
    pub(super) id: HeaderValue,
    /// The handle that must go with the request.
    pub(super) call: Call,
    verbosity: Verbosity,
    started: Instant,
    caller_request_id: Option<String>,
    trace_id: Option<String>,
    pub(super) prices: OnceLock<Option<Arc<Prices>>>,
    /// Where the caller's own request will be, for the model that it asks for.
    pub(super) slot: OnceLock<RequestSlot>,
    /// The status that the caller got.
    pub(super) status: OnceLock<StatusCode>,
    first_token: OnceLock<Duration>,
    /// The line's message and its reason, for a call that went wrong.
    failure: OnceLock<(&'static str, String)>,
}

impl CallLog {
    pub(super) fn new(headers: &HeaderMap, verbosity: Verbosity) -> Self {
        let id = format!("{:016x}", rand::random::<u64>());
        let mut call = Call::new();
        if verbosity == Verbosity::Steps {
            let id = id.clone();
            call = call.observe(move |notice| {
                if !matches!(notice, Notice::Provisional { .. }) {
                    info!("call {id}: {notice}");
                }
            });
        }
        let text = |name| headers.get(name)?.to_str().ok();
        let trace_id = text("traceparent").and_then(|parent| parent.split('-').nth(1));
        Self {
            id: id.try_into().expect("hexadecimal digits fit a header"),
            call,
            verbosity,
            started: Instant::now(),
            caller_request_id: text("x-request-id").map(shortened).map(String::from),
            trace_id: trace_id.map(shortened).map(String::from),
            prices: OnceLock::new(),
            slot: OnceLock::new(),
            status: OnceLock::new(),
            first_token: OnceLock::new(),
            failure: OnceLock::new(),
        }
    }

    /// The caller's own request, once the layers have read it.
    pub(super) fn request(&self) -> Option<&RawRequest> {
        Some(self.slot.get()?.0.get()?)
    }

    pub(super) fn saw_content(&self) {
        self.first_token.get_or_init(|| self.started.elapsed());
    }

    pub(super) fn failed(&self, reason: String) {
        _ = self.failure.set(("failed", reason));
    }

    pub(super) fn refused(&self, reason: &str) {
        _ = self.failure.set(("refused", reason.to_owned()));
    }

    fn write(&self, message: &str, reason: Option<&str>, report: &Report) {
        let asked_for = self.request().and_then(endpoint::model);
        let last = report.last_response();
        let mut attempts = last.into_iter().chain(report.attempts.iter().rev());
        let request_id = attempts.find_map(request_id_of);
        let earlier_ids = report.attempts.iter().filter_map(request_id_of);
        let prices = self.prices.get().and_then(Option::as_ref);
        macro_rules! line {
            ($level:expr) => {
                event!(
                    $level,
                    call = self.id.to_str().ok(),
                    caller_request_id = self.caller_request_id,
                    trace_id = self.trace_id,
                    asked_for = asked_for.as_deref().map(shortened),
                    answered_by = list(report.attempts.iter().filter_map(answering_model)),
                    model = last.and_then(|attempt| attempt.model.as_deref()),
                    route = last.map(|attempt| attempt.route.as_str()),
                    host = last.and_then(|attempt| attempt.host.as_deref()),
                    status = self.status.get().map(StatusCode::as_u16),
                    request_id,
                    earlier_request_ids = list(earlier_ids.filter(|id| Some(*id) != request_id)),
                    requests = report.attempts.len(),
                    first_token = self.first_token.get().copied().map(seconds),
                    waited = seconds(report.waited),
                    duration = seconds(self.started.elapsed()),
                    cost = prices.map(|prices| report.cost(prices).amount),
                    reason,
                    "{message}"
                )
            };
        }
        match self.failure.get() {
            Some(_) => line!(Level::WARN),
            None => line!(Level::INFO),
        }
    }
}

impl Drop for CallLog {
    fn drop(&mut self) {
        let report = self.call.report();
        if let Some((message, reason)) = self.failure.get() {
            return self.write(message, Some(reason), &report);
        }
        let trouble = trouble(&report);
        if trouble.is_none() && self.verbosity == Verbosity::Trouble {
            return;
        }
        let message = match (report.outcome, &trouble) {
            (Outcome::Completed, None) => "completed",
            (Outcome::Completed, Some(_)) => "mended",
            // The caller was answered, but not by the layers.
            (Outcome::Pending, _) if self.status.get().is_some() => "served",
            _ => "abandoned",
        };
        self.write(message, trouble.as_deref(), &report);
    }
}

fn request_id_of(attempt: &Attempt) -> Option<&str> {
    attempt.request_id.as_deref()
}

fn answering_model(attempt: &Attempt) -> Option<&str> {
    attempt.first_token?;
    let named = attempt.response_model.as_deref();
    named.or(attempt.model.as_deref())
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut names = Vec::from_iter(names);
    names.dedup();
    (!names.is_empty()).then(|| names.join(","))
}

fn shortened(name: &str) -> &str {
    let end = name.char_indices().nth(LONGEST_NAME);
    end.map_or(name, |(end, _)| &name[..end])
}

/// To the millisecond.
fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

/// What went wrong on the way, each thing once.
fn trouble(report: &Report) -> Option<String> {
    let mut reasons = Vec::new();
    for notice in &report.notices {
        let reason = match notice {
            Notice::AttemptFailed { kind: cause, .. }
            | Notice::Waiting { cause, .. }
            | Notice::Switched { cause, .. } => cause.to_string(),
            Notice::Routed { .. } | Notice::Resumed { .. } => continue,
            other => other.to_string(),
        };
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    (!reasons.is_empty()).then(|| reasons.join("; "))
}
