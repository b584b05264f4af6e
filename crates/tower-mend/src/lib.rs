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
//! assert_eq!(response.into_body().whole_answer().await?.text(), text);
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
//! | `RetryAfterLayer` | `retry-after` | queues calls so that they fit the rate limit |
//! | `WatchdogLayer` | `watchdog` | cuts what has stalled |
//! | `ClassifyLayer` | `classify` | reads events and gives failures their kinds |
//!
//! `presets` adds `MendLayer`, which is the whole stack but for the first two. `sse` adds an
//! event-stream decoder that stands alone, `metrics` records counters and histograms, `client` adds
//! `HttpClient`, and `config` reads settings from a file. `reqwest`, `reqwest-middleware` and `rig`
//! add adapters for those crates. `translate` lets a route speak another dialect. The default
//! features are `decompress` (for compressed requests), `presets`,
//! `relay`, `sse` and `translate`.
//!
//! # Layers of your own
//!
//! A layer between two of ours must be `Clone + Send + Sync`, and keep the request's and response's
//! extensions and the body's `Data` type. It finds the `Call` in the request's extensions, and with
//! `Call::of(&response)`. If it retries, it should wait with `Call::wait`, which keeps to the
//! call's limits and puts the wait in the report. `Mend::new` gives any hand-built stack one type.
//!
//! - Put a `ConcurrencyLimit` between RetryAfter and Watchdog. Higher up, a call keeps its permit
//!   while it waits to retry. Lower down, the wait for a permit counts as a stall.
//! - `RateLimit` needs `.buffer(n)` above it. Beneath the stack, its queue counts toward the
//!   watchdog's limits.
//!
//! # Tracing
//!
//! Each call has an `llm_call` span, with an `llm_request` child for each request and an event for
//! each notice in the report. A request's span has the `gen_ai.*`, `server.*`, `http.*` and
//! `error.type` attributes of OpenTelemetry's GenAI conventions. It adds `tower_mend.dialect`,
//! `.purpose`, `.route` and `.outcome`.
//!
//! # Metrics
//!
//! Times are in seconds. These names begin with `tower_mend.`:
//!
//! - `calls`, a counter by `outcome`: `completed`, `cancelled` or a failure's kind.
//! - `requests`, a counter by `outcome` and the route's labels.
//! - `recoveries`, a counter by `step`: a notice's name, such as `switched_key`.
//! - `wait.duration`, a histogram by `error.type`.
//! - `backup.readiness`, a gauge by the backup's `server.address` and `gen_ai.request.model`, and
//!   the first route's host as `tower_mend.backup_for`.
//! - `log.dropped_lines`, a counter that only the gateway has.
//!
//! These begin with `gen_ai.client.inference.`, and have `gen_ai.operation.name`,
//! `gen_ai.provider.name` (told from the host, or else the dialect) and the route's labels:
//!
//! - The histograms `duration` (with `error.type` on failure), `time_to_first_chunk`,
//!   `operation.input_tokens` and `operation.output_tokens`.
//! - The counters `usage.input_tokens`, `usage.output_tokens`, `usage.cache_read.input_tokens` and
//!   `usage.cache_write.input_tokens`. Their `gen_ai.token.modality` is always `unknown`.
//!
//! A request that is no inference, such as one for embeddings, is timed in
//! `gen_ai.client.operation.duration`.
//!
//! The route's labels are `tower_mend.route` (`requested`, `chosen` or `fallback`),
//! `server.address`, `gen_ai.request.model` and `gen_ai.response.model`. Each of the last three has
//! at most 100 values of up to 128 bytes, and the rest are `other`, since a gateway's callers could
//! make up names without end. A model that the provider has only refused is `other` too.
//!
//! # Other crates' types
//!
//! Signatures use `http`, `http-body`, `http-body-util`, `bytes`, `serde`, `serde_json`, Tower's
//! `Service` and `Layer`, and `Stream`. The features `reqwest`, `reqwest-middleware`, `rig` and
//! `metrics` mean those crates' 0.13, 0.5, 0.44 and 0.24; a later line gets a feature of its own.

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
