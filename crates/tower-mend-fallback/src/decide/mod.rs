//! Where a call goes next. This is the only place that decides it, and it changes nothing.
//!
//! A call may use its first route, and any later one that the failures so far lead to. Of those it
//! takes the earliest that is ready. When all have had their turn, it backs off and starts a new
//! round.

#[cfg(test)]
mod tests;

use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;
use tower_mend_core::api::FailureKind;
use tower_mend_core::request::{FAILOVER_TIME, KindSet, Patience, RouteTerms};

use crate::candidate::{Candidate, Status, refuses_key};
use crate::circuit::CircuitState;
use crate::cooldown::backlog;

/// Everything that the decision depends on.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    /// In the order of their routes, and never empty.
    pub(crate) candidates: &'a [Candidate],
    /// The candidate that the call is at, once it has been anywhere.
    pub(crate) at: Option<usize>,
    /// The kinds that the user has added to the table.
    pub(crate) added: KindSet,
    /// False for a request in no known dialect, whose `model` could be an embedding model.
    pub(crate) is_for_answer: bool,
    /// The longest wait that the call can still afford.
    pub(crate) longest_wait: Duration,
    pub(crate) now: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// A request has come down: the call's first, or a continuation.
    Request,
    /// The same, but it is written for the server that the call is at.
    BoundRequest,
    /// The request has failed, and the candidates' histories show how.
    Failure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decision {
    Send(Step),
    /// Wait as before a retry, mark what was `Tried` as `Due`, and decide again.
    NewRound,
    Fail,
}

/// Where to send, after how long, and how much of the call that route is worth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Step {
    pub(crate) to: usize,
    pub(crate) wait: Duration,
    pub(crate) terms: RouteTerms,
}

/// How good a candidate is at this moment, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// Nothing speaks against it.
    Untried,
    /// It has failed other calls, or this one in an earlier round.
    Doubtful,
    /// Its key met a rate limit, which has run out.
    KeyIsDue,
    /// It has had its turn in this round.
    NextRound,
    /// A delay hint is still running.
    Waiting,
}

pub(crate) fn decide(situation: &Situation<'_>, occasion: Occasion) -> Decision {
    let Situation { candidates, at, .. } = *situation;
    let current = at.map(|at| &candidates[at]);
    let is_allowed = |candidate: &Candidate| match (occasion, current) {
        (Occasion::BoundRequest, Some(current)) => candidate.member == current.member,
        // What was wrong with the request or its answer is no reason to go back.
        (Occasion::Failure, Some(current)) => match current.history {
            Some(history) if history.status == Status::Spent && is_decisive(history.cause) => {
                candidate.rank > current.rank
                    && current.leads_to(candidate, history.cause, situation.added)
            }
            _ => true,
        },
        _ => true,
    };
    let options = situation.options(None);
    let best = situation.best(options.filter(|(index, _)| is_allowed(&candidates[*index])));
    match (best, occasion) {
        (Some((_, Standing::NextRound)), _) => Decision::NewRound,
        (Some((to, _)), _) => Decision::Send(situation.step(to)),
        (None, Occasion::Failure) => match situation.unasked() {
            Some(to) => Decision::Send(situation.step_now(to)),
            None => Decision::Fail,
        },
        // Only other calls' experience speaks against every key, so the provider gets to say.
        (None, _) => Decision::Send(situation.step_now(at.unwrap_or(0))),
    }
}

/// Whether the rest of an answer should come from another route, now that the stream from `at` has
/// broken with `kind`, for the `cuts`th time in this call.
pub(crate) fn leaves_after_cut(
    situation: &Situation<'_>,
    at: usize,
    kind: FailureKind,
    cuts: u32,
) -> bool {
    match situation.step(at).terms.patience(kind) {
        Patience::Once => true,
        Patience::Until(_) => cuts >= 2,
        Patience::Tries => cuts >= 3,
        Patience::Unlimited => false,
    }
}

