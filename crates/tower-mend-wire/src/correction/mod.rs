//! Asking a model to correct its answer, in a turn that the caller never sees.

#[cfg(feature = "json-schema")]
mod schema;

use crate::answer::{Answer, Finish, ToolCall};
use crate::errors::WireError;
use crate::event::{Event, EventQueue, Marks};
use crate::read::{ReaderOptions, StreamReader, read_written};
use crate::{Dialect, FollowUp, Overlap, RawRequest, Transcript, data_of};

#[cfg(feature = "json-schema")]
pub use self::schema::Schema;
pub use crate::format::tools::{OfferedTool, OfferedTools};

/// How often one route is asked to correct an answer, unless the user sets another number.
pub const DEFAULT_CORRECTIONS: u32 = 2;

const NOT_RUN: &str =
    "Not run, because another call in this turn was invalid. Make this call again.";

/// The feedback for `error`, unless the user has written their own.
pub fn default_feedback(error: &str) -> String {
    format!("That did not pass validation:\n\n{error}\n\nPlease give it again in full, corrected.")
}

/// What is wrong with an answer.
#[derive(Debug)]
pub enum Faults {
    /// This, with its text.
    Text(String),
    /// Every call of the turn, each with its error if it has one.
    Calls(Vec<(ToolCall, Option<String>)>),
}

impl Faults {
    /// The faults in the tool calls of `answer`, given the error of a complete call.
    pub fn in_calls(answer: &Answer, error: impl Fn(&ToolCall) -> Option<String>) -> Option<Self> {
        let complete = answer.tool_calls().iter();
        let complete = complete.map(|call| (call.clone(), error(call)));
        let broken = || Some("the arguments are not complete JSON".to_owned());
        let unfinished = answer.unfinished_tool_calls().iter();
        let unfinished = unfinished.map(|call| (call.clone(), broken()));
        let calls: Vec<_> = complete.chain(unfinished).collect();
        let is_faulty = calls.iter().any(|(_, error)| error.is_some());
        is_faulty.then_some(Self::Calls(calls))
    }

    /// How many things are wrong.
    pub fn count(&self) -> usize {
        match self {
            Self::Text(_) => 1,
            Self::Calls(calls) => calls.iter().filter(|(_, error)| error.is_some()).count(),
        }
    }

    /// The errors, for the caller.
    pub fn message(&self) -> String {
        match self {
            Self::Text(error) => error.clone(),
            Self::Calls(calls) => {
                let named = |(call, error): &(ToolCall, Option<String>)| {
                    Some(format!("{}: {}", call.name, error.as_ref()?))
                };
                let lines: Vec<_> = calls.iter().filter_map(named).collect();
                lines.join("\n")
            }
        }
    }

    /// Adds the faulty turn in `transcript` to `request`, followed by the `feedback` for each
    /// error. Fails with the reason if asking again could not help, or could do harm.
    pub fn ask_again(
        &self,
        request: &mut RawRequest,
        dialect: Dialect,
        transcript: &Transcript,
        feedback: &dyn Fn(&str) -> String,
    ) -> Result<(), &'static str> {
        let (format, answer) = (dialect.format(), transcript.so_far());
        let features = format.features(request);
        if answer.history().side_effects {
            return Err("the provider ran a tool for this answer, and might run it again");
        } else if answer.finish() == Some(Finish::Other) {
            return Err("an answer with an unusual finish is not corrected");
        } else if features.kept_by_provider {
            return Err("feedback would stay in the provider's conversation");
        } else if format.is_resumption(request) {
            return Err("a request with a resumption token cannot be changed");
        } else if features.prefilled {
            return Err("a correction would not go on from the request's prefill");
        }
        let turn = format.turn(transcript);
        let rewritten = request.rewrite(|body| match self {
            Self::Text(error) => format.extend(body, &turn, FollowUp::User(&feedback(error))),
            Self::Calls(calls) => {
                // Providers want a result for each call, also for those that were right.
                let results = calls.iter().map(|(call, error)| {
                    (call, error.as_deref().map_or(NOT_RUN.to_owned(), feedback))
                });
                let results: Vec<_> = results.collect();
                format.extend(body, &turn, FollowUp::ToolErrors(&results))
            }
        });
        rewritten.ok_or("the request has no conversation to add feedback to")
    }
}

/// A corrected answer's `events` without the reasoning that is signed against the feedback. The
/// caller's history lacks that feedback, so the provider would refuse it there. `None` if the
/// answer has no such reasoning.
pub fn without_bound_reasoning(
    dialect: Dialect,
    events: &EventQueue,
) -> Result<Option<EventQueue>, WireError> {
    let format = dialect.format();
    let has = |event: &Event, marks| event.marks().contains(marks);
    if let Some(whole) = events.iter().find(|it| has(it, Marks::WHOLE)) {
        let edited = format.without_bound_reasoning(&data_of(&whole));
        let read = |json| read_written(dialect, json, &ReaderOptions::default());
        return Ok(edited.map(read).transpose()?.map(|event| [event].into()));
    }
    let is_signed = events.iter().any(|it| has(&it, Marks::AWAITS_SIGNATURE));
    // A splicer drops the reasoning of any response that does not answer the caller's own request.
    let splicer = format.splicer(&Transcript::default());
    let Some(mut splicer) = splicer.filter(|_| is_signed && format.definition().binds_reasoning)
    else {
        return Ok(None);
    };
    let mut reader = StreamReader::new(dialect, ReaderOptions::default());
    let (mut kept, mut wires) = (EventQueue::default(), Vec::new());
    for event in events.iter().filter(|it| !has(it, Marks::KEEP_ALIVE)) {
        splicer.splice(&data_of(&event), Overlap::default(), &mut wires);
        wires.drain(..).for_each(|wire| reader.push(wire));
        while let Some(event) = reader.next_event()? {
            kept.push(event);
        }
    }
    Ok(Some(kept))
}
