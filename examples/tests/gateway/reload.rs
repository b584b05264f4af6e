//! Changing the settings, and the process, without dropping a call.

use std::fs;
use std::time::Duration;

use tokio::net::TcpListener;
use tower_mend_test::{Api, At, Provider, Step};

use crate::process::{Program, command};
use crate::support::{TEXT, asking, get, in_time, text_of, until};

/// Sends SIGHUP, and waits until the log has `outcome` once more.
async fn reload(gateway: &Program, outcome: &str) {
    let before = gateway.log().matches(outcome).count();
    gateway.signal("HUP").await;
    until(|| gateway.log().matches(outcome).count() > before).await;
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn sighup_changes_keys_and_routes_and_keeps_calls_pauses_and_circuits() {
    let provider = Provider::new(TEXT).script(|request| match request.model() {
        "primary" => Step::overloaded(),
        "limited" => Step::rate_limited().retry_after(Duration::from_secs(600)),
        "slow" => Step::ok().pause(At::Text(60), Duration::from_secs(3)),
        _ => Step::ok(),
    });
    let server = provider.serve().await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let [file, keys] = ["gateway.toml", "keys"].map(|name| folder.path().join(name));
    fs::write(&file, "routes = [{ model = 'old' }]").unwrap();
    fs::write(&keys, "# The team's key.\r\nfirst-key\r\n\r\n").unwrap();
    let (file_name, keys_name) = (file.display(), keys.display());
    let flags = format!("--config {file_name} --key-file {keys_name} --backoff 1ms --cooldown 1h");
    let gateway = Program::start(&server.url(), &flags).await;
    let caller = &gateway.caller;
    let last_key = || provider.received().pop().unwrap().headers()["authorization"].clone();
    for prompt in ["One", "Two", "Three", "Four", "Five"] {
        assert_eq!(caller.fetch(Api::Chat.request(prompt)).await.status(), 200);
    }
    assert_eq!(
        caller.fetch(asking(Api::Chat, "limited")).await.status(),
        429
    );
    let slow = Api::Chat.streaming_request("Hi");
    let mut slow = slow.map(|body| body.replace("primary", "slow"));
    slow.headers_mut().remove("content-length");
    let open = caller.send(slow).await.unwrap();

    fs::write(&file, "routes = [{ model = 'new' }]").unwrap();
    reload(&gateway, "reloaded").await;
    let before = provider.request_count();
    assert_eq!(
        caller.fetch(asking(Api::Chat, "limited")).await.status(),
        429
    );
    assert_eq!(caller.message(Api::Chat).await.model, "new");
    assert_eq!(
        provider.request_count(),
        before + 1,
        "the pause and the circuit hold"
    );
    assert_eq!(last_key(), "Bearer first-key");

    fs::write(&keys, "second-key").unwrap();
    reload(&gateway, "reloaded").await;
    assert_eq!(caller.message(Api::Chat).await.model, "new");
    assert_eq!(last_key(), "Bearer second-key");

    for (settings, key) in [
        ("routes = secret", "third-key"),
        ("", ""),
        ("", "API_KEY=secret"),
    ] {
        fs::write(&file, settings).unwrap();
        fs::write(&keys, key).unwrap();
        reload(&gateway, "the settings stay as they were").await;
        assert_eq!(caller.message(Api::Chat).await.model, "new");
        assert_eq!(last_key(), "Bearer second-key");
    }

    let body = in_time(http_body_util::BodyExt::collect(open))
        .await
        .unwrap();
    assert_eq!(
        tests::strict::read(Api::Chat, &body.to_bytes())
            .unwrap()
            .text,
        TEXT
    );
    assert!(text_of(&gateway.admin.fetch(get("/status")).await).contains("limited"));
    assert!(!gateway.stop().await.contains("secret"));
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_draining_process_frees_both_ports_for_its_replacement() {
    let provider = Provider::new(TEXT).steps([Step::ok().stall(At::Text(60))]);
    let server = provider.serve().await.unwrap();
    let old = Program::start(&server.url(), "--drain 1h").await;
    let _open = old.caller.send(Api::Chat.streaming_request("Hi")).await;
    let (listen, admin) = (old.caller.address(), old.admin.address());

    old.signal("TERM").await;
    until(|| old.log().contains("stopping")).await;

    let new = Program::start(&server.url(), &format!("--listen {listen} --admin {admin}")).await;
    assert_eq!(new.caller.message(Api::Chat).await.text, TEXT);
    assert_eq!(new.admin.fetch(get("/healthz")).await.status(), 200);
    assert_eq!(provider.open_responses(), 1);
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_wrong_certificate_file_or_proxy_fails_at_the_start() {
    let unused = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = unused.local_addr().unwrap();
    for flags in [
        format!("--upstream https://{address}"),
        format!("--upstream http://{address} --route url=https://{address}/v1"),
    ] {
        for (variable, value) in [
            ("SSL_CERT_FILE", "/no/such/file"),
            ("SSL_CERT_FILE", "Cargo.toml"),
            ("https_proxy", "gopher://me:secret@127.0.0.1"),
        ] {
            let output = command()
                .args(flags.split_whitespace().chain(["--check"]))
                .env(variable, value)
                .env("no_proxy", "none.invalid")
                .output();
            let output = in_time(output).await.unwrap();

            let said = String::from_utf8(output.stderr).unwrap();
            assert!(!output.status.success(), "{flags} {variable}");
            assert!(
                said.contains(variable) && !said.contains("secret"),
                "{said}"
            );
        }
    }
}
