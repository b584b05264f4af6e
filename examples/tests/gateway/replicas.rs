//! Two gateways and a real Redis.

use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};
use tokio::time::sleep;
use tower_mend_test::{Api, At, Provider, Step};

use crate::process::Program;
use crate::support::{TEXT, until};

pub(crate) async fn redis() -> (Child, String) {
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let server = Command::new("redis-server")
        .args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &address.port().to_string(),
        ])
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    until(|| std::net::TcpStream::connect(address).is_ok()).await;
    (server, format!("redis://{address}/"))
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY and redis-server"]
async fn two_replicas_share_a_pause_and_carry_on_when_redis_is_killed() {
    const PAUSE: Duration = Duration::from_secs(4);
    let (mut redis, url) = redis().await;
    let provider = Provider::new(TEXT).steps([Step::rate_limited().retry_after(PAUSE)]);
    let server = provider.serve().await.unwrap();
    let flags = format!("--backoff 1ms --redis {url}");
    let first = Program::start(&server.url(), &flags).await;
    let second = Program::start(&server.url(), &flags).await;

    let told_by_redis = async {
        until(|| provider.request_count() == 1).await;
        sleep(PAUSE / 2).await;
        second.caller.message(Api::Chat).await
    };
    let (one, other) = tokio::join!(first.caller.message(Api::Chat), told_by_redis);

    assert_eq!([one.text, other.text], [TEXT; 2]);
    let times: Vec<_> = provider
        .received()
        .iter()
        .map(|request| request.time())
        .collect();
    assert_eq!(times.len(), 3);
    assert!(times[1] - times[0] > PAUSE.mul_f64(0.95), "{times:?}");

    redis.kill().await.unwrap();
    for gateway in [&first, &second, &first, &second] {
        provider.push(Step::rate_limited().retry_after(Duration::from_millis(100)));
        provider.push(Step::ok().cut(At::Text(60)));
        assert_eq!(gateway.caller.message(Api::Chat).await.text, TEXT);
    }
    first.stop().await;
    second.stop().await;
}
