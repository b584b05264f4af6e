//! The one way to edit JSON. A [`Patch`] collects edits to a text and makes them in one pass, and
//! every byte outside them stays as it was. [`set`], [`remove`] and [`merge`] are short for the
//! commonest patches.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use super::{Encode, Object, Raw, Value, child, is_key, quote, range_in};

/// `json` with the JSON text `value` at `path`. Missing objects on the way are created.
pub fn set(json: &str, path: &str, value: &str) -> String {
    let mut patch = Patch::new(json);
    patch.set_path(json, path, value);
    patch.apply()
}

/// `json` without the object member at `path`.
pub fn remove(json: &str, path: &str) -> String {
    let (holder, name) = match path.rsplit_once('.') {
        Some((way, name)) => (way.split('.').try_fold(json, child), name),
        None => (Some(json), path),
    };
    let mut patch = Patch::new(json);
    patch.remove_member(&holder.and_then(Object::parse).unwrap_or_default(), name);
    patch.apply()
}

/// `json` with each of `values` [`set`] in turn.
pub(crate) fn set_all<'a>(
    json: &str,
    values: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>,
) -> String {
    let mut json = Cow::from(json);
    for (path, value) in values {
        json = set(&json, path, value.as_ref()).into();
    }
    json.into_owned()
}

/// `json` without the object members at `paths`.
pub(crate) fn remove_all<'a>(json: &str, paths: impl IntoIterator<Item = &'a str>) -> String {
    let remove = |json: Cow<'_, str>, path| remove(&json, path).into();
    paths.into_iter().fold(json.into(), remove).into_owned()
}

/// Applies a merge patch (RFC 7386): objects merge, `null` removes, anything else replaces.
pub fn merge(json: &str, changes: &serde_json::Value) -> String {
    let Some(changes) = changes.as_object() else {
        return changes.to_string();
    };
    let (json, object) = match Object::parse(json) {
        Some(object) => (json, object),
        None => ("{}", Object::default()),
    };
    let mut patch = Patch::new(json);
    for (key, change) in changes {
        match object.member(key) {
            _ if change.is_null() => patch.remove_member(&object, key),
            Some(old) => patch.replace(old, Raw(merge(old, change))),
            None => patch.add(json, key, Raw(merge("{}", change))),
        }
    }
    patch.apply()
}

/// Edits to one JSON text. Each names its target by a slice of that text, such as an [`Object`]'s
/// member or a [`Value`]. An edit inside a value that is removed or replaced has no effect.
pub(crate) struct Patch<'a> {
    json: &'a str,
    /// By where each starts in `json`.
    edits: BTreeMap<(usize, Action), Edit>,
}

/// Edits that start at the same byte are made in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    InsertElement,
    Remove,
    Replace,
    AddMembers,
}

#[derive(Default)]
struct Edit {
    /// Where the old text ends.
    end: usize,
    /// The JSON that takes its place.
    new: String,
}

impl<'a> Patch<'a> {
    pub(crate) fn new(json: impl Into<&'a str>) -> Self {
        let (json, edits) = (json.into(), BTreeMap::new());
        Self { json, edits }
    }

    /// Takes `value` out of its array, or out of its object along with its key.
    pub(crate) fn remove(&mut self, value: impl Into<&'a str>) {
        if let Some(place) = self.place_of(value.into()) {
            let start = key_start(&self.json[..place.start]).unwrap_or(place.start);
            self.edit(Action::Remove, start..place.end);
        }
    }

    pub(crate) fn replace(&mut self, value: impl Into<&'a str>, new: impl Encode) {
        if let Some(place) = self.place_of(value.into()) {
            *self.edit(Action::Replace, place) = new.to_json();
        }
    }

    /// Puts `new` just before `element`, if that is in an array and not the value of a key.
    pub(crate) fn insert_before(&mut self, element: impl Into<&'a str>, new: impl Encode) {
        let start = self.place_of(element.into()).map(|place| place.start);
        if let Some(start) = start.filter(|start| key_start(&self.json[..*start]).is_none()) {
            *self.edit(Action::InsertElement, start..start) = new.to_json() + ",";
        }
    }

    /// Adds a member that `object` does not have, after its others.
    pub(crate) fn add(&mut self, object: impl Into<&'a str>, key: &str, value: impl Encode) {
        let open = object.into().trim_ascii_end().strip_suffix('}');
        if let Some(Range { end, .. }) = open.and_then(|open| self.place_of(open)) {
            let members = self.edit(Action::AddMembers, end..end);
            let comma = if members.is_empty() { "" } else { "," };
            members.extend([comma, &quote(key), ":"]);
            value.encode(members);
        }
    }

    /// Adds a member, and removes those that a server could take for it: see [`Value::named`].
    pub(crate) fn set(&mut self, object: Value<'a>, key: &str, value: impl Encode) {
        object.named(key).for_each(|old| self.remove(old));
        self.add(object, key, value);
    }

    /// The edited text, if there were any edits.
    pub(crate) fn finish(self) -> Option<String> {
        (!self.edits.is_empty()).then(|| self.apply())
    }

