//! An operator learns before an outage that a backup cannot serve.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio::time::sleep;
use tower_mend_test::{Api, Provider, Step};

use crate::process::{Program, command};
use crate::support::{KEY, KEY_VARIABLE, get, in_time};

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn readiness_is_in_the_metrics_the_status_and_once_in_the_log() {
    let backup = Provider::new("");
    let servers = [Provider::new("Hello.").serve().await, backup.serve().await].map(Result::unwrap);
    let route = format!(
        "--route url={}/v1,dialect=chat,model=backup",
        servers[1].url()
    );
    let gateway = Program::start(&servers[0].url(), &route).await;
    for searches in [true, false, true, true] {
        let mut request = Api::Responses.request("secret");
        if searches {
            let tools = r#"{"tools":[{"type":"web_search"}],"#;
            *request.body_mut() = request.body().replacen('{', tools, 1);
            request.headers_mut().remove("content-length");
        }
        assert_eq!(gateway.caller.fetch(request).await.status(), 200);
        // Longer than the gap between two samples.
        sleep(Duration::from_millis(150)).await;
    }

    let status = gateway.admin.fetch(get("/status")).await;
    let status: Value = serde_json::from_slice(status.body()).unwrap();
    let obstacle = json!({"name": "web_search", "requests": 3, "droppable": true});
    let expected = json!({"host": "127.0.0.1", "model": "backup", "backup_for": "127.0.0.1",
        "sampled": 4, "share": 0.25, "obstacles": [obstacle]});
    assert_eq!(status["backups"], json!([expected]));
    let metrics = gateway.metrics().await;
    let mut lines = metrics.lines();
    let gauge = lines.find(|line| line.starts_with("tower_mend_backup_readiness{"));
    assert!(
        gauge.is_some_and(|it| it.contains("\"backup\"") && it.ends_with(" 0.25")),
        "{metrics}"
    );
    let log = gateway.stop().await;
    let advice = "add `web_search` to the route's `allow_dropping`";
    assert_eq!(log.matches(advice).count(), 1, "{log}");
    assert!(!log.contains("secret"), "{log}");
    assert_eq!(backup.request_count(), 0);
}

/// The exit code of `--probe`, and its lines.
async fn probe(flags: String) -> (i32, Vec<String>) {
    let mut program = command();
    program.args(flags.split_whitespace()).arg("--probe");
    let output = in_time(program.output()).await.unwrap();
    let lines = String::from_utf8(output.stdout).unwrap();
    (
        output.status.code().unwrap(),
        lines.lines().map(String::from).collect(),
    )
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_probe_names_each_route_that_is_dead_or_refuses_its_key() {
    let healthy = Provider::new("OK").strict(true);
    let refusing = Provider::new("").script(|_| Step::error(401, format!("Bad key {KEY}")));
    let servers = [healthy.serve().await, refusing.serve().await].map(Result::unwrap);
    let [up, refuses] = servers.each_ref().map(|server| server.url());
    // Bound, so that nobody else gets the port, but not listening.
    let dead = TcpSocket::new_v4().unwrap();
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = format!("http://{}", dead.local_addr().unwrap());
    let route =
        |url| format!("--route url={url}/v1,dialect=anthropic,model=m,key-env={KEY_VARIABLE}");

    // The callers bring the upstream's key.
    let (code, lines) = probe(format!("--upstream {refuses} {}", route(&up))).await;
    assert_eq!(
        (code, lines.len(), healthy.request_count()),
        (0, 2, 1),
        "{lines:#?}"
    );
    assert!(
        lines[0].ends_with("it needs the caller's key"),
        "{lines:#?}"
    );
    assert!(lines[1].contains("answered in"), "{lines:#?}");

    let (code, lines) = probe(format!("--upstream {refuses} --key-env {KEY_VARIABLE}")).await;
    assert!(code == 1 && lines[0].contains("failed: auth"), "{lines:#?}");

    let routes = [route(&refuses), route(&dead)].join(" ");
    let (code, lines) = probe(format!("--upstream {up} --fallback small {routes}")).await;
    assert_eq!((code, lines.len()), (1, 4), "{lines:#?}");
    assert!(lines[1].starts_with("fallback route 1 (small at ") && lines[1].contains("answered"));
    assert!(lines[2].starts_with("fallback route 2") && lines[2].contains("failed: auth"));
    assert!(lines[3].starts_with("fallback route 3") && lines[3].contains("failed: transport"));
    assert!(
        !lines.concat().contains(KEY) && !lines.concat().contains("::"),
        "{lines:#?}"
    );
}
