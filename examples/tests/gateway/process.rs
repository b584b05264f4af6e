//! The gateway as a program.

use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::{Caller, TEXT, get, in_time, text_of, until};

pub(crate) fn command() -> Command {
    let program = env::var_os("TOWER_MEND_GATEWAY");
    Command::new(program.expect("TOWER_MEND_GATEWAY names the built gateway example"))
}

/// The program at `TOWER_MEND_GATEWAY`. Dropping it kills it.
pub(crate) struct Program {
    pub(crate) caller: Caller,
    pub(crate) admin: Caller,
    child: Child,
    log: Arc<Mutex<String>>,
    log_reader: Option<JoinHandle<()>>,
}

impl Program {
    pub(crate) async fn start(upstream: &str, flags: &str) -> Self {
        let mut program = Self::unread(command(), &format!("--upstream {upstream} {flags}")).await;
        program.read_log();
        program
    }

    /// Starts `command` with a log that nobody reads until [`read_log`](Self::read_log).
    pub(crate) async fn unread(mut command: Command, flags: &str) -> Self {
        let mut child = command
            .args(["--admin", "127.0.0.1:0", "--listen", "127.0.0.1:0"])
            .args(flags.split_whitespace())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut callers = Vec::new();
        for start in ["listening on http://", "admin on http://"] {
            let Some(line) = in_time(lines.next_line()).await.unwrap() else {
                panic!("{:?}", child.wait_with_output().await);
            };
            callers.push(Caller::new(
                line.strip_prefix(start).unwrap().parse().unwrap(),
            ));
        }
        Self {
            caller: callers.remove(0),
            admin: callers.remove(0),
            child,
            log: Arc::default(),
            log_reader: None,
        }
    }

    pub(crate) fn read_log(&mut self) {
        let mut lines = BufReader::new(self.child.stderr.take().unwrap()).lines();
        let log = self.log.clone();
        self.log_reader = Some(tokio::spawn(async move {
            while let Some(line) = lines.next_line().await.unwrap() {
                log.lock().unwrap().extend([&line, "\n"]);
            }
        }));
    }

