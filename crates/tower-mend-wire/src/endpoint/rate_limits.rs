//! What providers say of their rate limits, and what they charge a request against them.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::DATE;

use super::Platform;
use crate::{Dialect, RawRequest};

/// Something that a provider limits by the minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// Requests.
    Requests,
    /// Input and output tokens together.
    Tokens,
    /// Input tokens.
    InputTokens,
    /// Output tokens.
    OutputTokens,
}

/// The state of one limit when the provider judged a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// How much the limit allows; more than 0.
    pub limit: f64,
    /// How much of it was left.
    pub remaining: f64,
    /// How far rounding may have put `remaining` from the truth.
    pub rounding: f64,
    /// The earliest and the latest that the whole limit is free again, in seconds from the request.
    pub reset: Option<RangeInclusive<f64>>,
}

/// A reading for each [`Resource`], in its order.
pub type Readings = [Option<Reading>; 4];

/// The headers of one limit, as they are written.
#[derive(Clone, Copy, Default)]
struct LimitHeaders<'a> {
    limit: Option<&'a str>,
    remaining: Option<&'a str>,
    reset: Option<&'a str>,
}

/// Where OpenAI's limit on a project's tokens is collected, after the four resources.
const PROJECT_TOKENS: usize = 4;

/// Reads the headers of a response that came `latency` after its request was sent. A limit whose
/// headers make no sense, such as Azure's `-1`, has no reading.
pub fn readings(headers: &HeaderMap, latency: Duration, now: impl Fn() -> SystemTime) -> Readings {
    let (mut limits, mut is_rounded) = ([LimitHeaders::default(); 5], false);
    for (name, value) in headers {
        let name = name.as_str();
        let parts = if let Some(rest) = name.strip_prefix("anthropic-ratelimit-") {
            is_rounded = true;
            rest.rsplit_once('-').map(|(what, field)| (field, what))
        } else {
            (name.strip_prefix("x-ratelimit-")).and_then(|rest| rest.split_once('-'))
        };
        let Some((field, what)) = parts else { continue };
        let fields = &mut limits[match what {
            "requests" | "requests-minute" | "req-minute" => Resource::Requests as usize,
            "tokens" | "tokens-minute" => Resource::Tokens as usize,
            "input-tokens" => Resource::InputTokens as usize,
            "output-tokens" => Resource::OutputTokens as usize,
            "project-tokens" => PROJECT_TOKENS,
            _ => continue,
        }];
        let value = value.to_str().ok().map(str::trim);
        match field {
            "limit" => fields.limit = value,
            "remaining" => fields.remaining = value,
            "reset" => fields.reset = value,
            _ => {}
        }
    }
    // The server's own clock, where it gives it, so that skew does not count.
    let date = || httpdate::parse_http_date(headers.get(DATE)?.to_str().ok()?.trim()).ok();
    let read = |index: usize| {
        let fields = limits[index];
        let (limit, remaining) = (number(fields.limit?)?, number(fields.remaining?)?);
        // Anthropic rounds tokens to thousands.
        let is_rounded = is_rounded && index != Resource::Requests as usize;
        let rounding = if is_rounded { 500.0 } else { 0.0 };
        let reset = |text| reset(text, latency, || date().unwrap_or_else(&now));
        (limit >= 1.0 && remaining <= limit + rounding).then(|| Reading {
            limit,
            remaining: remaining.min(limit),
            rounding,
            reset: fields.reset.and_then(reset),
        })
    };
    let [requests, tokens, input, output, project] = std::array::from_fn(read);
    // Where input and output have limits of their own, `tokens` only repeats them.
    let tokens = tokens.filter(|_| input.is_none() || output.is_none());
    let tokens = tokens.into_iter().chain(project);
    let tokens = tokens.min_by(|a, b| a.limit.total_cmp(&b.limit));
    [requests, tokens, input, output]
}

fn number(text: &str) -> Option<f64> {
    let number = text.parse().ok();
    number.filter(|number| (0.0..1e15).contains(number))
}

