//! The responses that providers have stored for a call.

use std::sync::Arc;

use http::request::Parts;

/// A response that its provider may have stored. Classify leaves one with the call for each attempt.
#[expect(missing_debug_implementations, reason = "holds the key")]
pub struct StoredAttempt {
    /// The response's id.
    pub id: String,
    /// The head of its request, with the URL and the key that it was sent with.
    pub head: Arc<Parts>,
}

/// A request extension which says that the request has its URL and its key, so no route applies.
#[derive(Clone, Copy, Debug)]
pub struct Addressed;
