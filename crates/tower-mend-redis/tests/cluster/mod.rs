//! A Redis cluster of three nodes on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{sleep, timeout};

const SLOTS: u16 = 16_384;

pub(crate) struct Cluster {
    pub(crate) nodes: [Node; 3],
}

pub(crate) struct Node {
    port: u16,
    bus_port: u16,
    process: Child,
    _folder: TempDir,
}

impl Cluster {
    pub(crate) async fn started() -> Self {
        let nodes = [(); 3].map(|()| Node::start());
        let first = &nodes[0];
        let meet = format!("MEET 127.0.0.1 {} {}", first.port, first.bus_port);
        for (index, node) in (0..).zip(&nodes) {
            let (from, to) = (SLOTS * index / 3, SLOTS * (index + 1) / 3 - 1);
            node.until(&format!("ADDSLOTSRANGE {from} {to}"), "OK")
                .await;
            node.until(&meet, "OK").await;
        }
        for node in &nodes {
            node.until("INFO", "cluster_state:ok").await;
        }
        Self { nodes }
    }
}

impl Node {
    fn start() -> Self {
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, bus_port] = free.map(|listener| listener.local_addr().unwrap().port());
        let folder = tempfile::tempdir().unwrap();
        let process = Command::new("redis-server")
            .args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--cluster-enabled",
                "yes",
            ])
            .args(["--port", &port.to_string()])
            .args(["--cluster-port", &bus_port.to_string()])
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Self {
            port,
            bus_port,
            process,
            _folder: folder,
        }
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}/", self.port)
    }

    /// Sends a `CLUSTER` command until its reply has `wanted` in it.
    async fn until(&self, arguments: &str, wanted: &str) {
        let ask = || -> redis::RedisResult<String> {
            let mut connection = redis::Client::open(self.url())?.get_connection()?;
            let arguments = Vec::from_iter(arguments.split(' '));
            redis::cmd("CLUSTER").arg(arguments).query(&mut connection)
        };
        let answered = async {
            while !ask().is_ok_and(|reply| reply.contains(wanted)) {
                sleep(Duration::from_millis(50)).await;
            }
        };
        let in_time = timeout(Duration::from_secs(60), answered).await;
        in_time.unwrap_or_else(|_| panic!("CLUSTER {arguments}: {:?}", ask()));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
