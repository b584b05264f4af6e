//! A caller's socket, whose writes have a time limit and whose end an HTTP/1.0 caller can trust.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::Version;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// What a socket and the requests on it tell each other.
#[derive(Default)]
pub(super) struct Activity {
    has_had_request: AtomicBool,
    /// An HTTP/1.0 request has come since the last write.
    needs_reset_if_cut: AtomicBool,
    writes: AtomicUsize,
}

impl Activity {
    pub(super) fn request_came(&self, version: Version) {
        self.has_had_request.store(true, Relaxed);
        self.needs_reset_if_cut
            .store(version == Version::HTTP_10, Relaxed);
    }

    pub(super) fn has_had_request(&self) -> bool {
        self.has_had_request.load(Relaxed)
    }

    pub(super) fn writes(&self) -> usize {
        self.writes.load(Relaxed)
    }
}

pub(super) struct Socket {
    stream: TcpStream,
    write_timeout: Duration,
    /// Runs for as long as the caller takes none of what is written.
    blocked: Option<Pin<Box<Sleep>>>,
    activity: Arc<Activity>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, write_timeout: Duration, activity: Arc<Activity>) -> Self {
        _ = stream.set_nodelay(true);
        Self {
            stream,
            write_timeout,
            blocked: None,
            activity,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // An HTTP/1.0 body ends where its connection does, so only a reset shows that it was cut.
        // With no linger, the kernel resets the connection even if the process is killed.
        if self.activity.needs_reset_if_cut.swap(false, Relaxed) {
            SockRef::from(&self.stream).set_linger(Some(Duration::ZERO))?;
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        if written.is_ready() {
            self.blocked = None;
            self.activity.writes.fetch_add(1, Relaxed);
            return written;
        }
        let limit = self.write_timeout;
        let blocked = self.blocked.get_or_insert_with(|| Box::pin(sleep(limit)));
        ready!(blocked.as_mut().poll(cx));
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// hyper shuts a connection down only after a whole response.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        SockRef::from(&self.stream).set_linger(None)?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
