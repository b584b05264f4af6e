//! Which kind an error is. Exact codes decide first, then the status, and prose only where
//! providers give nothing else.

use std::time::Duration;

use http::StatusCode;
use tower_mend_core::api::FailureKind::{self, *};

use super::envelope::Envelope;

const SPENT_ACCOUNT: &[&str] = &[
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "contract_spend_limit_reached",
    "credit_balance_exhausted",
    "enforced_spend_limit_reached",
    "linked_organization_spend_limit_reached",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "usage_limit_reached",
];

/// Codes that mean the same under any status.
const EXACT_CODES: &[(FailureKind, &[&str])] = &[
    (
        ContextOverflow,
        &[
            "context_length_exceeded",
            "exceed_context_size_error",
            "too_many_prompt_tokens",
        ],
    ),
    (
        Auth,
        &["API_KEY_INVALID", "authentication_error", "invalid_api_key"],
    ),
    (
        Refused,
        &[
            "content_filter",
            "content_policy_violation",
            "ResponsibleAIPolicyViolation",
        ],
    ),
    (
        RateLimited,
        &[
            "in_flight_budget_exhausted",
            "ramp_limit_exceeded",
            "rate_limit_error",
            "rate_limit_exceeded",
            "RateLimitReached",
        ],
    ),
    (
        Overloaded,
        &[
            "capacity_exceeded",
            "overloaded_error",
            "server_is_overloaded",
        ],
    ),
];

/// Codes that stand in for the status of an error inside a 200.
const STATUS_CODES: &[(u16, &[&str])] = &[
    (
        400,
        &[
            "FAILED_PRECONDITION",
            "model_not_found",
            "NOT_FOUND",
            "not_found_error",
            "request_too_large",
        ],
    ),
    (
        403,
        &["PERMISSION_DENIED", "permission_error", "UNAUTHENTICATED"],
    ),
    (
        429,
        &["RESOURCE_EXHAUSTED", "slow_down", "too_many_requests"],
    ),
    (
        503,
        &["service_unavailable", "UNAVAILABLE", "unavailable_error"],
    ),
];

/// What a client error's message can show that its status does not.
const CLIENT_PROSE: &[(FailureKind, &[&str])] = &[
    (
        Quota,
        &[
            "you have reached your specified",
            "credit balance is too low",
        ],
    ),
    (
        ContextOverflow,
        &[
            "prompt is too long",
            "prompt too long",
            "maximum context length",
            "exceeds the context window",
            "exceed context limit",
            "exceeds the maximum number of tokens",
        ],
    ),
    (Auth, &["incorrect api key", "api key not valid"]),
    (Refused, &["was flagged"]),
];

/// llama.cpp answers 500 to requests that can never work.
const PERMANENT_PROSE: &[&str] = &["requires --", "json.exception.parse_error"];

/// Azure uses the code for an empty account for its per-minute limits too, but adds a hint.
const SHORT_HINT: Duration = Duration::from_secs(60);

/// `status` is `None` for an error inside a successful response.
pub(super) fn decide(
    status: Option<StatusCode>,
    error: &Envelope,
    hint: Option<Duration>,
) -> FailureKind {
    let prose = error.prose();
    if is_quota_spent(error, &prose, hint) {
        return Quota;
    }
    if status == Some(StatusCode::TOO_MANY_REQUESTS) || error.has_code(&["insufficient_quota"]) {
        return RateLimited;
    }
    if let Some(kind) = look_up(EXACT_CODES, |codes| error.has_code(codes)) {
        return kind;
    }
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| prose.contains(phrase));
    let status = status.or(error.status).map(|status| status.as_u16());
    let status = status.or_else(|| look_up(STATUS_CODES, |codes| error.has_code(codes)));
    match status.or_else(|| {
        error
            .codes
            .iter()
            .any(|code| blames_request(code))
            .then_some(400)
    }) {
        Some(402) => Quota,
        Some(429) => RateLimited,
        Some(498 | 503 | 529) => Overloaded,
        Some(408 | 499) => Server,
        Some(401 | 403) => look_up(CLIENT_PROSE, says).unwrap_or(Auth),
        Some(..=499 | 501 | 505) => look_up(CLIENT_PROSE, says).unwrap_or(InvalidRequest),
        _ if says(PERMANENT_PROSE) => InvalidRequest,
        None if says(&["overloaded", "over capacity"]) => Overloaded,
        None => look_up(CLIENT_PROSE, says).unwrap_or(Server),
        Some(_) => Server,
    }
}

/// The many codes such as `invalid_request_error`, `invalid_image_url` and `INVALID_ARGUMENT`.
fn blames_request(code: &str) -> bool {
    let code = code.to_ascii_lowercase();
    code.starts_with("invalid") || code.starts_with("unsupported")
}

fn is_quota_spent(error: &Envelope, prose: &str, hint: Option<Duration>) -> bool {
    let is_daily = |quota: &String| quota.contains("PerDay") || quota.contains("Daily");
    let is_zero = |(at, phrase): (usize, &str)| {
        !prose[at + phrase.len()..].starts_with(|next: char| next.is_ascii_digit())
    };
    error.has_code(SPENT_ACCOUNT)
        || error.quotas.iter().any(is_daily)
        || (error.has_code(&["RESOURCE_EXHAUSTED"]) && prose.match_indices("limit: 0").any(is_zero))
        || (error.has_code(&["insufficient_quota"]) && hint.is_none_or(|hint| hint > SHORT_HINT))
}

fn look_up<T: Copy>(table: &[(T, &[&str])], fits: impl Fn(&[&str]) -> bool) -> Option<T> {
    let (found, _) = table.iter().find(|(_, words)| fits(words))?;
    Some(*found)
}
