//! What the scheduler learns from the requests that it has granted, and from other replicas.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind, Usage};
use tower_mend_core::replicas::Fact;
use tower_mend_wire::endpoint::rate_limits::Readings;

use super::{Demand, Grant, LATELY, Scheduler};
use crate::cost::Amounts;
use crate::pacer::Pacer;
use crate::pause::{Passage, Pause};
use crate::room::Sent;

/// The pause after a 429 that names none.
const ASSUMED_HINT: Duration = Duration::from_secs(1);

impl Scheduler {
    /// Takes in the head of a successful response. Gives what other replicas should hear.
    pub(crate) fn answered(
        &mut self,
        now: Instant,
        demand: &Demand,
        grant: &Grant,
        readings: &Readings,
    ) -> Option<Fact> {
        let sent = self.sent(demand, grant);
        self.room.answered(self.seconds(now), &sent, readings);
        self.suspects.passed(now, demand.request.body(), grant.at);
        self.last_success = Some(now);
        self.pause
            .take_if(|pause| pause.is_disproved_by(demand.candidate(), grant.at));
        matches!(grant.passage, Passage::Probe).then(|| {
            self.resume(now);
            Fact::Available
        })
    }

    /// Takes in a failure, which has `readings` if it came in place of a head. Gives what other
    /// replicas should hear.
    pub(crate) fn failed(
        &mut self,
        now: Instant,
        demand: &Demand,
        grant: &Grant,
        failure: &Failure,
        readings: Option<&Readings>,
    ) -> Option<Fact> {
        let kind = failure.kind();
        let hint = failure.retry_after().filter(|hint| !hint.is_zero());
        let is_limit = kind == FailureKind::RateLimited && failure.details().retryable;
        let (sent, time) = (self.sent(demand, grant), self.seconds(now));
        match readings {
            Some(readings) if is_limit => {
                let is_explained = self.room.refused(time, &sent, readings, hint);
                if is_explained {
                    return None;
                }
            }
            // Otherwise an outage's retries would use up the limit. If the provider has charged
            // for this one after all, its next reading shows that.
            Some(readings) => {
                self.room.refund(&sent);
                self.room.read(time, &sent, readings);
            }
            None => {}
        }
        // A guess does not overturn what the server has said.
        let assumes = is_limit && !matches!(grant.passage, Passage::Probe);
        let length = hint.or(assumes.then_some(ASSUMED_HINT));
        let length =
            length.filter(|_| kind.is_transient() && !failure.details().is_about_request)?;
        if self.suspects.refused(now, demand.request.body(), grant.at) {
            return None;
        }
        let request = demand.candidate();
        self.pause.take_if(|pause| pause.pacer.is_over(now));
        let pause = match &mut self.pause {
            Some(pause) => {
                pause.extend(now, kind, length, Some((request, &grant.passage)));
                pause
            }
            none => {
                let were_passing = self.last_success.is_some_and(|last| now < last + LATELY);
                none.insert(Pause::new(now, kind, length).after(request, were_passing))
            }
        };
        (!pause.is_in_doubt()).then_some(Fact::Unavailable(kind, length))
    }

    /// The request's response has ended, in any way.
    pub(crate) fn finished(&mut self, now: Instant, demand: &Demand, grant: &Grant, usage: &Usage) {
        self.open_streams -= 1;
        self.stream_seconds += ((now - grant.at).as_secs_f64() - self.stream_seconds) / 8.0;
        let sent = self.sent(demand, grant);
        self.room.settle(self.seconds(now), &sent, usage);
    }

    /// The request was granted, but will not be sent.
    pub(crate) fn unsent(&mut self, now: Instant, demand: &Demand, grant: &Grant) {
        self.room.refund(&self.sent(demand, grant));
        self.finished(now, demand, grant, &Usage::default());
    }

    /// Takes in what another replica has found out.
    pub(crate) fn hear(&mut self, now: Instant, fact: &Fact) {
        match (fact, &mut self.pause) {
            (&Fact::Unavailable(cause, left), Some(pause)) => pause.extend(now, cause, left, None),
            (&Fact::Unavailable(cause, left), none) => *none = Some(Pause::new(now, cause, left)),
            (Fact::Available, _) => self.resume(now),
        }
    }

    /// Counts what another replica spent at the time `at`.
    pub(crate) fn hear_spending(&mut self, at: Instant, amounts: &Amounts) {
        let before_epoch = self.epoch.saturating_duration_since(at).as_secs_f64();
        self.room.charge(self.seconds(at) - before_epoch, amounts);
    }

    /// Ends the pause. Calls that it has held back still leave at a pace.
    fn resume(&mut self, now: Instant) {
        match &mut self.pause {
            Some(pause) if !self.waiting.is_empty() => {
                pause.pacer = Pacer::paused(now, Duration::ZERO)
            }
            pause => *pause = None,
        }
    }

    fn sent<'a>(&self, demand: &'a Demand, grant: &Grant) -> Sent<'a> {
        Sent {
            at: self.seconds(grant.at),
            size: &demand.size,
            cost: grant.cost,
        }
    }
}
