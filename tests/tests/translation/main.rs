//! Routes that speak another dialect than the caller.

mod answers;
mod compressed;
mod defaults;
mod failures;
mod fidelity;
mod handoff;
mod history;
mod next_turn;
mod origins;
mod outage;
mod probe;
mod providers;
mod readiness;
mod recorded;
mod refusal_scope;
mod refusals;
mod requests;
mod round_trips;
mod schemas;
mod stops;
mod support;
mod tools;
