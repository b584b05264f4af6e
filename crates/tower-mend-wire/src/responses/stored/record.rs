//! What is kept of an answer. Each record is a JSON object that begins with its version.

use bytes::Bytes;

use super::history::input_items;
use crate::errors::{FailureKind, WireError};
use crate::event::{Event, Marks};
use crate::json::{self, Array, Encode, Object, Raw, object};
use crate::{RawRequest, data_of};

const VERSION: u64 = 1;

/// An answer, with the request that it answered.
#[expect(missing_debug_implementations, reason = "holds the prompt")]
pub struct KeptResponse {
    /// The id that the caller knows it by.
    pub id: String,
    /// The ids under which a provider may hold an attempt at it.
    pub attempts: Vec<String>,
    /// The response that came before it, if the provider holds that.
    pub(super) previous: Option<String>,
    /// The request's items, as a JSON array.
    pub(super) input: String,
    pub(super) response: String,
}

impl KeptResponse {
    /// The answer to `request`, if its [`closing`](super::is_closing) event says that it is over,
    /// and restates its output.
    pub fn new(request: &RawRequest, closing: &Event, attempts: Vec<String>) -> Option<Self> {
        let data = data_of(closing);
        let response = match closing.marks().contains(Marks::WHOLE) {
            true => &data,
            false => json::get(&data, "response")?,
        };
        let status = json::string(response, "status")?;
        json::get(response, "output.0")
            .filter(|_| matches!(&*status, "completed" | "incomplete"))?;
        Some(Self {
            id: json::string(response, "id")?,
            attempts,
            previous: request.string("previous_response_id").map(String::from),
            input: json::array(input_items(request)),
            response: response.to_owned(),
        })
    }

    /// Opens a record.
    pub fn decode(record: &[u8]) -> Result<Self, WireError> {
        let record = open(record)?;
        let attempts = record
            .list("attempts")
            .into_iter()
            .filter_map(json::unquote);
        let json = |name| record.get(name).map(str::to_owned).ok_or_else(unreadable);
        Ok(Self {
            id: record.string("id").ok_or_else(unreadable)?,
            attempts: attempts.map(json::unescape).collect(),
            previous: record.string("previous"),
            input: json("input")?,
            response: json("response")?,
        })
    }

    /// The record.
    pub fn encode(&self) -> Bytes {
        let record = object! {
            "version": VERSION,
            "id": self.id,
            "attempts": Array(&self.attempts),
            "previous": self.previous,
            "input": Raw(&self.input),
            "response": Raw(&self.response),
        };
        record.to_json().into()
    }

    /// The items of its output, each with its id.
    pub fn items(&self) -> impl Iterator<Item = (String, KeptItem)> {
        let output = json::list(&self.response, "output").into_iter();
        output.filter_map(|item| Some((json::string(item, "id")?, KeptItem(item.to_owned()))))
    }

    /// The response, as the caller got it.
    pub fn into_json(self) -> String {
        self.response
    }
}

/// One item of a kept answer's output.
#[expect(missing_debug_implementations, reason = "holds the answer")]
pub struct KeptItem(pub(super) String);

impl KeptItem {
    /// Opens a record.
    pub fn decode(record: &[u8]) -> Result<Self, WireError> {
        let item = open(record)?.get("item").ok_or_else(unreadable)?;
        Ok(Self(item.to_owned()))
    }

    /// The record.
    pub fn encode(&self) -> Bytes {
        object! { "version": VERSION, "item": Raw(&self.0) }
            .to_json()
            .into()
    }
}

fn open(record: &[u8]) -> Result<Object<'_>, WireError> {
    let object = std::str::from_utf8(record).ok().and_then(Object::parse);
    let is_known = |record: &Object<'_>| record.number("version") == Some(VERSION);
    object.filter(is_known).ok_or_else(unreadable)
}

fn unreadable() -> WireError {
    let summary = "a kept response is damaged, or was written by a later version of tower-mend";
    WireError::new(FailureKind::InvalidRequest, summary)
}
