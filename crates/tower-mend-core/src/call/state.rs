use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use smallvec::SmallVec;
use tokio::time::Instant;
use tower_mend_wire::Dialect;
use tower_mend_wire::answer::{Delta, Usage};
use tracing::Span;

use super::handle::Observer;
use super::{
    Call, CallLayer, CallMarks, LimitValues, Notice, Priority, Report, ResumeMethod, RetryBudget,
    Tenant, later, lock, telemetry,
};
use crate::failure::{Failure, FailureKind};
use crate::replicas::Replicas;
use crate::request::NextRoute;

/// A call as the layers see it: what it may still spend, and where its story goes.
#[derive(Clone)]
pub struct CallState(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) handle: Call,
    pub(super) deadline: Option<Instant>,
    pub(super) budget: Option<RetryBudget>,
    pub(super) span: Span,
    limits: LimitValues,
    marks: CallMarks,
    replicas: Option<Replicas>,
    observers: Vec<Observer>,
    dialect: OnceLock<Dialect>,
    locals: Mutex<SmallVec<[Arc<dyn Any + Send + Sync>; 1]>>,
    spent: Mutex<Spent>,
}

#[derive(Default)]
pub(super) struct Spent {
    pub(super) requests: u32,
    /// Requests that only continuations may use.
    reserved: u32,
    pub(super) waited: Duration,
    pub(super) waited_since_request: Duration,
    /// Backoff delays so far, in any layer.
    pub(super) delays: u32,
    /// The source of jitter, if the call has a seed.
    pub(super) chance: Option<Box<SmallRng>>,
    pub(super) last_failure: Option<Failure>,
    pub(super) next_route: NextRoute,
}

impl CallState {
    pub(crate) fn new(handle: Call, layer: Option<&CallLayer>, marks: CallMarks) -> Self {
        let own = handle.settings.as_deref();
        let limits = layer.map(|layer| layer.limits).unwrap_or_default();
        let limits = limits.for_priority(marks.priority);
        let changes = own.iter().flat_map(|own| &own.limits);
        let limits = changes.fold(limits, |limits, change| change(limits)).0;
        let seed = own.and_then(|own| own.seed).or_else(|| layer?.next_seed());
        let observers = layer.iter().flat_map(|layer| &layer.observers);
        let observers = observers.chain(own.iter().flat_map(|own| &own.observers));
        Self(Arc::new(Shared {
            limits,
            marks,
            deadline: limits.deadline.map(|time| later(Instant::now(), time)),
            budget: layer.and_then(|layer| layer.budget.clone()),
            replicas: layer.and_then(|layer| layer.replicas.clone()),
            span: telemetry::call_span(),
            observers: observers.cloned().collect(),
            dialect: OnceLock::new(),
            locals: Mutex::default(),
            spent: Mutex::new(Spent {
                chance: seed.map(SmallRng::seed_from_u64).map(Box::new),
                ..Spent::default()
            }),
            handle,
        }))
    }

    /// The caller's handle on the call.
    pub fn handle(&self) -> &Call {
        &self.0.handle
    }

    /// The handle for a user's layer inside the stack, through which that can wait.
    pub(crate) fn live_handle(&self) -> Call {
        let mut handle = self.0.handle.clone();
        handle.state = Arc::downgrade(&self.0);
        handle
    }

    /// The call's limits.
    pub fn limits(&self) -> &LimitValues {
        &self.0.limits
    }

    /// How urgent the caller has marked the call.
    pub fn priority(&self) -> Priority {
        self.0.marks.priority
    }

    /// Whom the caller has said that the call is for.
    pub fn tenant(&self) -> Option<&Tenant> {
        self.0.marks.tenant.as_ref()
    }

    /// The index that the call's next attempt will have in its report.
    pub fn next_attempt(&self) -> usize {
        self.report().attempts.len()
    }

    /// The tokens that were reported for the attempt at `index`, once it has ended.
    pub fn usage_of(&self, index: usize) -> Usage {
        let report = self.report();
        let attempt = report.attempts.get(index);
        attempt.map(|attempt| attempt.usage).unwrap_or_default()
    }

    pub(crate) fn replicas(&self) -> Option<&Replicas> {
        self.0.replicas.as_ref()
    }

    /// The dialect that the caller speaks, once that is known.
    pub fn dialect(&self) -> Option<Dialect> {
        self.0.dialect.get().copied()
    }

    /// Notes the caller's dialect, unless it is known, and gives the one that stands.
    pub fn set_dialect(&self, dialect: Dialect) -> Dialect {
        *self.0.dialect.get_or_init(|| dialect)
    }

