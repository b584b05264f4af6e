//! Transparent when healthy.

use std::time::Duration;

use tower_mend::{FailureKind, Outcome};
use tower_mend_test::Api;

use super::{Case, Checked};
use crate::script::Says;
use crate::seen::keep_alive_length;
use crate::settings::AMPLE_PERMITS;
use crate::upstream::Exchange;
use crate::wire::{is_at_home, is_callers_own};

/// A terminator that is this late after a finished answer is supplied by the stack.
const AFTER_FINISH: Duration = Duration::from_secs(3);
/// No watchdog here has a shorter limit.
const SHORTEST_STALL: Duration = Duration::from_secs(5);

impl Case<'_> {
    /// Whether the first response was a whole answer that broke no limit of the user's.
    pub(super) fn was_healthy(&self) -> bool {
        let (seen, settings) = (self.seen, self.settings);
        let Some(first) = self.exchanges.first() else {
            return false;
        };
        // An attempt's silence includes its wait for a permit, which the wire does not show.
        let was_slow = settings.permits != AMPLE_PERMITS
            || first
                .closed
                .is_some_and(|it| it - first.sent >= SHORTEST_STALL);
        let stalled = Outcome::Failed(FailureKind::Stalled);
        let has_stalled = was_slow && seen.report.attempts.iter().any(|it| it.outcome == stalled);
        let is_late = settings.deadline.is_some_and(|it| seen.took >= it);
        let is_too_short = self.script.runs_out && (settings.validates || settings.extends_output);
        let is_scripted = first.plan.fault.is_none() && first.plan.says == Says::Script;
        let has_lost_race =
            self.was_hedged() && seen.report.attempts[0].outcome == Outcome::Cancelled;
        is_scripted && !(has_stalled || has_lost_race || is_late || is_too_short)
    }

    pub(super) fn transparent(&self) -> Checked {
        let Some((first, request)) = self.sent().next() else {
            return Ok(());
        };
        let (api, asked) = (self.script.api, self.question.request());
        // A kept answer is written out, and our own signature is taken out.
        let is_edited = (api == Api::Responses && self.question.conversation.was_mended)
            || asked.body().contains("tower-mend-cut");
        if is_callers_own(request, api) && !is_edited {
            ensure!(request.body() == asked.body(), "the request was changed");
        }
        if !self.was_healthy() || !self.succeeded() || self.was_hedged() {
            return Ok(());
        }
        ensure!(self.exchanges.len() == 1, "a healthy call was sent again");
        // Another origin's answer is made fit for the caller's own provider.
        let is_foreign = !is_at_home(request) && self.script.reasons_or_signs();
        match self.was_translated() || is_foreign {
            true => Ok(()),
            false => self.passed_as_it_came(first),
        }
    }

    fn passed_as_it_came(&self, exchange: &Exchange) -> Checked {
        let (seen, pieces) = (self.seen, &self.seen.reading.pieces);
        let is_prompt =
            self.caller.dawdle.is_zero() && seen.reading.returns == 0 && !self.settings.delays_text;
        let (sent, mut at) = (exchange.body(), 0);
        let last_event = pieces.iter().rev().skip(1).find(|it| !it.is_keep_alive());
        // A named call keeps none of the provider's keep-alives, and may end an event otherwise.
        let is_named = self.caller.name.is_some();
        let left_out = |at| keep_alive_length(&sent[at..]).filter(|_| is_named);
        for piece in pieces {
            let bytes = match is_named && !piece.is_keep_alive() {
                true => piece.bytes.trim_ascii_end(),
                false => &piece.bytes,
            };
            while let Some(length) = left_out(at) {
                at += length;
            }
            if !sent[at..].starts_with(bytes) {
                let ends_a_wait = at == sent.len()
                    && piece.bytes == "data: [DONE]\n\n"
                    && last_event.is_some_and(|event| piece.time - event.time >= AFTER_FINISH);
                ensure!(
                    ends_a_wait || (seen.relayed && piece.is_keep_alive()),
                    "the body differs after {at} bytes"
                );
                continue;
            }
            at += bytes.len();
            if is_prompt && !piece.text().trim().is_empty() {
                // The event is whole somewhere in the line ends that were not compared.
                let (mut end, slack) = (0, usize::from(is_named) * 4);
                let is_on_time = exchange.chunks.iter().any(|(time, chunk)| {
                    end += chunk.len();
                    end >= at && end - chunk.len() < at + slack && *time == piece.time
                });
                ensure!(is_on_time, "{:?} was delayed", piece.text());
            }
        }
        while let Some(length) = left_out(at) {
            at += length;
        }
        ensure!(at == sent.len(), "the body ends after {at} bytes");
        Ok(())
    }
}