    /// The log so far.
    pub(crate) fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// A line of Linux's `/proc/PID/status`, such as `VmRSS`.
    pub(crate) fn memory_kib(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub(crate) async fn metrics(&self) -> String {
        text_of(&self.admin.fetch(get("/metrics")).await).to_owned()
    }

    pub(crate) async fn signal(&self, name: &str) {
        let kill = Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", self.id())])
            .status()
            .await;
        assert!(kill.unwrap().success());
    }

    /// Stops it as an operator would, so that it has logged all its calls, and gives its log.
    pub(crate) async fn stop(self) -> String {
        self.signal("TERM").await;
        self.finish().await
    }

    pub(crate) async fn finish(mut self) -> String {
        let status = in_time(self.child.wait()).await.unwrap();
        if let Some(reader) = self.log_reader.take() {
            reader.await.unwrap();
        }
        assert!(status.success(), "{}", self.log());
        self.log()
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn the_log_shows_recoveries_but_no_key_or_prompt() {
    let provider = Provider::new(TEXT).steps([
        Step::error(500, "You said: secret"),
        Step::ok().cut(At::Text(60)),
    ]);
    let server = provider.serve().await.unwrap();
    let gateway = Program::start(
        &format!("{}?key=secret", server.url()),
        "--verbose --backoff 1ms",
    )
    .await;
    let mut request = Api::Anthropic.streaming_request("secret");
    request
        .headers_mut()
        .insert("x-api-key", "secret".parse().unwrap());

    let response = gateway.caller.fetch(request).await;
    assert_eq!(response.status(), 200);
    let id = response.headers()["tower-mend-call"].to_str().unwrap();

    let log = gateway.stop().await;
    assert!(
        log.contains(&format!("call {id}: request 1 failed: server"))
            && log.contains(&format!("call {id}: resumed")),
        "{log}"
    );
    assert!(!log.contains("secret") && !log.contains("tide"), "{log}");
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_quiet_log_has_one_line_for_each_mended_or_failed_call() {
    for format in ["text", "json"] {
        let provider = Provider::new(TEXT).steps([
            Step::ok(),
            Step::overloaded(),
            Step::ok().cut(At::Text(60)),
            Step::ok().header("request-id", "req_mended"),
            Step::error(401, "Your key is secret").header("request-id", "req_failed"),
        ]);
        let server = provider.serve().await.unwrap();
        let flags = format!("--quiet --backoff 1ms --log-format {format}");
        let gateway = Program::start(&server.url(), &flags).await;
        for _ in 0..3 {
            gateway
                .caller
                .fetch(Api::Anthropic.streaming_request("secret"))
                .await;
        }

        let log = gateway.stop().await;
        assert!(!log.contains("secret"), "{log}");
        let lines: Vec<_> = log
            .lines()
            .filter(|line| !line.contains("stopping"))
            .collect();
        let [mended, failed] = lines[..] else {
            panic!("{log}");
        };
        for (line, message, status, id, reason) in [
            (mended, "mended", 200, "req_mended", "overloaded; truncated"),
            (failed, "failed", 401, "req_failed", "auth: "),
        ] {
            if format == "json" {
                let line: Value = serde_json::from_str(line).unwrap();
                let fields =
                    ["message", "model", "route", "status", "request_id"].map(|name| &line[name]);
                assert_eq!(
                    json!(fields),
                    json!([message, "primary", "requested", status, id])
                );
                assert!(
                    line["reason"].as_str().unwrap().starts_with(reason),
                    "{line}"
                );
                humantime::parse_rfc3339(line["timestamp"].as_str().unwrap()).unwrap();
            } else {
                let start = format!(
                    r#" model="primary" route="requested" host="127.0.0.1" status={status} request_id="{id}""#
                );
                assert!(line.contains(&format!("{message} call=")), "{line}");
                assert!(line.contains(&start) && line.contains(reason), "{line}");
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn sigterm_lets_an_open_stream_finish_and_exits_with_success() {
    let provider = Provider::new(Answer::from(TEXT).pace(Duration::from_millis(100)));
    let server = provider.serve().await.unwrap();
    let gateway = Program::start(&server.url(), "--drain 1h").await;

    let terminate = async {
        until(|| provider.open_responses() == 1).await;
        gateway.signal("TERM").await;
    };
    let (message, ()) = tokio::join!(gateway.caller.message(Api::Chat), terminate);

    assert_eq!(message.text, TEXT);
    gateway.finish().await;
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn metrics_count_this_gateways_calls() {
    let provider = Provider::new(TEXT).steps([Step::overloaded()]);
    let server = provider.serve().await.unwrap();
    let gateway = Program::start(&server.url(), "--backoff 1ms").await;
    gateway.caller.message(Api::Chat).await;

    let response = gateway.admin.fetch(get("/metrics")).await;
    let metrics = text_of(&response);
    for (start, end) in [
        ("tower_mend_calls", r#"{outcome="completed"} 1"#),
        ("tower_mend_requests", r#"outcome="overloaded"} 1"#),
        ("gen_ai_client_inference_duration_bucket", r#"le="0.01"}"#),
        (
            "gen_ai_client_inference_operation_output_tokens_bucket",
            r#"le="64"} 1"#,
        ),
    ] {
        let is_there = metrics
            .lines()
            .any(|line| line.starts_with(start) && line.contains(end));
        assert!(is_there, "{start}\n{metrics}");
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn check_validates_everything_and_opens_no_socket() {
    let provider = Provider::new(TEXT);
    let server = provider.serve().await.unwrap();
    let shipped = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../crates/tower-mend-gateway/gateway.toml"
    );
    // The address is in use, so binding it would fail.
    let flags = format!(
        "--check --listen {} --upstream {}",
        server.address(),
        server.url()
    );
    let keys = [
        "ANTHROPIC_KEY_1",
        "ANTHROPIC_KEY_2",
        "OPENAI_API_KEY",
        "GATEWAY_TOKEN",
    ];
    for (missing, error) in [("", ""), ("OPENAI_API_KEY", "OPENAI_API_KEY is not set")] {
        let output = command()
            .args(flags.split_whitespace().chain(["--config", shipped]))
            .envs(keys.map(|name| (name, "secret")))
            .env_remove(missing)
            .output();
        let output = in_time(output).await.unwrap();

        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.success(), error.is_empty(), "{said}");
        assert!(said.contains(error) && !said.contains("secret"), "{said}");
    }
    assert_eq!(provider.request_count(), 0);
}
