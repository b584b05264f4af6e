//! The top of a stack whose caller speaks plain HTTP.

mod body;
mod layer;
mod response;

pub use self::body::RelayBody;
pub use self::layer::{Relay, RelayFuture, RelayLayer};
