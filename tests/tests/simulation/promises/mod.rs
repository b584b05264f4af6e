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
mod features;
mod history;
mod never_worse;
mod privacy;
mod sdk;
mod transparency;

use std::time::Duration;

use tests::strict::Message;
use tokio::time::Instant;
use tower_mend_test::Received;

pub(crate) use self::features::features;
use crate::caller::Caller;
use crate::question::Question;
use crate::script::{Says, Script};
use crate::seen::Seen;
use crate::settings::Settings;
use crate::stack::Lockout;
use crate::upstream::{Exchange, Upstream};
use crate::wire::{is_callers_own, turns};

/// The promise that was broken, and how.
pub(crate) type Breach = (&'static str, String);
type Checked<T = ()> = Result<T, String>;

/// One call that is over.
pub(crate) struct Case<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) script: &'a Script,
    pub(crate) meant: &'a Message,
    pub(crate) caller: &'a Caller,
    pub(crate) question: &'a Question,
    pub(crate) seen: &'a Seen,
    pub(crate) upstream: &'a Upstream,
    pub(crate) lockouts: &'a [Lockout],
    pub(crate) all_sent: &'a [Instant],
    pub(crate) requests: &'a [Received],
    pub(crate) exchanges: &'a [Exchange],
}

impl Case<'_> {
    /// Gives the caller's message if it has one, and the names to count the call under.
    pub(crate) async fn check(&self) -> Result<(Option<Message>, Vec<&'static str>), Breach> {
        let of = |promise: &'static str| move |problem| (promise, problem);
        let goes_on = of("the conversation goes on");
        self.bounded().map_err(of("bounded"))?;
        self.callers_stay_apart()
            .map_err(of("callers stay apart"))?;
        self.history_is_carried().map_err(goes_on)?;
        let read = self.one_message().map_err(goes_on)?;
        let message = read.as_ref();
        let outcome = (self.whole_or_failure(message)).map_err(of("whole, or a typed failure"))?;
        (self.no_half_tool_call(message))
            .and_then(|()| self.no_side_effect_twice())
            .map_err(of("no half tool call"))?;
        self.taken_back(message).await.map_err(goes_on)?;
        (self.transparent())
            .and_then(|()| self.hedged_only_when_slow())
            .map_err(of("transparent when healthy"))?;
        (self.nothing_hidden(message))
            .and_then(|()| self.no_silent_fitting())
            .map_err(of("nothing hidden"))?;
        (self.never_worse(message))
            .and_then(|()| self.does_as_well_as_an_sdk())
            .map_err(of("never worse than without us"))?;
        let counted = self.features_shown(outcome).chain([outcome]).collect();
        Ok((read, counted))
    }

    pub(crate) fn stayed_at_home(&self) -> bool {
        (self.requests.iter()).all(|request| is_callers_own(request, self.script.api))
    }

    /// The most that the call may wait.
    fn waiting(&self) -> Duration {
        match self.settings.is_default && self.question.priority == Some("low") {
            true => Duration::from_secs(3600),
            false => self.settings.waiting,
        }
    }

    fn succeeded(&self) -> bool {
        self.seen.succeeded()
    }

    fn sent(&self) -> impl Iterator<Item = (&Exchange, &Received)> {
        self.exchanges.iter().zip(self.requests)
    }

    fn model_said(&self, is: impl Fn(Says) -> bool) -> bool {
        self.exchanges.iter().any(|it| is(it.plan.says))
    }

    fn was_translated(&self) -> bool {
        let mut apis = self.requests.iter().filter_map(Received::api);
        apis.any(|api| api != self.script.api)
    }

    /// Whether `request` goes on from a stream that the caller has had part of. Its conversation
    /// then ends with more than the caller's last words, as that of a correction does too.
    fn asks_for_the_rest(&self, request: &Received) -> bool {
        let words = self.question.conversation.asked.last().unwrap();
        let has_more = (turns(request).last()).is_some_and(|it| !it.to_string().contains(words));
        has_more && self.question.streams && !self.settings.validates
    }
}
