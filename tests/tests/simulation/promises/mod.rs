//! What must be true of every call, judged from the two wires and not from the layers' own account.

macro_rules! ensure {
    ($condition:expr, $($problem:tt)+) => {
        if !$condition {
            return Err(format!($($problem)+));
        }
    };
}

mod answer;
mod conduct;
mod translation;

use tests::strict::Message;
use tower_mend::Notice;
use tower_mend_test::Received;

use crate::caller::{Caller, End, Seen};
use crate::script::Script;
use crate::settings::Settings;
use crate::upstream::Exchange;

/// The promise that was broken, and how.
pub(crate) type Breach = (&'static str, String);
type Checked<T = ()> = Result<T, String>;

/// One call that is over.
pub(crate) struct Case<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) script: &'a Script,
    pub(crate) meant: &'a Message,
    pub(crate) caller: &'a Caller,
    pub(crate) seen: &'a Seen,
    pub(crate) requests: &'a [Received],
    pub(crate) exchanges: &'a [Exchange],
}

impl Case<'_> {
    /// Gives the name of the call's outcome, for the tally.
    pub(crate) async fn check(&self) -> Result<&'static str, Breach> {
        let of = |promise: &'static str| move |problem| (promise, problem);
        self.bounded().map_err(of("bounded"))?;
        let exchanges = &self.winner_last();
        let answered = Case { exchanges, ..*self };
        let message = answered.one_message().await.map_err(of("one message"))?;
        answered
            .no_half_tool_call(message.as_ref())
            .map_err(of("no half tool call"))?;
        let outcome = answered
            .whole_in_any_dialect(message, self.had_foreign_reasoning())
            .await
            .map_err(of("whole, or a typed failure"))?;
        if !self.was_hedged() && !self.was_translated() && !self.had_foreign_reasoning() {
            self.transparent().map_err(of("transparent when healthy"))?;
        }
        self.hedged_only_when_slow()
            .map_err(of("transparent when healthy"))?;
        self.nothing_hidden().map_err(of("nothing hidden"))?;
        self.nothing_leaked().map_err(of("nothing leaked"))?;
        let mut notices = self.seen.notices.iter();
        Ok(match outcome.starts_with("whole") {
            true if self.was_hedged() => "whole, after a hedge",
            true if notices.any(|n| matches!(n, Notice::SwitchedKey { .. })) => {
                "whole, on another key"
            }
            _ => outcome,
        })
    }

    /// The exchanges, ending with the one that was read last. After a hedge it may not be the newest.
    fn winner_last(&self) -> Vec<Exchange> {
        let mut exchanges = self.exchanges.to_vec();
        if self.was_hedged() {
            exchanges.sort_by_key(|exchange| {
                let body = exchange.body();
                (
                    exchange.closed,
                    !body.is_empty() && self.seen.body.ends_with(&body),
                )
            });
        }
        exchanges
    }

    /// Whether the response presents itself as a whole answer.
    fn succeeded(&self) -> bool {
        let seen = self.seen;
        let is_error = |bytes: &[u8]| {
            bytes.starts_with(b"event: error") || bytes.starts_with(br#"data: {"error""#)
        };
        let ends_in_error =
            seen.relayed && seen.pieces.last().is_some_and(|last| is_error(&last.bytes));
        matches!(seen.end, End::Read) && seen.status.is_some_and(|s| s == 200) && !ends_in_error
    }
}
