use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, Request, Response};
use http_body::Body;
use http_body_util::Full;
use tokio::task::spawn_blocking;
use tower_layer::Layer;
use tower_service::Service;

use super::secrets::Secrets;
use super::store::Store;
use super::{Cassette, Error, ErrorKind};
use crate::transport::{BoxError, erase};

const DEFAULT_LIMIT: usize = 64 << 20;

/// Whether requests go to the file or to the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Every request goes to the client. Saving replaces the file.
    Record,
    /// No request goes to the client. One that the file cannot answer is a [`Miss`](super::Miss).
    Replay,
    /// Requests that the file cannot answer go to the client. Saving adds them to it.
    RecordMissing,
}

/// Records a client's exchanges to a file, or replays them. See the [module](super) for an example.
///
/// Clones, and the services made from them, share one cassette.
#[derive(Clone)]
pub struct CassetteLayer {
    pub(super) store: Arc<Store>,
    pub(super) timed: bool,
    pub(super) secrets: Secrets,
    pub(super) kept_headers: Vec<HeaderName>,
}

impl CassetteLayer {
    /// Opens the cassette at `path`, with a size limit of 64 MiB.
    ///
    /// # Errors
    ///
    /// If the mode needs the file, and it is unreadable, damaged, too large or of a later version.
    /// A missing file is an error only for [`Mode::Replay`].
    pub async fn open(path: impl AsRef<Path>, mode: Mode) -> Result<Self, Error> {
        Self::open_with_limit(path, mode, DEFAULT_LIMIT).await
    }

    /// As [`open`](Self::open), with a limit of `bytes` on the file and on what is recorded.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    pub async fn open_with_limit(
        path: impl AsRef<Path>,
        mode: Mode,
        bytes: usize,
    ) -> Result<Self, Error> {
        let owned = path.as_ref().to_owned();
        let store = off_thread(path.as_ref(), move || Store::open(owned, mode, bytes)).await?;
        Ok(Self {
            store: Arc::new(store),
            timed: false,
            secrets: Secrets::default(),
            kept_headers: Vec::new(),
        })
    }

    /// Whether to replay with the recorded delays, on Tokio's clock. The default is at once.
    pub fn timed(mut self, timed: bool) -> Self {
        self.timed = timed;
        self
    }

    /// Keeps `secret` out of the file, wherever it appears. Credentials in a request's headers and
    /// URL are found without this; use it for one that is only in a body or a path.
    pub fn redact(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.secrets.add(secret.as_ref());
        self
    }

    /// Records this response header too. By default only the content type, the date, request ids,
    /// and retry and rate-limit headers are kept.
    pub fn keep_header(mut self, name: HeaderName) -> Self {
        self.kept_headers.push(name);
        self
    }

    /// A service that answers from the file alone. Whatever the mode, any other request is a
    /// [`Miss`](super::Miss).
    pub fn without_client(&self) -> Cassette {
        Cassette::new(self.clone(), None)
    }

    /// How many of the file's exchanges have not been asked for.
    pub fn unplayed(&self) -> usize {
        self.store.unplayed()
    }

    /// Writes what has been recorded, atomically. Nothing is written without this call, so a test
    /// that fails first leaves the old file. An exchange that is still under way is written as
    /// stalled. A file that was only replayed is not touched.
    ///
    /// # Errors
    ///
    /// If the file cannot be written, the size limit was passed, a response was compressed, or a
    /// streamed answer repeats a secret.
    pub async fn save(&self) -> Result<(), Error> {
        let store = self.store.clone();
        off_thread(&self.store.path, move || store.save()).await
    }
}

async fn off_thread<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    spawn_blocking(work)
        .await
        .map_err(|error| Error::new(ErrorKind::Io, path, error))?
}

impl<S, B> Layer<S> for CassetteLayer
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Service = Cassette;

    fn layer(&self, client: S) -> Cassette {
        Cassette::new(
            self.clone(),
            (self.store.mode != Mode::Replay).then(|| erase(client)),
        )
    }
}

impl fmt::Debug for CassetteLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CassetteLayer")
            .field("path", &self.store.path)
            .field("mode", &self.store.mode)
            .field("timed", &self.timed)
            .finish_non_exhaustive()
    }
}
