//! llama.cpp's server, as a child process.

use std::env;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use http::Request;
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tokio::time::sleep;
use tower_mend_test::Api;

use crate::support::{Caller, in_time};

/// The last two settings make the text repeatable across a restart.
const FLAGS: &str = "-t 1 -c 2048 -np 1 --offline -a smol -ub 16 -fa off";

/// Dropping it kills the server.
pub(super) struct Llama {
    address: SocketAddr,
    child: Child,
}

impl Llama {
    pub(super) async fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let mut llama = Self {
            address,
            child: spawn(address),
        };
        llama.ready().await;
        llama
    }

    /// Ends the server with SIGKILL and starts another on its port, without waiting for it to load.
    pub(super) async fn kill_and_restart(&mut self) {
        self.child.kill().await.unwrap();
        self.child = spawn(self.address);
    }

    pub(super) async fn ready(&mut self) {
        let caller = Caller::new(self.address);
        let health = || caller.send(Request::get("/health").body(String::new()).unwrap());
        in_time(async {
            while !health()
                .await
                .is_ok_and(|response| response.status() == 200)
            {
                assert_eq!(self.child.try_wait().unwrap(), None, "llama-server exited");
                sleep(Duration::from_millis(100)).await;
            }
        })
        .await;
    }

    /// A streaming request for the model's likeliest answer.
    pub(super) fn request(&self, api: Api, prompt: &str, tokens: u32) -> Request<String> {
        let (head, body) = api.streaming_request(prompt).into_parts();
        let mut body: Value = serde_json::from_str(&body).unwrap();
        let limit = if api == Api::Responses {
            "max_output_tokens"
        } else {
            "max_tokens"
        };
        (body["model"], body["temperature"], body[limit]) =
            (json!("smol"), json!(0), json!(tokens));
        Request::post(format!("http://{}{}", self.address, head.uri.path()))
            .header("content-type", "application/json")
            .body(body.to_string())
            .unwrap()
    }
}

fn spawn(address: SocketAddr) -> Child {
    let folder = env::var_os("TOWER_MEND_LLAMA").map(PathBuf::from);
    let folder =
        folder.expect("TOWER_MEND_LLAMA names a folder with env/bin/llama-server and model.gguf");
    Command::new(folder.join("env/bin/llama-server"))
        .arg("-m")
        .arg(folder.join("model.gguf"))
        .args(["--host", "127.0.0.1", "--port", &address.port().to_string()])
        .args(FLAGS.split(' '))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}
