//! A user's own say in whether a call is retried, after how long, and whether it moves.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Extensions;

use super::RouteRole;
use crate::failure::Failure;

/// Your own rules for what follows a failure. Each method is handed what the stack would do, and
/// returns that to defer to it.
///
/// A policy works inside the call's [`Limits`](super::Limits), and its waits and moves are in the
/// report. It is not asked about a request that may have had side effects, which is never sent
/// again. It must not block.
///
/// ```
/// # use tower_mend_core::api::{FailedAttempt, FailureKind, Policy, Retry};
/// use std::time::Duration;
///
/// struct PatientWithColdStarts;
///
/// impl Policy for PatientWithColdStarts {
///     fn retry(&self, attempt: &FailedAttempt<'_>, default: Retry) -> Retry {
///         match attempt.failure().code() {
///             Some("model_loading") if attempt.number() < 5 => Retry::After(Duration::from_secs(20)),
///             _ => default,
///         }
///     }
/// }
/// ```
pub trait Policy: Send + Sync + 'static {
    /// Whether the same route is tried again, and when. `BackoffLayer` asks after each attempt that
    /// fails before any of its answer has gone out.
    fn retry(&self, attempt: &FailedAttempt<'_>, default: Retry) -> Retry {
        _ = attempt;
        default
    }

    /// Whether the call moves to another route. `FallbackLayer` asks when a route's retries have
    /// ended, and when a stream is cut. After `false` the call goes on as if it had no other.
    ///
    /// A call passes over an open circuit without having failed, so this is not asked then. To keep
    /// a request on its route whatever happens, use `NoFallback`.
    fn fall_back(&self, attempt: &FailedAttempt<'_>, default: bool) -> bool {
        _ = attempt;
        default
    }
}

impl<P: Policy + ?Sized> Policy for Arc<P> {
    fn retry(&self, attempt: &FailedAttempt<'_>, default: Retry) -> Retry {
        P::retry(self, attempt, default)
    }

    fn fall_back(&self, attempt: &FailedAttempt<'_>, default: bool) -> bool {
        P::fall_back(self, attempt, default)
    }
}

impl fmt::Debug for dyn Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Policy")
    }
}

/// Whether a route is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// Yes, after this long or after the server's hint, whichever is longer. Only this call waits.
    After(Duration),
    /// Only after the call's other routes have had their turn.
    Later,
    /// No. The call moves to another route, or fails.
    No,
}

/// An attempt that has failed, as a [`Policy`] sees it.
#[derive(Clone, Copy, Debug)]
pub struct FailedAttempt<'a> {
    failure: &'a Failure,
    number: u32,
    extensions: &'a Extensions,
    role: RouteRole,
    host: Option<&'a str>,
    model: Option<&'a str>,
}

impl<'a> FailedAttempt<'a> {
    /// The `number`th failure of a request with these `extensions`. Use it to test a policy.
    pub fn new(failure: &'a Failure, number: u32, extensions: &'a Extensions) -> Self {
        Self {
            failure,
            number,
            extensions,
            role: RouteRole::default(),
            host: None,
            model: None,
        }
    }

    /// The same attempt, on this route.
    #[must_use]
    pub fn on_route(self, role: RouteRole, host: Option<&'a str>, model: Option<&'a str>) -> Self {
        Self {
            role,
            host,
            model,
            ..self
        }
    }

    /// How it failed.
    pub fn failure(&self) -> &'a Failure {
        self.failure
    }

    /// Its place among the request's attempts on this route, from 1. For a cut, its place among the
    /// cuts there.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The request's extensions: a good place for your own label, such as a task or a tenant.
    pub fn extensions(&self) -> &'a Extensions {
        self.extensions
    }

    /// How its route came to be used.
    pub fn role(&self) -> RouteRole {
        self.role
    }

    /// The host that it went to.
    pub fn host(&self) -> Option<&'a str> {
        self.host
    }

    /// The model that it asked for.
    pub fn model(&self) -> Option<&'a str> {
        self.model
    }
}
