//! The room that is left under all the limits of one key.

use std::collections::VecDeque;
use std::time::Duration;

use tower_mend_core::api::Usage;
use tower_mend_core::request::StatedLimits;
use tower_mend_wire::endpoint::rate_limits::{Readings, RequestSize};

use crate::cost::{Amounts, Estimator, INPUT, OUTPUT, REQUESTS, TOKENS};
use crate::meter::{Meter, RoomWait};
use crate::queue::Flow;
use crate::reserve::RecentUse;

/// How many seconds it can take for other replicas to hear of a call.
const REPLICA_LAG: f64 = 0.5;
/// A reading that has less than this many times a refused request's estimate explains the refusal.
const ESTIMATE_ERROR: f64 = 1.5;
/// A limit by the minute accounts for no longer hint than this.
const LONGEST_METERED_HINT: Duration = Duration::from_secs(62);

/// Times are seconds since the key was first used.
#[derive(Default)]
pub(crate) struct Room {
    /// The limits that the provider reports, for each resource.
    learnt: [Meter; 4],
    /// The limits that the user has stated, for requests and for tokens.
    stated: [Meter; 2],
    estimator: Estimator,
    history: RecentUse,
    /// How many other replicas are running.
    pub(crate) peers: usize,
    /// What this replica has spent that the others may not have heard of yet.
    unheard: VecDeque<(f64, Amounts)>,
}

/// A request that has been sent.
pub(crate) struct Sent<'a> {
    pub(crate) at: f64,
    pub(crate) size: &'a RequestSize,
    pub(crate) cost: Amounts,
}

impl Room {
    pub(crate) fn set_stated(&mut self, stated: &StatedLimits) {
        let at_least_one = |limit: u32| f64::from(limit.max(1));
        self.stated[REQUESTS].limit = stated.requests_per_minute.map(at_least_one);
        self.stated[TOKENS].limit = stated.tokens_per_minute.map(at_least_one);
    }

    pub(crate) fn cost(&self, size: &RequestSize) -> Amounts {
        let mut cost = self.estimator.cost(size);
        // A provider either refuses such a request, or does not charge its output limit up front.
        if (self.learnt[TOKENS].limit).is_some_and(|limit| cost[TOKENS] > limit) {
            cost[TOKENS] = cost[INPUT].min(cost[TOKENS]);
        }
        cost
    }

    pub(crate) fn is_limited(&self) -> bool {
        let mut meters = self.learnt.iter().chain(&self.stated);
        meters.any(|meter| meter.limit.is_some())
    }

    /// The largest share of any limit that `amounts` make up.
    pub(crate) fn share(&self, amounts: &Amounts) -> f64 {
        let shares = (self.in_force()).map(|(resource, _, limit)| amounts[resource] / limit);
        shares.fold(0.0, f64::max)
    }

    /// The largest share of any limit that `flow` has lately taken.
    pub(crate) fn share_taken(&self, now: f64, flow: Flow) -> f64 {
        self.share(&self.history.taken(now, |other, _| other == flow))
    }

    /// How long a call of `flow` has to wait for all the limits.
    pub(crate) fn wait(&self, now: f64, flow: Flow, cost: &Amounts) -> RoomWait {
        let mut longest = RoomWait::default();
        let claims = self.history.claims(now, flow);
        for (resource, meter, limit) in self.in_force() {
            // A cost beyond a limit can never fit. The provider judges it, unless the limit is the
            // user's.
            let cost = match cost[resource] > limit {
                true if std::ptr::eq(meter, &self.learnt[resource]) => 0.0,
                _ => cost[resource].min(limit),
            };
            let reserve = claims.reserve(resource, limit, meter.is_window());
            let wait = meter.wait(now, cost, reserve);
            longest.for_room = longest.for_room.max(wait.for_room);
            longest.for_reserve = longest.for_reserve.max(wait.for_reserve);

            // Each other replica may be sending just as much at this moment.
            let others = self.peers as f64 * (self.unheard(now, resource) + cost);
            if others > 0.0 {
                let wait = meter.wait(now, (cost + others).min(limit), reserve);
                let wait = wait.for_room.max(wait.for_reserve).min(REPLICA_LAG / 2.0);
                longest.for_reserve = longest.for_reserve.max(wait);
            }
        }
        longest
    }

    /// Whether only our own estimate says that `cost` does not fit, and not the user or a refusal.
    pub(crate) fn is_lack_estimated(&self, now: f64, cost: &Amounts) -> bool {
        let fits = |(meter, cost): (&Meter, &f64)| {
            let cost = cost.min(meter.limit.unwrap_or(0.0));
            meter.wait(now, cost, 0.0).for_room == 0.0
        };
        let was_refused = |(meter, cost): (&Meter, &f64)| meter.has_refused(now, *cost);
        let mut stated = (0..).zip(self.stated.iter().zip(cost));
        stated.all(|(resource, limit)| self.is_superseded(resource) || fits(limit))
            && !self.learnt.iter().zip(cost).any(was_refused)
    }

    /// Whether a request fits the stated limits, and no recent 429 vouches for the provider's.
    pub(crate) fn is_lack_unproven(&self, now: f64, size: &RequestSize) -> bool {
        let mut stated = self.stated.iter().zip(self.cost(size));
        stated.all(|(meter, cost)| meter.wait(now, cost, 0.0).for_room == 0.0)
            && !self.learnt.iter().any(|meter| meter.is_confirmed(now))
    }

    /// Whether any flow that `flow` leaves room for has lately made a call.
    pub(crate) fn has_other_claims(&self, now: f64, flow: Flow) -> bool {
        // This is what is left of one request after about a minute.
        self.history.claims(now, flow).by_others[REQUESTS] > 1.0 / 3.0
    }

