//! The tables of a file, each with the layer that it sets.

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use serde::Deserialize;

use super::values::Set;
use super::{ConfigError, values};
use crate::{
    ContinuationLayer, FailureKind, FallbackLayer, Limits, MendLayer, Prefill, Price,
    RetryAfterLayer, WatchdogLayer,
};

/// The `[limits]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LimitsConfig {
    /// See [`Limits::requests`].
    pub requests: Option<NonZeroU32>,
    /// See [`Limits::waiting`].
    #[serde(deserialize_with = "values::time")]
    pub waiting: Option<Duration>,
    /// See [`Limits::low_priority_waiting`].
    #[serde(deserialize_with = "values::time")]
    pub low_priority_waiting: Option<Duration>,
    /// See [`Limits::longest_hint`].
    #[serde(deserialize_with = "values::time")]
    pub longest_hint: Option<Duration>,
    /// See [`Limits::deadline`].
    #[serde(deserialize_with = "values::time_limit")]
    pub deadline: Option<Duration>,
    /// See [`Limits::request_bytes`].
    pub request_bytes: Option<NonZeroUsize>,
    /// See [`Limits::event_bytes`].
    pub event_bytes: Option<NonZeroUsize>,
    /// See [`Limits::output_bytes`].
    pub output_bytes: Option<NonZeroUsize>,
    /// See [`Limits::error_bytes`].
    pub error_bytes: Option<NonZeroUsize>,
}

impl LimitsConfig {
    pub(super) fn apply(&self, limits: Limits) -> Limits {
        limits
            .set_count(self.requests, Limits::requests)
            .set(self.waiting, Limits::waiting)
            .set(self.low_priority_waiting, Limits::low_priority_waiting)
            .set(self.longest_hint, Limits::longest_hint)
            .set(self.deadline, Limits::deadline)
            .set_count(self.request_bytes, Limits::request_bytes)
            .set_count(self.event_bytes, Limits::event_bytes)
            .set_count(self.output_bytes, Limits::output_bytes)
            .set_count(self.error_bytes, Limits::error_bytes)
    }
}

/// The `[queue]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct QueueConfig {
    /// See [`RetryAfterLayer::tokens_per_minute`].
    pub tokens_per_minute: Option<NonZeroU32>,
    /// See [`RetryAfterLayer::requests_per_minute`].
    pub requests_per_minute: Option<NonZeroU32>,
    /// See [`RetryAfterLayer::open_streams`].
    pub open_streams: Option<NonZeroU32>,
}

impl QueueConfig {
    pub(super) fn apply(&self, queue: RetryAfterLayer) -> RetryAfterLayer {
        queue
            .set_count(self.tokens_per_minute, RetryAfterLayer::tokens_per_minute)
            .set_count(
                self.requests_per_minute,
                RetryAfterLayer::requests_per_minute,
            )
            .set_count(self.open_streams, RetryAfterLayer::open_streams)
    }
}

/// The `[backoff]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BackoffConfig {
    /// See [`BackoffLayer::tries`](crate::BackoffLayer::tries).
    pub tries: Option<NonZeroU32>,
    /// The first delay before a retry or a continuation.
    #[serde(deserialize_with = "values::time")]
    pub first: Option<Duration>,
    /// The longest delay: 30 times `first`, unless it is set too.
    #[serde(deserialize_with = "values::time")]
    pub longest: Option<Duration>,
}

impl BackoffConfig {
    pub(super) fn apply(&self, layer: MendLayer) -> Result<MendLayer, ConfigError> {
        let layer = layer.set(self.tries, |layer, tries| {
            layer.backoff(|backoff| backoff.tries(tries.get()))
        });
        match (self.first, self.longest) {
            (None, None) => Ok(layer),
            (Some(first), None) => Ok(layer.delays(first, first.saturating_mul(30))),
            (Some(first), Some(longest)) if first <= longest => Ok(layer.delays(first, longest)),
            _ => Err(ConfigError(
                "`backoff.longest` needs a `backoff.first` that is no longer".into(),
            )),
        }
    }
}

