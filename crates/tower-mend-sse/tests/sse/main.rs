//! The crate's behaviour, through its public API.

mod encoding;
mod layer;
mod limits;
mod memory;
mod properties;
mod reference;
mod rules;
mod support;
