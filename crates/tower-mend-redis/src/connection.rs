//! A connection to one Redis server or to a cluster, which is made anew when it breaks.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, Pipeline, RedisFuture, RedisResult, Value};
use tokio::time::Instant;
use tower_mend_core::call::lock;

/// How long a server may take to say anything.
const TIMEOUT: Duration = Duration::from_secs(5);
/// After a failure to connect, commands fail at once for this long.
pub(crate) const RECONNECT_DELAY: Duration = Duration::from_millis(250);

/// Clones share one connection. It is opened by the first command, and again after an error.
#[derive(Clone)]
pub(crate) struct Connection(Arc<Shared>);

struct Shared {
    client: Client,
    state: Mutex<State>,
    /// Held by the one command that is connecting.
    connecting: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
enum State {
    Closed,
    Open(Arc<Backend>),
    FailedAt(Instant),
}

enum Backend {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    pub(crate) fn new(client: Client) -> Self {
        Self(Arc::new(Shared {
            client,
            state: Mutex::new(State::Closed),
            connecting: tokio::sync::Mutex::default(),
        }))
    }

    /// The client of the server that the URL names.
    pub(crate) fn client(&self) -> &Client {
        &self.0.client
    }

    /// Makes the next command connect again. After a failover the old server may still answer, as a
    /// read-only replica, while its name already leads to the new one.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.0.state);
        if let State::Open(_) = *state {
            *state = State::Closed;
        }
    }

    async fn backend(&self) -> RedisResult<Arc<Backend>> {
        let state = || lock(&self.0.state).clone();
        let down = || io::Error::new(io::ErrorKind::NotConnected, "Redis is out of reach");
        let _turn = match state() {
            State::Open(backend) => return Ok(backend),
            State::Closed => self.0.connecting.lock().await,
            // A server that was down is likely to be down still, so only one command waits for it.
            State::FailedAt(_) => self.0.connecting.try_lock().map_err(|_| down())?,
        };
        match state() {
            State::Open(backend) => return Ok(backend),
            State::FailedAt(at) if at.elapsed() < RECONNECT_DELAY => return Err(down().into()),
            _ => {}
        }
        let backend = Backend::open(self.client()).await.map(Arc::new);
        *lock(&self.0.state) = match &backend {
            Ok(backend) => State::Open(backend.clone()),
            Err(_) => State::FailedAt(Instant::now()),
        };
        backend
    }
}

impl Backend {
    /// A clone of the connection, to send on.
    fn handle(&self) -> Box<dyn ConnectionLike + Send> {
        match self {
            Self::Server(server) => Box::new(server.clone()),
            Self::Cluster(cluster) => Box::new(cluster.clone()),
        }
    }

    async fn open(client: &Client) -> RedisResult<Self> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let mut server = client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        // A server that is no cluster answers this with an error.
        let mut slots = redis::cmd("CLUSTER");
        slots.arg("SLOTS");
        if let Value::ServerError(_) = server.req_packed_command(&slots).await? {
            return Ok(Self::Server(server));
        }
        let cluster = ClusterClient::builder([client.get_connection_info().clone()])
            .connection_timeout(TIMEOUT)
            .response_timeout(TIMEOUT)
            .retries(2)
            .build()?;
        Ok(Self::Cluster(cluster.get_async_connection().await?))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move {
            let mut backend = self.backend().await?.handle();
            let reply = backend.req_packed_command(command).await;
            if reply.as_ref().map_or(true, is_from_a_replica) {
                self.close();
            }
            reply
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let mut backend = self.backend().await?.handle();
            let replies = backend.req_packed_commands(commands, offset, count).await;
            if !matches!(&replies, Ok(replies) if !replies.iter().any(is_from_a_replica)) {
                self.close();
            }
            replies
        })
    }

    fn get_db(&self) -> i64 {
        self.client().get_connection_info().redis_settings().db()
    }
}

/// Before Redis 7, a script's error has the code `ERR`, and the real one in its text.
fn is_from_a_replica(reply: &Value) -> bool {
    let Value::ServerError(error) = reply else {
        return false;
    };
    error.code() == "READONLY" || error.details().is_some_and(|it| it.contains("READONLY"))
}
