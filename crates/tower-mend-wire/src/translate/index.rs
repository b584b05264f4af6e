//! Where each value of a JSON text lies, found in one pass.
//!
//! Core's `Object` goes over a value again for each level above it. That suits an event, but a
//! request keeps its images six levels down.

use crate::json::closing_quote;

pub(crate) struct Index<'a> {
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

impl<'a> Index<'a> {
    /// `json` must have been checked: a fault in it may go unnoticed, though it does no harm.
    pub(crate) fn new(json: &'a str) -> Option<Self> {
        u32::try_from(json.len()).ok()?;
        let bytes = json.as_bytes();
        let mut nodes = Vec::<Node>::with_capacity((json.len() / 12).min(4096));
        let (mut open, mut at) = (Vec::new(), 0);
        while let Some(byte) = bytes.get(at) {
            let start = at;
            at += 1;
            match byte {
                b',' | b':' | b' ' | b'\n' | b'\r' | b'\t' => continue,
                b'}' | b']' => {
                    let after = nodes.len() as u32;
                    let closed: &mut Node = nodes.get_mut(open.pop()?)?;
                    (closed.end, closed.after) = (at as u32, after);
                    continue;
                }
                b'{' | b'[' => open.push(nodes.len()),
                b'"' => at = closing_quote(bytes, at)? + 1,
                _ => {
                    let is_inside = |byte: &&u8| !matches!(byte, b',' | b'}' | b']' | 0..=b' ');
                    at += bytes[at..].iter().take_while(is_inside).count();
                }
            }
            nodes.push(Node {
                start: start as u32,
                end: at as u32,
                after: nodes.len() as u32 + 1,
            });
        }
        (open.is_empty() && !nodes.is_empty()).then_some(Self { json, nodes })
    }

    pub(crate) fn root(&self) -> Value<'_> {
        Value { index: self, at: 0 }
    }
}

/// A value in an [`Index`].
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    index: &'a Index<'a>,
    at: u32,
}

impl<'a> Value<'a> {
    /// Its JSON text.
    #[inline]
    pub(crate) fn json(self) -> &'a str {
        let Node { start, end, .. } = self.node();
        let json = self.index.json.get(start as usize..end as usize);
        json.unwrap_or_default()
    }

    /// The inside of a string, still escaped.
    #[inline]
    pub(crate) fn text(self) -> Option<&'a str> {
        self.json().strip_prefix('"')?.strip_suffix('"')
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

    /// The object's `type`; empty if it has none.
    pub(crate) fn kind(self) -> &'a str {
        self.get("type").and_then(Self::text).unwrap_or_default()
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
        self.index.nodes[self.at as usize]
    }

    #[inline]
    fn first_byte(self) -> u8 {
        self.index.json.as_bytes()[self.node().start as usize]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value as Tree;

    use super::*;

    fn trees() -> impl Strategy<Value = Tree> {
        let leaf = prop_oneof![
            Just(Tree::Null),
            any::<bool>().prop_map(Tree::from),
            any::<i32>().prop_map(Tree::from),
            "[\\]\\[{}\",:\\\\ é]{0,5}".prop_map(Tree::from),
        ];
        leaf.prop_recursive(4, 30, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Tree::from),
                prop::collection::vec(("[a-c]", inner), 0..4).prop_map(Tree::from_iter),
            ]
        })
    }

    fn rebuilt(value: Value<'_>) -> Tree {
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
        fn the_index_agrees_with_serde_json(tree in trees()) {
            for json in [format!("{tree}"), format!(" {tree:#}\r\n")] {
                assert_eq!(rebuilt(Index::new(&json).unwrap().root()), tree);
            }
        }
    }
}
