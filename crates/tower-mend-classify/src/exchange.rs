//! One request upstream, as far as its response's head.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body::Body;
use http_body_util::Full;
use tokio::time::timeout;
use tower_mend_core::BoxError;
use tower_mend_core::api::{Event, EventBody, Failure, FailureKind};
use tower_mend_core::call::AttemptGuard;
use tower_mend_core::request::{Liveness, Outgoing};
use tower_mend_core::service::{Reply, Service, ready_and_call};
use tower_mend_wire::errors::{self, too_large};
use tower_mend_wire::read::{ReaderOptions, ResponseInfo, StreamReader, read_whole};
use tower_mend_wire::{Dialect, endpoint};

use crate::ClassifyLayer;
use crate::body::{ParsedBody, PassedBody};
use crate::chunks::Chunks;
use crate::classifier::{Classifier, unsent};
use crate::finish_reasons::FinishHabit;

const EVENT_STREAM: &str = "text/event-stream";

/// An error's status says most of it, so its body is not worth a long wait.
const ERROR_BODY_TIME: Duration = Duration::from_secs(5);

pub(crate) async fn exchange<S, B>(layer: &ClassifyLayer, client: &S, request: Outgoing) -> Reply
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error: Into<BoxError>> + Clone,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    let dialect = request.dialect().or_else(|| {
        let set = layer
            .dialect
            .filter(|_| request.head().method == Method::POST);
        set.map(|dialect| request.call.set_dialect(dialect))
    });
    if dialect.is_none()
        && request.directives.needs_dialect
        && request.head().method == Method::POST
    {
        return Err(unreadable());
    }
    let model = endpoint::model(&request).map(String::from);
    let may_lack_reason = dialect.is_some_and(|dialect| dialect.format().ends_with_done());
    let habit =
        may_lack_reason.then(|| FinishHabit::of(&layer.finish_reasons, &request, model.as_deref()));
    let mut attempt = AttemptGuard::begin(&request, model)?;
    attempt.describe(&request, || endpoint::operation(&request, dialect));
    let mut classifier = Classifier::new(attempt, layer, dialect, &request);
    let reading = dialect.map(|dialect| (dialect, reader_options(layer, &request, dialect)));
    let streaming = dialect.is_some() && endpoint::is_streaming(&request);
    let remember = !request.directives.remembered_above;
    let absolute = request.head().uri.scheme().is_some();

    let mut request = request.into_request();
    request
        .headers_mut()
        .insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let sent = in_time(&classifier.attempt, pin!(ready_and_call(client, request))).await;
    let explained = |failure| unsent(failure, absolute, classifier.call());
    let (mut head, body) = match sent.and_then(|sent| sent.map_err(explained)) {
        Ok(response) => response.into_parts(),
        Err(failure) => return Err(classifier.failed(failure)),
    };
    let mask = classifier.secrets.mask_response(&mut head);
    let chunks = Chunks::new(body, mask, classifier.call());
    classifier
        .attempt
        .answered(head.status, endpoint::request_id(&head.headers));

    if head.status.as_u16() >= if dialect.is_some() { 300 } else { 400 } {
        let body = Box::pin(error_body(chunks, &classifier.attempt)).await;
        let failure = errors::from_response(head.status, head.headers, body, SystemTime::now());
        return Err(classifier.failed(failure.into()));
    }
    let body = match reading {
        None => EventBody::from_source(PassedBody::new(chunks, classifier)),
        Some(_) if is_encoded(&head.headers) => return Err(classifier.failed(undecoded())),
        Some((dialect, expected)) if streaming || has_media_type(&head.headers, EVENT_STREAM) => {
            // A terminator or a continuation may be added.
            head.headers.remove(CONTENT_LENGTH);
            if has_media_type(&head.headers, "application/json") {
                // The reader makes a stream of a whole answer.
                head.headers
                    .insert(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
            }
            let reader = StreamReader::new(dialect, expected);
            let remember = remember.then_some(dialect);
            EventBody::from_source(ParsedBody::new(chunks, reader, classifier, habit, remember))
        }
        Some((dialect, expected)) => {
            let event = whole(chunks, dialect, &expected, &mut classifier).await;
            let event = event.map_err(|failure| classifier.failed(failure))?;
            classifier.saw(event.marks());
            classifier.attempt.completed();
            let mut body = EventBody::default();
            body.put_back([event].into());
            body
        }
    };
    Ok(Response::from_parts(head, body))
}

