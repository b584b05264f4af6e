//! JSON Schemas, of which each provider takes its own subset.

mod openapi;
mod strict;

pub(crate) use self::openapi::from_openapi;
pub(crate) use self::strict::{Subset, Totals, Unenforceable, enforceable};

/// Deeper than any provider allows, and shallow enough to recurse over.
const DEEPEST: usize = 64;

/// Whether a keyword's value is a schema or a list of them.
fn holds_schemas(keyword: &str) -> bool {
    matches!(
        keyword,
        "items" | "prefixItems" | "anyOf" | "oneOf" | "allOf" | "not" | "additionalProperties"
    )
}

/// Whether a keyword's value is an object of schemas.
fn names_schemas(keyword: &str) -> bool {
    matches!(keyword, "properties" | "$defs" | "definitions")
}
