//! Where each value of a JSON text lies, found in one pass.
//!
//! An [`Object`](super::Object) scans a value again for each level above it. That suits an event,
//! but a request keeps its images six levels down.

use std::ops::Range;

use super::scan::{Token, walk};
use super::{unescape, unquote};

#[cfg(test)]
thread_local! {
    /// How often a node has been looked at, which stands for time in tests.
    pub(crate) static STEPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

pub(crate) struct Tree<'a> {
    json: &'a str,
    /// Every key and value, in the order in which they begin.
    nodes: Vec<Node>,
}

#[derive(Clone, Copy)]
struct Node {
    start: u32,
    end: u32,
    /// The first node that is not inside this one.
    after: u32,
}

impl<'a> Tree<'a> {
    /// Gives `None` unless `json` is an object or an array.
    pub(crate) fn parse(json: &'a str) -> Option<Self> {
        u32::try_from(json.len()).ok()?;
        let mut nodes = Vec::<Node>::with_capacity((json.len() / 12).min(2048));
        let mut open = Vec::new();
        walk(json.as_bytes(), |found| {
            let count = nodes.len() as u32;
            let node = |place: Range<usize>| Node {
                start: place.start as u32,
                end: place.end as u32,
                after: count + 1,
            };
            match found {
                Token::Leaf(place) => nodes.push(node(place)),
                Token::Start(start) => {
                    open.push(nodes.len());
                    nodes.push(node(start..start));
                }
                Token::End(end) => {
                    if let Some(closed) = open.pop().and_then(|at| nodes.get_mut(at)) {
                        (closed.end, closed.after) = (end as u32, count);
                    }
                }
            }
        })?;
        Some(Self { json, nodes })
    }

    pub(crate) fn root(&self) -> Value<'_> {
        Value { tree: self, at: 0 }
    }
}

/// A value in a [`Tree`].
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    tree: &'a Tree<'a>,
    at: u32,
}

impl<'a> Value<'a> {
    /// Its JSON text.
    #[inline]
    pub(crate) fn json(self) -> &'a str {
        let Node { start, end, .. } = self.node();
        let json = self.tree.json.get(start as usize..end as usize);
        json.unwrap_or_default()
    }

    /// The inside of a string, still escaped.
    #[inline]
    pub(crate) fn text(self) -> Option<&'a str> {
        unquote(self.json())
    }

    pub(crate) fn is_true(self) -> bool {
        self.json() == "true"
    }

    /// A whole number, also as JavaScript or protobuf write one: `5.0`, `"5"`.
    pub(crate) fn number(self) -> Option<i64> {
        let digits = self.text().unwrap_or(self.json());
        digits.strip_suffix(".0").unwrap_or(digits).parse().ok()
    }

    #[inline]
    pub(crate) fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    #[inline]
    pub(crate) fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    /// Whether it is `null` or `[]`, which say the same as leaving a field out.
    #[inline]
    pub(crate) fn is_nothing(self) -> bool {
        self.first_byte() == b'n' || (self.is_array() && self.node().after == self.at + 1)
    }

    /// The elements of an array. Any other value stands for a list of itself.
    #[inline]
    pub(crate) fn elements(self) -> impl Iterator<Item = Self> + Clone {
        self.siblings_from(self.at + u32::from(self.is_array()))
    }

    /// The keys, still escaped, and the values of an object.
    #[inline]
    pub(crate) fn members(self) -> impl Iterator<Item = (&'a str, Self)> + Clone {
        let first = match self.is_object() {
            true => self.at + 1,
            false => self.node().after,
        };
        let mut nodes = self.siblings_from(first);
        std::iter::from_fn(move || Some((nodes.next()?.text()?, nodes.next()?)))
    }

    /// A member that is not `null`. Of duplicates the last counts, as in the providers' parsers.
    pub(crate) fn get(self, name: &str) -> Option<Self> {
        let (_, value) = self.members().filter(|(key, _)| *key == name).last()?;
        (value.first_byte() != b'n').then_some(value)
    }

    /// The members that a server could take for `name`: also those that spell it with escapes,
    /// or in `snake_case` as Gemini allows.
    pub(crate) fn named(self, name: &str) -> impl Iterator<Item = Self> + Clone {
        let spells = move |key: &str| key == name || is_snake_case_of(key, name);
        self.members().filter_map(move |(key, value)| {
            (spells(key) || (key.contains('\\') && spells(&unescape(key)))).then_some(value)
        })
    }

    /// The values at a path of [`named`](Self::named) members, joined by dots. An array on the way
    /// stands for each of its elements.
    pub(crate) fn find(self, path: &str) -> Vec<Self> {
        path.split('.').fold(vec![self], |found, name| {
            let holders = found.into_iter().flat_map(Self::elements);
            holders.flat_map(|holder| holder.named(name)).collect()
        })
    }

    /// The elements of the member `name`.
    pub(crate) fn list(self, name: &str) -> impl Iterator<Item = Self> + Clone + use<'a> {
        each(self.get(name))
    }

    /// The inside of the string `name`, still escaped; empty if there is none.
    pub(crate) fn word(self, name: &str) -> &'a str {
        self.get(name).and_then(Self::text).unwrap_or_default()
    }

    /// Whether it begins where `other` does, or before.
    pub(crate) fn is_no_later_than(self, other: Self) -> bool {
        self.at <= other.at
    }

    /// The object's `type`; empty if it has none.
    pub(crate) fn kind(self) -> &'a str {
        self.word("type")
    }

    #[inline]
    fn siblings_from(self, mut at: u32) -> impl Iterator<Item = Self> + Clone {
        let end = self.node().after;
        std::iter::from_fn(move || {
            let value = (at < end).then_some(Self { at, ..self })?;
            at = value.node().after;
            Some(value)
        })
    }

    #[inline]
    fn node(self) -> Node {
        #[cfg(test)]
        STEPS.set(STEPS.get() + 1);
        self.tree.nodes[self.at as usize]
    }

    #[inline]
    fn first_byte(self) -> u8 {
        self.tree.json.as_bytes()[self.node().start as usize]
    }
}