/// The `[timers]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TimersConfig {
    /// See [`WatchdogLayer::first_token`].
    #[serde(deserialize_with = "values::time_limit")]
    pub first_token: Option<Duration>,
    /// See [`WatchdogLayer::idle`].
    #[serde(deserialize_with = "values::time_limit")]
    pub idle: Option<Duration>,
    /// See [`WatchdogLayer::progress`].
    #[serde(deserialize_with = "values::time_limit")]
    pub progress: Option<Duration>,
    /// See [`WatchdogLayer::tool_progress`].
    #[serde(deserialize_with = "values::time_limit")]
    pub tool_progress: Option<Duration>,
    /// See [`WatchdogLayer::non_streaming`].
    #[serde(deserialize_with = "values::time_limit")]
    pub non_streaming: Option<Duration>,
}

impl TimersConfig {
    pub(super) fn apply(&self, watchdog: WatchdogLayer) -> WatchdogLayer {
        watchdog
            .set(self.first_token, WatchdogLayer::first_token)
            .set(self.idle, WatchdogLayer::idle)
            .set(self.progress, WatchdogLayer::progress)
            .set(self.tool_progress, WatchdogLayer::tool_progress)
            .set(self.non_streaming, WatchdogLayer::non_streaming)
    }
}

/// The `[continuation]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ContinuationConfig {
    /// See [`ContinuationLayer::continuations`].
    pub continuations: Option<u32>,
    /// See [`ContinuationLayer::hold_reasoning`].
    pub hold_reasoning: Option<bool>,
    /// See [`ContinuationLayer::hold_tool_calls`].
    pub hold_tool_calls: Option<bool>,
    /// See [`ContinuationLayer::mend_cut_reasoning`].
    pub mend_cut_reasoning: Option<bool>,
    /// See [`ContinuationLayer::accept_early_stop`].
    pub accept_early_stop: Option<bool>,
    /// `"plain"`, `"vllm"` or `"prefix_flag"` for that [`Prefill`], or `"off"` for none.
    /// See [`ContinuationLayer::prefill`].
    #[serde(deserialize_with = "values::prefill")]
    pub prefill: Option<Option<Prefill>>,
}

impl ContinuationConfig {
    pub(super) fn apply(&self, continuation: ContinuationLayer) -> ContinuationLayer {
        continuation
            .set(self.continuations, ContinuationLayer::continuations)
            .set(self.hold_reasoning, ContinuationLayer::hold_reasoning)
            .set(self.hold_tool_calls, ContinuationLayer::hold_tool_calls)
            .set(
                self.mend_cut_reasoning,
                ContinuationLayer::mend_cut_reasoning,
            )
            .set(self.accept_early_stop, ContinuationLayer::accept_early_stop)
            .set(self.prefill, ContinuationLayer::prefill)
    }
}

/// The `[fallback]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FallbackConfig {
    /// Kinds of failure, such as `"rate_limited"`. See [`FallbackLayer::on`].
    #[serde(deserialize_with = "values::kinds")]
    pub on: Vec<FailureKind>,
    /// See [`FallbackLayer::open_after`].
    pub open_after: Option<NonZeroU32>,
    /// See [`FallbackLayer::hedge`].
    #[serde(deserialize_with = "values::time")]
    pub hedge: Option<Duration>,
    /// See [`MendLayer::cooldown`].
    #[serde(deserialize_with = "values::time")]
    pub cooldown: Option<Duration>,
}

impl FallbackConfig {
    pub(super) fn apply(&self, layer: MendLayer) -> MendLayer {
        layer
            .set(self.cooldown, MendLayer::cooldown)
            .fallback(|fallback| {
                let fallback = fallback
                    .set_count(self.open_after, FallbackLayer::open_after)
                    .set(self.hedge, FallbackLayer::hedge);
                self.on.iter().copied().fold(fallback, FallbackLayer::on)
            })
    }
}

/// A `[prices.MODEL]` table: what a million tokens cost.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PriceConfig {
    /// Input tokens.
    #[serde(deserialize_with = "values::price")]
    pub input: f64,
    /// Output tokens.
    #[serde(deserialize_with = "values::price")]
    pub output: f64,
    /// Tokens read from a cache: as `input` by default.
    #[serde(default, deserialize_with = "values::price")]
    pub cache_read: Option<f64>,
    /// Tokens written to a cache: as `input` by default.
    #[serde(default, deserialize_with = "values::price")]
    pub cache_write: Option<f64>,
}

impl PriceConfig {
    pub(super) fn price(&self) -> Price {
        let or_input = |price: Option<f64>| price.unwrap_or(self.input);
        Price::per_million(self.input, self.output)
            .cache(or_input(self.cache_read), or_input(self.cache_write))
    }
}
