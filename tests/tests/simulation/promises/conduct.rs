//! The promises about what a call spends, tells and leaves behind.

use std::time::Duration;

use serde_json::Value;
use tower_mend::{Notice, Outcome};
use tower_mend_test::Received;

use super::{Case, Checked};
use crate::caller::{End, KEY, PROMPT};
use crate::settings::{AMPLE_PERMITS, HOMES, POOL};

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
            waited <= settings.waiting + self.rounding(),
            "it waited {waited:?}"
        );
        if let Some(deadline) = settings.deadline.filter(|_| self.caller.dawdle.is_zero()) {
            ensure!(seen.took <= deadline + TICK, "it took {:?}", seen.took);
        }
        let sent: Vec<_> = self.exchanges.iter().zip(self.requests).collect();
        for (index, (earlier, request)) in sent.iter().enumerate() {
            for (later, next) in &sent[index + 1..] {
                let Some(closed) = earlier.closed.filter(|closed| *closed <= later.sent) else {
                    let is_hedge = self.was_hedged() && route(request) != route(next);
                    let is_harmless =
                        next.json()["background"].is_null() && !next.is_continuation();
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

    pub(super) fn nothing_hidden(&self) -> Checked {
        let (seen, report) = (self.seen, &self.seen.report);
        let agrees = match (&seen.end, report.outcome) {
            (End::Left, outcome) => outcome != Outcome::Pending,
            (_, Outcome::Completed) => self.succeeded(),
            (_, Outcome::Failed(kind)) => {
                !self.succeeded()
                    && seen
                        .failure()
                        .is_none_or(|f| f.kind() == kind && f.report() == report)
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
        let mut reported = report.attempts.iter();
        for request in self.requests {
            let is_reported = reported.any(|attempt| {
                let names_model =
                    request.model().is_empty() || attempt.model.as_deref() == Some(request.model());
                names_model && attempt.host.as_deref() == request.uri().host()
            });
            ensure!(is_reported, "{request:?} is not in the report");
        }

        let count =
            |is: fn(&Notice) -> bool| seen.notices.iter().filter(|notice| is(notice)).count();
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
        routes.dedup();
        // On the wire, a hedge that loses looks like a switch there and back.
        let hedges = count(|n| matches!(n, Notice::Hedged { .. }));
        ensure!(
            count(|n| matches!(n, Notice::Switched { .. })) + 2 * hedges >= routes.len() - 1,
            "a switch went unannounced"
        );
        let was_continued =
            self.succeeded() && self.requests.last().is_some_and(Received::is_continuation);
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

    pub(super) fn nothing_leaked(&self) -> Checked {
        ensure!(
            self.exchanges
                .iter()
                .all(|exchange| exchange.closed.is_some()),
            "a connection is open"
        );
        for request in self.requests {
            let mut names = request.headers().keys();
            let has_mark = names.any(|name| name.as_str().starts_with("tower-mend"));
            ensure!(!has_mark, "a header of ours went upstream");
            let is_home = HOMES.contains(&request.uri().host().unwrap_or_default());
            let is_right = match (key(request), &POOL[..self.settings.keys]) {
                (None, _) => !is_home,
                (Some(key), []) => is_home && key == KEY,
                (Some(key), pool) => is_home && pool.contains(&key),
            };
            ensure!(is_right, "the key is misplaced");
        }
        let told = self
            .seen
            .failure()
            .map(|failure| format!("{failure} {failure:?}"))
            .unwrap_or_default();
        ensure!(
            !told.contains("sk-") && !told.contains(PROMPT),
            "the failure tells a secret"
        );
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

fn route(request: &Received) -> (&str, Option<&str>) {
    (request.model(), request.uri().host())
}

fn key(request: &Received) -> Option<&str> {
    let names = ["x-api-key", "authorization", "x-goog-api-key"];
    let value = names.iter().find_map(|name| request.headers().get(*name))?;
    Some(value.to_str().ok()?.trim_start_matches("Bearer "))
}
