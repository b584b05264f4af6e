//! One call across all layers: its allowance, its report and its observers.

mod attempt;
mod budget;
mod delay;
mod handle;
mod layer;
mod limits;
mod marks;
#[cfg(feature = "metrics")]
mod meters;
mod notice;
mod open;
mod policy;
mod prices;
mod report;
mod state;
mod telemetry;
mod waiting;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tower_mend_wire::answer::Usage;

pub use self::attempt::AttemptGuard;
pub use self::budget::RetryBudget;
pub use self::delay::{Jitter, Schedule, later};
pub use self::handle::Call;
pub use self::layer::{CallLayer, CallService};
pub use self::limits::{ChangeLimits, LimitValues, Limits};
pub(crate) use self::marks::CallMarks;
pub(crate) use self::marks::remove_own_headers;
pub use self::marks::{ParsePriorityError, Priority, Tenant};
pub use self::notice::{Notice, ResumeMethod, WaitReason};
pub(crate) use self::open::OpenCall;
pub use self::policy::{FailedAttempt, Policy, Retry};
pub use self::prices::{Cost, Price, Prices};
pub use self::report::{Attempt, Outcome, Purpose, Report, RouteRole};
pub use self::state::CallState;

/// Locks `mutex`. Our state is valid between any two statements, so a panic elsewhere is no matter.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
