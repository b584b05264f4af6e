//! Tower layer that runs an agent's tool at most once for each business key.
//!
//! After a retry, a model may decide to call a tool again, under a new call id. For an order, a
//! payment or a message, that must not happen twice. [`IdempotencyLayer`] wraps any
//! [`Service`](tower::Service) that runs tools. You name what a call *means* with a [`Key`]; the
//! first call with that key runs, and later ones get its result from a [`Ledger`].
//!
//! When nobody can know whether the tool had its effect, because it was cancelled or its process
//! died, the layer does not guess. It fails with [`ErrorKind::Unknown`] until you settle the
//! [`UnknownRun`].
//!
//! ```
//! use std::sync::atomic::{AtomicU32, Ordering};
//! use tower::{BoxError, ServiceBuilder, ServiceExt};
//! use tower_mend_idempotency::{IdempotencyLayer, Key, Ledger, MemoryStore};
//!
//! struct ToolCall {
//!     cart: u32,
//!     arguments: &'static str,
//! }
//!
//! static ORDERS: AtomicU32 = AtomicU32::new(0);
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! // To survive a restart, use `SqliteStore::open("ledger.db").await?`.
//! let ledger = Ledger::new(MemoryStore::new());
//! let place_order = ServiceBuilder::new()
//!     .layer(IdempotencyLayer::new(ledger, |call: &ToolCall| {
//!         Ok(Key::from_json(format!("order:{}", call.cart), call.arguments)?)
//!     }))
//!     .service_fn(|_: ToolCall| async {
//!         Ok::<_, BoxError>(ORDERS.fetch_add(1, Ordering::SeqCst) + 1)
//!     });
//!
//! for arguments in [r#"{"item":"tea","count":2}"#, r#"{ "count": 2, "item": "tea" }"#] {
//!     let order = place_order.clone().oneshot(ToolCall { cart: 7, arguments }).await?;
//!     assert_eq!(order, 1);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! - `sqlite` (default): `SqliteStore`, a file shared by the processes of one machine. SQLite is
//!   compiled in.
//! - `redis`: `RedisStore`, shared by many machines.
//!
//! The layer needs a Tokio runtime with its timer enabled.

mod claim;
mod error;
mod fingerprint;
mod key;
mod layer;
mod ledger;
mod record;
mod service;
mod store;
mod unknown;

pub use error::{Error, ErrorKind};
pub use key::Key;
pub use layer::IdempotencyLayer;
pub use ledger::Ledger;
pub use service::Idempotency;
pub use store::memory::MemoryStore;
#[cfg(feature = "redis")]
pub use store::redis::RedisStore;
#[cfg(feature = "sqlite")]
pub use store::sqlite::SqliteStore;
pub use store::{Entry, Store};
pub use unknown::UnknownRun;
