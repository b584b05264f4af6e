//! The response body that passes between the layers.

mod alarm;
mod body;
mod event;
mod held;
mod marks;
mod reading;

pub use self::alarm::Alarm;
pub use self::body::{Ending, EventBody, EventBodyExt, Polled, Source};
pub use self::event::{Channel, Content, Event, EventExt};
pub use self::held::Held;
pub use self::marks::Marks;
pub use self::reading::Deltas;
