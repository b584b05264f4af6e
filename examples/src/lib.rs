//! Code that the examples share.

mod client;

pub use self::client::{HttpsClient, https_client};
