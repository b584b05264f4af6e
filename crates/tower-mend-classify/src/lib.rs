//! Turns an HTTP client's responses into events with meanings, and its troubles into typed
//! failures.
//!
//! [`ClassifyLayer`] is the base of every tower-mend stack, and is useful alone: with it, a stream
//! that is cut, or that has an error inside a 200, can no longer pass for an answer. It sends each
//! request once. The layers above it decide what to do about a [`Failure`].
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_mend_classify::{ClassifyLayer, FailureKind};
//! use tower_mend_test::{Api, At, Provider, Step};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let provider = Provider::new("Half an answer is none.").steps([Step::ok().cut(At::Text(14))]);
//! let client = ServiceBuilder::new().layer(ClassifyLayer::new()).service(provider);
//!
//! let response = client.send(Api::Chat.streaming_request("Hi")).await?;
//! let failure = response.into_body().whole_answer().await.unwrap_err();
//! assert_eq!(failure.kind(), FailureKind::Truncated);
//! assert_eq!(failure.partial().unwrap().text(), "Half an answer");
//! # Ok(())
//! # }
//! ```

mod body;
mod chunks;
mod classifier;
mod exchange;
mod finish_reasons;
mod layer;
mod secrets;

#[doc(inline)]
pub use tower_mend_core::api::*;
#[doc(inline)]
pub use tower_mend_wire::{Dialect, read::Unknown};

pub use self::layer::{Classify, ClassifyLayer};
pub use self::secrets::HeldSecrets;
