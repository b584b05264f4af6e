//! The layers together, against the scripted provider on paused time.
//!
//! Every error outside `recorded` is synthetic: written from providers' documentation and from
//! public bug reports, not recorded.

mod backoff;
mod bad_input;
mod classification;
mod composition;
mod endpoints;
mod field;
mod hints;
mod limits;
mod presets;
mod reading;
mod recorded;
mod relay;
mod secrets;
mod support;
mod turns;
mod validation;
mod validation_obstacles;
mod watchdog;
