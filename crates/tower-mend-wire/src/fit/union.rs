//! A tool's schema with alternatives at its root, which Anthropic and OpenAI refuse.

use std::collections::{HashMap, HashSet};

use crate::json::{Array, Escaped, FromFn, ObjectWriter, Patch, Raw, Value, object};

/// The name under which the loss of the alternatives is reported.
pub(crate) const ROOT_UNION: &str = "tools.root_union";

const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

pub(crate) fn is_union(schema: Value<'_>) -> bool {
    let mut keywords = COMBINATORS.into_iter();
    keywords.any(|keyword| schema.named(keyword).next().is_some())
}

/// One object with the properties of `schema` and of all its alternatives. It requires only what
/// `schema` requires whichever is chosen.
pub(crate) fn without_root_union(schema: Value<'_>) -> String {
    let definitions = schema.list("$defs").chain(schema.list("definitions"));
    // Each is taken out when it is used, so that cycles end and the work stays linear.
    let mut definitions: HashMap<_, _> = definitions.flat_map(Value::members).collect();
    let (mut names, mut variants) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    let (mut required, mut seen) = (Vec::new(), HashSet::new());
    // Each branch, and whether it always applies.
    let (mut branches, mut at) = (vec![(schema, true)], 0);
    while let Some(&(branch, always)) = branches.get(at) {
        at += 1;
        for (name, property) in branch.list("properties").flat_map(Value::members) {
            let known = variants.entry(name).or_default();
            names.extend(known.is_empty().then_some(name));
            if seen.insert((name, property.json())) {
                known.push(Raw(property.json()));
            }
        }
        let needed = branch.list("required").map(Value::json).filter(|_| always);
        required.extend(needed.filter(|name| seen.insert((name, ""))).map(Raw));
        for keyword in COMBINATORS {
            let inner = branch.named(keyword).flat_map(Value::elements);
            branches.extend(inner.map(|inner| (inner, always && keyword == "allOf")));
        }
        let referred = branch.word("$ref").rsplit('/').next();
        let referred = referred.and_then(|name| definitions.remove(name));
        branches.extend(referred.map(|definition| (definition, always)));
    }
    let properties = FromFn(|out: &mut String| {
        let mut properties = ObjectWriter::new(out);
        for name in &names {
            match &variants[name][..] {
                [only] => properties.member(Escaped(name), only),
                several => properties.member(Escaped(name), object! { "anyOf": Array(several) }),
            };
        }
    });
    let mut patch = Patch::new(schema);
    let combinators = COMBINATORS.into_iter().flat_map(|it| schema.named(it));
    combinators.for_each(|it| patch.remove(it));
    patch.set(schema, "type", "object");
    patch.set(schema, "properties", properties);
    patch.set(schema, "required", Array(&required));
    patch.finish().unwrap_or_else(|| schema.json().to_owned())
}

/// Takes the root unions out of the tools in a request, but for strict tools.
pub(super) fn flatten_tools<'a>(body: Value<'a>, patch: &mut Patch<'a>) {
    for tool in body.list("tools") {
        let function = tool.get("function").unwrap_or(tool);
        let schema = function.get("parameters").or(function.get("input_schema"));
        let is_strict = function.get("strict").is_some_and(Value::is_true);
        if let Some(schema) = schema.filter(|schema| !is_strict && is_union(*schema)) {
            patch.replace(schema, Raw(without_root_union(schema)));
        }
    }
}
