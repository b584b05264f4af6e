//! Checks a model's tool calls against the tools that its request offers.

use std::sync::Arc;

use tower_mend_core::api::{Answer, ToolCall};
use tower_mend_core::request::Outgoing;
use tower_mend_core::table::Table;
use tower_mend_wire::Format;
use tower_mend_wire::correction::{Faults, OfferedTools, Schema};

/// Each turn of an agent offers the same tools, so this many compiled schemas are kept.
const MOST_SCHEMAS: usize = 512;
/// In bytes. Callers write the schemas, so there is a limit to what one may cost.
const LARGEST_SCHEMA: usize = 128 * 1024;
/// The feedback for an unknown tool lists no more names than this.
const MOST_NAMES: usize = 50;

/// The compiled schemas, by a hash of their text. `None` is one that cannot be compiled.
pub(crate) struct ToolCheck(Table<u64, Option<Arc<Schema>>>);

impl ToolCheck {
    pub(crate) fn new() -> Self {
        Self(Table::new(MOST_SCHEMAS))
    }

    /// What is wrong with the calls of `answer`.
    pub(crate) fn faults(
        &self,
        request: &Outgoing,
        format: &dyn Format,
        answer: &Answer,
    ) -> Option<Faults> {
        let offered = format.offered_tools(request);
        Faults::in_calls(answer, |call| self.check(call, &offered, request).err())
    }

    fn check(
        &self,
        call: &ToolCall,
        offered: &OfferedTools,
        request: &Outgoing,
    ) -> Result<(), String> {
        let named = offered.tools.iter().filter(|tool| tool.name == call.name);
        let results = named.map(
            |tool| match tool.schema.as_deref().map(|it| self.compiled(it)) {
                Some(Some(schema)) => schema.check(&call.arguments),
                Some(None) => {
                    request.call.tool_unchecked(call.name.clone());
                    Ok(())
                }
                None => Ok(()),
            },
        );
        results.reduce(Result::or).unwrap_or_else(|| {
            let names = offered.tools.iter().map(|tool| &*tool.name);
            let names: Vec<_> = names.take(MOST_NAMES).collect();
            match offered.has_others {
                true => Ok(()),
                false => Err(format!("there is no such tool; the tools are {names:?}")),
            }
        })
    }

    fn compiled(&self, text: &str) -> Option<Arc<Schema>> {
        if text.len() > LARGEST_SCHEMA {
            return None;
        }
        let key = self.0.digest(text);
        if let Some(known) = self.0.consult(|schemas| schemas.get(&key).cloned()) {
            return known;
        }
        let schema = Schema::of_tool(text).map(Arc::new);
        self.0.change(|schemas| schemas.insert(key, schema.clone()));
        schema
    }
}
