//! A scripted LLM provider, fault injection, and record and replay for tests.
//!
//! A [`Provider`] speaks Anthropic Messages, OpenAI Chat Completions, OpenAI Responses and Gemini,
//! streaming or not. It gives a scripted [`Answer`], fails as its [`Step`]s say, goes on with a
//! broken answer in a chosen [`Manner`], and rejects what real providers reject. Use it in memory
//! as the innermost Tower service, on paused time, or [serve](Provider::serve) it on loopback.
//!
//! To break the traffic of another service, see [`fault`]. To record real traffic and play it back,
//! see [`cassette`].
//!
//! ```
//! use http_body_util::BodyExt;
//! use tower::ServiceExt;
//! use tower_mend_test::{Api, At, Provider, Step};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let provider = Provider::new("Paris is the capital of France.")
//!     .steps([Step::overloaded(), Step::ok().cut(At::Text(5))]);
//! let ask = || provider.clone().oneshot(Api::Anthropic.streaming_request("Capital of France?"));
//!
//! assert_eq!(ask().await?.status(), 529);
//!
//! let body = ask().await?.into_body().collect().await?.to_bytes();
//! let body = String::from_utf8_lossy(&body);
//! assert!(body.contains(r#""text":"Paris""#) && !body.contains("message_stop"));
//!
//! assert_eq!(provider.request_count(), 2);
//! # Ok(())
//! # }
//! ```

pub mod cassette;
pub mod fault;
mod minute_limit;
mod provider;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use minute_limit::{MinuteLimit, Refill};
pub use provider::{
    Answer, Api, At, Finish, Manner, Provider, ProviderBody, RateLimit, Received, Server, Step,
};

/// Ignores poisoning, so that an assertion which fails in a script is the panic that a test shows.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