/// The route to start beside the slow one at `from`, apart from the members that are `running`.
pub(crate) fn hedge(situation: &Situation<'_>, from: usize, running: &[usize]) -> Option<Step> {
    let options = situation.options(Some((from, FailureKind::Stalled)));
    let idle = options.filter(|(index, standing)| {
        *standing == Standing::Untried && !running.contains(&situation.candidates[*index].member)
    });
    situation.best(idle).map(|(to, _)| situation.step(to))
}

fn is_decisive(kind: FailureKind) -> bool {
    !kind.is_transient() && !refuses_key(kind)
}

impl Situation<'_> {
    /// The candidates that the call may go to. With `supposed`, those that it could go to after
    /// that candidate had failed in that way.
    fn options(
        &self,
        supposed: Option<(usize, FailureKind)>,
    ) -> impl Iterator<Item = (usize, Standing)> {
        let supposed = supposed.map(|(index, kind)| (&self.candidates[index], kind));
        let supposed_for = move |candidate: &Candidate| {
            let (failed, kind) = supposed?;
            failed.shares_failure_with(candidate, kind).then_some(kind)
        };
        let current = supposed.map(|(failed, _)| failed);
        let current = current.or(self.at.map(|at| &self.candidates[at]));
        // A later route opens when nothing on an earlier one is well, or rate limited for no longer
        // than the call can wait.
        let opens = move |route: &[Candidate], later: &Candidate| {
            let leads = |from: &Candidate| {
                let is_allowed = self.is_for_answer || from.has_other_account_at(later);
                let leads = |kind| is_allowed && from.leads_to(later, kind, self.added);
                supposed_for(from).map_or_else(|| from.causes(self.now).any(leads), leads)
            };
            let is_lost =
                |from: &Candidate| from.wait(self.now).is_none_or(|it| it > self.longest_wait);
            route.iter().any(leads) && route.iter().all(|from| leads(from) || is_lost(from))
        };
        let mut open = SmallVec::<[&[Candidate]; 4]>::new();
        let routes = self.candidates.chunk_by(|a, b| a.rank == b.rank);
        let reachable = routes.flat_map(move |route| {
            let is_open = route[0].rank == 0
                || current.is_some_and(|current| current.rank == route[0].rank)
                || (route.iter()).any(|later| open.iter().any(|earlier| opens(earlier, later)));
            open.extend(is_open.then_some(route));
            route.iter().map(move |candidate| (candidate, is_open))
        });
        let reachable = reachable.enumerate();
        reachable.filter_map(move |(index, (candidate, is_open))| {
            let is_option = is_open && supposed_for(candidate).is_none();
            Some((index, is_option.then(|| self.standing(candidate))??))
        })
    }

    fn standing(&self, candidate: &Candidate) -> Option<Standing> {
        let wait = candidate.wait(self.now)?;
        Some(match candidate.status() {
            _ if wait > self.longest_wait && !candidate.was_queued() => return None,
            Some(Status::Tried) if candidate.has_failed() => Standing::NextRound,
            _ if !wait.is_zero() => Standing::Waiting,
            Some(Status::Tried) => Standing::KeyIsDue,
            None if candidate.circuit.open_for().is_none() => Standing::Untried,
            _ => Standing::Doubtful,
        })
    }

    fn best(&self, options: impl Iterator<Item = (usize, Standing)>) -> Option<(usize, Standing)> {
        let current = self.at.map(|at| &self.candidates[at]);
        options.min_by_key(|&(index, standing)| {
            let candidate = &self.candidates[index];
            // A crowd that must wait spreads over the keys by the length of their queues.
            let turn = (standing == Standing::Waiting).then(|| {
                candidate.wait(self.now).unwrap_or_default() + backlog(candidate.waiting_calls)
            });
            // An answer goes on where it began, and a refused key is replaced for the same model.
            let distance = current.filter(|current| !current.has_failed());
            let distance = distance.map(|current| {
                let is_elsewhere = current.member != candidate.member;
                (current.model != candidate.model, is_elsewhere)
            });
            let member = candidate.load.preference(self.fewest_calls(candidate.rank));
            // Calls stay on one key, for the prompt cache: the one that was refused longest ago.
            let key = (candidate.cooldown).map(|last| (!last.is_worth_waiting, last.until));
            (standing, turn, distance, candidate.rank, member, key)
        })
    }

    /// The fewest open calls of any healthy member of the route.
    fn fewest_calls(&self, rank: usize) -> usize {
        let members = (self.candidates.iter())
            .filter(|member| member.rank == rank && member.causes(self.now).next().is_none());
        members
            .map(|member| member.load.open_calls)
            .min()
            .unwrap_or(0)
    }

    fn step(&self, to: usize) -> Step {
        let candidate = &self.candidates[to];
        // A `ClassifyLayer` that names the dialect makes it known only with the first request.
        let hopeful = Self {
            is_for_answer: self.is_for_answer || candidate.history.is_none(),
            ..*self
        };
        let mut terms = RouteTerms {
            tries_made: candidate.history.map_or(0, |history| history.tries),
            ..RouteTerms::default()
        };
        let mut wait = candidate.wait(self.now).unwrap_or_default();
        hopeful.set_outage_terms(to, self.now + wait, &mut terms);
        hopeful.set_rate_limit_terms(to, &mut terms);
        // A call that has chosen a key's queue waits in it, where it keeps its place and priority.
        if candidate.was_queued() && !terms.leave_on.contains(FailureKind::RateLimited) {
            wait = Duration::ZERO;
        }
        Step { to, wait, terms }
    }

    fn step_now(&self, to: usize) -> Step {
        Step {
            wait: Duration::ZERO,
            ..self.step(to)
        }
    }

    /// A key of the first route that the call has avoided because it refused other calls, if the
    /// call has met nothing since but routes that cannot serve it.
    fn unasked(&self) -> Option<usize> {
        let mut statuses = self.candidates.iter().filter_map(Candidate::status);
        let has_no_failure = statuses.all(|status| status == Status::PassedOver);
        let is_unasked = |it: &Candidate| it.rank == 0 && it.history.is_none();
        (self.candidates.iter().position(is_unasked)).filter(|_| has_no_failure)
    }

    fn set_outage_terms(&self, to: usize, start: Instant, terms: &mut RouteTerms) {
        let candidate = &self.candidates[to];
        let (mut has_any, mut has_peer, mut has_origin) = (false, false, false);
        let mut untried = 0;
        for (index, standing) in self.options(Some((to, FailureKind::Overloaded))) {
            let other = &self.candidates[index];
            has_any = true;
            if standing == Standing::Untried {
                untried += 1;
                has_peer |= other.rank == candidate.rank;
                has_origin |= other.origin != candidate.origin;
            }
        }
        let is_in_doubt = candidate.has_failed() || candidate.circuit != CircuitState::Closed;
        terms.outage = match () {
            () if !has_any => return,
            () if has_peer || is_in_doubt => Patience::Once,
            () if has_origin || untried == 0 => Patience::Until(start + FAILOVER_TIME),
            () => Patience::Tries,
        };
        if untried > 0 {
            terms.leave_on = self.added.without(FailureKind::RateLimited);
            terms.spare_requests = untried + 1;
        }
        terms.leave_on = terms.leave_on.with(FailureKind::Stalled);
    }

    fn set_rate_limit_terms(&self, to: usize, terms: &mut RouteTerms) {
        for (index, standing) in self.options(Some((to, FailureKind::RateLimited))) {
            let other = &self.candidates[index];
            // A call looks at every key's queue before it joins the shortest.
            let is_first_look = other.was_queued() && self.candidates[to].history.is_none();
            if standing == Standing::Untried || is_first_look {
                terms.leave_on = terms.leave_on.with(FailureKind::RateLimited);
            }
            // Each refusal by a key is a reason to look again at which key is due first.
            let is_down = other.has_failed() || other.circuit.open_for().is_some();
            terms.rate_limit = match terms.rate_limit {
                Patience::Unlimited | Patience::Tries if is_down => Patience::Tries,
                _ => Patience::Once,
            };
        }
    }
}
