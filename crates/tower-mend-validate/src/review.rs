//! What is wrong with an answer.

use tower_mend_core::api::{Answer, ToolCall};

use crate::Check;

#[derive(Clone, Debug, Default)]
pub(crate) struct Checks {
    pub(crate) text: Vec<Check>,
    pub(crate) tools: Vec<(String, Check)>,
}

pub(crate) enum Faults<'a> {
    Text(String),
    /// Every call of the turn, each with its error if it has one.
    Calls(Vec<(&'a ToolCall, Option<String>)>),
}

impl Checks {
    /// A turn that calls tools is not the final answer, so its text is not checked.
    pub(crate) fn review<'a>(&self, answer: &'a Answer) -> Option<Faults<'a>> {
        let complete = answer
            .tool_calls()
            .iter()
            .map(|call| (call, self.error_in(call)));
        let broken = || Some("the arguments are not complete JSON".to_owned());
        let unfinished = answer
            .unfinished_tool_calls()
            .iter()
            .map(|call| (call, broken()));
        let calls: Vec<_> = complete.chain(unfinished).collect();
        if calls.is_empty() {
            return self
                .text
                .iter()
                .find_map(|check| check.error_in_text(answer.text()))
                .map(Faults::Text);
        }
        calls
            .iter()
            .any(|(_, error)| error.is_some())
            .then_some(Faults::Calls(calls))
    }

    fn error_in(&self, call: &ToolCall) -> Option<String> {
        let mut checks = self.tools.iter().filter(|(name, _)| *name == call.name);
        checks.find_map(|(_, check)| check.error_in_arguments(&call.arguments))
    }
}

impl Faults<'_> {
    pub(crate) fn message(&self) -> String {
        match self {
            Self::Text(error) => error.clone(),
            Self::Calls(calls) => {
                let named = |(call, error): &(&ToolCall, Option<String>)| {
                    Some(format!("{}: {}", call.name, error.as_ref()?))
                };
                calls
                    .iter()
                    .filter_map(named)
                    .collect::<Vec<_>>()
                    .join("\n")
            }
        }
    }
}
