//! Memory, by a counting allocator, over a bare service that allocates nothing for an event.
//! `--nocapture` shows the figures.

mod growth;
mod healthy;
mod kept;
mod large_calls;
mod linear;
mod open;
mod reading;
mod translation;
