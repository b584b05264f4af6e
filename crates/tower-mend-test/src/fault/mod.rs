//! Break a live or replayed response on purpose, to see what your agent does.
//!
//! A [`FaultLayer`] goes on an HTTP client or a [`Cassette`](crate::cassette::Cassette), beneath
//! whatever is being tested. It gives each request the next [`Injection`] of its script. It knows
//! no provider: it acts on bytes and on the blank lines between server-sent events.
//!
//! ```
//! use http_body_util::BodyExt;
//! use tower::{BoxError, Layer, ServiceExt};
//! use tower_mend_test::fault::{FaultLayer, Injection, Point};
//! use tower_mend_test::{Api, Provider};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! # let client = Provider::new("Paris is the capital of France.");
//! let faults = FaultLayer::new().script([
//!     Injection::status(http::StatusCode::SERVICE_UNAVAILABLE),
//!     Injection::reset(Point::events(3)),
//! ]);
//! let client = faults.layer(client);
//! let ask = || client.clone().oneshot(Api::Anthropic.streaming_request("Capital of France?"));
//!
//! assert_eq!(ask().await?.status(), 503);
//! assert!(ask().await?.collect().await.is_err());
//! assert!(ask().await?.collect().await.is_ok());
//! assert_eq!(faults.injected(), 2);
//! # Ok(())
//! # }
//! ```

mod injection;
mod layer;
mod point;
mod service;

pub use injection::Injection;
pub use layer::FaultLayer;
pub use point::Point;
pub use service::Fault;
