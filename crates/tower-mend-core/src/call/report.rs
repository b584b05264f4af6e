use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::{Cost, Notice, Prices, Usage};
use crate::failure::FailureKind;

/// Everything that was done for one call. It holds no prompt, answer or key.
///
/// Durations serialise as seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// How the call ended.
    pub outcome: Outcome,
    /// The name of the caller's dialect; `None` if the request passed through with only its status classified.
    pub dialect: Option<&'static str>,
    /// Each request that went upstream.
    pub attempts: Vec<Attempt>,
    /// Each wait, switch, continuation and discard, in order.
    pub notices: Vec<Notice>,
    /// All the time spent waiting.
    #[serde(serialize_with = "seconds")]
    pub waited: Duration,
    /// The sum of the tokens that attempts reported.
    pub usage: Usage,
    /// The last attempt that gave content.
    #[serde(skip)]
    pub(super) winner: Option<usize>,
}

impl Report {
    /// The attempt that gave the last response. Of two hedged ones, that is the one that won.
    pub fn last_response(&self) -> Option<&Attempt> {
        match (self.outcome, self.winner) {
            (Outcome::Failed(_), _) | (_, None) => self.attempts.last(),
            (_, Some(winner)) => self.attempts.get(winner),
        }
    }

    /// The model that gave the last response, as it named itself or else as it was asked for.
    pub fn model(&self) -> Option<&str> {
        let last = self.last_response()?;
        last.response_model.as_deref().or(last.model.as_deref())
    }

    /// The provider's id for the last response. After a continuation the stream keeps the first.
    pub fn response_id(&self) -> Option<&str> {
        self.last_response()?.response_id.as_deref()
    }

    /// Whether any request went to a fallback route.
    pub fn fell_back(&self) -> bool {
        let mut attempts = self.attempts.iter();
        attempts.any(|attempt| attempt.route == RouteRole::Fallback)
    }

    /// Whether [`usage`](Self::usage) is all of it. A cut stream seldom reports its output.
    pub fn usage_is_complete(&self) -> bool {
        self.billed().all(|attempt| attempt.usage.is_known())
    }

    /// What the call cost at your `prices`.
    pub fn cost(&self, prices: &Prices) -> Cost {
        prices.cost(self.billed())
    }

    /// The attempts that may have used tokens: all but those turned away with an error status.
    fn billed(&self) -> impl Iterator<Item = &Attempt> {
        let attempts = self.attempts.iter();
        attempts.filter(|attempt| attempt.status.is_none_or(|status| status < 300))
    }
}

/// One request that went upstream.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// Why it was sent.
    pub purpose: Purpose,
    /// How its route came to be used.
    pub route: RouteRole,
    /// The name of the dialect that it was sent and read in.
    pub dialect: Option<&'static str>,
    /// The host that it went to.
    pub host: Option<String>,
    /// The model that it asked for.
    pub model: Option<String>,
    /// The wait before it.
    #[serde(serialize_with = "seconds")]
    pub waited: Duration,
    /// How it ended.
    pub outcome: Outcome,
    /// The response's status.
    pub status: Option<u16>,
    /// The provider's id for the request, which its support asks for.
    pub request_id: Option<String>,
    /// The provider's id for the response.
    pub response_id: Option<String>,
    /// The model that the response named.
    pub response_model: Option<String>,
    /// The time from sending to the first content.
    #[serde(serialize_with = "optional_seconds")]
    pub first_token: Option<Duration>,
    /// The time from sending to its end.
    #[serde(serialize_with = "optional_seconds")]
    pub duration: Option<Duration>,
    /// The tokens that it reported.
    pub usage: Usage,
}

/// How a call or an attempt ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It has not ended.
    #[default]
    Pending,
    /// With a whole response.
    Completed,
    /// With a failure of this kind.
    Failed(FailureKind),
    /// It was dropped before its end.
    Cancelled,
}

impl Outcome {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Completed => "completed",
            Self::Failed(kind) => kind.as_str(),
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Why a request was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// For the caller's answer, from its start.
    #[default]
    Answer,
    /// For the rest of a cut answer.
    Continuation,
    /// For a corrected answer, after validation failed.
    Correction,
}

impl Purpose {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Answer => "answer",
            Self::Continuation => "continuation",
            Self::Correction => "correction",
        }
    }
}

/// How a route came to be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RouteRole {
    /// It is the one in the caller's request.
    #[default]
    Requested,
    /// The routing closure chose it.
    Chosen,
    /// An earlier route failed.
    Fallback,
}

impl RouteRole {
    #[doc(hidden)]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Requested => "requested",
            Self::Chosen => "chosen",
            Self::Fallback => "fallback",
        }
    }
}

pub(super) fn seconds<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_f64(duration.as_secs_f64())
}

fn optional_seconds<S: Serializer>(duration: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    duration
        .map(|duration| duration.as_secs_f64())
        .serialize(to)
}
