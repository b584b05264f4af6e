//! Which kind an error is: the first of the [`RULES`] that fits it.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::time::Duration;

use http::StatusCode;

use super::body::ErrorBody;
use super::rules::RULES;
use crate::errors::{FailureKind, WireError};

/// One row of the table. Every condition that it has must hold.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    kind: FailureKind,
    #[expect(dead_code, reason = "for whoever checks the row")]
    source: Source,
    statuses: (u16, u16),
    codes: &'static [&'static str],
    words: &'static [&'static str],
    condition: Option<fn(&ErrorFacts<'_>) -> bool>,
    is_about_request: bool,
}

/// Who sends an error, and where that is written down.
#[derive(Clone, Copy)]
#[expect(dead_code, reason = "for whoever checks the row")]
pub(super) struct Source(pub(super) &'static str, pub(super) &'static str);

/// What is known of an error.
pub(super) struct ErrorFacts<'a> {
    /// 200 for an error inside a response that names no status of its own.
    status: u16,
    pub(super) body: &'a ErrorBody,
    pub(super) hint: Option<Duration>,
}

pub(super) const fn rule(kind: FailureKind, source: Source) -> Rule {
    Rule {
        kind,
        source,
        statuses: (0, u16::MAX),
        codes: &[],
        words: &[],
        condition: None,
        is_about_request: false,
    }
}

impl Rule {
    /// The status is this one.
    pub(super) const fn status(self, status: u16) -> Self {
        self.statuses(status..=status)
    }

    /// The status is in this range.
    pub(super) const fn statuses(mut self, range: RangeInclusive<u16>) -> Self {
        self.statuses = (*range.start(), *range.end());
        self
    }

    /// The error has one of these codes or types, in any case. `*` at an end stands for anything.
    pub(super) const fn codes(mut self, codes: &'static [&'static str]) -> Self {
        self.codes = codes;
        self
    }

    /// The message, in lower case, has one of these in it.
    pub(super) const fn words(mut self, words: &'static [&'static str]) -> Self {
        self.words = words;
        self
    }

    pub(super) const fn only_if(mut self, condition: fn(&ErrorFacts<'_>) -> bool) -> Self {
        self.condition = Some(condition);
        self
    }

    /// The error says nothing of how other requests to the route would fare.
    pub(super) const fn about_the_request(mut self) -> Self {
        self.is_about_request = true;
        self
    }

    fn fits(&self, error: &ErrorFacts<'_>) -> bool {
        let has_code = |pattern: &&str| error.body.codes.iter().any(|own| is_like(own, pattern));
        let says = |words: &&str| error.body.prose.contains(words);
        (self.statuses.0..=self.statuses.1).contains(&error.status)
            && (self.codes.is_empty() || self.codes.iter().any(has_code))
            && (self.words.is_empty() || self.words.iter().any(says))
            && self.condition.is_none_or(|holds| holds(error))
    }
}

fn is_like(code: &str, pattern: &str) -> bool {
    let (code, pattern) = (code.to_ascii_lowercase(), pattern.to_ascii_lowercase());
    let stem = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => code.contains(stem),
        (true, false) => code.ends_with(stem),
        (false, true) => code.starts_with(stem),
        (false, false) => code == stem,
    }
}

/// The error that `body` stands for. `status` is `None` for one inside a successful response.
pub(super) fn decide(
    status: Option<StatusCode>,
    body: ErrorBody,
    hint: Option<Duration>,
    summary: impl Into<Cow<'static, str>>,
) -> WireError {
    let rule = fitting_rule(status, &body, hint);
    let mut error = WireError::new(rule.map_or(FailureKind::Server, |rule| rule.kind), summary);
    error.is_about_request = rule.is_some_and(|rule| rule.is_about_request);
    // Servers send a delay with these too, but waiting that long would not make the request
    // succeed.
    let waiting_helps = !matches!(
        error.kind,
        FailureKind::Quota | FailureKind::ContextOverflow
    );
    error.hint = hint.filter(|_| waiting_helps);
    error.in_stream = status.is_none();
    error.status = status.or(body.status);
    error.code = body.codes.into_iter().next();
    error.message = body.message;
    error
}

fn fitting_rule(
    status: Option<StatusCode>,
    body: &ErrorBody,
    hint: Option<Duration>,
) -> Option<&'static Rule> {
    let status = status.or(body.status).map_or(200, |status| status.as_u16());
    let evidence = ErrorFacts { status, body, hint };
    let outer = RULES.iter().find(|rule| rule.fits(&evidence));
    let inner = body.inner.as_ref();
    let inner = inner.and_then(|inner| fitting_rule(None, inner, hint));
    // The provider knows more than its relay, unless all it says is whose fault it was.
    let is_exact = |rule: &&Rule| {
        rule.is_about_request
            || !matches!(rule.kind, FailureKind::InvalidRequest | FailureKind::Server)
    };
    let exact = inner.filter(is_exact).or(outer.filter(is_exact));
    exact.or(inner).or(outer)
}
