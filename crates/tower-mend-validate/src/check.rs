use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::unfenced;

type Test = dyn Fn(&str) -> Result<(), String> + Send + Sync;

/// A test of an answer's text or of a tool call's arguments. Its error goes back to the model.
#[derive(Clone)]
pub struct Check(Arc<Test>);

impl Check {
    /// Passes what `test` accepts. It gets the text as it is, code fence and all.
    pub fn new<E: fmt::Display>(
        test: impl Fn(&str) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |text| {
            test(text).map_err(|error| error.to_string())
        }))
    }

    /// Passes JSON that deserialises to `T`, bare or in a code fence.
    pub fn parses<T: DeserializeOwned>() -> Self {
        Self::new(|text| serde_json::from_str::<T>(unfenced(text)).map(drop))
    }

    pub(crate) fn error_in(&self, text: &str) -> Option<String> {
        self.0(text).err()
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Check")
    }
}
