//! The provider behind a real socket.

use std::{io, net::SocketAddr, pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Uri};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
    time::sleep,
};
use tower_service::Service;

use super::{Provider, ProviderBody};

const BACKLOG: u32 = 8192;

/// Long enough for the connection's own task to have a turn.
const MOMENT: Duration = Duration::from_millis(2);

/// A [`Provider`] served over HTTP/1.1, and HTTP/2 with prior knowledge.
///
/// A [reset](super::Step::reset) closes an HTTP/1.1 connection in mid-body, and is `RST_STREAM` on
/// HTTP/2. The bytes before it are sent first. Dropping the server closes all its connections.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    go_away: watch::Sender<()>,
    task: JoinHandle<()>,
}

impl Server {
    pub(super) fn start(provider: Provider, address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        let go_away = watch::Sender::new(());
        let task = tokio::spawn(accept(listener, provider, go_away.clone()));
        Ok(Self {
            address,
            go_away,
            task,
        })
    }

    /// The address it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its origin, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Points `request` at this server, keeping its path and query.
    pub fn aim<B>(&self, mut request: Request<B>) -> Request<B> {
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        // Both halves are valid already.
        if let Ok(uri) = Uri::try_from(self.url() + path) {
            *request.uri_mut() = uri;
        }
        request
    }

    /// Sends `GOAWAY` on each HTTP/2 connection, and closes each HTTP/1.1 connection once it is
    /// idle. Responses under way finish, and new connections are accepted.
    pub fn go_away(&self) {
        self.go_away.send_replace(());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, provider: Provider, go_away: watch::Sender<()>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    connections.spawn(serve(socket, provider.clone(), go_away.subscribe()));
                }
                // Out of descriptors, most likely: let some close.
                Err(_) => sleep(MOMENT).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

/// Errors are dropped: scripted resets and clients that hang up are the ordinary case here.
async fn serve(socket: TcpStream, provider: Provider, mut go_away: watch::Receiver<()>) {
    let _ = socket.set_nodelay(true);
    let service = service_fn(move |request: Request<Incoming>| {
        let response = provider.clone().call(request);
        async move { io::Result::Ok(response.await?.map(flush_before_reset)) }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http2()
        .max_concurrent_streams(None)
        .max_pending_accept_reset_streams(usize::MAX);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = go_away.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// Hyper discards what it has buffered when a body fails. It drops each chunk once written, so
/// the failure waits until every chunk has been dropped.
fn flush_before_reset(body: ProviderBody) -> impl Body<Data = Bytes, Error = io::Error> + Send {
    let (unsent, all_sent) = mpsc::channel(1);
    StreamBody::new(stream::unfold(
        Some((body, unsent, all_sent)),
        |state| async {
            let (mut body, unsent, mut all_sent) = state?;
            match body.frame().await? {
                Ok(frame) => {
                    let track = |bytes| {
                        Bytes::from_owner(Chunk {
                            bytes,
                            _unsent: unsent.clone(),
                        })
                    };
                    let frame: Frame<Bytes> = frame.map_data(track);
                    Some((Ok(frame), Some((body, unsent, all_sent))))
                }
                Err(error) => {
                    drop(unsent);
                    all_sent.recv().await;
                    // The head cannot be tracked in the same way. On a busy machine the sleep can
                    // be over before it is first polled, which would give hyper no turn to write.
                    tokio::task::yield_now().await;
                    sleep(MOMENT).await;
                    Some((Err(error), None))
                }
            }
        },
    ))
}

struct Chunk {
    bytes: Bytes,
    _unsent: mpsc::Sender<()>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
