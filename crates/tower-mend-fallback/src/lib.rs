//! Moves an LLM call to another key, origin or model when its own cannot answer, and says so.
//!
//! [`FallbackLayer`] sits above `BackoffLayer`, and tells it how soon to give a route up. Overload
//! switches model; a 429 switches only the key, since that quota is the caller's own. Each route
//! has a circuit, so that calls stop paying for the tries of one that is down.
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_mend_classify::{Call, ClassifyLayer};
//! use tower_mend_fallback::FallbackLayer;
//! use tower_mend_test::{Api, Provider, Step};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let provider = Provider::new("Hello.").steps([Step::overloaded()]);
//! let client = ServiceBuilder::new()
//!     .layer(FallbackLayer::new().to("backup"))
//!     .layer(ClassifyLayer::new())
//!     .service(provider);
//!
//! let response = client.send(Api::Anthropic.request("Hi")).await?;
//! assert_eq!(response.headers()["tower-mend-fallback"], "backup");
//! assert!(Call::of(&response).unwrap().report().fell_back());
//! # Ok(())
//! # }
//! ```

mod chain;
mod check;
mod circuit;
mod dispatch;
mod health;
mod hedge;
mod layer;
mod lease;
mod leave;
mod plan;
mod policy;
mod rest;
mod route;
mod routes;

#[doc(inline)]
pub use tower_mend_wire::{Dialect, ParseDialectError, Prefill, RequestInfo};

pub use self::check::InvalidRoute;
pub use self::layer::{Fallback, FallbackLayer};
pub use self::policy::NoFallback;
pub use self::route::{ApiKey, Route};
