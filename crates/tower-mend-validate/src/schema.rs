use std::error::Error;
use std::fmt;

use jsonschema::{Retrieve, Uri};
use serde_json::Value;

use crate::Check;

/// More errors than this would only crowd the model's context.
const MOST_ERRORS: usize = 10;

impl Check {
    /// Passes JSON that is valid under `schema`, `format` included. An answer's text may have it in
    /// a code fence.
    ///
    /// Fails if the schema is not valid, or refers to another: no reference is ever fetched.
    pub fn schema(schema: &Value) -> Result<Self, InvalidSchema> {
        let validator = jsonschema::options()
            .with_retriever(NoFetching)
            .should_validate_formats(true)
            .build(schema);
        let validator = validator.map_err(|error| InvalidSchema(error.to_string()))?;
        Ok(Self::of_json(move |json| {
            let value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
            let errors = validator.iter_errors(&value).take(MOST_ERRORS);
            let errors: Vec<_> = errors
                // Unmasked, each error would quote its part of the answer, however long.
                .map(|error| format!("at #{}: {}", error.instance_path(), error.masked()))
                .collect();
            if errors.is_empty() {
                Ok(())
            } else {
                Err(errors.join("\n"))
            }
        }))
    }
}

/// Holds even if another crate in the build turns on the validator's fetching features.
struct NoFetching;

impl Retrieve for NoFetching {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        Err("references to other schemas are not fetched; put them under `$defs`".into())
    }
}

/// A JSON Schema cannot be used.
#[derive(Clone, Debug)]
pub struct InvalidSchema(String);

impl fmt::Display for InvalidSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the schema cannot be used: {}", self.0)
    }
}

impl Error for InvalidSchema {}
