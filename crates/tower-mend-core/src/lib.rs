//! What the tower-mend layers share: the call, its report and failure, and the Tower shell.
//!
//! This crate is internal. Only the items of [`api`] are stable, and only where `tower-mend` or a
//! layer's crate re-exports them; depend on one of those instead.
//!
//! ```
//! use tower_mend_core::api::{Failure, FailureKind};
//!
//! let failure = Failure::new(FailureKind::Overloaded, "the queue is full");
//! assert!(failure.is_retryable());
//! ```

pub mod call;
pub mod conversation;
pub mod delivered;
pub mod failure;
mod opaque;
pub mod outage;
pub mod replicas;
pub mod request;
pub mod service;
pub mod store;
pub mod stored;
pub mod stream;
pub mod table;

/// The items that the public crates re-export.
pub mod api {
    pub use crate::call::{
        Attempt, Call, CallLayer, CallService, ChangeLimits, Cost, FailedAttempt, Jitter, Limits,
        Notice, Outcome, ParsePriorityError, Policy, Price, Prices, Priority, Purpose, Report,
        ResumeMethod, Retry, RetryBudget, RouteRole, Tenant, WaitReason,
    };
    pub use crate::failure::{Failure, FailureKind, ParseFailureKindError, StallLimit};
    pub use crate::replicas::Replicas;
    pub use crate::service::{ClassifiedData, RequestBody, ResponseFuture};
    pub use crate::store::Store;
    pub use crate::stream::{Deltas, EventBody};
    pub use tower_mend_wire::answer::{Answer, Delta, Finish, ToolCall, Usage};
    pub use tower_mend_wire::event::Event;
}

/// The error type that Tower middleware passes around.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
