//! Lets the reader of an answer leave and come back.
//!
//! A call with a name runs in a task of its own, so a page reload or a lost network does not end
//! it. The same request under the same name attaches to it, and nothing is paid for twice. With a
//! store in Redis any replica serves any reader, and takes the call over if its replica has died.
//!
//! `ContinuationLayer` mends the connection to the provider; this layer mends the other two things
//! that an answer crosses. It goes above `MendLayer`, and beneath `RelayLayer`.
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_mend::MendLayer;
//! use tower_mend_resumable::{CallName, ResumableLayer};
//! use tower_mend_test::{Api, Provider};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let provider = Provider::new("The reader leaves, and the answer goes on.");
//! let client = ServiceBuilder::new()
//!     .layer(ResumableLayer::new())
//!     .layer(MendLayer::new())
//!     .service(provider.clone());
//! let request = || {
//!     let mut request = Api::Chat.streaming_request("Hi");
//!     request.extensions_mut().insert(CallName::new("message-17"));
//!     request
//! };
//!
//! drop(client.send(request()).await?);
//! let answer = client.send(request()).await?.into_body().whole_answer().await?;
//! assert_eq!(answer.text(), "The reader leaves, and the answer goes on.");
//! assert_eq!(provider.request_count(), 1);
//! # Ok(())
//! # }
//! ```

mod call;
mod calls;
mod ending;
mod failures;
mod fingerprint;
mod follower;
mod journal;
mod layer;
mod log;
mod name;
mod pump;
mod reader;
mod takeover;
mod task;

#[doc(inline)]
pub use tower_mend_core::api::Store;

pub use self::journal::event_id;
pub use self::layer::{Resumable, ResumableFuture, ResumableLayer};
pub use self::name::{CallName, Owner};
