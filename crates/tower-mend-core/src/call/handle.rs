use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use http::Response;

use super::state::Shared;
use super::{CallState, Limits, Notice, Report, lock};
use crate::failure::Failure;

pub(super) type Observer = Arc<dyn Fn(&Notice) + Send + Sync>;

/// A handle on one call: its own settings going in, and its report coming out.
///
/// Every response carries one. To watch a call live, or to read its report after cancelling it,
/// put a clone of your own in the request's extensions. A handle that goes into several requests
/// gives each its own allowance, and collects their attempts in one report.
#[derive(Clone, Default)]
pub struct Call {
    pub(super) report: Arc<Mutex<Report>>,
    pub(super) settings: Option<Arc<Settings>>,
    /// Set in the handle that a layer inside the stack finds in its request.
    pub(super) state: Weak<Shared>,
}

#[derive(Clone, Default)]
pub(super) struct Settings {
    pub(super) limits: Vec<Arc<dyn Fn(Limits) -> Limits + Send + Sync>>,
    pub(super) observers: Vec<Observer>,
    pub(super) seed: Option<u64>,
}

impl Call {
    /// A handle with the layer's settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The handle of the call that gave `response`.
    pub fn of<B>(response: &Response<B>) -> Option<&Self> {
        response.extensions().get()
    }

    /// Changes the layer's limits for this call.
    #[must_use]
    pub fn limits(mut self, change: impl Fn(Limits) -> Limits + Send + Sync + 'static) -> Self {
        self.settings_mut().limits.push(Arc::new(change));
        self
    }

    /// Tells `observer` of each step of this call as it happens. It must not block.
    #[must_use]
    pub fn observe(mut self, observer: impl Fn(&Notice) + Send + Sync + 'static) -> Self {
        self.settings_mut().observers.push(Arc::new(observer));
        self
    }

    /// Makes this call's jitter repeatable.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings_mut().seed = Some(seed);
        self
    }

    /// The report so far. It is final once the body has ended or been dropped.
    pub fn report(&self) -> Report {
        lock(&self.report).clone()
    }

    /// Waits `delay`, or the server's hint if that is longer, before a layer of your own sends its
    /// request again after `failure`. The wait counts towards the call's limits and is in its report.
    ///
    /// It gives `failure` back at once if the limits do not allow another try, or if the request may
    /// have had side effects. It needs the handle that a layer beneath [`CallLayer`](super::CallLayer)
    /// finds in its request's extensions.
    pub async fn wait(&self, delay: Duration, failure: Failure) -> Result<(), Failure> {
        let Some(call) = self.state.upgrade().map(CallState) else {
            let summary = "`Call::wait` needs the handle that a layer beneath `CallLayer` finds in \
                           its request";
            return Err(Failure::invalid(summary).with_source(failure));
        };
        if !failure.details().resendable {
            return Err(failure);
        }
        let waited = call.wait_to_retry(delay, &failure).await;
        waited.map_err(|reason| failure.given_up(reason))
    }

    fn settings_mut(&mut self) -> &mut Settings {
        Arc::make_mut(self.settings.get_or_insert_default())
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.report()).finish()
    }
}
