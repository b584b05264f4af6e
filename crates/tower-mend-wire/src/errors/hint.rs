//! How long a server asks its callers to wait. A hint that makes no sense is no hint.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};

use super::body::ErrorBody;

const LEAD_INS: [&str; 4] = [
    "retry in ",
    "retry after ",
    "try again in ",
    "try again after ",
];

pub(super) fn in_headers(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let values = |name| {
        headers
            .get_all(name)
            .iter()
            .filter_map(|v| Some(v.to_str().ok()?.trim()))
    };
    let date = |text| httpdate::parse_http_date(text).ok();
    // The server's own clock, where it gives it, so that skew does not count.
    let now = values(DATE.as_str()).find_map(date).unwrap_or(now);
    let until = |text| Some(date(text)?.duration_since(now).unwrap_or_default());
    let coarse =
        values(RETRY_AFTER.as_str()).filter_map(|text| scaled(text, 1.0).or_else(|| until(text)));
    let fine = values("retry-after-ms")
        .filter_map(|text| scaled(text, 1000.0))
        .max();
    // Azure sends `retry-after-ms: 0` beside `retry-after: 1`.
    fine.filter(|fine| !fine.is_zero())
        .or(coarse.max())
        .or(fine)
}

/// Google rounds its structured delay down from the one in its message, so the longer counts.
pub(super) fn in_body(error: &ErrorBody) -> Option<Duration> {
    let told = LEAD_INS
        .iter()
        .find_map(|lead_in| spelled(error.prose.split_once(lead_in)?.1));
    let told = told.max(error.retry_delay.as_deref().and_then(spelled));
    told.max(error.inner.as_deref().and_then(in_body))
}

/// A number of which `per_second` make a second. One too large to hold is as good as for ever.
fn scaled(number: &str, per_second: f64) -> Option<Duration> {
    let is_numeral = number.starts_with(|first: char| first.is_ascii_digit() || first == '.');
    let number: f64 = number.parse().ok().filter(|_| is_numeral)?;
    Some(Duration::try_from_secs_f64(number / per_second).unwrap_or(Duration::MAX))
}

/// The longest duration that `text` starts with: `1.5s`, `6m0s` or `1 minute 30 seconds`.
fn spelled(text: &str) -> Option<Duration> {
    // This also keeps out the sums just over `Duration::MAX`, on which `humantime` panics.
    const LONGEST: usize = 24;
    let text = without_excess_decimals(text);
    let ends = (1..=text.len().min(LONGEST)).rev();
    let mut splits = ends.filter_map(|end| text.split_at_checked(end));
    splits.find_map(|(words, rest)| {
        let ends_in_unit =
            words.ends_with(char::is_alphabetic) && !rest.starts_with(char::is_alphanumeric);
        ends_in_unit.then(|| humantime::parse_duration(words).ok())?
    })
}

/// `humantime` refuses a fraction that is not a whole number of nanoseconds.
fn without_excess_decimals(text: &str) -> String {
    let Some((whole, rest)) = text.split_once('.') else {
        return text.to_owned();
    };
    let decimals = rest.bytes().take_while(u8::is_ascii_digit).count();
    let in_millis = rest[decimals..].trim_start().starts_with('m');
    let kept = &rest[..decimals.min(if in_millis { 6 } else { 9 })];
    format!("{whole}.{kept}{}", &rest[decimals..])
}
