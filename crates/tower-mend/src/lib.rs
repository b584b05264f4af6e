//! Tower layers that make the failures of LLM API calls invisible.
//!
//! The caller sends an ordinary provider request and reads an ordinary provider response, whatever
//! broke in between. It gets the whole answer or a typed [`Failure`], never a wrong answer
//! presented as success. Anthropic Messages, OpenAI Chat Completions, OpenAI Responses and Gemini
//! are understood.
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_mend::MendLayer;
//! use tower_mend_test::{Api, At, Provider, Step};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let text = "A rate limit, an overload and a cut, and still one whole answer.";
//! let troubles = [Step::rate_limited(), Step::overloaded(), Step::ok().reset(At::Text(40))];
//! let http_client = Provider::new(text).steps(troubles);
//!
//! let client = ServiceBuilder::new().layer(MendLayer::new()).service(http_client);
//! let response = client.send(Api::Anthropic.streaming_request("Hi")).await?;
//! assert_eq!(response.into_body().answer().await?.text(), text);
//! # Ok(())
//! # }
//! ```
//!
//! # Layers
//!
//! From the top of a stack to its bottom. `ClassifyLayer` is the base, and any of the others can
//! be left out. Each has a feature of its own.
//!
//! | layer | feature | what it does |
//! |---|---|---|
//! | `RelayLayer` | `relay` | turns failures into the provider's own errors, for a proxy or an SDK |
//! | `ResumableLayer` | `resumable` | lets the reader of a named call leave and come back |
//! | [`CallLayer`] | | sets each call's limits and observers |
//! | `ContinuationLayer` | `continuation` | continues a cut stream |
//! | `FallbackLayer` | `fallback` | moves to another model or origin |
//! | `ValidateLayer` | `validate`, `json-schema` | checks the answer and asks for a correction |
//! | `BackoffLayer` | `backoff` | retries |
//! | `RetryAfterLayer` | `retry-after` | makes every call wait when the server tells one to |
//! | `WatchdogLayer` | `watchdog` | cuts what has stalled |
//! | `ClassifyLayer` | `classify` | reads events and gives failures their kinds |
//!
//! `presets` adds `MendLayer`, which is the whole stack but for the first two. `sse` adds an
//! event-stream decoder that stands alone, `metrics` records counters and histograms, `client` adds
//! `HttpClient`, and `config` reads settings from a file. `reqwest`, `reqwest-middleware` and `rig`
//! add adapters for those crates. `translate` lets a route speak another dialect. The default
//! features are `decompress` (for compressed requests), `presets`,
//! `relay`, `sse` and `translate`.

mod adapter;
#[cfg(any(feature = "client", feature = "client-light"))]
mod client;
#[cfg(feature = "config")]
pub mod config;
#[cfg(feature = "presets")]
mod mend;
#[cfg(feature = "relay")]
mod relay;

#[cfg(feature = "backoff")]
#[doc(inline)]
pub use tower_mend_backoff::{Backoff, BackoffLayer, Hold};
#[cfg(feature = "classify")]
#[doc(inline)]
pub use tower_mend_classify::{Classify, ClassifyLayer, Unknown};
#[cfg(feature = "continuation")]
#[doc(inline)]
pub use tower_mend_continuation::{Continuation, ContinuationLayer, Resume};
#[doc(inline)]
pub use tower_mend_core::api::*;
#[cfg(feature = "classify")]
#[doc(inline)]
pub use tower_mend_core::conversation::Conversation;
#[cfg(feature = "fallback")]
#[doc(inline)]
pub use tower_mend_fallback::{
    ApiKey, Fallback, FallbackLayer, InvalidRoute, NoFallback, Obstacle, Probe, Readiness, Route,
};
#[cfg(feature = "resumable")]
#[doc(inline)]
pub use tower_mend_resumable::{
    CallName, Owner, Resumable, ResumableFuture, ResumableLayer, event_id,
};
#[cfg(feature = "retry-after")]
#[doc(inline)]
pub use tower_mend_retry_after::{RetryAfter, RetryAfterLayer};
#[cfg(feature = "sse")]
#[doc(inline)]
pub use tower_mend_sse as sse;
#[cfg(feature = "json-schema")]
#[doc(inline)]
pub use tower_mend_validate::InvalidSchema;
#[cfg(feature = "validate")]
#[doc(inline)]
pub use tower_mend_validate::{Check, Validate, ValidateLayer, unfenced};
#[cfg(feature = "watchdog")]
#[doc(inline)]
pub use tower_mend_watchdog::{Watchdog, WatchdogLayer};
#[cfg(feature = "classify")]
#[doc(inline)]
pub use tower_mend_wire::{Dialect, ParseDialectError, Prefill, RequestInfo};

#[cfg(feature = "reqwest-middleware")]
pub use self::adapter::MendMiddleware;
#[cfg(feature = "reqwest")]
pub use self::adapter::{ReqwestClient, ReqwestFuture};
#[cfg(any(feature = "client", feature = "client-light"))]
pub use self::client::{HttpBody, HttpClient, HttpFuture};
#[cfg(feature = "config")]
pub use self::config::Config;
#[cfg(feature = "presets")]
pub use self::mend::{Mend, MendLayer};
#[cfg(feature = "relay")]
pub use self::relay::{Relay, RelayBody, RelayFuture, RelayLayer};
