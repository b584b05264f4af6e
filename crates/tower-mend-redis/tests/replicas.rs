//! Replicas of one stack around a real Redis server, which each test starts for itself.

mod cluster;

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use http::Request;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;
use tower::Layer;
use tower_mend::{Failure, FailureKind, Mend, MendLayer};
use tower_mend_test::{Api, At, Provider, Step};

use self::cluster::Cluster;

const TEXT: &str = "The lighthouse keeper counted eleven ships before dawn, and wrote them down.";
const HOUR: Duration = Duration::from_secs(3600);

struct Redis {
    folder: TempDir,
    process: Option<Child>,
}

impl Redis {
    fn stopped() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            folder,
            process: None,
        }
    }

    async fn started() -> Self {
        let mut redis = Self::stopped();
        redis.start().await;
        redis
    }

    async fn start(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--save", "", "--unixsocket"]);
        command
            .arg(self.folder.path().join("socket"))
            .stdout(Stdio::null());
        self.process = Some(command.spawn().unwrap());
        eventually("Redis listens", async || self.connection().is_ok()).await;
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    fn url(&self) -> String {
        format!(
            "redis+unix://{}",
            self.folder.path().join("socket").display()
        )
    }

    fn connection(&self) -> redis::RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    /// Every message in a stream.
    fn messages(&self, stream: &str) -> Vec<String> {
        let mut range = redis::cmd("XRANGE");
        range
            .arg(format!("{{tower-mend}}:{stream}"))
            .arg("-")
            .arg("+");
        let reply: redis::streams::StreamRangeReply =
            range.query(&mut self.connection().unwrap()).unwrap();
        reply
            .ids
            .iter()
            .filter_map(|entry| entry.get("json"))
            .collect()
    }

    async fn has_heard(&self, stream: &str, word: &str) {
        eventually(word, async || self.messages(stream).concat().contains(word)).await;
    }

    async fn replica(&self, layer: MendLayer, provider: &Provider) -> Mend {
        replica(&self.url(), layer, provider).await
    }
}

