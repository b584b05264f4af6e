//! From a response's bytes to events with meanings, with no I/O.

mod builder;
mod choices;
mod ending;
mod finish;
mod frames;
mod nesting;
mod parser;
mod progress;
mod stream;
mod surrogates;
mod template;
mod unstreamed;
mod usage;

use bytes::Bytes;
use serde::de::IgnoredAny;

use crate::Dialect;
use crate::answer::Finish;
use crate::answer::Usage;
use crate::errors::{self, FailureKind, WireError};
use crate::event::{Event, Marks};
use crate::json::{self, Object};

pub use self::builder::EventBuilder;
pub(crate) use self::choices::FinishedChoices;
pub use self::ending::StreamEnd;
pub(crate) use self::finish::{finish_of, given_calls};
pub use self::parser::{ParseError, Parser};
pub use self::stream::{ReaderOptions, StreamReader};
pub(crate) use self::usage::openai_usage;

/// What a response says of itself.
#[derive(Clone, Debug, Default)]
pub struct ResponseInfo {
    /// The response's id.
    pub id: Option<String>,
    /// The model that it names.
    pub model: Option<String>,
    /// The tokens that it has reported.
    pub usage: Usage,
}

/// Reads a non-streaming answer as one event.
pub fn read_whole(
    dialect: Dialect,
    body: Bytes,
    served: &mut ResponseInfo,
) -> Result<Event, WireError> {
    let text = simdutf8::basic::from_utf8(&body).map_err(|_| not_text())?;
    let Some(answer) = Object::parse(text) else {
        return Err(match serde_json::from_str::<IgnoredAny>(text) {
            Err(error) if error.is_eof() => truncated(),
            _ => malformed("the response is not a JSON object; is the URL the API's?"),
        });
    };
    let mut builder = EventBuilder::new(Marks::empty(), served);
    match errors::reported_in(&answer) {
        true => Err(ParseError::Reported(text)),
        false => dialect.format().parser().whole(&answer, &mut builder),
    }
    .map_err(|problem| problem.into_failure(text))?;
    let has_content = builder.marks.contains(Marks::CONTENT);
    let finish = builder.finish_given().filter(|_| !has_content);
    mark_if_empty(&mut builder, finish);
    let (content, marks) = builder.into_event_parts(&body);
    let marks = (marks - Marks::PLAIN) | Marks::WHOLE | Marks::CONTENT | Marks::FINISHED;
    drop(answer);
    Ok(Event::from_parts(body, content, marks))
}

/// `bare_finish` is the finish of an answer that has had no content.
fn mark_if_empty(builder: &mut EventBuilder<'_, '_>, bare_finish: Option<Finish>) {
    let is_empty =
        bare_finish == Some(Finish::Stop) && builder.served.usage.output_tokens == Some(0);
    builder.marks.set(Marks::EMPTY, is_empty);
}

/// The inside of a string that a server may leave out when it is empty.
pub(crate) fn string_or_empty<'a>(
    object: &Object<'a>,
    name: &str,
) -> Result<&'a str, ParseError<'static>> {
    let string = object.get(name).map_or(Some(""), json::unquote);
    string.ok_or(ParseError::SHAPE)
}

fn not_a_stream(text: &str) -> WireError {
    let summary = "the response is not an event stream; is the URL the API's?";
    errors::quoting(malformed(summary), text)
}

fn malformed(summary: &'static str) -> WireError {
    WireError::new(FailureKind::Malformed, summary)
}

fn truncated() -> WireError {
    WireError::new(
        FailureKind::Truncated,
        "the response ended before its answer did",
    )
}

fn not_text() -> WireError {
    malformed(
        "the response is not UTF-8; if it is compressed, decompress it beneath `ClassifyLayer`",
    )
}
