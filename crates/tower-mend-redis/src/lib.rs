//! Shares rate limits, pauses, circuits and stored responses between the replicas of a service, through Redis.
//!
//! Replicas then count each other's calls against a limit, and one's 429 holds back the rest. No call
//! waits for these: calls read and write their own process's tables, and a [`Driver`] that you spawn
//! carries the changes. While Redis is down, each replica works alone.
//!
//! ```no_run
//! use tower_mend::MendLayer;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let (replicas, mut driver) = tower_mend_redis::replicas("redis://127.0.0.1/")?;
//! driver.catch_up().await;
//! tokio::spawn(driver.run());
//! let layer = MendLayer::new().replicas(replicas);
//! # Ok(())
//! # }
//! ```
//!
//! # What is in Redis
//!
//! It takes Redis 5.0 or later, alone or as a cluster; the URL of any one node will do. There are
//! three streams of about 10,000 entries at most: `{tower-mend}:health`, `{tower-mend}:ids` and
//! `{tower-mend}:spending`. Hosts, models and API keys appear in them only as HMAC-SHA-256 hashes,
//! under the random key that the first replica leaves in `{tower-mend}:secret`.
//! Replicas agree on those hashes if they run the same build. Times come from the server's clock.
//!
//! [`Replicas::store`] keeps stored responses at `tower-mend:record:1:…` and named calls at
//! `tower-mend:log:1:…`. Each expires, and is encrypted under a key that is made from its owner's
//! credentials and its name and is not in Redis. A call that uses the store waits up to a second for
//! Redis, and then goes on in memory.
//!
//! Whoever can write to these keys can pause your calls, so keep the server private. Give each
//! service a database of its own.

mod connection;
mod crypto;
mod driver;
mod mailbox;
mod message;
mod spending;
mod store;

use std::sync::Arc;

#[doc(inline)]
pub use tower_mend_core::api::Replicas;

use self::connection::Connection;
pub use self::driver::Driver;
use self::mailbox::Mailbox;

/// The link to give one stack, and the driver to spawn for it. Nothing connects yet.
///
/// For `rediss://`, enable a TLS feature of the `redis` crate (version 1), such as
/// `tokio-rustls-comp`.
///
/// # Errors
///
/// If `url` is not a Redis URL.
pub fn replicas(url: &str) -> Result<(Replicas, Driver), SetupError> {
    // The URL may hold a password, and so may an error that quotes it.
    let bad_url = "the Redis URL is not like `redis://HOST:PORT/DATABASE`, or needs a TLS feature";
    let client = redis::Client::open(url).map_err(|_| SetupError(bad_url))?;
    let store = store::over(Connection::new(client.clone()));
    let mailbox = Arc::new(Mailbox::new(random()?, random()?, store));
    let replicas = tower_mend_core::replicas::over(mailbox.clone());
    Ok((replicas, Driver::new(Connection::new(client), mailbox)))
}

fn random() -> Result<String, SetupError> {
    let bytes = crypto::random::<16>().ok_or(SetupError("the system gave no random numbers"))?;
    Ok(crypto::hex(&bytes))
}

/// Why [`replicas`] failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(&'static str);