    /// How many requests have gone upstream.
    pub fn requests(&self) -> u32 {
        self.spent().requests
    }

    /// How many more requests may go upstream.
    pub fn requests_left(&self) -> u32 {
        let spent = self.spent();
        let usable = self.limits().requests.saturating_sub(spent.reserved);
        usable.max(1).saturating_sub(spent.requests)
    }

    /// How the call's last failed request failed.
    pub fn last_failure(&self) -> Option<Failure> {
        self.spent().last_failure.clone()
    }

    /// Keeps `requests` back for later, in place of any kept before.
    pub fn reserve(&self, requests: u32) {
        self.spent().reserved = requests;
    }

    /// Makes `failure` the call's last again, after one that was beside the point.
    pub fn restore_failure(&self, failure: Failure) {
        self.spent().last_failure = Some(failure);
    }

    pub(crate) fn next_route(&self) -> NextRoute {
        self.spent().next_route
    }

    /// Says where the call's next request will go.
    pub fn set_next_route(&self, route: NextRoute) {
        self.spent().next_route = route;
    }

    /// Keeps state from one of the call's requests to the next, under its type. It must not hold the
    /// call, which would never be freed.
    pub fn keep_local<T: Any + Send + Sync>(&self, state: Arc<T>) {
        lock(&self.0.locals).push(state);
    }

    /// What [`keep_local`](Self::keep_local) was given.
    pub fn local<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let locals = lock(&self.0.locals);
        locals
            .iter()
            .find_map(|state| state.clone().downcast().ok())
    }

    /// All of that type that it was given, oldest first.
    pub fn locals<T: Any + Send + Sync>(&self) -> Vec<Arc<T>> {
        let locals = lock(&self.0.locals);
        Vec::from_iter(locals.iter().filter_map(|it| it.clone().downcast().ok()))
    }

    /// Whether anyone is watching live.
    pub fn is_observed(&self) -> bool {
        !self.0.observers.is_empty()
    }

    /// Records that the routing closure chose `model`.
    pub fn routed(&self, model: Option<String>) {
        self.record(Notice::Routed { model });
    }

    /// Records a switch to `model`.
    pub fn switched(&self, model: Option<String>, cause: FailureKind, circuit_open: bool) {
        self.record(Notice::Switched {
            model,
            cause,
            circuit_open,
        });
    }

    /// Records a switch to the key at `index` of the route's pool.
    pub fn switched_key(&self, index: usize, cause: FailureKind) {
        let key = index + 1;
        self.record(Notice::SwitchedKey { key, cause });
    }

    /// Records that the route with `model` was started beside a slow one.
    pub fn hedged(&self, model: Option<String>) {
        self.record(Notice::Hedged { model });
    }

    /// Records that the route with `model` cannot serve the call.
    pub fn passed_over(&self, model: Option<String>, reason: String) {
        self.record(Notice::PassedOver { model, reason });
    }

    /// Records the `fields` that a translation left out.
    pub fn dropped(&self, fields: Vec<String>) {
        self.record(Notice::Dropped { fields });
    }

    /// Records a seam after `offset` bytes of text.
    pub fn resumed(&self, method: ResumeMethod, offset: usize, proven: bool) {
        self.record(Notice::Resumed {
            method,
            offset,
            proven,
        });
    }

    /// Shows observers part of a held tool call.
    pub fn provisional(&self, delta: Delta) {
        self.tell(&Notice::Provisional { delta });
    }

    /// Reports that a call to the tool `name` was not checked against its schema.
    pub fn tool_unchecked(&self, name: String) {
        self.record(Notice::ToolUnchecked { name });
    }

    /// Records that a held tool call is gone.
    pub fn tool_call_dropped(&self, index: usize, name: String) {
        self.record(Notice::ToolCallDropped { index, name });
    }

    /// Puts `notice` in the report, and tells the observers and the log.
    pub fn record(&self, notice: Notice) {
        self.report().notices.push(notice.clone());
        telemetry::notice(&self.0.span, &notice);
        self.tell(&notice);
    }

    /// Never called with a lock held: an observer may read the report.
    pub(super) fn tell(&self, notice: &Notice) {
        // The panic may be an observer's, and a second one would abort the process.
        if std::thread::panicking() {
            return;
        }
        self.0
            .observers
            .iter()
            .for_each(|observer| observer(notice));
    }

    pub(super) fn spent(&self) -> MutexGuard<'_, Spent> {
        lock(&self.0.spent)
    }

    pub(super) fn report(&self) -> MutexGuard<'_, Report> {
        lock(&self.0.handle.report)
    }
}

crate::opaque_debug!(CallState);
