//! One caller's connection, and when it is closed.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Version};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Timeouts;
use super::socket::{Activity, Socket};

/// hyper adds its timeout to the present time, which a far longer one would overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
/// While callers wait for a connection, one that has been quiet this long gives up its place.
const QUIET: Duration = Duration::from_secs(2);
/// hyper's buffer stays with a connection, so its default of 400 KiB adds up. A request's head
/// must fit in it.
const BUFFER_BYTES: usize = 64 * 1024;

pub(super) struct Connection {
    pub(super) timeouts: Timeouts,
    /// Whether the server has nearly all the connections that it can serve.
    pub(super) is_crowded: Arc<AtomicBool>,
    pub(super) close: CancellationToken,
}

impl Connection {
    /// Errors are dropped: they only say that the caller has gone, or spoke no HTTP.
    pub(super) async fn serve<F>(
        self,
        stream: TcpStream,
        handler: impl Fn(Request) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Response> + Send + 'static,
    {
        let activity = Arc::new(Activity::default());
        let socket = Socket::new(stream, self.timeouts.write, activity.clone());
        let (seen, is_crowded) = (activity.clone(), self.is_crowded.clone());
        let service = service_fn(move |request: http::Request<_>| {
            let (version, is_crowded) = (request.version(), is_crowded.clone());
            seen.request_came(version);
            handler(request.map(Body::new)).map(move |mut response| {
                if version < Version::HTTP_2 && is_crowded.load(Relaxed) {
                    let close = HeaderValue::from_static("close");
                    response.headers_mut().insert(CONNECTION, close);
                }
                Ok::<_, Infallible>(response)
            })
        });
        let read_timeout = self.timeouts.read.min(LONGEST_TIMEOUT);
        let builder = builder(read_timeout);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
        // hyper's own timeout starts only once the first bytes have shown which protocol this is.
        let never_used = async {
            sleep(read_timeout).await;
            if activity.has_had_request() {
                pending().await
            }
        };
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = never_used => return,
            () = self.close.cancelled() => {}
            () = self.quiet_in_a_crowd(&activity) => {}
        }
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }

    async fn quiet_in_a_crowd(&self, activity: &Activity) {
        loop {
            let writes = activity.writes();
            sleep(QUIET).await;
            if writes > 0 && writes == activity.writes() && self.is_crowded.load(Relaxed) {
                return;
            }
        }
    }
}

fn builder(read_timeout: Duration) -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(read_timeout)
        .max_buf_size(BUFFER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(read_timeout);
    builder
}
