//! Record real HTTP exchanges to a file, and replay them with no network.
//!
//! A [`CassetteLayer`] goes directly on the HTTP client. It keeps each response's chunks and their
//! timing, and how it ended: whole, with a transport error, or never. The file is readable JSON
//! with no credentials, meant to be committed.
//!
//! ```
//! use http_body_util::BodyExt;
//! use tower::{BoxError, Layer, ServiceExt};
//! use tower_mend_test::cassette::{CassetteLayer, Mode};
//! use tower_mend_test::{Api, Provider};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("capital.json");
//! # let client = Provider::new("Paris.");
//! let question = || Api::Anthropic.streaming_request("Capital of France?");
//!
//! let recorder = CassetteLayer::open(&path, Mode::Record).await?;
//! let live = recorder.layer(client).oneshot(question()).await?.collect().await?;
//! recorder.save().await?;
//!
//! let player = CassetteLayer::open(&path, Mode::Replay).await?.without_client();
//! let replayed = player.oneshot(question()).await?.collect().await?;
//! assert_eq!(replayed.to_bytes(), live.to_bytes());
//! # Ok(())
//! # }
//! ```
//!
//! # Replay
//!
//! Requests match on method, path and body, and JSON matches by meaning. Each recording plays once,
//! so retries get theirs in order. A `Miss` is not retried; beneath the stack it is the `source()`
//! of an `InvalidRequest` failure. Trailers are not kept.
//!
//! To record a recovery, put a `FaultLayer` beneath the cassette. Above it, a fault uses up a
//! recording, and the retry needs one of its own.
//!
//! # Credentials
//!
//! Request headers, the query and the URL's user and password are never written. A server may quote
//! a key in its error, so these become `[REDACTED]` anywhere in the recording, even when split or
//! escaped:
//!
//! - Credentials and cookies from headers or the URL, if they have 8 bytes or more.
//! - Any other such header or parameter value, in its own exchange, unless it is standard, one
//!   short word, or also in the request's path or body.
//! - Whatever you pass to `redact`. Pass its stand-in when you replay.
//!
//! # The file
//!
//! ```json
//! {
//!   "version": 1,
//!   "exchanges": [{
//!     "request": {"method": "POST", "path": "/v1/messages", "body": {"json": {"model": "m"}}},
//!     "response": {
//!       "after_ms": 250,
//!       "status": 200,
//!       "headers": ["content-type: text/event-stream"],
//!       "chunks": [{"after_ms": 20, "text": "event: ping\ndata: {}\n\n"}]
//!     },
//!     "end": {"error": {"after_ms": 40, "kind": "ConnectionReset", "message": "connection reset"}}
//!   }]
//! }
//! ```
//!
//! `after_ms` is the time since the step before. A chunk that is not UTF-8 has `base64` in place of
//! `text`. `end` is otherwise `{"complete": {"after_ms": 0}}` or `"stall"`, and if no head arrived
//! there is no `response`. A cassette may have 64 MiB, which `open_with_limit` changes, and a
//! request's body 128 MiB.

mod checked;
mod error;
mod exchange;
mod file;
mod json;
mod layer;
mod miss;
mod record;
mod recording;
mod redactor;
mod replay;
mod secrets;
mod service;
mod store;
mod unescaped;

pub use error::{Error, ErrorKind};
pub use layer::{CassetteLayer, Mode};
pub use miss::Miss;
pub use service::Cassette;

pub use crate::transport::ResponseBody;