    fn apply(self) -> String {
        let added: usize = self.edits.values().map(|edit| edit.new.len() + 1).sum();
        let (mut out, mut copied) = (String::with_capacity(self.json.len() + added), 0);
        for ((start, action), edit) in self.edits {
            if start < copied {
                continue;
            }
            out.push_str(&self.json[copied..start]);
            copied = edit.end;
            match action {
                // One comma goes with it: the one before it, or else the one after.
                Action::Remove => match out.trim_ascii_end().strip_suffix(',') {
                    Some(before) => out.truncate(before.len()),
                    None => {
                        out.truncate(out.trim_ascii_end().len());
                        if let Some(rest) = self.json[copied..].trim_ascii_start().strip_prefix(',')
                        {
                            copied = self.json.len() - rest.len();
                        }
                    }
                },
                Action::AddMembers if !out.trim_ascii_end().ends_with('{') => out.push(','),
                _ => {}
            }
            out.push_str(&edit.new);
        }
        out + &self.json[copied..]
    }

    fn set_path(&mut self, holder: &'a str, path: &str, value: &str) {
        let (step, rest) = match path.split_once('.') {
            Some((step, rest)) => (step, Some(rest)),
            None => (path, None),
        };
        let object = Object::parse(holder);
        let old = match &object {
            Some(object) => object.member(step),
            None => child(holder, step),
        };
        match (old, rest) {
            (Some("null") | None, Some(rest)) => {
                self.set_path(holder, step, &set("{}", rest, value));
            }
            (Some(inner), Some(rest)) => self.set_path(inner, rest, value),
            (Some(old), None) => self.replace(old, Raw(value)),
            (None, None) if object.is_some() => self.add(holder, step, Raw(value)),
            (None, None) => {}
        }
    }

    /// Removes every member of `object` with the key `name`, since a key can be repeated.
    fn remove_member(&mut self, object: &Object<'a>, name: &str) {
        for (key, value) in object.members() {
            if is_key(key.as_bytes(), name) {
                self.remove(*value);
            }
        }
    }

    /// Notes an edit to `place`, and gives its new text to fill in.
    fn edit(&mut self, action: Action, place: Range<usize>) -> &mut String {
        let edit = self.edits.entry((place.start, action)).or_default();
        edit.end = place.end;
        &mut edit.new
    }

    fn place_of(&self, part: &str) -> Option<Range<usize>> {
        range_in(self.json.as_bytes(), part.as_bytes())
    }
}

/// Where the key starts, if the text `before` a value ends with one.
fn key_start(before: &str) -> Option<usize> {
    let key = before.trim_ascii_end().strip_suffix(':')?;
    let unclosed = key.trim_ascii_end().strip_suffix('"')?;
    // Any quote inside the key follows a backslash, and its opening one never does.
    let mut quotes = unclosed.rmatch_indices('"').map(|(at, _)| at);
    quotes.find(|at| !unclosed[..*at].ends_with('\\'))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::{Value as Model, json};

    use super::super::Tree;
    use super::*;

    #[test]
    fn what_is_not_edited_keeps_its_bytes() {
        let json = r#"{"a": 1.0, "\"b\\" : {"c": null}, "d": [1, 2], "a": 2}"#;
        assert_eq!(
            remove(json, "a"),
            r#"{ "\"b\\" : {"c": null}, "d": [1, 2]}"#
        );
        assert_eq!(remove(json, r#""b\"#), r#"{"a": 1.0, "d": [1, 2], "a": 2}"#);
        assert_eq!(remove(json, "d.0"), json);
        assert_eq!(set(json, "d.2", "3"), json);
        assert_eq!(set(json, "d.1", "3"), json.replace("2]", "3]"));
        assert_eq!(
            set(r#"{"a": null}"#, "a.b.c", "1"),
            r#"{"a": {"b":{"c":1}}}"#
        );
        assert_eq!(merge("[]", &json!({"a": 1, "b": null})), r#"{"a":1}"#);
    }

    /// Makes the edits that `dice` picks in `value` and all inside it, and gives what should come
    /// of them: nothing, if the value itself is removed.
    fn edit<'a>(
        value: Value<'a>,
        dice: &mut impl Iterator<Item = u8>,
        patch: &mut Patch<'a>,
    ) -> Option<Model> {
        let (own, mut model) = (dice.next(), Model::Null);
        if value.is_array() {
            let mut elements = Vec::new();
            for inner in value.elements() {
                if dice.next() == Some(0) {
                    patch.insert_before(inner, "inserted");
                    elements.push("inserted".into());
                }
                elements.extend(edit(inner, dice, patch));
            }
            model = elements.into();
        } else if value.is_object() {
            let members = value.members();
            let kept = members.filter_map(|(key, inner)| Some((key, edit(inner, dice, patch)?)));
            model = kept.collect();
            for key in ["x", "y"].into_iter().filter(|_| dice.next() == Some(0)) {
                patch.add(value, key, true);
                model[key] = true.into();
            }
        }
        if own == Some(0) || own == Some(1) {
            patch.replace(value, "replaced");
            model = "replaced".into();
        }
        if own == Some(1) || own == Some(2) {
            patch.remove(value);
            return None;
        }
        Some(model)
    }

    proptest! {
        #[test]
        fn any_edits_together_leave_the_json_that_they_describe(dice in vec(0..6_u8, 0..40)) {
            let model = json!([{"a": [null, {}, null], "b": {"c": null}, "d": []}, null, [null]]);
            for json in [format!("{model}"), format!("{model:#}").replace(',', " , ")] {
                let tree = Tree::parse(&json).unwrap();
                let mut patch = Patch::new(tree.root());
                // The first throw leaves the root itself alone.
                let mut dice = [5].into_iter().chain(dice.iter().copied());
                let expected = edit(tree.root(), &mut dice, &mut patch);
                prop_assert_eq!(serde_json::from_str(&patch.apply()).ok(), expected);
            }
        }
    }
}
