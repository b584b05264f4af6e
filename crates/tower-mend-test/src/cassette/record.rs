//! Passing an exchange through, and noting it.
//!
//! A recording ends in a stall until it is seen to end otherwise, so a call or a body that is
//! dropped needs no handling.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderName, Request, Response};
use http_body::{Body, Frame};
use tokio::time::{Duration, Instant};

use super::exchange::{
    Chunk, End, Exchange, Header, IoKind, RecordedRequest, RecordedResponse, Status,
};
use super::recording::Recording;
use super::secrets::{Secrets, userinfo};
use super::store::Store;
use super::{CassetteLayer, ResponseBody};
use crate::lock;
use crate::transport::{BoxError, Client};

/// Charged for each chunk and exchange on top of its bytes, so that empty ones count too. The file
/// spends more than this on each.
const OVERHEAD: usize = 32;

/// Parts of the names of response headers that are kept. Any other might identify an account.
const KEPT: &[&str] = &[
    "content-type",
    "rate-limit",
    "ratelimit",
    "request-id",
    "retry",
];

pub(super) async fn record(
    layer: &CassetteLayer,
    client: &Client,
    request: Request<Bytes>,
    recorded: RecordedRequest,
    secrets: Secrets,
) -> Result<Response<ResponseBody>, BoxError> {
    let store = layer.store.clone();
    charge(&store, request.body())?;
    let exchange = Exchange {
        request: recorded,
        response: None,
        end: End::Stall,
    };
    let recording = store.add(Recording {
        exchange,
        sent: request.body().clone(),
        secrets,
        compressed: false,
    });
    let mut recorder = Recorder {
        store,
        recording,
        last_step: Instant::now(),
        url_parts: url_parts(&request),
    };

    let response = client(request)
        .await
        .inspect_err(|error| recorder.fail(&**error))?;
    recorder.head(&response, &layer.kept_headers);
    if response.body().is_end_stream() {
        recorder.complete();
    }
    Ok(response.map(|body| {
        ResponseBody::new(RecordingBody {
            body,
            recorder: Some(recorder),
        })
    }))
}

/// Counts a request's body or a chunk toward the cassette's size limit.
fn charge(store: &Store, data: &[u8]) -> Result<(), BoxError> {
    let charged = store.charge(data.len() + OVERHEAD);
    charged.map_err(super::Error::into_permanent)
}

/// What must go from an error that quotes the URL, however short it is.
fn url_parts<B>(request: &Request<B>) -> Vec<String> {
    let query = request.uri().query().map(|query| format!("?{query}"));
    query
        .into_iter()
        .chain(userinfo(request).map(|userinfo| format!("{userinfo}@")))
        .collect()
}

struct Recorder {
    store: Arc<Store>,
    recording: Arc<Mutex<Recording>>,
    last_step: Instant,
    url_parts: Vec<String>,
}

impl Recorder {
    /// Whole milliseconds since the last step. The rest is carried, so that it does not add up.
    fn elapsed_millis(&mut self) -> u32 {
        let millis = u32::try_from(self.last_step.elapsed().as_millis()).unwrap_or(u32::MAX);
        self.last_step += Duration::from_millis(millis.into());
        millis
    }

    fn head<B>(&mut self, response: &Response<B>, also_kept: &[HeaderName]) {
        let kept = |name: &HeaderName| {
            name == "date"
                || also_kept.contains(name)
                || KEPT.iter().any(|part| name.as_str().contains(part))
        };
        let headers = response.headers();
        let answer = RecordedResponse {
            after_ms: self.elapsed_millis(),
            status: Status(response.status()),
            headers: headers
                .iter()
                .filter(|(name, _)| kept(name))
                .map(|(name, value)| Header(name.clone(), value.clone()))
                .collect(),
            chunks: Vec::new(),
        };
        let mut recording = lock(&self.recording);
        recording.secrets.learn_from_response(headers);
        recording.compressed = headers.get_all(CONTENT_ENCODING).iter().any(|coding| {
            !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity")
        });
        recording.exchange.response = Some(answer);
    }

    fn chunk(&mut self, data: &[u8]) -> Result<(), BoxError> {
        charge(&self.store, data)?;
        // A copy, since the chunk may be a small slice that keeps a large buffer alive.
        let chunk = Chunk {
            after_ms: self.elapsed_millis(),
            data: Bytes::copy_from_slice(data),
        };
        if let Some(answer) = &mut lock(&self.recording).exchange.response {
            answer.chunks.push(chunk);
        }
        Ok(())
    }

    fn complete(&mut self) {
        let after_ms = self.elapsed_millis();
        lock(&self.recording).exchange.end = End::Complete { after_ms };
    }

    fn fail(&mut self, error: &(dyn Error + 'static)) {
        let chain = || std::iter::successors(Some(error), |error| (*error).source()).take(16);
        let kind = chain().find_map(io_kind).unwrap_or(io::ErrorKind::Other);
        let mut message = Vec::from_iter(chain().map(ToString::to_string)).join(": ");
        for part in &self.url_parts {
            message = message.replace(part, "");
        }
        let after_ms = self.elapsed_millis();
        lock(&self.recording).exchange.end = End::Error {
            after_ms,
            kind: IoKind(kind),
            message,
        };
    }
}

/// The kind of an `io::Error`, or of one inside it, which `source()` would skip.
fn io_kind(error: &(dyn Error + 'static)) -> Option<io::ErrorKind> {
    let error = error.downcast_ref::<io::Error>()?;
    match error.kind() {
        io::ErrorKind::Other => io_kind(error.get_ref()?),
        kind => Some(kind),
    }
}

struct RecordingBody {
    body: ResponseBody,
    /// `None` once the body has ended or failed.
    recorder: Option<Recorder>,
}

impl Body for RecordingBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self {
            body,
            recorder: slot,
        } = &mut *self;
        let Some(recorder) = slot else {
            return Poll::Ready(None);
        };
        let mut next = ready!(Pin::new(&mut *body).poll_frame(cx));
        if let Some(Ok(frame)) = &next {
            if let Some(Err(too_large)) = frame.data_ref().map(|data| recorder.chunk(data)) {
                next = Some(Err(too_large));
            }
        }
        match &next {
            // A reader that is told of the end need not poll again to find it.
            Some(Ok(_)) if !body.is_end_stream() => return Poll::Ready(next),
            Some(Ok(_)) | None => recorder.complete(),
            Some(Err(error)) => recorder.fail(&**error),
        }
        *slot = None;
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
