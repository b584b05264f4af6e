//! Never worse than without us, to the letter: on default settings, a call is compared with what the
//! provider's own SDK would have made of the same responses.

use std::time::Duration;

use tests::strict;

use super::{Case, Checked};
use crate::seen::End;
use crate::upstream::Exchange;
use crate::wire::is_callers_own;

/// How many requests the official SDKs send.
pub(super) const SDK_TRIES: usize = 3;
/// The faults that they retry.
const RETRIED: &[&str] = &["408", "429", "overload", "500", "refused", "no head"];
/// They wait up to 1.5 s before their third request, and this much counts as about as soon.
const ABOUT_AS_SOON: Duration = Duration::from_secs(3);
/// After a pause, the calls that share a key leave this far apart at most.
const SLOWEST_PACE: Duration = Duration::from_secs(5);
/// The pace takes up to this long to climb back.
const PACE_MEMORY: Duration = Duration::from_secs(150);

/// How an SDK would have fared.
enum Verdict {
    Succeeds,
    Fails,
    /// It would have sent a request that the stack did not send.
    Unknown,
}

impl Case<'_> {
    pub(super) fn does_as_well_as_an_sdk(&self) -> Checked {
        let is_default = self.settings.is_default && self.question.conversation.routed_in.is_none();
        if !is_default || matches!(self.seen.end, End::Left) {
            return Ok(());
        }
        match (self.sdks_verdict(), self.succeeded()) {
            (Verdict::Fails, _) | (Verdict::Unknown, true) => {}
            (Verdict::Succeeds, true) => {
                let waited = self.seen.report.waited;
                let most = ABOUT_AS_SOON + self.time_that_the_provider_asked_for();
                ensure!(
                    waited <= most,
                    "it waited {waited:?}, and an SDK under {most:?}"
                );
            }
            (_, false) => ensure!(self.may_not_ask_again(), "an SDK might have succeeded"),
        }
        Ok(())
    }

    fn sdks_verdict(&self) -> Verdict {
        let is_own = |request| is_callers_own(request, self.script.api);
        // Once a backup's answer has begun, the two are no longer sending the same requests.
        let alike =
            (self.sent()).take_while(|(it, request)| is_own(*request) || !self.had_content(it));
        let mut tries = alike
            .filter(|(_, request)| is_own(*request))
            .map(|(it, _)| it);
        for _ in 0..SDK_TRIES {
            match tries.next() {
                None => return Verdict::Unknown,
                Some(exchange) if exchange.met(RETRIED) => {}
                Some(exchange) if self.is_whole(exchange) => return Verdict::Succeeds,
                Some(_) => return Verdict::Fails,
            }
        }
        Verdict::Fails
    }

    /// A fault that is planned for beyond the end of a response leaves it whole.
    fn is_whole(&self, exchange: &Exchange) -> bool {
        let read = match self.question.streams {
            true => strict::read,
            false => strict::read_whole,
        };
        let is_misplaced = |fault: &String| fault.starts_with("cut");
        exchange.plan.fault.is_none()
            || (exchange.plan.fault.iter().any(is_misplaced)
                && read(self.script.api, &exchange.body()).is_ok())
    }

    /// Promise 7 gives way to promises 1 and 4: what a backup has begun to deliver cannot be taken
    /// back, and a background request that may have been taken is not sent again.
    fn may_not_ask_again(&self) -> bool {
        let has_begun = (self.sent()).any(|(exchange, request)| {
            !is_callers_own(request, self.script.api) && self.had_content(exchange)
        });
        let may_be_taken = self.exchanges.iter().any(|it| !it.was_not_processed());
        has_begun || (self.question.background && may_be_taken)
    }

    /// From the call's start until the last of the provider's refusals of its keys has run out, and
    /// then a turn at the slowest pace for each request that went out while the call waited.
    fn time_that_the_provider_asked_for(&self) -> Duration {
        let (began, last) = (self.seen.began, self.exchanges.last().map(|it| it.sent));
        let own = self.lockouts.iter().filter(|it| self.is_about_its_key(it));
        let until = own.map(|it| it.until).max();
        let Some(until) = until.filter(|until| *until + PACE_MEMORY > began) else {
            return Duration::ZERO;
        };
        let meanwhile = |sent: &&_| began <= **sent && Some(**sent) <= last;
        (until - began) + SLOWEST_PACE * self.all_sent.iter().filter(meanwhile).count() as u32
    }
}
