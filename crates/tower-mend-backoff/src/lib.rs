//! Sends a failed LLM call again, after delays that double.
//!
//! Unlike `tower::retry`, [`BackoffLayer`] looks into the response: it keeps the head back until
//! the first content, so an error inside a 200 is retried without the caller seeing it. Once
//! content has gone out it steps aside; mending a stream after that is `ContinuationLayer`'s job.
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_mend_backoff::BackoffLayer;
//! use tower_mend_classify::ClassifyLayer;
//! use tower_mend_test::{Api, Provider, Step};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let provider = Provider::new("Third time lucky.").steps([Step::overloaded(), Step::server_error()]);
//! let client = ServiceBuilder::new()
//!     .layer(BackoffLayer::new())
//!     .layer(ClassifyLayer::new())
//!     .service(provider);
//!
//! let response = client.send(Api::Anthropic.streaming_request("Hi")).await?;
//! assert_eq!(response.into_body().whole_answer().await?.text(), "Third time lucky.");
//! # Ok(())
//! # }
//! ```
//!
//! Like every tower-mend layer, it needs `ClassifyLayer` beneath it, and the compiler says so:
//!
//! ```compile_fail,E0277
//! use tower::Layer;
//!
//! let client = tower_mend_backoff::BackoffLayer::new().layer(tower_mend_test::Provider::new("Hi"));
//! ```

mod hold;
mod layer;
mod pause;
mod tries;

#[doc(inline)]
pub use tower_mend_core::api::{FailedAttempt, Jitter, Policy, Retry};

pub use self::hold::Hold;
pub use self::layer::{Backoff, BackoffLayer, NoRetries};
