//! When a server tells one call to wait, every call with the same key waits.
//!
//! [`RetryAfterLayer`] retries nothing; `BackoffLayer` above it does. What it adds is that calls
//! learn from each other: none is sent into a pause, and the queue is let out at a pace that the
//! provider accepts, so that it does not bring on the next 429.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_mend_classify::ClassifyLayer;
//! use tower_mend_retry_after::RetryAfterLayer;
//! use tower_mend_test::{Api, Provider, Step};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let pause = Duration::from_secs(20);
//! let provider = Provider::new("Hello.").steps([Step::rate_limited().retry_after(pause)]);
//! let client = ServiceBuilder::new()
//!     .layer(RetryAfterLayer::new())
//!     .layer(ClassifyLayer::new())
//!     .service(provider);
//!
//! let start = tokio::time::Instant::now();
//! assert!(client.send(Api::Chat.request("One call meets the limit.")).await.is_err());
//! client.send(Api::Chat.request("Another waits for it.")).await?;
//! assert!(start.elapsed() >= pause);
//! # Ok(())
//! # }
//! ```

mod layer;
mod pacer;
mod pause;
mod pauses;
mod queue;

#[doc(inline)]
pub use tower_mend_wire::RequestInfo;

pub use self::layer::{RetryAfter, RetryAfterLayer};
