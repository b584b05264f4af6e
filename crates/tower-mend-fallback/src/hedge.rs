//! Starting the next route beside one that is slow to give its first content.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_mend_core::api::{EventBody, Failure, FailureKind, Purpose};
use tower_mend_core::call::later;
use tower_mend_core::request::{Affinity, Outgoing};
use tower_mend_core::service::{BoxFuture, Next, Reply};
use tower_mend_core::stream::IdleTimer;
use tower_mend_wire::event::{HeldEvents, Marks};

use crate::chain::Reach;
use crate::circuit::Admission;
use crate::lease::Lease;
use crate::leave::{is_resendable, note, report_passed_over};
use crate::plan::Move;
use crate::routes::CallRoutes;

/// A response that opens with more than this wins as it is, so that keep-alives cannot pile up.
const MOST_OPENING_BYTES: usize = 1024 * 1024;

/// How long a route may be silent before it is hedged, if this request may be.
pub(crate) fn delay(routes: &CallRoutes, request: &Outgoing) -> Option<Duration> {
    let delay = routes.policy.hedge.filter(|_| routes.chain.len() > 1)?;
    let directives = &request.directives;
    let is_free = directives.purpose == Purpose::Answer && directives.affinity == Affinity::None;
    let has_side_effects = request.dialect()?.format().features(request).side_effects;
    (is_free && !has_side_effects).then_some(delay)
}

/// Gives the first route with content, or else the last one to fail. The others are closed.
pub(crate) async fn race(
    first: Arc<Lease>,
    delay: Duration,
    request: &Outgoing,
    next: &Next,
) -> (Reply, Arc<Lease>) {
    let mut race = Race {
        first: first.clone(),
        runners: Vec::new(),
        timer: IdleTimer::default(),
        delay,
        request,
        next,
    };
    race.start(first);
    poll_fn(|cx| race.poll(cx)).await
}

struct Race<'a> {
    first: Arc<Lease>,
    /// Oldest first, and never empty.
    runners: Vec<Runner<'a>>,
    timer: IdleTimer,
    delay: Duration,
    request: &'a Outgoing,
    next: &'a Next,
}

struct Runner<'a> {
    lease: Arc<Lease>,
    reply: BoxFuture<'a, Reply>,
}

impl Race<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(Reply, Arc<Lease>)> {
        let mut index = 0;
        while index < self.runners.len() || self.hedge_if_due(cx) {
            let lease = self.runners[index].lease.clone();
            match self.runners[index].reply.as_mut().poll(cx) {
                Poll::Ready(Err(failure)) if self.goes_on_without(&lease, &failure) => {
                    self.runners.remove(index);
                    if note(&lease, &failure) {
                        report_passed_over(&lease, &failure);
                    }
                    if let Some(newest) = self.runners.last() {
                        newest.lease.state().is_hedged = false;
                    }
                }
                Poll::Ready(reply) => {
                    self.keep_only(index);
                    return Poll::Ready((reply, lease));
                }
                // A layer beneath may be holding the content back, but the race is won.
                Poll::Pending if lease.state().has_content => {
                    self.keep_only(index);
                    return Poll::Pending;
                }
                Poll::Pending => index += 1,
            }
        }
        Poll::Pending
    }

    fn start(&mut self, lease: Arc<Lease>) {
        let (sender, request, next) = (lease.clone(), self.request, self.next);
        let reply = Box::pin(async move {
            let mut response = sender.send(request, next).await?;
            await_content(response.body_mut()).await?;
            Ok(response)
        });
        self.runners.push(Runner { lease, reply });
    }

    /// Starts another route if the newest has been silent long enough, and says whether it did.
    fn hedge_if_due(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(newest) = self.runners.last().map(|runner| runner.lease.clone()) else {
            return false;
        };
        let since = newest.state().silent_since;
        let is_due =
            since.is_some_and(|since| self.timer.poll(later(since, self.delay), cx).is_ready());
        let (routes, call) = (&newest.routes, &newest.call);
        if !is_due || call.requests_left() == 0 {
            return false;
        }
        let running = Vec::from_iter(self.runners.iter().map(|runner| runner.lease.target.route));
        let from = self.first.target.route;
        let Some(target) = routes.plan(call, |planner| planner.hedge(from, &running)) else {
            return false;
        };
        newest.state().is_hedged = true;
        call.hedged(routes.chain.owned_model(target.route));
        self.start(Lease::new(routes, self.request, target, Admission::Use));
        true
    }

    /// A hedge is there for slowness, so it does not hide what is wrong with the call itself.
    fn goes_on_without(&self, lease: &Arc<Lease>, failure: &Failure) -> bool {
        let is_decisive = Arc::ptr_eq(lease, &self.first) && !failure.kind().is_transient();
        self.runners.len() > 1 && is_resendable(failure) && !is_decisive
    }

    fn keep_only(&mut self, index: usize) {
        let winner = self.runners.swap_remove(index);
        for loser in self.runners.drain(..) {
            loser.lease.exit(FailureKind::Stalled, Reach::Any, true);
        }
        let step = Move::at_once(winner.lease.target, FailureKind::Stalled);
        winner.lease.routes.switch(&step, &winner.lease.call);
        self.runners.push(winner);
    }
}

/// Reads `body` as far as its first content, and puts back what was read.
async fn await_content(body: &mut EventBody) -> Result<(), Failure> {
    let mut held = HeldEvents::default();
    while let Some(event) = body.next_event().await {
        let event = event?;
        let is_content = event
            .marks()
            .intersects(Marks::CONTENT | Marks::LAST | Marks::WHOLE);
        held.push(event, usize::MAX)?;
        if is_content || held.wire_bytes() > MOST_OPENING_BYTES {
            break;
        }
    }
    body.put_back(held.take());
    Ok(())
}