/// Reads `6m0s`, a number of seconds, or an RFC 3339 time.
fn reset(
    text: &str,
    latency: Duration,
    date: impl FnOnce() -> SystemTime,
) -> Option<RangeInclusive<f64>> {
    // This keeps out the sums just over `Duration::MAX`, on which `humantime` panics.
    const LONGEST_DURATION: usize = 24;
    if let Some(seconds) = number(text) {
        let rounding = if text.contains('.') { 0.0 } else { 1.0 };
        return Some(seconds - rounding..=seconds + rounding);
    }
    if let Ok(time) = humantime::parse_rfc3339(text) {
        // The response's date is the time of the head, and the reading is from some time before.
        let seconds = time
            .duration_since(date())
            .unwrap_or_default()
            .as_secs_f64();
        return Some(seconds - 1.0..=seconds + 1.0 + latency.as_secs_f64());
    }
    let text = Some(text).filter(|text| text.len() <= LONGEST_DURATION)?;
    let seconds = humantime::parse_duration(text).ok()?.as_secs_f64();
    Some(seconds..=seconds)
}

/// How a provider counts a request's tokens against its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charging {
    /// All the input and the whole output limit, when the request arrives.
    UpFront,
    /// The greater of the two, when the request arrives.
    GreaterUpFront,
    /// The input that is not read from a cache, and the output as it is made.
    AsMade,
    /// Only the input.
    InputOnly,
}

/// What can be told of a request's tokens without parsing its conversation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestSize {
    /// A guess at the input tokens, from the body's length.
    pub input: f64,
    /// The most output tokens that it allows.
    pub max_output: Option<f64>,
    /// How its provider is likely to count them.
    pub charging: Charging,
}

impl RequestSize {
    /// The size of `request`. One in no known dialect, such as for embeddings, has only input.
    pub fn of(request: &RawRequest, dialect: Option<Dialect>) -> Self {
        let max_output = dialect.and_then(|dialect| dialect.format().output_limit(request));
        let platform = Platform::at(&request.head().uri);
        Self {
            input: guess_tokens(request),
            max_output: max_output.map(|tokens: u64| tokens as f64),
            charging: match (dialect, platform) {
                (Some(Dialect::Gemini) | None, _) => Charging::InputOnly,
                (_, Platform::Bedrock) => Charging::UpFront,
                (Some(Dialect::Anthropic), _) => Charging::AsMade,
                (_, Platform::Azure) => Charging::UpFront,
                (Some(Dialect::Chat | Dialect::Responses), _) => Charging::GreaterUpFront,
            },
        }
    }

    /// Whether its output limit is likely to be charged before any output is made.
    pub fn is_charged_up_front(&self) -> bool {
        matches!(self.charging, Charging::UpFront | Charging::GreaterUpFront)
    }

    /// What it costs with this much `input`, if it has an output limit and that is charged.
    pub fn with_output_limit(&self, input: f64) -> Option<f64> {
        self.max_output.map(|most| match self.charging {
            Charging::GreaterUpFront => input.max(most),
            _ => input + most,
        })
    }
}

