use smallvec::SmallVec;

use super::{Elements, elements, is_key, scan, unescape, unquote};

/// A JSON object, checked whole but taken apart only one level deep.
///
/// A member that is `null`, or of another type than the one asked for, reads as absent.
#[derive(Debug, Default)]
pub struct Object<'a> {
    members: SmallVec<[(&'a str, &'a str); 10]>,
}

impl<'a> Object<'a> {
    /// Gives `None` unless `json` is an object.
    pub fn parse(json: &'a str) -> Option<Self> {
        let mut object = Self::default();
        scan::member_places(json.as_bytes(), |key, value| {
            object.members.push((json.get(key)?, json.get(value)?));
            Some(())
        })?;
        Some(object)
    }

    /// The keys, still quoted, and the values.
    pub fn members(&self) -> &[(&'a str, &'a str)] {
        &self.members
    }

    /// Of duplicate keys the last counts, as in the providers' parsers.
    #[inline]
    pub(super) fn member(&self, name: &str) -> Option<&'a str> {
        let mut members = self.members.iter();
        let (_, value) = members.rfind(|(key, _)| is_key(key.as_bytes(), name))?;
        Some(value)
    }

    /// A member, as JSON text.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.member(name).filter(|value| *value != "null")
    }

    /// The first of several members that the object has.
    pub(crate) fn any_of<const N: usize>(&self, names: [&str; N]) -> Option<&'a str> {
        names.into_iter().find_map(|name| self.get(name))
    }

    /// The inside of a string, still escaped.
    #[inline]
    pub(crate) fn escaped(&self, name: &str) -> Option<&'a str> {
        self.get(name).and_then(unquote)
    }

    /// A string that is not empty.
    pub fn string(&self, name: &str) -> Option<String> {
        self.escaped(name).filter(|s| !s.is_empty()).map(unescape)
    }

    /// A whole number.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    /// An object; an empty one if absent.
    pub(crate) fn object(&self, name: &str) -> Self {
        self.get(name).and_then(Self::parse).unwrap_or_default()
    }

    /// The elements of an array, as JSON text.
    #[inline]
    pub fn list(&self, name: &str) -> Elements<'a> {
        let array = self.get(name).filter(|value| value.starts_with('['));
        array.map(elements).unwrap_or_default()
    }

    /// The objects in an array.
    #[inline]
    pub(crate) fn objects(&self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.list(name).into_iter().filter_map(Self::parse)
    }

    /// The object's `type`; empty if it has none.
    pub fn kind(&self) -> &'a str {
        self.escaped("type").unwrap_or_default()
    }
}