fn reader_options(layer: &ClassifyLayer, request: &Outgoing, dialect: Dialect) -> ReaderOptions {
    // No other dialect can keep commentary apart from output that must follow a schema.
    let is_translated = request.directives.translated_to.is_some();
    ReaderOptions {
        commentary_is_reasoning: is_translated && dialect.format().features(request).constrained,
        follows_pauses: request.directives.follows_pauses,
        unknown: layer.unknown.clone(),
        ..ReaderOptions::of(request, dialect, request.call.limits().event_bytes)
    }
}

/// Runs `work` unless the deadline or the watchdog ends the attempt first.
async fn in_time<T>(
    attempt: &AttemptGuard,
    mut work: Pin<&mut impl Future<Output = T>>,
) -> Result<T, Failure> {
    let watched = poll_fn(
        |cx| match attempt.liveness().and_then(Liveness::interruption) {
            Some(stall) => Poll::Ready(Err(stall.clone())),
            None => work.as_mut().poll(cx).map(Ok),
        },
    );
    attempt.call().before_deadline(watched).await?
}

/// As much of an error's body as comes in time and fits its limit.
async fn error_body<B>(chunks: Chunks<B>, attempt: &AttemptGuard) -> Bytes
where
    B: Body<Error: Into<BoxError>>,
{
    let (limit, mut body) = (attempt.call().limits().error_bytes, Vec::new());
    let read = chunks.read_into(&mut body, limit, attempt);
    _ = timeout(ERROR_BODY_TIME, read).await;
    body.into()
}

/// An answer that does not stream, as one event.
async fn whole<B>(
    chunks: Chunks<B>,
    dialect: Dialect,
    options: &ReaderOptions,
    classifier: &mut Classifier,
) -> Result<Event, Failure>
where
    B: Body<Error: Into<BoxError>>,
{
    let (limit, mut body) = (classifier.call().limits().output_bytes, Vec::new());
    let too_many = limit.saturating_add(1);
    (chunks.read_into(&mut body, too_many, &classifier.attempt)).await?;
    if body.len() > limit {
        return Err(too_large("the response", limit, "output_bytes").into());
    }
    let mut served = ResponseInfo::default();
    let event = read_whole(dialect, body.into(), options, &mut served);
    classifier.served(served);
    let event = event?;
    classifier.check_not_empty(event.marks()).map(|()| event)
}

fn has_media_type(headers: &HeaderMap, wanted: &str) -> bool {
    let media = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().get(..wanted.len()));
    media.is_some_and(|media| media.eq_ignore_ascii_case(wanted.as_bytes()))
}

fn is_encoded(headers: &HeaderMap) -> bool {
    let coding = headers
        .get(CONTENT_ENCODING)
        .map(|value| value.as_bytes().trim_ascii());
    coding.is_some_and(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
}

fn undecoded() -> Failure {
    let summary = "the response is compressed (it has a `content-encoding` such as gzip); \
                   put a decompression layer beneath `ClassifyLayer`";
    Failure::new(FailureKind::Malformed, summary).permanent()
}

fn unreadable() -> Failure {
    let summary = "the request's path shows no known dialect, so its answer cannot be validated; \
                   set `ClassifyLayer::dialect`, or `ValidateLayer::pass_unknown`";
    Failure::new(FailureKind::InvalidRequest, summary)
}
