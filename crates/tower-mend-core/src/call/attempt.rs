use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;
use tower_mend_wire::Dialect;
use tower_mend_wire::endpoint::Operation;
use tower_mend_wire::read::ResponseInfo;
use tracing::Span;

use super::{Attempt, CallState, Notice, Outcome, later, lock, telemetry};
use crate::failure::{Failure, FailureKind, GaveUp};
use crate::request::{Liveness, Outgoing, Progress};

/// One request, charged to its call. Dropping it gives the attempt's outcome to the report.
#[derive(Debug)]
pub struct AttemptGuard {
    call: CallState,
    liveness: Option<Arc<Liveness>>,
    progress: Option<Arc<Mutex<Progress>>>,
    index: usize,
    number: u32,
    started: Instant,
    span: Span,
    operation: Option<Operation>,
    first_token: Option<Duration>,
    /// `None` for as long as dropping it would cancel it.
    result: Option<Result<(), Failure>>,
    /// What the response said of itself, for the report.
    pub served: ResponseInfo,
}

impl AttemptGuard {
    /// Charges `request` to its call, or fails if the call has no request or time left.
    pub fn begin(request: &Outgoing, model: Option<String>) -> Result<Self, Failure> {
        let dialect = request.dialect().map(Dialect::name);
        let call = request.call.clone();
        let started = Instant::now();
        if call.deadline().is_some_and(|deadline| started >= deadline) {
            return Err(call.deadline_failure());
        }
        if call.requests_left() == 0 {
            let last = call.last_failure();
            let none = || Failure::new(FailureKind::LimitExceeded, "no request was sent");
            return Err(last.unwrap_or_else(none).given_up(GaveUp::Requests));
        }
        let (number, waited) = {
            let mut spent = call.spent();
            spent.requests += 1;
            spent.next_route.is_switch = false;
            let waited = std::mem::take(&mut spent.waited_since_request);
            (spent.requests, waited)
        };
        let purpose = request.directives.purpose;
        let attempt = Attempt {
            purpose,
            dialect,
            route: request.directives.terms().role,
            host: request.head().uri.host().map(str::to_owned),
            model: model.map(shortened),
            waited,
            ..Attempt::default()
        };
        let span = telemetry::attempt_span(&call.0.span, &attempt, number);
        let index = {
            let mut report = call.report();
            report.dialect = call.dialect().map(Dialect::name);
            // Most calls have one attempt, and `push` would make room for four.
            report.attempts.reserve_exact(1);
            report.attempts.push(attempt);
            report.attempts.len() - 1
        };
        call.tell(&Notice::Sending {
            attempt: number,
            purpose,
        });
        let progress = request.directives.progress.clone();
        if let Some(progress) = &progress {
            lock(progress).silent_since.get_or_insert(started);
        }
        Ok(Self {
            call,
            progress,
            liveness: request.directives.liveness.clone(),
            index,
            number,
            started,
            span,
            operation: None,
            first_token: None,
            result: None,
            served: ResponseInfo::default(),
        })
    }

    /// Says what `request` is, for spans and metrics. `operation` is asked only if there are any.
    pub fn describe(&mut self, request: &Outgoing, operation: impl FnOnce() -> Option<Operation>) {
        if telemetry::wants_attempt(&self.span) {
            self.operation = operation();
            telemetry::attempt_described(&self.span, &request.head().uri, self.operation);
        }
    }

    /// The call that the attempt belongs to.
    pub fn call(&self) -> &CallState {
        &self.call
    }

    /// The watchdog's line to this attempt.
    #[inline]
    pub fn liveness(&self) -> Option<&Liveness> {
        self.liveness.as_deref()
    }

    /// Notes the response's head.
    pub fn answered(&self, status: StatusCode, request_id: Option<&str>) {
        if let Some(attempt) = self.call.report().attempts.get_mut(self.index) {
            attempt.status = Some(status.as_u16());
            attempt.request_id = request_id.map(str::to_owned).map(shortened);
        }
    }

    /// Notes that content has come.
    #[inline]
    pub fn saw_content(&mut self) {
        if self.first_token.is_none() {
            self.saw_first_content();
        }
    }

    #[cold]
    fn saw_first_content(&mut self) {
        self.first_token = Some(self.started.elapsed());
        self.call.report().winner = Some(self.index);
        if let Some(progress) = &self.progress {
            lock(progress).has_content = true;
        }
    }

    /// Notes that the response is whole.
    pub fn completed(&mut self) {
        self.result = Some(Ok(()));
    }

    /// Notes that the attempt failed.
    pub fn failed(&mut self, failure: &Failure) {
        self.result = Some(Err(failure.clone()));
        self.call.spent().last_failure = Some(failure.clone());
        if let Some(mut progress) = self.progress.as_deref().map(lock) {
            let is_limited = failure.kind() == FailureKind::RateLimited;
            progress.silent_since.take_if(|_| is_limited);
            progress.failure = Some(failure.clone());
            progress.hint_ends = (failure.retry_after()).map(|hint| later(Instant::now(), hint));
        }
    }
}

impl Drop for AttemptGuard {
    fn drop(&mut self) {
        if self.result.is_none() {
            // The watchdog ends a wait for the head by dropping it.
            let stall = self.liveness().and_then(Liveness::interruption).cloned();
            stall.inspect(|stall| self.failed(stall));
        }
        let outcome = match &self.result {
            None => Outcome::Cancelled,
            Some(Ok(())) => Outcome::Completed,
            Some(Err(failure)) => Outcome::Failed(failure.kind()),
        };
        let ResponseInfo { id, model, usage } = std::mem::take(&mut self.served);
        let mut report = self.call.report();
        if outcome == Outcome::Completed {
            report.winner = Some(self.index);
        }
        report.usage = report.usage.plus(usage);
        let measured = report.attempts.get_mut(self.index).and_then(|attempt| {
            attempt.outcome = outcome;
            attempt.first_token = self.first_token;
            attempt.duration = Some(self.started.elapsed());
            attempt.response_id = id.map(shortened);
            attempt.response_model = model.map(shortened);
            attempt.usage = usage;
            telemetry::wants_attempt(&self.span).then(|| attempt.clone())
        });
        drop(report);
        measured.inspect(|attempt| telemetry::attempt_ended(&self.span, attempt, self.operation));
        if let Outcome::Failed(kind) = outcome {
            let attempt = self.number;
            self.call.record(Notice::AttemptFailed { attempt, kind });
        }
    }
}

/// Names and ids come from outside and go into logs, so they are kept to one short line.
fn shortened(name: String) -> String {
    const LONGEST: usize = 512;
    if name.len() <= LONGEST && name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return name;
    }
    let printable = name.chars().filter(|character| !character.is_control());
    printable.take(LONGEST).collect()
}
