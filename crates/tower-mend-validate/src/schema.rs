use serde_json::Value;
use tower_mend_wire::correction::Schema;

use crate::Check;

impl Check {
    /// Passes JSON that is valid under `schema`, `format` included. An answer's text may have it in
    /// a code fence.
    ///
    /// Fails if the schema is not valid, or refers to another: no reference is ever fetched.
    pub fn schema(schema: &Value) -> Result<Self, InvalidSchema> {
        let schema = Schema::compile(schema).map_err(InvalidSchema)?;
        Ok(Self::of_json(move |json| schema.check(json)))
    }
}

/// A JSON Schema cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the schema cannot be used: {0}")]
pub struct InvalidSchema(String);