    /// Charges a call of this replica.
    pub(crate) fn spend(&mut self, now: f64, flow: Flow, cost: &Amounts) {
        // Output is charged as it is made, so for now it is only promised.
        self.learnt[OUTPUT].promise(cost[OUTPUT]);
        self.charge(now, &at_once(cost));
        if !self.is_limited() {
            return;
        }
        self.history.add(now, flow, cost);
        if self.peers > 0 {
            self.note_unheard(now, cost);
        }
    }

    /// Counts `amounts`, whichever replica has spent them. They count even while no limit is known,
    /// because one that becomes known has to be set against what is under way.
    pub(crate) fn charge(&mut self, at: f64, amounts: &Amounts) {
        let learnt = self.learnt.iter_mut().zip(amounts);
        for (meter, amount) in learnt.chain(self.stated.iter_mut().zip(amounts)) {
            meter.spend(at, *amount);
        }
    }

    /// Takes in the headers of a successful response.
    pub(crate) fn answered(&mut self, now: f64, sent: &Sent<'_>, readings: &Readings) {
        if let Some(tokens) = &readings[TOKENS] {
            self.estimator.read(sent.size, tokens, false);
        }
        self.read(now, sent, readings);
    }

    /// Takes in a 429, and says whether a limit that its headers show accounts for it.
    pub(crate) fn refused(
        &mut self,
        now: f64,
        sent: &Sent<'_>,
        readings: &Readings,
        hint: Option<Duration>,
    ) -> bool {
        self.refund(sent);
        if let Some(tokens) = &readings[TOKENS] {
            self.estimator.read(sent.size, tokens, true);
        }
        let is_by_the_minute = hint.is_none_or(|hint| hint <= LONGEST_METERED_HINT);
        let hint = hint.filter(|_| is_by_the_minute).map(|it| it.as_secs_f64());
        let mut is_explained = false;
        let limits = self.learnt.iter_mut().zip(readings);
        for ((meter, reading), cost) in limits.zip(self.estimator.cost(sent.size)) {
            let Some(reading) = reading else { continue };
            if reading.remaining <= cost * ESTIMATE_ERROR + reading.rounding
                && cost <= reading.limit
            {
                meter.refused(now, sent.at, cost, hint);
                is_explained = true;
            }
        }
        self.read(now, sent, readings);
        // A limit that is not by the minute has no meter to hold calls back.
        let is_metered =
            |(meter, reading): (&Meter, &Option<_>)| reading.is_none() || meter.limit.is_some();
        is_explained && is_by_the_minute && self.learnt.iter().zip(readings).all(is_metered)
    }

    /// Takes back the charge for a request that was never answered.
    pub(crate) fn refund(&mut self, sent: &Sent<'_>) {
        let learnt = self.learnt[..OUTPUT].iter_mut().zip(sent.cost);
        for (meter, cost) in learnt.chain(self.stated.iter_mut().zip(sent.cost)) {
            meter.adjust(sent.at, -cost);
        }
    }

    /// Replaces a call's estimate with what it was charged, if its usage says.
    pub(crate) fn settle(&mut self, now: f64, sent: &Sent<'_>, usage: &Usage) {
        let output = usage.output_tokens.unwrap_or(0) as f64;
        self.learnt[OUTPUT].fulfil(now, sent.at, sent.cost[OUTPUT], output);
        let seconds = now - sent.at;
        if let Some(tokens) = self.estimator.settle(sent.size, usage, seconds) {
            self.stated[TOKENS].adjust(sent.at, tokens - sent.cost[TOKENS]);
        }
    }

    /// Takes in the headers of any response.
    pub(crate) fn read(&mut self, now: f64, sent: &Sent<'_>, readings: &Readings) {
        let limits = self.learnt.iter_mut().zip(readings);
        for ((meter, reading), cost) in limits.zip(at_once(&sent.cost)) {
            meter.answered(now, sent.at, cost, reading.as_ref());
        }
    }

    /// Each limit that holds calls back, with its resource.
    fn in_force(&self) -> impl Iterator<Item = (usize, &Meter, f64)> {
        let stated = self.stated.iter().enumerate();
        let stated = stated.filter(|(resource, _)| !self.is_superseded(*resource));
        let meters = self.learnt.iter().enumerate().chain(stated);
        meters.filter_map(|(resource, meter)| Some((resource, meter, meter.limit?)))
    }

    /// Whether the provider reports a limit that is no higher than the stated one. Its readings are
    /// then the better guide.
    fn is_superseded(&self, resource: usize) -> bool {
        let stated = self.stated[resource].limit.unwrap_or(f64::INFINITY);
        let is_lower = |resource: usize| self.learnt[resource].limit.is_some_and(|l| l <= stated);
        is_lower(resource) || (resource == TOKENS && is_lower(INPUT))
    }

    fn unheard(&self, now: f64, resource: usize) -> f64 {
        let recent = self.unheard.iter().filter(|(at, _)| now < at + REPLICA_LAG);
        recent.map(|(_, amounts)| amounts[resource]).sum()
    }

    fn note_unheard(&mut self, now: f64, cost: &Amounts) {
        self.unheard.retain(|(at, _)| now < at + REPLICA_LAG);
        match self.unheard.back_mut() {
            Some((at, sum)) if now < *at + REPLICA_LAG / 10.0 => {
                sum.iter_mut()
                    .zip(cost)
                    .for_each(|(sum, cost)| *sum += cost);
            }
            _ => self.unheard.push_back((now, *cost)),
        }
    }
}

/// The part of `cost` that is charged when its request is sent: all but the output.
fn at_once(cost: &Amounts) -> Amounts {
    [cost[REQUESTS], cost[TOKENS], cost[INPUT], 0.0]
}
