//! What a request asks, apart from how it was sent.

use crate::json::Object;

/// Fields that say something of one try, such as its id or time, and that a client may change when
/// it sends the same request again.
const ABOUT_THE_TRY: [&str; 2] = ["client_metadata", "metadata"];

/// The pieces of a request's `body` that stay the same when a client repeats it.
pub fn question(body: &[u8]) -> Vec<&[u8]> {
    let Some(object) = std::str::from_utf8(body).ok().and_then(Object::parse) else {
        return vec![body];
    };
    let members = object.members().iter();
    let asked = members.filter(|(name, _)| !ABOUT_THE_TRY.contains(&name.trim_matches('"')));
    asked
        .flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()])
        .collect()
}
