//! The promises about what a call spends, tells and leaves behind.

use std::time::Duration;

use serde_json::Value;
use tests::strict::Message;
use tower_mend::{Failure, Notice, Outcome};

use super::{Case, Checked};
use crate::faults::FUSSY_LIMIT;
use crate::seen::End;
use crate::settings::{AMPLE_PERMITS, HOMES};
use crate::wire::{key, option, output_limit, route};

/// Tokio's timers round each wait up to this.
const TICK: Duration = Duration::from_millis(1);

impl Case<'_> {
    pub(super) fn bounded(&self) -> Checked {
        let (seen, settings, count) = (self.seen, self.settings, self.exchanges.len());
        ensure!(!matches!(seen.end, End::Hung), "the call never ended");
        ensure!(
            count <= settings.requests as usize,
            "{count} requests were sent"
        );
        let waited = seen
            .report
            .waited
            .max(self.time_between_requests().unwrap_or_default());
        ensure!(
            waited <= self.waiting() + self.rounding(),
            "it waited {waited:?}"
        );
        if let Some(deadline) = settings.deadline.filter(|_| self.caller.dawdle.is_zero()) {
            ensure!(seen.took <= deadline + TICK, "it took {:?}", seen.took);
        }
        let is_closed = self.exchanges.iter().all(|it| it.closed.is_some());
        ensure!(is_closed, "a connection is open");
        let sent: Vec<_> = self.exchanges.iter().zip(self.requests).collect();
        for (index, (earlier, request)) in sent.iter().enumerate() {
            for (later, next) in &sent[index + 1..] {
                let Some(closed) = earlier.closed.filter(|closed| *closed <= later.sent) else {
                    let is_hedge = self.was_hedged() && route(request) != route(next);
                    let is_harmless = !self.question.background && !self.asks_for_the_rest(next);
                    ensure!(is_hedge && is_harmless, "two requests were open at once");
                    continue;
                };
                // Gemini's hint is in the body, whose reading a time limit may have cut short.
                let is_whole = serde_json::from_slice::<Value>(&earlier.body()).is_ok();
                // A hedge's loser is dropped unread.
                let outcome = seen.report.attempts.get(index).map(|it| it.outcome);
                let has_lost = self.was_hedged() && outcome == Some(Outcome::Cancelled);
                let was_read = is_whole && request.rejection().is_none() && !has_lost;
                if let Some(hint) = earlier.plan.hint.filter(|_| was_read) {
                    let has_moved = (route(request), key(request)) != (route(next), key(next));
                    let gap = later.sent - closed;
                    ensure!(has_moved || gap >= hint, "a hint of {hint:?} got {gap:?}");
                }
            }
        }
        Ok(())
    }

    pub(super) fn hedged_only_when_slow(&self) -> Checked {
        let delay = self.settings.hedge.unwrap_or_default();
        ensure!(
            !self.was_hedged() || self.seen.took >= delay,
            "a call was hedged too soon"
        );
        // An attempt's silence includes its wait for a permit, which the wire does not show.
        if let ([first, second, ..], AMPLE_PERMITS) = (self.exchanges, self.settings.permits) {
            let overlaps = first.closed.is_none_or(|closed| closed > second.sent);
            ensure!(
                !overlaps || second.sent - first.sent >= delay,
                "a hedge came too soon"
            );
        }
        Ok(())
    }

    pub(super) fn was_hedged(&self) -> bool {
        let mut notices = self.seen.notices.iter();
        self.settings.hedge.is_some() && notices.any(|n| matches!(n, Notice::Hedged { .. }))
    }

    pub(super) fn nothing_hidden(&self, message: Option<&Message>) -> Checked {
        let (seen, report) = (self.seen, &self.seen.report);
        let agrees = match (&seen.end, report.outcome) {
            (End::Left, outcome) => outcome != Outcome::Pending,
            (_, Outcome::Completed) => self.succeeded(),
            (_, Outcome::Failed(kind)) => {
                // A failure that is replayed leaves its report with the call that had it.
                let has_report = |it: &Failure| it.report() == report || seen.reading.returns > 0;
                !self.succeeded()
                    && (seen.failure()).is_none_or(|f| f.kind() == kind && has_report(f))
            }
            _ => false,
        };
        ensure!(agrees, "the report says {:?}", report.outcome);
        // An attempt begins as it queues for a permit, so one may end without having been sent.
        let (attempts, is_queued) = (
            report.attempts.len(),
            self.settings.permits != AMPLE_PERMITS,
        );
        ensure!(
            is_queued || attempts == self.exchanges.len(),
            "the report has {attempts} attempts"
        );
        ensure!(
            report
                .attempts
                .iter()
                .all(|attempt| attempt.outcome != Outcome::Pending),
            "an attempt never ended"
        );
        let mut reported = Vec::from_iter(&report.attempts);
        for request in self.requests {
            let place = reported.iter().position(|attempt| {
                let names_model =
                    request.model().is_empty() || attempt.model.as_deref() == Some(request.model());
                names_model && attempt.host.as_deref() == request.uri().host()
            });
            let place = place.ok_or_else(|| format!("{request:?} is not in the report"))?;
            // The runners of a hedge may get their permits in another order than they asked.
            let first = if self.was_hedged() { place } else { 0 };
            reported.drain(first..=place);
        }

        let count = |is: fn(&Notice) -> bool| seen.count(is);
        let is_live_only = |notice: &&Notice| {
            matches!(
                notice,
                Notice::Sending { .. } | Notice::Provisional { .. } | Notice::Finished { .. }
            )
        };
        ensure!(
            seen.notices
                .iter()
                .filter(|n| !is_live_only(n))
                .eq(&report.notices),
            "the observer heard otherwise"
        );
        ensure!(
            count(|n| matches!(n, Notice::Sending { .. })) == attempts,
            "a request went unannounced"
        );
        let ends = count(|n| matches!(n, Notice::Finished { .. }));
        ensure!(
            ends == 1 && matches!(seen.notices.last(), Some(Notice::Finished { .. })),
            "{ends} ends, or one too early"
        );

        let posts = self
            .requests
            .iter()
            .filter(|request| request.method() == "POST");
        // A call may start at any replica.
        let first = self.requests.first().and_then(|first| first.uri().host());
        let home = first.filter(|host| HOMES.contains(host)).or(Some(HOMES[0]));
        let mut routes: Vec<_> = [("primary", home)]
            .into_iter()
            .chain(posts.map(route))
            .collect();
        // The retries of a hedge's runners take turns on the wire, with no switch between them.
        if self.was_hedged() {
            routes.sort_unstable();
        }
        routes.dedup();
        ensure!(
            count(|n| matches!(n, Notice::Switched { .. } | Notice::Hedged { .. }))
                >= routes.len() - 1,
            "a switch went unannounced"
        );
        let was_continued = message.is_some_and(|message| !message.hit_limit())
            && (self.requests.last()).is_some_and(|last| self.asks_for_the_rest(last));
        ensure!(
            !was_continued || count(|n| matches!(n, Notice::Resumed { .. })) > 0,
            "a seam went unannounced"
        );
        let waited = self.time_between_requests().unwrap_or_default();
        ensure!(
            waited <= report.waited + self.rounding(),
            "it waited {waited:?}, not {:?}",
            report.waited
        );
        Ok(())
    }

    /// What fitting took out of a request is in the report.
    pub(super) fn no_silent_fitting(&self) -> Checked {
        let is_reported = |name: &str| {
            let names = |fields: &[String]| fields.iter().any(|field| field.contains(name));
            self.seen
                .count(|it| matches!(it, Notice::Dropped { fields, .. } if names(fields)))
                > 0
        };
        for request in self.requests.iter().filter(|it| it.method() == "POST") {
            let is_lost =
                self.question.sets_temperature && option(request, "temperature").is_null();
            ensure!(
                !is_lost || is_reported("temperature"),
                "the temperature went unreported"
            );
            // Under `max_output` the limit is only that of one round.
            let is_lowered =
                !self.settings.extends_output && output_limit(request) == Some(FUSSY_LIMIT);
            ensure!(
                !is_lowered || is_reported("output_limit"),
                "a lower limit went unreported"
            );
        }
        Ok(())
    }

    fn rounding(&self) -> Duration {
        let notices = self.seen.notices.iter();
        let waits = notices.filter(|notice| matches!(notice, Notice::Waiting { .. }));
        waits.map(|_| TICK).sum()
    }

    /// The time between requests, if only the stack's own waits can have taken it.
    fn time_between_requests(&self) -> Option<Duration> {
        let gap = |index: usize| {
            let (earlier, later) = self.exchanges.split_at(index);
            let closed: Option<Vec<_>> = earlier.iter().map(|exchange| exchange.closed).collect();
            Some(later[0].sent - closed?.into_iter().max()?)
        };
        let is_exact = self.caller.dawdle.is_zero() && self.settings.permits == AMPLE_PERMITS;
        (1..self.exchanges.len())
            .map(gap)
            .sum::<Option<_>>()
            .filter(|_| is_exact)
    }
}
