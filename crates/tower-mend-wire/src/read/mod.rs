//! From a response's bytes to events with meanings, with no I/O.

mod builder;
mod choices;
mod ending;
mod evidence;
mod finish;
mod frames;
mod info;
mod openness;
mod options;
mod parser;
mod progress;
mod stream;
mod surrogates;
mod template;
mod unknown;
mod unstreamed;

use bytes::Bytes;
use serde::de::IgnoredAny;

use crate::Dialect;
use crate::answer::Finish;
use crate::errors::{self, FailureKind, WireError};
use crate::event::{Event, Marks};
use crate::json::{self, Object};

pub use self::builder::EventBuilder;
pub(crate) use self::choices::FinishedChoices;
pub use self::ending::StreamEnd;
pub(crate) use self::finish::{claims_whole, given_calls};
pub(crate) use self::info::InfoReader;
pub use self::info::ResponseInfo;
pub use self::options::ReaderOptions;
pub use self::parser::{ParseError, Parsed, Parser};
use self::progress::ContentSoFar;
pub(crate) use self::progress::is_unparsed;
pub use self::stream::StreamReader;
pub use self::unknown::{Unknown, UnknownRule};

/// Reads a non-streaming answer as one event.
pub fn read_whole(
    dialect: Dialect,
    body: Bytes,
    options: &ReaderOptions,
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
    let outcome = match errors::reported_in(&answer) {
        true => Err(ParseError::Reported(text)),
        false => (dialect.format().definition().parser)(options).whole(&answer, &mut builder),
    };
    let outcome = ask_rule(options.unknown.as_ref(), builder.unknown).and(outcome);
    outcome.map_err(|problem| problem.into_error(text))?;
    let has_reason = builder.finish_given().is_some();
    let mut progress = ContentSoFar::new(!has_reason, options);
    builder.measure(&mut progress);
    // The body is whole, so with no reason given the model has stopped of its own accord.
    if !has_reason {
        if progress.has_open_text() {
            return Err(no_finish_reason());
        }
        builder.finish_reason(given_calls(Finish::Stop, progress.has_calls()));
    }
    if builder.claims_whole() == Some(true) && progress.has_half_call(&builder.served.usage) {
        return Err(ParseError::UNPARSED_CALL.into_error(text));
    }
    let has_content = builder.marks.contains(Marks::CONTENT);
    let finish = builder.finish_given().filter(|_| !has_content);
    mark_if_empty(&mut builder, finish);
    let (content, marks) = builder.into_event_parts(&body);
    let marks = (marks - Marks::PLAIN) | Marks::WHOLE | Marks::CONTENT | Marks::FINISHED;
    drop(answer);
    Ok(Event::from_parts(body, content, marks))
}

/// Reads a non-streaming answer that we have written or edited.
pub(crate) fn read_written(
    dialect: Dialect,
    json: String,
    options: &ReaderOptions,
) -> Result<Event, WireError> {
    read_whole(dialect, json.into(), options, &mut ResponseInfo::default())
}

/// Whether the text in this inside of a JSON string stops in the middle of some JSON or code.
pub(crate) fn is_left_open(escaped: &str) -> bool {
    let mut text = openness::Openness::default();
    text.push(escaped.as_bytes());
    text.is_open()
}

/// Fails if the user's `rule` names a failure for what is `unknown`.
fn ask_rule(rule: Option<&UnknownRule>, unknown: Option<Unknown<'_>>) -> Parsed<'static> {
    let summary = "the response has an event or a finish reason that was named as a failure";
    let kind = rule.zip(unknown).and_then(|(rule, unknown)| rule(unknown));
    kind.map_or(Ok(()), |kind| Err(ParseError::Means(kind, summary)))
}

/// `bare_finish` is the finish of an answer that has had no content.
fn mark_if_empty(builder: &mut EventBuilder<'_>, bare_finish: Option<Finish>) {
    let is_empty =
        bare_finish == Some(Finish::Stop) && builder.served.usage.output_tokens == Some(0);
    builder.marks.set(Marks::EMPTY, is_empty);
}

/// The inside of a string that a server may leave out when it is empty.
pub(crate) fn string_or_empty<'a>(object: &Object<'a>, name: &str) -> Parsed<'static, &'a str> {
    let string = object.get(name).map_or(Some(""), json::unquote);
    string.ok_or(ParseError::SHAPE)
}

fn not_a_stream(text: &str) -> WireError {
    let summary = "the response is not an event stream; is the URL the API's?";
    errors::quoting(malformed(summary), text)
}

pub(crate) fn malformed(summary: &'static str) -> WireError {
    WireError::new(FailureKind::Malformed, summary)
}

fn truncated() -> WireError {
    WireError::new(
        FailureKind::Truncated,
        "the response ended before its answer did",
    )
}

/// The error of a stream whose terminator came with no finish reason, where one was due.
pub fn no_finish_reason() -> WireError {
    let summary = "the answer ended with no finish reason, and with signs that it was cut";
    WireError::new(FailureKind::Truncated, summary)
}

/// The error for whoever needs the deltas of an event that is marked [`Marks::CONTRADICTS`].
pub fn contradiction() -> WireError {
    malformed("the response's pieces do not add up to one answer").permanent()
}

fn not_text() -> WireError {
    malformed(
        "the response is not UTF-8; if it is compressed, decompress it beneath `ClassifyLayer`",
    )
}
