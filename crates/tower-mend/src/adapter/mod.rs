//! reqwest beneath a stack, and reqwest's own types above one.

mod client;
#[cfg(any(feature = "presets", feature = "relay"))]
mod execute;

pub use self::client::{ReqwestClient, ReqwestFuture};
