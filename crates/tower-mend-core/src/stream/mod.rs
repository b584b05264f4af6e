//! The response body that passes between the layers.

mod body;
mod reading;
mod timer;

pub use self::body::{BodyEnd, EventBody, Polled, Source};
pub use self::reading::Deltas;
pub use self::timer::IdleTimer;
