//! Servers as they are: what providers, relays and self-hosted servers really send. The bytes here
//! are reconstructed from their SDKs, their error tables and public bug reports.

mod calls;
mod counts;
mod endings;
mod errors;
mod false_successes;
mod finish_evidence;
mod half_calls;
mod healthy;
mod pieces;
mod relay;
mod sdk_values;
mod side_effects;
mod spliced;
mod support;
mod unknown;
mod unstreamed;
