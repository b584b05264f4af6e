//! Many edits to one JSON text, made in one pass.

use std::collections::BTreeMap;

use super::{ArrayWriter, Encode, Escaped, ObjectWriter, Raw, Value};

/// Edits to the values of a [`Tree`](super::Tree). What has no edit inside it keeps its bytes.
pub(crate) struct Patch<'a> {
    root: Value<'a>,
    /// By the number of the value's node.
    edits: BTreeMap<u32, Edit>,
}

/// All the strings are JSON text.
#[derive(Default)]
struct Edit {
    is_removed: bool,
    replacement: Option<String>,
    /// A new element of the array that the value is in.
    before: Option<String>,
    /// New members of the value.
    added: Vec<(&'static str, String)>,
}

impl<'a> Patch<'a> {
    pub(crate) fn new(root: Value<'a>) -> Self {
        let edits = BTreeMap::new();
        Self { root, edits }
    }

    /// Takes `value` out of its array, or out of its object along with its key.
    pub(crate) fn remove(&mut self, value: Value<'a>) {
        self.edit(value).is_removed = true;
    }

    pub(crate) fn replace(&mut self, value: Value<'a>, new: impl Encode) {
        self.edit(value).replacement = Some(new.to_json());
    }

    pub(crate) fn insert_before(&mut self, element: Value<'a>, new: impl Encode) {
        self.edit(element).before = Some(new.to_json());
    }

    /// Adds a member that `object` does not have.
    pub(crate) fn add(&mut self, object: Value<'a>, key: &'static str, value: impl Encode) {
        self.edit(object).added.push((key, value.to_json()));
    }

    /// Adds a member, in place of any that has its key.
    pub(crate) fn set(&mut self, object: Value<'a>, key: &'static str, value: impl Encode) {
        object.named(key).for_each(|old| self.remove(old));
        self.add(object, key, value);
    }

    /// The edited text, if there were any edits.
    pub(crate) fn finish(self) -> Option<String> {
        (!self.edits.is_empty()).then(|| {
            let mut json = String::with_capacity(self.root.json().len() + 256);
            Edited(&self, self.root).encode(&mut json);
            json
        })
    }

    fn edit(&mut self, value: Value<'a>) -> &mut Edit {
        self.edits.entry(value.nodes().start).or_default()
    }
}

struct Edited<'a>(&'a Patch<'a>, Value<'a>);

/// This recurses only as deep as the edits lie.
impl Encode for Edited<'_> {
    fn encode(&self, out: &mut String) {
        let Self(patch, value) = *self;
        let edit_of = |value: Value<'_>| patch.edits.get(&value.nodes().start);
        let is_kept = |value| edit_of(value).is_none_or(|edit| !edit.is_removed);
        let is_touched = patch.edits.range(value.nodes()).next().is_some();
        if let Some(replacement) = edit_of(value).and_then(|edit| edit.replacement.as_ref()) {
            Raw(replacement).encode(out);
        } else if is_touched && value.is_object() {
            let mut object = ObjectWriter::new(out);
            for (key, inner) in value.members().filter(|(_, inner)| is_kept(*inner)) {
                object.member(Escaped(key), Self(patch, inner));
            }
            for (key, json) in edit_of(value).into_iter().flat_map(|edit| &edit.added) {
                object.member(key, Raw(json));
            }
        } else if is_touched && value.is_array() {
            let mut array = ArrayWriter::new(out);
            for inner in value.elements() {
                if let Some(json) = edit_of(inner).and_then(|edit| edit.before.as_ref()) {
                    array.push(Raw(json));
                }
                if is_kept(inner) {
                    array.push(Self(patch, inner));
                }
            }
        } else {
            Raw(value.json()).encode(out);
        }
    }
}
