//! Cuts an LLM call that has stalled, and leaves alone one that is only long.
//!
//! A plain timeout covers the wrong span: it either stops at the head or ends a healthy stream.
//! [`WatchdogLayer`] limits silences instead, tells keep-alives from progress, and does not count
//! time in which the caller is not reading. A limit for the whole call is `Limits::deadline`.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_mend_classify::{ClassifyLayer, StallLimit};
//! use tower_mend_test::{Api, At, Provider, Step};
//! use tower_mend_watchdog::WatchdogLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let provider = Provider::new("And then, nothing.").steps([Step::ok().stall(At::Text(9))]);
//! let client = ServiceBuilder::new()
//!     .layer(WatchdogLayer::new().idle(Duration::from_secs(30)))
//!     .layer(ClassifyLayer::new())
//!     .service(provider);
//!
//! let response = client.send(Api::Chat.streaming_request("Hi")).await?;
//! let failure = response.into_body().whole_answer().await.unwrap_err();
//! assert_eq!(failure.stall_limit(), Some(StallLimit::Idle));
//! # Ok(())
//! # }
//! ```

mod body;
mod layer;
mod silence;

pub use self::layer::{Watchdog, WatchdogLayer};
