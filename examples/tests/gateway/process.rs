//! The gateway as a program.

use std::env;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::{Caller, TEXT, in_time};

/// Starts the program at `TOWER_MEND_GATEWAY`. Dropping the child kills it.
pub(crate) async fn spawn(upstream: &str, flags: &str, stderr: Stdio) -> (Caller, Child) {
    let program = env::var_os("TOWER_MEND_GATEWAY")
        .expect("TOWER_MEND_GATEWAY names the built gateway example");
    let mut child = Command::new(program)
        .args(["--listen", "127.0.0.1:0", "--upstream", upstream])
        .args(flags.split_whitespace())
        .stdout(Stdio::piped())
        .stderr(stderr)
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let first = in_time(lines.next_line()).await.unwrap().unwrap();
    let address = first
        .strip_prefix("listening on http://")
        .unwrap()
        .parse()
        .unwrap();
    (Caller::new(address), child)
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn the_log_shows_recoveries_but_no_key_or_prompt() {
    let provider = Provider::new(TEXT).steps([
        Step::error(500, "You said: secret"),
        Step::ok().cut(At::Text(60)),
    ]);
    let server = provider.serve().await.unwrap();
    let (caller, mut child) = spawn(
        &format!("{}?key=secret", server.url()),
        "--verbose --backoff 1ms",
        Stdio::piped(),
    )
    .await;
    let mut request = Api::Anthropic.streaming_request("secret");
    request
        .headers_mut()
        .insert("x-api-key", "secret".parse().unwrap());

    assert_eq!(caller.fetch(request).await.status(), 200);

    child.kill().await.unwrap();
    let mut log = String::new();
    child
        .stderr
        .unwrap()
        .read_to_string(&mut log)
        .await
        .unwrap();
    assert!(
        log.contains("call 1: request 1 failed: server") && log.contains("call 1: resumed"),
        "{log}"
    );
    assert!(!log.contains("secret") && !log.contains("tide"), "{log}");
}
