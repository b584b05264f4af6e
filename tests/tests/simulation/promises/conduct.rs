//! The promises about what a call spends, tells and leaves behind.

use std::time::Duration;

use serde_json::Value;
use tower_mend::{Notice, Outcome};
use tower_mend_test::Received;

use super::{Case, Checked};
use crate::caller::{End, KEY, PROMPT};
use crate::settings::AMPLE_PERMITS;
use crate::upstream::Exchange;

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
        for (exchanges, requests) in self.exchanges.windows(2).zip(self.requests.windows(2)) {
            let closed = exchanges[0]
                .closed
                .filter(|closed| *closed <= exchanges[1].sent);
            let gap = exchanges[1].sent - closed.ok_or("two requests were open at once")?;
            // Gemini's hint is in the body, whose reading a time limit may have cut short.
            let is_whole = serde_json::from_slice::<Value>(&exchanges[0].body()).is_ok();
            let was_read = is_whole && requests[0].rejection().is_none();
            if let Some(hint) = exchanges[0].plan.hint.filter(|_| was_read) {
                let has_moved = route(&requests[0]) != route(&requests[1]);
                ensure!(has_moved || gap >= hint, "a hint of {hint:?} got {gap:?}");
            }
        }
        Ok(())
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
        let mut routes: Vec<_> = [("primary", Some("provider.test"))]
            .into_iter()
            .chain(posts.map(route))
            .collect();
        routes.dedup();
        ensure!(
            count(|n| matches!(n, Notice::Switched { .. })) >= routes.len() - 1,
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
            let is_home = request.uri().host() == Some("provider.test");
            ensure!(
                request.headers().contains_key("x-api-key") == is_home,
                "the key is misplaced"
            );
        }
        let told = self
            .seen
            .failure()
            .map(|failure| format!("{failure} {failure:?}"))
            .unwrap_or_default();
        ensure!(
            !told.contains(KEY) && !told.contains(PROMPT),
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
        let gap = |pair: &[Exchange]| Some(pair[1].sent - pair[0].closed?);
        let is_exact = self.caller.dawdle.is_zero() && self.settings.permits == AMPLE_PERMITS;
        self.exchanges
            .windows(2)
            .map(gap)
            .sum::<Option<_>>()
            .filter(|_| is_exact)
    }
}

fn route(request: &Received) -> (&str, Option<&str>) {
    (request.model(), request.uri().host())
}
