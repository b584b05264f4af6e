//! A rate limit by the minute, with the headers in which providers report it.

use std::collections::VecDeque;
use std::time::{Duration, UNIX_EPOCH};

use crate::{Api, Received, Step};

const MINUTE: f64 = 60.0;
/// The date at which the provider's clock starts, as seconds since 1970.
const START: f64 = 1_767_225_600.0;
/// The end of the year 9999, after which a header cannot hold a date.
const END: f64 = 253_402_300_799.0;

/// How a [`MinuteLimit`] gives room back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refill {
    /// Evenly, the whole limit in a minute.
    Bucket,
    /// All at once, at each whole minute since the provider was made.
    FixedWindow,
    /// Each request's share a minute after it came.
    SlidingWindow,
}

impl Refill {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Bucket, Self::FixedWindow, Self::SlidingWindow];
}

/// Limits on the tokens and requests of a minute, for a [script](crate::Provider::script).
///
/// A token is four bytes of the request's body. Chat and Responses requests are charged their output
/// limit instead if that is more, and get OpenAI's `x-ratelimit-*` headers. Anthropic's get
/// `anthropic-ratelimit-*`, with tokens rounded to thousands. Gemini's get none.
///
/// ```
/// use tower_mend_test::{MinuteLimit, Provider, Refill};
///
/// let mut limit = MinuteLimit::new(Refill::Bucket).tokens(400_000).requests(500);
/// let provider = Provider::new("Hello.").script(move |request| limit.step(request));
/// ```
#[derive(Clone, Debug)]
pub struct MinuteLimit {
    refill: Refill,
    requests: Option<Account>,
    tokens: Option<Account>,
    latency: Duration,
    refused: usize,
}

#[derive(Clone, Debug)]
struct Account {
    limit: f64,
    /// The time and the amount of each charge. A bucket has one, which drains.
    charges: VecDeque<(f64, f64)>,
}

impl MinuteLimit {
    /// No limits yet, and no latency.
    pub fn new(refill: Refill) -> Self {
        Self {
            refill,
            requests: None,
            tokens: None,
            latency: Duration::ZERO,
            refused: 0,
        }
    }

    /// Limits the tokens of a minute.
    pub fn tokens(mut self, limit: u32) -> Self {
        self.tokens = Some(Account::new(limit));
        self
    }

    /// Limits the requests of a minute.
    pub fn requests(mut self, limit: u32) -> Self {
        self.requests = Some(Account::new(limit));
        self
    }

    /// Delays every response, refusals included. Its headers still describe the request's arrival.
    pub fn latency(mut self, latency: Duration) -> Self {
        self.latency = latency;
        self
    }

    /// How many requests have been refused.
    pub fn refused(&self) -> usize {
        self.refused
    }

    /// Charges `request` and gives a healthy step, or gives a 429 that says when it would fit.
    pub fn step(&mut self, request: &Received) -> Step {
        let (now, refill) = (request.time().as_secs_f64(), self.refill);
        let api = request.api().unwrap_or(Api::Chat);
        let accounts = [
            ("requests", self.requests.as_mut(), 1.0),
            ("tokens", self.tokens.as_mut(), tokens(request, api)),
        ];
        let accounts = accounts.into_iter();
        let mut accounts = Vec::from_iter(
            accounts.filter_map(|(name, account, cost)| Some((name, account?, cost))),
        );
        let mut wait: f64 = 0.0;
        for (_, account, cost) in &mut accounts {
            account.advance(refill, now);
            wait = wait.max(account.time_until_used(refill, now, account.limit - *cost));
        }
        let mut step = Step::ok();
        if wait > 0.0 {
            self.refused += 1;
            let hint = Duration::try_from_secs_f64(wait.ceil()).unwrap_or(Duration::MAX);
            step = Step::rate_limited().retry_after(hint);
        }
        let date = |seconds: f64| UNIX_EPOCH + Duration::from_secs_f64(END.min(START + seconds));
        for (name, account, cost) in accounts {
            if wait == 0.0 {
                account.charges.push_back((now, cost));
            }
            let (limit, remaining) = (account.limit, (account.limit - account.used()).max(0.0));
            let reset = account.time_until_used(refill, now, 0.0);
            step = match api {
                Api::Gemini => step,
                Api::Anthropic => {
                    let (name, unit) = match name {
                        "tokens" => ("input-tokens", 1000.0),
                        _ => (name, 1.0),
                    };
                    let header = |field| format!("anthropic-ratelimit-{name}-{field}");
                    let remaining = (remaining.floor() / unit).round() * unit;
                    let reset = humantime::format_rfc3339_seconds(date(now + reset));
                    step.header(header("limit"), limit.to_string())
                        .header(header("remaining"), remaining.to_string())
                        .header(header("reset"), reset.to_string())
                }
                _ => step
                    .header(format!("x-ratelimit-limit-{name}"), limit.to_string())
                    .header(
                        format!("x-ratelimit-remaining-{name}"),
                        remaining.floor().to_string(),
                    )
                    .header(format!("x-ratelimit-reset-{name}"), format!("{reset:.3}s")),
            };
        }
        let answered = date(now + self.latency.as_secs_f64());
        step.header("date", httpdate::fmt_http_date(answered))
            .latency(self.latency)
    }
}

fn tokens(request: &Received, api: Api) -> f64 {
    let input = request.body().len().div_ceil(4) as f64;
    let limits = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
    let output = limits.iter().find_map(|name| request.json()[name].as_f64());
    match api {
        Api::Chat | Api::Responses => input.max(output.unwrap_or(0.0)),
        _ => input,
    }
}

impl Account {
    fn new(limit: u32) -> Self {
        Self {
            limit: limit.max(1).into(),
            charges: VecDeque::new(),
        }
    }

    fn used(&self) -> f64 {
        self.charges.iter().map(|(_, amount)| amount).sum()
    }

    /// Gives back what is due by `now`.
    fn advance(&mut self, refill: Refill, now: f64) {
        match refill {
            Refill::Bucket => {
                let since = self.charges.back().map_or(now, |(time, _)| *time);
                let left = self.used() - (now - since) * self.limit / MINUTE;
                self.charges = [(now, left.max(0.0))].into();
            }
            Refill::FixedWindow => self.charges.retain(|(time, _)| *time >= now - now % MINUTE),
            Refill::SlidingWindow => self.charges.retain(|(time, _)| now < time + MINUTE),
        }
    }

    /// The seconds until no more than `most` is in use.
    fn time_until_used(&self, refill: Refill, now: f64, most: f64) -> f64 {
        let mut excess = self.used() - most;
        match refill {
            _ if excess <= 1e-6 => 0.0,
            Refill::Bucket => excess / self.limit * MINUTE,
            Refill::FixedWindow => MINUTE - now % MINUTE,
            Refill::SlidingWindow => {
                let last_needed = self.charges.iter().find(|(_, amount)| {
                    excess -= amount;
                    excess <= 1e-6
                });
                last_needed.map_or(MINUTE, |(time, _)| time + MINUTE - now)
            }
        }
    }
}
