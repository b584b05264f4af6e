//! One request and what came of it. These types are version 1 of the file format.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize, Serializer, ser};

use super::checked::deserialize_checked;
use super::json::Json;

deserialize_checked! {
    ValidExchange: Exchange as "an exchange",
    Method: String as "a method",
    Status: u16 as "a status code",
    Header: String as "a header line",
    Chunk: WrittenChunk as "a chunk",
    IoKind: String as "the name of an error kind",
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Exchange {
    pub(super) request: RecordedRequest,
    /// `None` if no head arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) response: Option<RecordedResponse>,
    pub(super) end: End,
}

/// An exchange from a file, whose fields agree with each other.
pub(super) struct ValidExchange(pub(super) Exchange);

impl TryFrom<Exchange> for ValidExchange {
    type Error = &'static str;

    fn try_from(exchange: Exchange) -> Result<Self, &'static str> {
        match (&exchange.response, &exchange.end) {
            (None, End::Complete { .. }) => Err("a complete exchange has no `response`"),
            _ => Ok(Self(exchange)),
        }
    }
}

/// All that is kept of a request, and all that it is matched on.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordedRequest {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) body: Content,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    Json(Json),
    Text(String),
    Base64(String),
}

impl RecordedRequest {
    pub(super) fn new(method: &str, path: &str, body: &[u8]) -> Self {
        let body = match std::str::from_utf8(body) {
            Ok(text) => {
                Json::parse(text).map_or_else(|_| Content::Text(text.into()), Content::Json)
            }
            Err(_) => Content::Base64(BASE64_STANDARD.encode(body)),
        };
        Self {
            method: Method(method.to_ascii_uppercase()),
            path: path.into(),
            body,
        }
    }
}

/// Checked, because a mistyped one would silently hand its request the next retry's answer.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Method(pub(super) String);

impl TryFrom<String> for Method {
    type Error = http::method::InvalidMethod;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        written.parse::<http::Method>()?;
        Ok(Self(written.to_ascii_uppercase()))
    }
}

/// Here and below, `after_ms` is the time since the step before.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordedResponse {
    #[serde(default)]
    pub(super) after_ms: u32,
    pub(super) status: Status,
    pub(super) headers: Vec<Header>,
    pub(super) chunks: Vec<Chunk>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum End {
    Complete {
        #[serde(default)]
        after_ms: u32,
    },
    Error {
        #[serde(default)]
        after_ms: u32,
        kind: IoKind,
        message: String,
    },
    /// The caller left before any end was seen.
    Stall,
}

#[derive(Clone, Copy, Serialize)]
#[serde(into = "u16")]
pub(super) struct Status(pub(super) StatusCode);

impl TryFrom<u16> for Status {
    type Error = http::status::InvalidStatusCode;

    fn try_from(code: u16) -> Result<Self, Self::Error> {
        StatusCode::from_u16(code).map(Self)
    }
}

impl From<Status> for u16 {
    fn from(status: Status) -> Self {
        status.0.as_u16()
    }
}

/// Written as `name: value`.
#[derive(Clone, Serialize)]
#[serde(into = "String")]
pub(super) struct Header(pub(super) HeaderName, pub(super) HeaderValue);

impl TryFrom<String> for Header {
    type Error = &'static str;

    fn try_from(line: String) -> Result<Self, &'static str> {
        line.split_once(':')
            .and_then(|(name, value)| {
                Some(Self(name.trim().parse().ok()?, value.trim().parse().ok()?))
            })
            .ok_or("a header is not a valid `name: value`")
    }
}

impl From<Header> for String {
    fn from(Header(name, value): Header) -> Self {
        format!("{name}: {}", String::from_utf8_lossy(value.as_bytes()))
    }
}

#[derive(Clone)]
pub(super) struct Chunk {
    pub(super) after_ms: u32,
    pub(super) data: Bytes,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenChunk {
    #[serde(default)]
    after_ms: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

impl TryFrom<WrittenChunk> for Chunk {
    type Error = &'static str;

    fn try_from(written: WrittenChunk) -> Result<Self, &'static str> {
        let data = match (written.text, written.base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(code)) => BASE64_STANDARD.decode(code).map_err(|_| "invalid base64")?,
            _ => return Err("a chunk needs either `text` or `base64`"),
        };
        Ok(Self {
            after_ms: written.after_ms,
            data: data.into(),
        })
    }
}

impl Serialize for Chunk {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = std::str::from_utf8(&self.data).ok().map(str::to_owned);
        let base64 = text.is_none().then(|| BASE64_STANDARD.encode(&self.data));
        let written = WrittenChunk {
            after_ms: self.after_ms,
            text,
            base64,
        };
        // A raw value is not indented, so each chunk is one line of a diff.
        serde_json::value::to_raw_value(&written)
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(into = "String")]
pub(super) struct IoKind(pub(super) io::ErrorKind);

macro_rules! io_kinds {
    ($($kind:ident)*) => { &[$((stringify!($kind), io::ErrorKind::$kind)),*] };
}

/// Every kind that a program can name. The rest are written as `Other`.
const IO_KINDS: &[(&str, io::ErrorKind)] = io_kinds! {
    AddrInUse AddrNotAvailable AlreadyExists ArgumentListTooLong BrokenPipe ConnectionAborted
    ConnectionRefused ConnectionReset CrossesDevices Deadlock DirectoryNotEmpty ExecutableFileBusy
    FileTooLarge HostUnreachable Interrupted InvalidData InvalidInput IsADirectory NetworkDown
    NetworkUnreachable NotADirectory NotConnected NotFound NotSeekable Other OutOfMemory
    PermissionDenied QuotaExceeded ReadOnlyFilesystem ResourceBusy StaleNetworkFileHandle
    StorageFull TimedOut TooManyLinks UnexpectedEof Unsupported WouldBlock WriteZero
};

impl TryFrom<String> for IoKind {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, &'static str> {
        let known = IO_KINDS.iter().find(|(name, _)| *name == written);
        known
            .map(|(_, kind)| Self(*kind))
            .ok_or("`kind` is not the name of an `io::ErrorKind`")
    }
}

impl From<IoKind> for String {
    fn from(IoKind(kind): IoKind) -> Self {
        IO_KINDS
            .iter()
            .find(|(_, known)| *known == kind)
            .map_or("Other", |(name, _)| name)
            .into()
    }
}
