//! Checks an LLM's answer, and asks again with the error as feedback.
//!
//! [`ValidateLayer`] holds each answer whole, so the caller sees only one that passed. It goes
//! between `FallbackLayer` and `BackoffLayer`: a cut beneath it is met with a fresh request, and a
//! model that cannot get it right is left for the next.
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_mend_classify::ClassifyLayer;
//! use tower_mend_test::{Api, Provider, Step};
//! use tower_mend_validate::{Check, ValidateLayer, unfenced};
//!
//! #[derive(serde::Deserialize)]
//! struct City {
//!     name: String,
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let provider = Provider::new(r#"{"name": "Oslo"}"#).steps([Step::answer(r#"{"city": "Oslo"}"#)]);
//! let client = ServiceBuilder::new()
//!     .layer(ValidateLayer::new().text(Check::parses::<City>()))
//!     .layer(ClassifyLayer::new())
//!     .service(provider);
//!
//! let response = client.send(Api::Chat.request("Norway's capital, as JSON?")).await?;
//! let answer = response.into_body().whole_answer().await?;
//! assert_eq!(serde_json::from_str::<City>(unfenced(answer.text()))?.name, "Oslo");
//! # Ok(())
//! # }
//! ```
//!
//! The `json-schema` feature adds `Check::schema`.

mod check;
mod fence;
mod layer;

#[cfg(feature = "json-schema")]
mod schema;

pub use self::check::Check;
pub use self::fence::unfenced;
pub use self::layer::{Validate, ValidateLayer};
#[cfg(feature = "json-schema")]
pub use self::schema::InvalidSchema;
