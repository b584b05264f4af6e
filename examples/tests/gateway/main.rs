//! The gateway, over real sockets on loopback.

mod callers;
mod flags;
mod forwarding;
mod llama;
mod process;
mod recovery;
mod soak;
mod support;
