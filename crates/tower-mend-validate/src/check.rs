use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::unfenced;

type Test = dyn Fn(&str) -> Result<(), String> + Send + Sync;

/// A test of an answer's text or of a tool call's arguments. Its error goes back to the model.
#[derive(Clone)]
pub struct Check {
    test: Arc<Test>,
    wants_json: bool,
}

impl Check {
    /// Passes what `test` accepts. It gets the text as it is, code fence and all.
    pub fn new<E: fmt::Display>(
        test: impl Fn(&str) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        Self {
            test: Arc::new(move |text| test(text).map_err(|error| error.to_string())),
            wants_json: false,
        }
    }

    /// Passes JSON that deserialises to `T`. An answer's text may have it in a code fence.
    pub fn parses<T: DeserializeOwned>() -> Self {
        Self::of_json(|json| serde_json::from_str::<T>(json).map(drop))
    }

    pub(crate) fn of_json<E: fmt::Display>(
        test: impl Fn(&str) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        Self {
            wants_json: true,
            ..Self::new(test)
        }
    }

    pub(crate) fn error_in_text(&self, text: &str) -> Option<String> {
        let text = match self.wants_json {
            true => unfenced(text),
            false => text,
        };
        (self.test)(text).err()
    }

    /// A tool gets its arguments as they are, so a fence there is a fault.
    pub(crate) fn error_in_arguments(&self, arguments: &str) -> Option<String> {
        (self.test)(arguments).err()
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Check")
    }
}
