//! Layers in the wrong order compile, and would quietly recover less. So they refuse the request.

use crate::failure::Failure;
use crate::request::LayerOrder;

pub(super) fn misordered(upper: LayerOrder, lower: LayerOrder) -> Failure {
    let summary = format!(
        "`{upper:?}Layer` is above `{lower:?}Layer`; swap them, or use `MendLayer`. From the top, \
         the order is Continuation, Fallback, Validate, Backoff, RetryAfter, Watchdog, Classify"
    );
    Failure::invalid(summary)
}

pub(super) fn misplaced_settings() -> Failure {
    Failure::invalid(
        "`CallLayer` or `MendLayer` is beneath another tower-mend layer, where its limits would \
         not hold; move it above them all, with only `RelayLayer` higher",
    )
}
