//! The response body that passes between the layers.

mod body;
mod corrections;
mod held_response;
mod reading;
mod remembered;
mod timer;

pub use self::body::{BodyEnd, EventBody, Polled, Source};
pub use self::corrections::Corrections;
pub use self::held_response::HeldResponse;
pub use self::reading::Deltas;
pub use self::timer::IdleTimer;
