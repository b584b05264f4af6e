//! Shares a provider's rate limit among many calls.
//!
//! [`RetryAfterLayer`] retries nothing; `BackoffLayer` above it does. What it adds is that calls
//! learn from each other. It counts requests and tokens against the limits in the provider's headers,
//! and queues a call that would be refused. When a server tells one call to wait, the others with
//! the same key wait too, and then leave at a pace that the provider accepts.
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

mod cost;
mod gate;
mod gates;
mod keys;
mod layer;
mod meter;
mod pacer;
mod pause;
mod queue;
mod reserve;
mod room;
mod scheduler;

#[doc(inline)]
pub use tower_mend_core::api::{Priority, Tenant};
#[doc(inline)]
pub use tower_mend_wire::RequestInfo;

pub use self::layer::{RetryAfter, RetryAfterLayer};
