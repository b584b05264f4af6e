//! JSON Schemas, for the layers that check a model's output against one.

use std::error::Error;

use jsonschema::{Retrieve, Uri, Validator};
use serde_json::Value;

/// More errors than this would only crowd the model's context.
const MOST_ERRORS: usize = 10;

/// A compiled schema.
#[derive(Debug)]
pub struct Schema(Validator);

impl Schema {
    /// Fails if `schema` is not valid, or refers to another: no reference is ever fetched.
    pub fn compile(schema: &Value) -> Result<Self, String> {
        Self::build(schema, true)
    }

    /// The schema of a tool's arguments, as providers read it: `format` is only a description, and
    /// OpenAPI's `nullable` counts.
    pub fn of_tool(json: &str) -> Option<Self> {
        let mut schema = json.parse().ok()?;
        allow_nulls(&mut schema);
        Self::build(&schema, false).ok()
    }

    fn build(schema: &Value, asserts_formats: bool) -> Result<Self, String> {
        let options = jsonschema::options().with_retriever(NoFetching);
        let validator = options
            .should_validate_formats(asserts_formats)
            .build(schema);
        validator.map(Self).map_err(|error| error.to_string())
    }

    /// Fails with what is wrong with `json`, in words for the model.
    pub fn check(&self, json: &str) -> Result<(), String> {
        let value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let errors = self.0.iter_errors(&value).take(MOST_ERRORS);
        let errors: Vec<_> = errors
            // Unmasked, each error would quote its part of the answer, however long.
            .map(|error| format!("at #{}: {}", error.instance_path(), error.masked()))
            .collect();
        match errors.is_empty() {
            true => Ok(()),
            false => Err(errors.join("\n")),
        }
    }
}

fn allow_nulls(schema: &mut Value) {
    if schema["nullable"] == true {
        for (keyword, null) in [("type", "null".into()), ("enum", Value::Null)] {
            match schema.get_mut(keyword) {
                Some(Value::Array(allowed)) if !allowed.contains(&null) => allowed.push(null),
                Some(one) if one.is_string() && *one != null => {
                    *one = vec![one.take(), null].into()
                }
                _ => {}
            }
        }
    }
    match schema {
        Value::Object(members) => members.values_mut().for_each(allow_nulls),
        Value::Array(elements) => elements.iter_mut().for_each(allow_nulls),
        _ => {}
    }
}

/// Holds even if another crate in the build turns on the validator's fetching features.
struct NoFetching;

impl Retrieve for NoFetching {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        Err("references to other schemas are not fetched; put them under `$defs`".into())
    }
}
