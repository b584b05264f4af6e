//! Starting the next route beside one that is slow to give its first content.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{EventBody, Failure, FailureKind, Purpose};
use tower_mend_core::call::{later, lock};
use tower_mend_core::request::{Affinity, Outgoing, Progress};
use tower_mend_core::service::{BoxFuture, Next, Reply};
use tower_mend_core::stream::IdleTimer;
use tower_mend_wire::event::{HeldEvents, Marks};

use crate::candidate::{Setback, Status};
use crate::decide;
use crate::dispatch::is_resendable;
use crate::route::Ineligible;
use crate::routes::CallRoutes;
use crate::visit::Visit;

/// A response that opens with more than this wins as it is, so that keep-alives cannot pile up.
const MOST_OPENING_BYTES: usize = 1024 * 1024;

/// How long a route may be silent before it is hedged, if this request may be.
pub(crate) fn delay(routes: &CallRoutes, request: &Outgoing) -> Option<Duration> {
    let delay = (routes.settings.hedge).filter(|_| routes.chain.members.len() > 1)?;
    let directives = &request.directives;
    let is_free = directives.purpose == Purpose::Answer && directives.affinity == Affinity::None;
    let format = request.dialect()?.format();
    (is_free && !format.features(request).side_effects).then_some(delay)
}

/// Gives the first route with content, or else the last one to fail. The others are closed.
pub(crate) async fn race(
    routes: &Arc<CallRoutes>,
    first: Visit,
    delay: Duration,
    request: &Outgoing,
    next: &Next,
) -> (Visit, Reply) {
    let mut race = Race {
        routes,
        first: first.index,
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
    routes: &'a Arc<CallRoutes>,
    /// The candidate that the call was sent to before any hedge.
    first: usize,
    /// Oldest first, and never empty.
    runners: Vec<Runner<'a>>,
    timer: IdleTimer,
    delay: Duration,
    request: &'a Outgoing,
    next: &'a Next,
}

struct Runner<'a> {
    reply: BoxFuture<'a, Result<Reply, Ineligible>>,
    visit: Visit,
    progress: Arc<Mutex<Progress>>,
}

impl Race<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(Visit, Reply)> {
        let mut index = 0;
        while index < self.runners.len() || self.hedge_if_due(cx) {
            let runner = &mut self.runners[index];
            let Poll::Ready(sent) = runner.reply.as_mut().poll(cx) else {
                // A layer beneath may be holding the content back, but the race is won.
                if lock(&runner.progress).has_content {
                    let winner = self.runners.remove(index);
                    self.close_all_but(&winner.visit);
                    self.runners.push(winner);
                    return Poll::Pending;
                }
                index += 1;
                continue;
            };
            let mut visit = self.runners.remove(index).visit;
            match visit.reply(sent) {
                Err(failure) if self.goes_on_without(&visit, &failure) => {
                    if visit.failed(&failure).status == Status::PassedOver {
                        visit.report_passed_over(&failure);
                    }
                }
                reply => {
                    self.close_all_but(&visit);
                    return Poll::Ready((visit, reply));
                }
            }
        }
        Poll::Pending
    }

    fn start(&mut self, visit: Visit) {
        let (mut request, progress) = (self.request.clone(), Arc::<Mutex<Progress>>::default());
        request.directives.progress = Some(progress.clone());
        let sent = visit.send(self.routes, request, self.next);
        let reply = Box::pin(async move {
            Ok(match sent.await? {
                Ok(mut response) => await_content(response.body_mut()).await.map(|()| response),
                failed => failed,
            })
        });
        self.runners.push(Runner {
            reply,
            visit,
            progress,
        });
    }

    /// Starts another route if the newest has been silent long enough, and says whether it did.
    fn hedge_if_due(&mut self, cx: &mut Context<'_>) -> bool {
        let (routes, call) = (self.routes, &self.request.call);
        let newest = self.runners.last();
        let since = newest.and_then(|runner| lock(&runner.progress).silent_since);
        let is_due =
            since.is_some_and(|since| self.timer.poll(later(since, self.delay), cx).is_ready());
        if !is_due || call.requests_left() == 0 {
            return false;
        }
        let running = self.runners.iter();
        let running = Vec::from_iter(running.map(|runner| runner.visit.member));
        let Some(step) = routes.ask(call, |now| decide::hedge(now, self.first, &running)) else {
            return false;
        };
        let visit = Visit::begin(routes, call, step);
        call.hedged(routes.chain.owned_model(visit.member));
        self.start(visit);
        true
    }

    /// A hedge is there for slowness, so it does not hide what is wrong with the call itself.
    fn goes_on_without(&self, visit: &Visit, failure: &Failure) -> bool {
        let is_decisive = visit.index == self.first && !failure.kind().is_transient();
        !self.runners.is_empty() && is_resendable(failure) && !is_decisive
    }

    fn close_all_but(&mut self, winner: &Visit) {
        for mut loser in self.runners.drain(..) {
            // Slowness is no evidence, but a failure that was being retried is.
            let failure = lock(&loser.progress).failure.take();
            failure.inspect(|failure| loser.visit.tell_other_calls(failure));
            let due = lock(&loser.progress).hint_ends.unwrap_or_else(Instant::now);
            let history = Setback::new(FailureKind::Stalled, Status::Due, due);
            self.routes.position().record(loser.visit.index, history);
        }
        self.routes.arrive(winner.index, &winner.call);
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
