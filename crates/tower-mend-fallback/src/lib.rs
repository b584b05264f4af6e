//! Moves an LLM call to another key, origin or model when its own cannot answer, and says so.
//!
//! [`FallbackLayer`] sits above `BackoffLayer`, and sends each request down with how long its route
//! is worth retrying. An outage switches model or origin; a 429 switches only the key, since that
//! quota is the caller's own. Each route has a circuit, so that calls stop paying for the tries of
//! one that is down.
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

mod candidate;
mod chain;
mod check;
mod circuit;
mod cooldown;
mod decide;
mod dispatch;
mod health;
mod hedge;
mod layer;
mod pool;
mod probe;
mod readiness;
mod route;
mod routes;
mod settings;
mod visit;

#[doc(inline)]
pub use tower_mend_core::api::{FailedAttempt, Policy};
#[doc(inline)]
pub use tower_mend_wire::{Dialect, ParseDialectError, Prefill, RequestInfo};

pub use self::check::InvalidRoute;
pub use self::layer::{Fallback, FallbackLayer};
pub use self::probe::Probe;
pub use self::readiness::{Obstacle, Readiness};
pub use self::route::{ApiKey, Route};
pub use self::settings::NoFallback;
