//! Never worse than without us: a call fails, or starts late, only for a reason that shows.

use std::time::Duration;

use tests::strict::Message;
use tower_mend::{FailureKind, Notice, Outcome, Purpose, WaitReason};
use tower_mend_test::Manner;

use super::sdk::SDK_TRIES;
use super::{Case, Checked};
use crate::script::Says;
use crate::seen::End;
use crate::settings::{AMPLE_PERMITS, FOREIGN, FOREIGN_KEY, HOMES, POOL};
use crate::stack::Lockout;
use crate::upstream::Exchange;
use crate::wire::names_stored;

/// The faults that say at once that a server is down, and that the official SDKs retry.
const OUTAGES: &[&str] = &["overload", "500", "refused"];
/// No backoff here is longer.
const LONGEST_DELAY: Duration = Duration::from_secs(60);

impl Case<'_> {
    pub(super) fn never_worse(&self, message: Option<&Message>) -> Checked {
        let (seen, settings) = (self.seen, self.settings);
        if let Some(first) = self.exchanges.first() {
            let delay = first.sent - seen.began;
            let is_free = self.has_its_key_to_itself() && settings.permits == AMPLE_PERMITS;
            ensure!(delay.is_zero() || !is_free, "it was sent after {delay:?}");
        }
        if matches!(seen.end, End::Left) || self.filled_a_buffer() {
            return Ok(());
        }
        if message.is_some_and(Message::hit_limit) {
            return self.could_not_go_on();
        }
        ensure!(
            message.is_some() || !self.was_healthy(),
            "a healthy call failed"
        );
        let Outcome::Failed(kind) = seen.report.outcome else {
            return Ok(());
        };
        let is_late = settings
            .deadline
            .is_some_and(|it| kind == FailureKind::LimitExceeded || seen.took >= it);
        // A stream keeps up to three requests back for continuations, but none of its first three.
        let allowed = settings.requests as usize;
        let kept_back = usize::from(self.question.streams) * settings.continuations.min(3) as usize;
        let usable = allowed
            .saturating_sub(kept_back)
            .max(SDK_TRIES.min(allowed));
        if is_late || seen.report.attempts.len() >= usable {
            return Ok(());
        }
        let Some(last) = self.exchanges.iter().max_by_key(|it| it.closed) else {
            return self.could_not_be_sent(kind);
        };
        let told = seen.failure().map_or(&seen.body[..], |it| it.body());
        let is_told = |words: &&str| String::from_utf8_lossy(told).contains(words);
        ensure!(
            !["for this model", "with this model", "not found"]
                .iter()
                .any(is_told),
            "it failed of a refusal that the caller did not cause"
        );
        // Promise 4 comes first: what may have had side effects is not sent again.
        let ran_tool = |it: &Exchange| it.has_any(&["mcp_tool_use", "mcp_call"]);
        if self.question.background || self.exchanges.iter().any(ran_tool) {
            return Ok(());
        }
        // Only Backoff holds a response back, and only until it has content.
        let has_nothing = settings.retries && !self.exchanges.iter().any(|it| self.had_content(it));
        let is_outage = kind.is_transient() && kind != FailureKind::RateLimited;
        // A prefill is written for one server, so each move with one takes another continuation.
        let rounds = seen.count(|it| {
            matches!(
                it,
                Notice::Sending {
                    purpose: Purpose::Continuation,
                    ..
                }
            )
        });
        let may_move =
            !settings.prefills || rounds == 0 || rounds < settings.continuations as usize;
        // A hedge's loser is closed as the winner's content comes, and is not what the call fails of.
        let is_winner = |it: &Exchange| self.had_content(it) && it.closed >= last.closed;
        let ends_in_outage =
            last.met(OUTAGES) && !(self.was_hedged() && self.exchanges.iter().any(is_winner));
        if is_outage && may_move && (has_nothing || ends_in_outage) {
            self.left_no_route_untried()?;
        }
        let is_all_down = self
            .exchanges
            .iter()
            .all(|it| it.met(OUTAGES) && it.plan.hint.is_none());
        let may_wait = seen.report.waited + LONGEST_DELAY < self.waiting();
        let may_retry = may_wait && !self.has_spent_the_budget() && !self.was_queued_in_vain();
        let is_early = seen.report.attempts.len() < SDK_TRIES.min(settings.tries as usize);
        ensure!(
            !(is_all_down && may_retry && is_early),
            "it gave up sooner than an SDK"
        );
        Ok(())
    }

    pub(super) fn had_content(&self, exchange: &Exchange) -> bool {
        let signs = ["delta", "content_block", "output_item", "candidates"];
        self.question.streams && exchange.has_any(&signs)
    }

    /// A relay passes on the provider's own error, which does not say why the call gave up.
    fn has_spent_the_budget(&self) -> bool {
        let says_so = (self.seen.failure()).is_none_or(|it| it.to_string().contains("budget"));
        self.settings.has_budget && says_so
    }

    fn filled_a_buffer(&self) -> bool {
        let at_limit = Outcome::Failed(FailureKind::LimitExceeded);
        let mut outcomes = self.seen.report.attempts.iter().map(|it| it.outcome);
        self.settings.has_small_buffers
            && (self.seen.report.outcome == at_limit || outcomes.any(|it| it == at_limit))
    }

    /// Whether the user's own rate limit had no room for the call's next request in time.
    fn was_queued_in_vain(&self) -> bool {
        let is_queued = |it: &Notice| {
            matches!(
                it,
                Notice::Waiting {
                    reason: WaitReason::Queue,
                    ..
                }
            )
        };
        self.settings.has_stated_limit
            && (self.seen.report.outcome == Outcome::Failed(FailureKind::RateLimited)
                || self.seen.count(is_queued) > 0)
    }

    pub(super) fn is_about_its_key(&self, lockout: &Lockout) -> bool {
        let own = self.question.conversation.tenant.key;
        let key = lockout.key.as_deref();
        key.is_none_or(|key| key == own || key == FOREIGN_KEY || POOL.contains(&key))
    }

    /// Under `max_output`, a model that does as it is told gets to the end of its answer.
    fn could_not_go_on(&self) -> Checked {
        let (settings, script) = (self.settings, self.script);
        let obeys = |it: &Exchange| {
            let is_limited = matches!(it.plan.says, Says::UpTo(_));
            is_limited && it.plan.fault.is_none() && it.plan.manner == Manner::Obeys
        };
        // An obedient reply can still be ambiguous, among rows that are all alike.
        let has_misfit = self.seen.notices.contains(&Notice::SeamRejected);
        let is_free = self.has_its_key_to_itself() && settings.deadline.is_none() && !has_misfit;
        let has_room = settings.continuations > 0
            && self.exchanges.len() < SDK_TRIES.min(settings.requests as usize);
        let can_go_on = !(script.runs_out
            || script.runs_tools()
            || self.question.background
            || self.question.searches);
        ensure!(
            !(is_free && has_room && can_go_on && self.exchanges.iter().all(obeys)),
            "it stopped at the output limit"
        );
        Ok(())
    }

    fn could_not_be_sent(&self, kind: FailureKind) -> Checked {
        let conversation = &self.question.conversation;
        let has_reason = match kind {
            FailureKind::RateLimited | FailureKind::Overloaded => !self.has_its_key_to_itself(),
            FailureKind::ContextOverflow => self.settings.has_stated_limit,
            FailureKind::Stalled => self.settings.permits != AMPLE_PERMITS,
            FailureKind::InvalidRequest => {
                conversation.routed_in.is_some() && self.is_untranslatable()
            }
            _ => false,
        };
        ensure!(has_reason, "it failed as {kind} with nothing sent");
        Ok(())
    }

    fn left_no_route_untried(&self) -> Checked {
        let attempts = &self.seen.report.attempts;
        let is_tried = |(model, host): (&str, &str)| {
            let at_model = attempts
                .iter()
                .filter(|it| it.model.as_deref() == Some(model));
            let mut hosts = at_model.filter_map(|it| it.host.as_deref());
            hosts.any(|it| it == host || model == "backup")
        };
        let routes = self.settings.routes.iter().copied();
        let untried = Vec::from_iter(routes.filter(|it| !is_tried(*it) && self.could_serve(*it)));
        // The call may have turned to a route and found no room under the user's own rate limit.
        let visits = self.seen.notices.split(|it| {
            matches!(
                it,
                Notice::Switched {
                    circuit_open: false,
                    ..
                } | Notice::Hedged { .. }
            )
        });
        let is_in_vain = |visit: &&[Notice]| {
            let mut stay = visit
                .iter()
                .take_while(|it| !matches!(it, Notice::PassedOver { .. }));
            !stay.any(|it| matches!(it, Notice::Sending { .. }))
        };
        let in_vain = visits
            .filter(|it| self.settings.has_stated_limit && is_in_vain(it))
            .count();
        ensure!(untried.len() <= in_vain, "it never tried {untried:?}");
        Ok(())
    }

    fn could_serve(&self, (model, host): (&str, &str)) -> bool {
        let left_for = |kind| {
            self.seen
                .count(|it| matches!(it, Notice::Switched { cause, .. } if *cause == kind))
                > 0
        };
        let is_locked = |it: &Lockout| {
            it.host == host && it.until >= self.seen.began && self.is_about_its_key(it)
        };
        let is_home = HOMES.contains(&host);
        let is_replica = is_home && model == "primary";
        let is_translated =
            host == FOREIGN || (is_replica && self.question.conversation.routed_in.is_some());
        // Bad output rules out a whole pool. A pool with a limited member is waited for, and a
        // retry budget may forbid that wait.
        let has_pool = self.settings.routes.contains(&("primary", HOMES[1]));
        let is_ruled_out = self.lockouts.iter().any(is_locked)
            || (is_replica && left_for(FailureKind::InvalidOutput))
            || (has_pool && self.settings.has_budget && left_for(FailureKind::RateLimited))
            || (!is_home && self.requests.iter().any(names_stored))
            || (is_translated && self.is_untranslatable());
        !is_ruled_out
    }

    /// Whether the request has a tool that the provider runs.
    fn is_untranslatable(&self) -> bool {
        self.question.searches || self.question.conversation.has_provider_tools
    }
}
