//! The gateway, over real sockets on loopback.

mod access;
mod agents;
mod bounds;
mod callers;
mod config;
mod flags;
mod forwarding;
mod library;
mod llama;
mod load;
mod log;
mod manual;
mod messages;
mod operation;
mod pools;
mod process;
mod recovery;
mod reload;
mod repeats;
mod replicas;
mod resumable;
mod routes;
mod secrets;
mod soak;
mod support;
mod upstreams;
