//! Many calls at once, and what an operator sees of them.

mod addressed;
mod allowance;
mod circuits;
mod hedging;
mod keys;
mod kinds;
mod memory;
#[cfg(feature = "metrics")]
mod meters;
mod moving;
mod outages;
mod pacing;
mod pauses;
mod policies;
mod pools;
mod reports;
mod rewrites;
mod routes;
mod support;
mod telemetry;