impl<'a> From<Value<'a>> for &'a str {
    fn from(value: Value<'a>) -> Self {
        value.json()
    }
}

/// The [elements](Value::elements) of a field that may be absent.
#[inline]
pub(crate) fn each(list: Option<Value<'_>>) -> impl Iterator<Item = Value<'_>> + Clone {
    list.into_iter().flat_map(Value::elements)
}

/// Whether `key` is the `camelCase` `name` in `snake_case`.
pub(crate) fn is_snake_case_of(key: &str, name: &str) -> bool {
    let mut key = key.bytes();
    let mut next_is = |byte| key.next() == Some(byte);
    let fits = name.bytes().all(|byte| {
        (!byte.is_ascii_uppercase() || next_is(b'_')) && next_is(byte.to_ascii_lowercase())
    });
    fits && key.next().is_none()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value as Model;

    use super::*;

    fn trees() -> impl Strategy<Value = Model> {
        let leaf = prop_oneof![
            Just(Model::Null),
            any::<bool>().prop_map(Model::from),
            any::<i32>().prop_map(Model::from),
            "[\\]\\[{}\",:\\\\ é]{0,5}".prop_map(Model::from),
        ];
        leaf.prop_recursive(4, 30, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Model::from),
                prop::collection::vec(("[a-c]", inner), 0..4).prop_map(Model::from_iter),
            ]
        })
    }

    fn rebuilt(value: Value<'_>) -> Model {
        if value.is_object() {
            value.members().map(|(k, v)| (k, rebuilt(v))).collect()
        } else if value.is_array() {
            value.elements().map(rebuilt).collect()
        } else {
            serde_json::from_str(value.json()).unwrap()
        }
    }

    proptest! {
        #[test]
        fn the_tree_agrees_with_serde_json(tree in trees()) {
            let tree = Model::from([tree]);
            for json in [format!("{tree}"), format!(" {tree:#}\r\n")] {
                assert_eq!(rebuilt(Tree::parse(&json).unwrap().root()), tree);
            }
        }
    }
}