async fn replica(url: &str, layer: MendLayer, provider: &Provider) -> Mend {
    let (replicas, mut driver) = tower_mend_redis::replicas(url).unwrap();
    driver.catch_up().await;
    tokio::spawn(driver.run());
    layer.replicas(replicas).layer(provider.clone())
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(30), "never: {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

fn with_key(key: &str) -> Request<String> {
    let mut request = Api::Anthropic.request("Hi");
    request
        .headers_mut()
        .insert("x-api-key", key.parse().unwrap());
    request
}

/// Whether `client` refuses the key unsent. A provider that is well would teach it no pause.
async fn is_paused(client: &Mend, key: &str) -> bool {
    let refusal = client.send(with_key(key)).await.err();
    refusal.is_some_and(|failure: Failure| {
        assert_eq!(failure.kind(), FailureKind::RateLimited);
        assert!(failure.retry_after().unwrap() > HOUR / 2);
        failure.report().attempts.is_empty()
    })
}

async fn hit_limit(client: &Mend, provider: &Provider, key: &str) {
    provider.push(Step::rate_limited().retry_after(HOUR));
    client.send(with_key(key)).await.unwrap_err();
}

fn unprobed() -> MendLayer {
    MendLayer::new().cooldown(HOUR)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_pause_reaches_running_and_late_replicas_until_a_probe_ends_it() {
    let (redis, provider) = (Redis::started().await, Provider::new(TEXT));
    let prober = redis
        .replica(MendLayer::new().cooldown(Duration::ZERO), &provider)
        .await;
    let running = redis.replica(unprobed(), &provider).await;
    hit_limit(&prober, &provider, "sk-secret").await;
    eventually("it is shared", async || {
        is_paused(&running, "sk-secret").await
    })
    .await;
    let late = redis.replica(unprobed(), &provider).await;
    assert!(is_paused(&late, "sk-secret").await);
    assert!(!is_paused(&late, "sk-another").await);

    prober.send(with_key("sk-secret")).await.unwrap();
    eventually("it ends", async || !is_paused(&running, "sk-secret").await).await;
    let stored = redis.messages("health").concat();
    for private in ["sk-secret", "provider.test", "primary"] {
        assert!(!stored.contains(private), "{stored}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_circuit_opens_and_closes_for_all() {
    let redis = Redis::started().await;
    let provider = Provider::new(TEXT).steps([Step::overloaded()]);
    let layer = || {
        let layer = unprobed().backoff(|backoff| backoff.tries(1));
        layer.fallback(|fallback| fallback.to("backup").open_after(1))
    };
    let fell_back = async |client: &Mend| {
        let response = client.send(with_key("key")).await.unwrap();
        response.headers().contains_key("tower-mend-fallback")
    };
    let first = redis.replica(layer(), &provider).await;
    assert!(fell_back(&first).await);
    redis.has_heard("health", "opened").await;
    let second = redis.replica(layer(), &provider).await;
    assert!(fell_back(&second).await);
    assert_eq!(provider.request_count(), 3);

    // With its backup gone, the first replica goes back to the primary, and finds it well.
    provider.push(Step::error(404, "No such model."));
    assert!(!fell_back(&first).await);
    eventually("it closes", async || !fell_back(&second).await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_mended_response_can_be_followed_up_at_another_replica() {
    let mut redis = Redis::started().await;
    let provider = Provider::new(TEXT).steps([Step::ok().reset(At::Text(40))]);
    let quick = MendLayer::new().delays(Duration::ZERO, Duration::ZERO);
    let mender = redis.replica(quick, &provider).await;
    let response = mender
        .send(Api::Responses.streaming_request("Hi"))
        .await
        .unwrap();
    let call = tower_mend::Call::of(&response).unwrap().clone();
    assert_eq!(response.into_body().answer().await.unwrap().text(), TEXT);
    let report = call.report();
    let (first, last) = (
        report.attempts[0].response_id.as_deref(),
        report.response_id(),
    );
    assert_ne!(first, last);

    eventually("the id is told", async || !redis.messages("ids").is_empty()).await;
    let other = redis.replica(MendLayer::new(), &provider).await;
    let mut request = Api::Responses.request("And then?").map(|body| {
        let mut body: Value = serde_json::from_str(&body).unwrap();
        body["previous_response_id"] = json!(first);
        body.to_string()
    });
    request.headers_mut().remove("content-length");
    other.send(request.clone()).await.unwrap();
    let sent = provider.received().pop().unwrap();
    let texts = sent.input().iter().map(|item| &item["content"]);
    let texts = texts.map(|content| content.as_str().or(content[0]["text"].as_str()));
    assert_eq!(Vec::from_iter(texts.flatten()), ["Hi", TEXT, "And then?"]);

    redis.kill();
    let failure = other.send(request).await.unwrap_err();
    assert!(failure.to_string().contains("out of reach"), "{failure}");
    assert_eq!(provider.request_count(), 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn calls_go_on_while_redis_is_killed_and_sharing_resumes_when_it_is_back() {
    let (mut redis, provider) = (Redis::started().await, Provider::new(TEXT));
    let busy = Provider::new(TEXT).keep_requests(false).script(|request| {
        match request.headers()["x-api-key"]
            .as_bytes()
            .starts_with(b"limited")
        {
            true => Step::rate_limited().retry_after(HOUR),
            false => Step::ok(),
        }
    });
    let (a, b) = (
        redis.replica(unprobed(), &busy).await,
        redis.replica(unprobed(), &provider).await,
    );
    let (stop, mut stopped) = tokio::sync::oneshot::channel::<()>();
    let client = a.clone();
    let load = tokio::spawn(async move {
        let mut rounds = 0;
        while stopped.try_recv().is_err() {
            client.send(with_key("well")).await.unwrap();
            client
                .send(with_key(&format!("limited-{rounds}")))
                .await
                .unwrap_err();
            rounds += 1;
            sleep(Duration::from_millis(2)).await;
        }
        rounds
    });
    a.send(with_key("limited before")).await.unwrap_err();
    eventually("it is shared", async || {
        is_paused(&b, "limited before").await
    })
    .await;

    redis.kill();
    let calls_before = busy.request_count();
    eventually("calls go on", async || {
        busy.request_count() > calls_before + 100
    })
    .await;
    a.send(with_key("limited meanwhile")).await.unwrap_err();
    assert!(is_paused(&a, "limited meanwhile").await && is_paused(&b, "limited before").await);
    assert!(!is_paused(&b, "limited meanwhile").await);

    // The new server is empty, and a new replica may be the first to reach it.
    redis.start().await;
    let late = redis.replica(unprobed(), &provider).await;
    for (client, key) in [(&b, "meanwhile"), (&late, "meanwhile"), (&late, "before")] {
        eventually(key, async || {
            is_paused(client, &format!("limited {key}")).await
        })
        .await;
    }
    stop.send(()).unwrap();
    assert!(load.await.unwrap() >= 50);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_that_start_before_redis_agree_and_ignore_what_they_cannot_read() {
    let (mut redis, provider) = (Redis::stopped(), Provider::new(TEXT));
    let a = redis.replica(unprobed(), &provider).await;
    let b = redis.replica(unprobed(), &provider).await;
    hit_limit(&a, &provider, "a").await;
    hit_limit(&b, &provider, "b").await;
    redis.start().await;
    let mut junk = redis::cmd("XADD");
    junk.arg("{tower-mend}:health")
        .arg("*")
        .arg("json")
        .arg(r#"{"says":"something new"}"#);
    junk.exec(&mut redis.connection().unwrap()).unwrap();
    eventually("both are shared", async || {
        is_paused(&a, "b").await && is_paused(&b, "a").await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_hears_again_after_its_stream_is_deleted() {
    let (redis, provider) = (Redis::started().await, Provider::new(TEXT));
    // As after a clock that ran ahead: the stream that replaces this one has lower ids.
    let mut ahead = redis::cmd("XADD");
    ahead.arg(&["{tower-mend}:health", "99999999999999-0", "json", "{}"]);
    ahead.exec(&mut redis.connection().unwrap()).unwrap();
    let a = redis.replica(unprobed(), &provider).await;
    let b = redis.replica(unprobed(), &provider).await;
    hit_limit(&a, &provider, "before").await;
    eventually("it is shared", async || is_paused(&b, "before").await).await;

    let mut delete = redis::cmd("DEL");
    delete.arg("{tower-mend}:health");
    delete.exec(&mut redis.connection().unwrap()).unwrap();
    hit_limit(&a, &provider, "after").await;
    eventually("b hears", async || is_paused(&b, "after").await).await;
    let late = redis.replica(unprobed(), &provider).await;
    eventually("it is repeated", async || is_paused(&late, "before").await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_share_through_any_node_of_a_cluster() {
    let (cluster, provider) = (Cluster::started().await, Provider::new(TEXT));
    let mut clients = Vec::new();
    for node in &cluster.nodes {
        clients.push(replica(&node.url(), unprobed(), &provider).await);
    }
    for (number, client) in clients.iter().enumerate() {
        let key = format!("key-{number}");
        hit_limit(client, &provider, &key).await;
        for other in &clients {
            eventually(&key, async || is_paused(other, &key).await).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_one_replica_spends_of_a_limit_is_lost_to_the_others() {
    let (redis, provider) = (Redis::started().await, Provider::new(TEXT));
    let layer = || {
        let impatient = MendLayer::new().limits(|limits| limits.waiting(Duration::ZERO));
        impatient.retry_after(|queue| queue.requests_per_minute(1))
    };
    let first = redis.replica(layer(), &provider).await;
    first.send(with_key("sk-secret")).await.unwrap();
    redis.has_heard("spending", "spent").await;

    let second = redis.replica(layer(), &provider).await;
    let failure = second.send(with_key("sk-secret")).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::RateLimited);
    second.send(with_key("sk-another")).await.unwrap();
    assert_eq!(provider.request_count(), 2);
    assert!(!redis.messages("spending").concat().contains("sk-"));
}

#[test]
fn a_bad_url_is_refused_without_being_shown() {
    let error = tower_mend_redis::replicas("http://user:hunter2@host").unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}
