//! A listener and its connections. `axum::serve` sets no limit on their number or on the time to
//! read a request's head, and leaves them running when it is dropped.

mod connection;
mod socket;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use axum::serve::Listener;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::connection::Connection;

/// Callers come in bursts. The kernel lowers this to its own maximum.
const BACKLOG: u32 = 65_535;

/// How long a caller may keep the gateway waiting.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Timeouts {
    pub(crate) read: Duration,
    pub(crate) write: Duration,
}

/// How many calls the process has descriptors for. Each needs one for its caller and one for its
/// upstream, and in an outage it leaves an idle connection behind at the route that failed.
pub(crate) fn call_capacity() -> usize {
    /// For the admin port, Redis, name lookups and files.
    const RESERVED: u64 = 96;
    #[cfg(unix)]
    let limit = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
    #[cfg(not(unix))]
    let limit = u64::MAX;
    (limit.saturating_sub(RESERVED) / 3).clamp(1, 1 << 24) as usize
}

pub(crate) struct Server {
    listener: TcpListener,
    pub(crate) address: SocketAddr,
    timeouts: Timeouts,
    /// The most open connections. Further callers wait in the kernel's backlog.
    capacity: usize,
}

impl Server {
    pub(crate) fn bind(
        address: SocketAddr,
        timeouts: Timeouts,
        capacity: usize,
    ) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4(),
            SocketAddr::V6(_) => TcpSocket::new_v6(),
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            timeouts,
            capacity,
        })
    }

    /// Frees the port at `unbind`. From `close` on, each connection ends with its open responses.
    /// This ends when the port is free and the last connection has ended.
    pub(crate) async fn serve<H, F>(
        mut self,
        unbind: &CancellationToken,
        close: &CancellationToken,
        handler: H,
    ) where
        H: Fn(Request) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        let is_crowded = Arc::new(AtomicBool::new(false));
        loop {
            let room = self.capacity - connections.len();
            is_crowded.store(room <= self.capacity / 8, Relaxed);
            tokio::select! {
                // axum's `accept` waits out errors.
                (stream, _) = Listener::accept(&mut self.listener), if room > 0 => {
                    let connection = Connection {
                        timeouts: self.timeouts,
                        is_crowded: is_crowded.clone(),
                        close: close.child_token(),
                    };
                    connections.spawn(connection.serve(stream, handler.clone()));
                }
                Some(_) = connections.join_next() => {}
                () = unbind.cancelled() => break,
            }
        }
        drop(self.listener);
        while connections.join_next().await.is_some() {}
    }
}
