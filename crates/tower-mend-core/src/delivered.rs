//! How an answer that one process began is continued by another.

use std::sync::Arc;

use crate::api::Event;

/// A request extension with the events that the caller already has, from a stream that broke.
///
/// Continuation answers with only the rest, spliced on as after any other cut.
#[derive(Clone, Debug)]
pub struct Delivered(pub Arc<[Event]>);

/// A response extension which says that the body goes on from the request's [`Delivered`] events.
/// Without it, the body is a new answer.
#[derive(Clone, Copy, Debug)]
pub struct Continued;
