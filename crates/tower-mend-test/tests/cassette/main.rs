//! Record and replay, and fault injection, through their public API.

mod faults;
mod files;
mod matching;
mod replay;
mod secrets;
mod support;