/// A megabyte of text is a quarter of a million tokens, and a megabyte of image a few thousand. So a
/// long body is sampled for the share of it that is base64.
fn guess_tokens(request: &RawRequest) -> f64 {
    const TEXT_BYTES_A_TOKEN: f64 = 4.0;
    const MEDIA_BYTES_A_TOKEN: f64 = 400.0;
    const SAMPLES: usize = 128;
    const SAMPLE_BYTES: usize = 128;
    let body = request.body();
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=-_\\".contains(byte);
    let is_media = |part: &&[u8]| {
        let sample = part.get(..SAMPLE_BYTES);
        // A backslash is allowed for `\/`, so text that is all `\uXXXX` has to be told apart.
        sample.is_some_and(|sample| {
            sample.iter().all(is_base64) && !sample.windows(2).any(|pair| pair == b"\\u")
        })
    };
    let parts = body.chunks(body.len().div_ceil(SAMPLES).max(SAMPLE_BYTES));
    let mut media: usize = parts.filter(is_media).map(<[u8]>::len).sum();
    let marks = ["base64", "inlineData", "inline_data"];
    if media > 0 && !marks.iter().any(|mark| request.mentions(mark)) {
        media = 0;
    }
    (body.len() - media) as f64 / TEXT_BYTES_A_TOKEN + media as f64 / MEDIA_BYTES_A_TOKEN
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &str) -> Readings {
        let pairs = lines
            .lines()
            .filter_map(|line| line.trim().split_once(": "));
        let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let latency = Duration::from_secs(3);
        readings(&HeaderMap::from_iter(headers), latency, SystemTime::now)
    }

    fn reading(limit: f64, remaining: f64, reset: Option<RangeInclusive<f64>>) -> Option<Reading> {
        Some(Reading {
            limit,
            remaining,
            rounding: 0.0,
            reset,
        })
    }

    #[test]
    fn each_providers_headers_are_read() {
        let openai = read(
            "x-ratelimit-limit-requests: 500
             x-ratelimit-remaining-requests: 499
             x-ratelimit-reset-requests: 120ms
             x-ratelimit-limit-tokens: 90000
             x-ratelimit-remaining-tokens: 80000
             x-ratelimit-limit-project-tokens: 30000
             x-ratelimit-remaining-project-tokens: 0
             x-ratelimit-reset-project-tokens: 1m0.5s",
        );
        let requests = reading(500.0, 499.0, Some(0.12..=0.12));
        let tokens = reading(30_000.0, 0.0, Some(60.5..=60.5));
        assert_eq!(openai, [requests, tokens, None, None]);

        let azure = read(
            "x-ratelimit-limit-requests: -1
             x-ratelimit-remaining-requests: -1
             x-ratelimit-limit-tokens: 9000
             x-ratelimit-remaining-tokens: 10
             x-ratelimit-reset-tokens: 60",
        );
        let tokens = reading(9000.0, 10.0, Some(59.0..=61.0));
        assert_eq!(azure, [None, tokens, None, None]);

        let mistral = read(
            "x-ratelimit-limit-req-minute: 60
             x-ratelimit-remaining-req-minute: 59
             x-ratelimit-limit-tokens-minute: 50000
             x-ratelimit-remaining-tokens-minute: 49000
             x-ratelimit-tokens-query-cost: 1000",
        );
        let tokens = reading(50_000.0, 49_000.0, None);
        assert_eq!(mistral, [reading(60.0, 59.0, None), tokens, None, None]);

        let [None, None, Some(input), Some(output)] = read(
            "date: Mon, 05 Jan 2026 10:00:00 GMT
             anthropic-ratelimit-tokens-limit: 38000
             anthropic-ratelimit-tokens-remaining: 28000
             anthropic-ratelimit-input-tokens-limit: 30000
             anthropic-ratelimit-input-tokens-remaining: 20000
             anthropic-ratelimit-input-tokens-reset: 2026-01-05T10:00:20Z
             anthropic-ratelimit-output-tokens-limit: 8000
             anthropic-ratelimit-output-tokens-remaining: 8000",
        ) else {
            panic!("only input and output have readings");
        };
        assert_eq!((input.remaining, input.rounding), (20_000.0, 500.0));
        assert_eq!((input.reset, output.limit), (Some(19.0..=24.0), 8000.0));
    }

    #[test]
    fn a_reset_that_makes_no_sense_is_left_out() {
        for reset in ["soon", "-3", "NaN", "584542046090years 1000000000000s"] {
            let [requests, ..] = read(&format!(
                "x-ratelimit-limit-requests: 5
                 x-ratelimit-remaining-requests: 4
                 x-ratelimit-reset-requests: {reset}"
            ));
            assert_eq!(requests, reading(5.0, 4.0, None), "{reset}");
        }
    }
}
