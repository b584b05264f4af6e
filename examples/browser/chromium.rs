//! Headless Chromium, driven over its DevTools pipe.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Chromium {
    process: Child,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    last_id: u64,
    page: Option<Value>,
    _profile: TempDir,
}

impl Chromium {
    pub(crate) async fn open(url: &str) -> Self {
        // The pipe is descriptors 3 and 4. The browser can reach nothing but loopback.
        let script = "exec chromium --headless --no-sandbox --disable-gpu --remote-debugging-pipe \
            --disable-background-networking --no-proxy-server --user-data-dir=\"$0\" \
            --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' 3<&0 4>&1 >/dev/null 2>&1";
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(profile.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        let mut browser = Self {
            commands: process.stdin.take().unwrap(),
            replies: BufReader::new(process.stdout.take().unwrap()),
            process,
            last_id: 0,
            page: None,
            _profile: profile,
        };
        let target = browser
            .call("Target.createTarget", json!({"url": url}))
            .await;
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        let session = browser.call("Target.attachToTarget", attach).await;
        browser.page = Some(session["sessionId"].clone());
        browser
    }

    /// Gives `null` if the command fails, as it may while a page loads.
    async fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(page) = &self.page {
            command["sessionId"] = page.clone();
        }
        let command = format!("{command}\0");
        self.commands.write_all(command.as_bytes()).await.unwrap();
        loop {
            let mut message = Vec::new();
            let read = timeout(PATIENCE, self.replies.read_until(0, &mut message));
            read.await.unwrap().unwrap();
            assert_eq!(message.pop(), Some(0), "is `chromium` installed?");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
        }
    }

    pub(crate) async fn run(&mut self, script: &str) -> Value {
        let mut result = self
            .call("Runtime.evaluate", json!({"expression": script}))
            .await;
        result["result"]["value"].take()
    }

    pub(crate) async fn until(&mut self, condition: &str) {
        let wait = async {
            while self.run(condition).await != true {
                sleep(Duration::from_millis(25)).await;
            }
        };
        if timeout(PATIENCE, wait).await.is_err() {
            panic!(
                "never: {condition}\n{}",
                self.run("document.body.innerText").await
            );
        }
    }

    pub(crate) async fn reload(&mut self) {
        self.run("window.isOld = true; location.reload()").await;
        self.until("!window.isOld").await;
    }

    pub(crate) async fn close(mut self) {
        self.page = None;
        self.call("Browser.close", json!({})).await;
        self.process.wait().await.unwrap();
    }
}
