use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::time::{Instant, sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_mend_test::cassette::{Cassette, CassetteLayer, Mode, ResponseBody};

pub(crate) type Sent = Request<Full<Bytes>>;
type Wire = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

/// What a server does, or what a client saw.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Beat {
    Wait(u64),
    Head(u16),
    Header(String, String),
    Data(Bytes),
    Fail(io::ErrorKind),
    Stall,
}

pub(crate) fn data(bytes: impl AsRef<[u8]>) -> Beat {
    Beat::Data(Bytes::copy_from_slice(bytes.as_ref()))
}

pub(crate) fn header(name: &str, value: &str) -> Beat {
    Beat::Header(name.into(), value.into())
}

pub(crate) fn ok(body: &str) -> Vec<Beat> {
    vec![Beat::Head(200), data(body)]
}

pub(crate) fn post(uri: &str, body: impl AsRef<[u8]>) -> Sent {
    Request::post(uri)
        .body(Full::new(Bytes::copy_from_slice(body.as_ref())))
        .unwrap()
}

pub(crate) fn ask(body: &str) -> Sent {
    post("/v1/messages", body)
}

/// An error as clients give them: the `io::Error` is a cause, and the URL is quoted.
#[derive(Debug, thiserror::Error)]
#[error("could not send to {0}")]
struct ClientError(http::Uri, #[source] io::Error);

/// A client that plays one script a request, and panics if it is asked once more.
pub(crate) fn client(
    scripts: impl IntoIterator<Item = Vec<Beat>>,
) -> BoxCloneSyncService<Sent, Response<Wire>, BoxError> {
    let scripts = Arc::new(Mutex::new(VecDeque::from_iter(scripts)));
    BoxCloneSyncService::new(service_fn(move |request: Sent| {
        let script = scripts
            .lock()
            .unwrap()
            .pop_front()
            .expect("an unexpected request");
        respond(script, request)
    }))
}

async fn respond(script: Vec<Beat>, request: Sent) -> Result<Response<Wire>, BoxError> {
    let mut beats = script.into_iter().peekable();
    let mut response = loop {
        match beats.next().unwrap() {
            Beat::Head(status) => break Response::builder().status(status),
            other => perform(other)
                .await
                .transpose()
                .map_err(|error| ClientError(request.uri().clone(), error))?,
        };
    };
    while let Some(Beat::Header(name, value)) =
        beats.next_if(|beat| matches!(beat, Beat::Header(..)))
    {
        response = response.header(name, value);
    }
    Ok(response.body(StreamBody::new(
        stream::iter(beats).filter_map(perform).boxed(),
    ))?)
}

async fn perform(beat: Beat) -> Option<io::Result<Frame<Bytes>>> {
    match beat {
        Beat::Wait(millis) => sleep(Duration::from_millis(millis)).await,
        Beat::Data(bytes) => return Some(Ok(Frame::data(bytes))),
        Beat::Fail(kind) => return Some(Err(io::Error::other(io::Error::from(kind)))),
        Beat::Stall => std::future::pending().await,
        Beat::Head(_) | Beat::Header(..) => panic!("{beat:?} is out of place"),
    }
    None
}

/// Sends a request and notes all that happens, giving up after an hour's silence.
pub(crate) async fn watch<S>(service: &S, request: Sent) -> Vec<Beat>
where
    S: Service<Sent, Response = Response<ResponseBody>, Error = BoxError> + Clone,
{
    const PATIENCE: Duration = Duration::from_secs(3600);
    let (mut seen, mut last) = (Vec::new(), Instant::now());
    let mut note = |beat: Option<Beat>| {
        let waited = std::mem::replace(&mut last, Instant::now())
            .elapsed()
            .as_millis() as u64;
        seen.extend((waited > 0 && beat != Some(Beat::Stall)).then_some(Beat::Wait(waited)));
        seen.extend(beat);
    };
    match timeout(PATIENCE, service.clone().oneshot(request)).await {
        Err(_) => note(Some(Beat::Stall)),
        Ok(Err(error)) => note(Some(Beat::Fail(kind(&*error)))),
        Ok(Ok(mut response)) => {
            note(Some(Beat::Head(response.status().as_u16())));
            for (name, value) in response.headers() {
                note(Some(header(name.as_str(), value.to_str().unwrap())));
            }
            let end = loop {
                match timeout(PATIENCE, response.frame()).await {
                    Ok(Some(Ok(frame))) => note(Some(Beat::Data(frame.into_data().unwrap()))),
                    Ok(Some(Err(error))) => break Some(Beat::Fail(kind(&*error))),
                    Ok(None) => break None,
                    Err(_) => break Some(Beat::Stall),
                }
            };
            note(end);
        }
    }
    seen
}

pub(crate) fn kind(error: &(dyn std::error::Error + 'static)) -> io::ErrorKind {
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::Other => kind(error.get_ref().unwrap()),
        Some(error) => error.kind(),
        None => kind(error.source().expect("no io::Error in the chain")),
    }
}

/// The bytes of a body, whatever its chunks.
pub(crate) fn body(seen: &[Beat]) -> String {
    let chunks = seen.iter().filter_map(|beat| match beat {
        Beat::Data(bytes) => Some(bytes.to_vec()),
        _ => None,
    });
    String::from_utf8(chunks.flatten().collect()).unwrap()
}

/// A cassette's path, in a directory that does not exist yet.
pub(crate) struct Shelf {
    pub(crate) path: PathBuf,
    _directory: tempfile::TempDir,
}

impl Shelf {
    pub(crate) fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            path: directory.path().join("cassettes/test.json"),
            _directory: directory,
        }
    }

    pub(crate) fn holding(bytes: impl AsRef<[u8]>) -> Self {
        let shelf = Self::new();
        std::fs::create_dir(shelf.path.parent().unwrap()).unwrap();
        std::fs::write(&shelf.path, bytes).unwrap();
        shelf
    }

    pub(crate) async fn recorded(exchanges: impl IntoIterator<Item = (Sent, Vec<Beat>)>) -> Self {
        let shelf = Self::new();
        let recorder = shelf.open(Mode::Record).await;
        for (request, script) in exchanges {
            let seen = watch(&recorder.layer(client([script.clone()])), request).await;
            assert_eq!(seen, script, "recording changed the exchange");
        }
        recorder.save().await.unwrap();
        shelf
    }

    pub(crate) async fn open(&self, mode: Mode) -> CassetteLayer {
        CassetteLayer::open(&self.path, mode).await.unwrap()
    }

    pub(crate) async fn player(&self) -> Cassette {
        self.open(Mode::Replay).await.without_client()
    }

    pub(crate) fn text(&self) -> String {
        std::fs::read_to_string(&self.path).unwrap()
    }
}
