//! Reads and edits JSON text in place, so that whatever is not edited keeps its bytes and order.
//!
//! A path is keys and array indices joined by dots. `null` reads as absent.
//!
//! `scan` checks a whole text and finds its values, for an [`Object`] (one level of an event) or a
//! `Tree` (every level of a request). `syntax` checks a text that comes in pieces. `encode` writes
//! new JSON, and `edit` changes what is there.

mod edit;
mod encode;
mod escape;
mod object;
mod scan;
mod syntax;
mod tree;

use std::ops::Range;

pub(crate) use self::edit::{Patch, remove_all, set_all};
pub use self::edit::{merge, remove, set};
pub(crate) use self::encode::{
    Array, ArrayWriter, EMPTY_ARRAY, EMPTY_OBJECT, Encode, Escaped, FromFn, Members, NULL,
    ObjectWriter, Raw, escape_into, key, members, object,
};
pub(crate) use self::escape::{as_text, escape, unescape_into, unescaped_chars};
pub use self::escape::{quote, unescape};
pub use self::object::Object;
pub(crate) use self::scan::{closing_quote, unchecked_member_places};
pub(crate) use self::syntax::Syntax;
#[cfg(test)]
pub(crate) use self::tree::STEPS;
pub(crate) use self::tree::{Tree, Value, each, is_snake_case_of};

/// An array's values, as JSON text. In events, most arrays have one.
pub type Elements<'a> = smallvec::SmallVec<[&'a str; 2]>;

/// The value at `path`, as JSON text.
pub fn get<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    let value = path.split('.').try_fold(json, child)?;
    (value != "null").then_some(value)
}

/// The string at `path`.
pub fn string(json: &str, path: &str) -> Option<String> {
    get(json, path).and_then(unquote).map(unescape)
}

/// The whole number at `path`.
pub fn number(json: &str, path: &str) -> Option<u64> {
    get(json, path)?.parse().ok()
}

/// The `type` of an object; empty if it has none, or is no object.
pub(crate) fn kind(json: &str) -> &str {
    Object::parse(json).map_or("", |object| object.kind())
}

/// The elements of the array at `path`; none if it is anything else.
pub(crate) fn list<'a>(json: &'a str, path: &str) -> Elements<'a> {
    get(json, path).map(elements).unwrap_or_default()
}

/// The elements of `array`; none if it is anything else.
pub fn elements(array: &str) -> Elements<'_> {
    let mut values = Elements::new();
    let is_array = scan::elements(array, |value| values.push(value));
    is_array.map(|()| values).unwrap_or_default()
}

/// The last of the [`elements`], with no list made of the others.
pub(crate) fn last_element(array: &str) -> Option<&str> {
    let mut last = None;
    scan::elements(array, |value| last = Some(value))?;
    last
}

/// An array of values that are already JSON text.
pub(crate) fn array<T: AsRef<str>>(values: impl IntoIterator<Item = T>) -> String {
    let mut json = String::new();
    let mut array = ArrayWriter::new(&mut json);
    for value in values {
        array.push(Raw(value));
    }
    drop(array);
    json
}

/// The still escaped inside of a JSON string, or `None` for any other value.
pub fn unquote(value: &str) -> Option<&str> {
    value.strip_prefix('"')?.strip_suffix('"')
}

/// Whether the quoted `key` spells `name`.
#[inline]
pub(crate) fn is_key(key: &[u8], name: &str) -> bool {
    let [_, inside @ .., _] = key else {
        return false;
    };
    let may_match = inside.first() == name.as_bytes().first() || inside.first() == Some(&b'\\');
    may_match && inside.len() >= name.len() && spells(inside, name)
}

#[inline(never)]
fn spells(escaped: &[u8], name: &str) -> bool {
    match escaped.contains(&b'\\') {
        true => std::str::from_utf8(escaped).is_ok_and(|escaped| unescape(escaped) == name),
        false => escaped == name.as_bytes(),
    }
}

/// Where `part` lies in `whole`, if it is a slice of it.
pub(crate) fn range_in(whole: &[u8], part: &[u8]) -> Option<Range<usize>> {
    let start = part.as_ptr().addr().checked_sub(whole.as_ptr().addr())?;
    let end = start + part.len();
    (end <= whole.len()).then_some(start..end)
}

fn child<'a>(json: &'a str, step: &str) -> Option<&'a str> {
    if json.starts_with('[') {
        return elements(json).get(step.parse::<usize>().ok()?).copied();
    }
    Object::parse(json)?.member(step)
}
