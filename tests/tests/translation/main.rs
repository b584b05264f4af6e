//! Routes that speak another dialect than the caller.

mod answers;
mod defaults;
mod failures;
mod fidelity;
mod handoff;
mod history;
mod origins;
mod outage;
mod providers;
mod recorded;
mod requests;
mod round_trips;
mod schemas;
mod support;
mod tools;
