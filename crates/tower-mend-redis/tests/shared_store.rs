//! The store around a real Redis server, which each test starts for itself.

mod cluster;

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tower::ServiceBuilder;
use tower_mend::{MendLayer, Resumable, ResumableLayer};
use tower_mend_core::store::{Appended, Lease, LeaseState, Store, StoreError, StoreKey};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use self::cluster::Cluster;

const TEXT: &str = "The keeper counted eleven ships before dawn, wrote each name in a green ledger, \
    and slept until the gulls woke him.";
const HOUR: Duration = Duration::from_secs(3600);
const NOW: Duration = Duration::ZERO;

struct Redis {
    folder: TempDir,
    process: Child,
}

impl Redis {
    async fn started() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let process = Self::spawn(&folder);
        let redis = Self { folder, process };
        eventually(async || redis.connection().is_ok()).await;
        redis
    }

    fn spawn(folder: &TempDir) -> Child {
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--save", "", "--rdbcompression", "no"]);
        command
            .arg("--unixsocket")
            .arg(folder.path().join("socket"));
        command
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    }

    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    fn url(&self) -> String {
        format!("redis+unix://{}/socket", self.folder.path().display())
    }

    fn connection(&self) -> redis::RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    fn ask<T: redis::FromRedisValue>(&self, command: &mut redis::Cmd) -> T {
        command.query(&mut self.connection().unwrap()).unwrap()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(30));
        sleep(Duration::from_millis(20)).await;
    }
}

fn store(url: &str) -> Store {
    tower_mend_redis::replicas(url).unwrap().0.store()
}

fn key(name: &str) -> StoreKey {
    StoreKey::new("test", [name.as_bytes()])
}

fn lease(log: u64, writer: u64, time: Duration) -> Lease {
    let lifetime = HOUR;
    Lease {
        log,
        writer,
        time,
        lifetime,
    }
}

async fn check_records(url: &str, name: &str) {
    let (a, b, key) = (store(url), store(url), key(name));
    assert_eq!(b.get(&key).await, Ok(None));
    a.put(&key, "one".into(), Duration::MAX).await;
    assert_eq!(b.get(&key).await, Ok(Some("one".into())));
    b.delete(&key).await.unwrap();
    assert_eq!(a.get(&key).await, Ok(None));
    a.put(&key, "two".into(), Duration::from_millis(50)).await;
    eventually(async || b.get(&key).await == Ok(None)).await;
}

async fn check_logs(url: &str, name: &str) {
    // Ids that a Lua number could not tell apart.
    let (log, other_log, one, two) = (u64::MAX, u64::MAX - 1, u64::MAX - 2, u64::MAX - 3);
    let (store, key) = (store(url), &key(name));
    let store = store.shared().unwrap();
    let (first, second) = (lease(log, one, HOUR), lease(log, two, HOUR));
    let append = async |lease, index, entry: &'static str| {
        store.append(key, lease, index, entry.into()).await.unwrap()
    };
    let done = |is_followed| Appended::Done { is_followed };

    assert!(store.read(key, 0).await.unwrap().is_none());
    assert_eq!(append(first, 1, "b").await, Appended::Lost);
    assert_eq!(store.create(key, first, None, "x".into()).await, Ok(true));
    assert_eq!(store.create(key, first, None, "a".into()).await, Ok(true));
    let rival = lease(other_log, two, HOUR);
    assert_eq!(store.create(key, rival, None, "x".into()).await, Ok(false));
    assert_eq!(append(first, 1, "b").await, done(false));
    assert_eq!(append(first, 1, "b").await, done(false));
    assert_eq!(append(first, 3, "x").await, Appended::Lost);
    assert_eq!(append(second, 2, "x").await, Appended::Fenced);
    assert_eq!(append(second, 3, "x").await, Appended::Fenced);
    assert_eq!(store.claim(key, second, Some(2)).await, Ok(None));

    let tail = store.read(key, 0).await.unwrap().unwrap();
    assert_eq!((tail.log, tail.writer, tail.length), (log, one, 2));
    assert_eq!(tail.entries, ["a", "b"]);
    let state = async || {
        store
            .read(key, u32::MAX.into())
            .await
            .unwrap()
            .unwrap()
            .lease
    };
    assert_eq!(state().await, LeaseState::Held);
    append(lease(log, one, Duration::from_millis(1)), 2, "").await;
    eventually(async || state().await == LeaseState::Lapsed).await;
    assert_eq!(append(lease(log, one, NOW), 2, "").await, done(true));
    assert_eq!(state().await, LeaseState::Released);

    assert_eq!(store.claim(key, second, Some(1)).await, Ok(None));
    assert_eq!(store.claim(key, rival, Some(2)).await, Ok(None));
    assert_eq!(store.claim(key, second, Some(2)).await, Ok(Some(2)));
    assert_eq!(store.claim(key, first, Some(2)).await, Ok(None));
    assert_eq!(append(first, 2, "x").await, Appended::Fenced);
    assert_eq!(store.claim(key, first, None).await, Ok(Some(2)));

    // The first appends may come before the watch has subscribed.
    let mut changes = store.watch(key);
    eventually(async || {
        store.read(key, 0).await.unwrap();
        append(first, 2, "c").await;
        changes.next().now_or_never().is_some()
    })
    .await;

    assert_eq!(
        store.create(key, rival, Some(log), "z".into()).await,
        Ok(true)
    );
    assert_eq!(append(first, 1, "x").await, Appended::Lost);
    let ended = Lease {
        lifetime: NOW,
        ..rival
    };
    append(ended, 1, "").await;
    assert!(store.read(key, 0).await.unwrap().is_none());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_server_keeps_records_and_logs() {
    let redis = Redis::started().await;
    check_records(&redis.url(), "a").await;
    check_logs(&redis.url(), "a").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_keeps_records_and_logs() {
    let cluster = Cluster::started().await;
    for name in ["a", "b", "c", "d", "e", "f"] {
        check_records(&cluster.nodes[0].url(), name).await;
        check_logs(&cluster.nodes[0].url(), name).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_an_outage_a_replica_has_its_own_records_and_knows_that_it_lacks_others() {
    let mut redis = Redis::started().await;
    let (a, b) = (store(&redis.url()), store(&redis.url()));
    a.put(&key("before"), "1".into(), HOUR).await;
    redis.kill();
    a.put(&key("during"), "2".into(), HOUR).await;
    for name in ["before", "during"] {
        assert!(a.get(&key(name)).await.unwrap().is_some());
        assert_eq!(b.get(&key(name)).await, Err(StoreError));
    }
    redis.process = Redis::spawn(&redis.folder);
    eventually(async || {
        a.put(&key("after"), "3".into(), HOUR).await;
        b.get(&key("after")).await == Ok(Some("3".into()))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_record_and_a_log_of_version_1_open() {
    let redis = Redis::started().await;
    // Commands, in which each character stands for a byte. The fixture is never written again.
    let commands: Vec<Vec<String>> = serde_json::from_str(include_str!("store-v1.json")).unwrap();
    let bytes = |word: &String| word.chars().map(|byte| byte as u8).collect::<Vec<_>>();
    for words in commands {
        redis.ask::<()>(redis::Cmd::new().arg(Vec::from_iter(words.iter().map(bytes))));
    }
    let store = store(&redis.url());
    assert_eq!(store.get(&key("v1")).await, Ok(Some("a record".into())));
    let tail = store.shared().unwrap().read(&key("v1"), 0).await;
    assert_eq!(tail.unwrap().unwrap().entries, ["first", "second"]);
}

fn replica(redis: &Redis, provider: &Provider) -> Resumable {
    let layer = ResumableLayer::new().store(store(&redis.url()));
    let stack = ServiceBuilder::new().layer(layer).layer(MendLayer::new());
    stack.service(provider.clone())
}

fn named(name: &str) -> http::Request<String> {
    let mut request = Api::Chat.streaming_request("a secret prompt");
    let headers = request.headers_mut();
    headers.insert("idempotency-key", name.parse().unwrap());
    headers.insert("authorization", "Bearer a-secret-key".parse().unwrap());
    request
}

async fn text(client: &Resumable, name: &str) -> Result<String, tower_mend::Failure> {
    let body = client.send(named(name)).await?.into_body();
    Ok(body.whole_answer().await?.text().to_owned())
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_holds_no_prompt_key_name_or_answer_that_it_could_read() {
    let redis = Redis::started().await;
    let quoting = Step::error(401, "a-secret-key may not ask a secret prompt");
    let provider = Provider::new(TEXT).steps([Step::ok().cut(At::Text(30)), quoting]);
    for _replica in 0..2 {
        let failure = text(&replica(&redis, &provider), "a-secret-name")
            .await
            .unwrap_err();
        assert!(failure.message().unwrap().contains("a-secret-key"));
    }
    assert_eq!(provider.request_count(), 2);
    redis.ask::<()>(&mut redis::cmd("SAVE"));
    let dump = std::fs::read(redis.folder.path().join("dump.rdb")).unwrap();
    let dump = String::from_utf8_lossy(&dump);
    assert!(dump.contains("tower-mend:log:1:"));
    assert!(!dump.contains("secret") && !dump.contains("chat.completion"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_long_call_is_read_whole_from_another_replica() {
    let (redis, long) = (Redis::started().await, TEXT.repeat(16));
    let answer = Answer::from(&*long)
        .delta_size(1)
        .pace(Duration::from_millis(1));
    let provider = Provider::new(answer);
    let (a, b) = (replica(&redis, &provider), replica(&redis, &provider));
    let (first, second) = tokio::join!(text(&a, "n"), text(&b, "n"));
    let late = text(&replica(&redis, &provider), "n").await;
    assert!(
        [first, second, late]
            .into_iter()
            .all(|it| it.unwrap() == long)
    );
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn calls_go_on_while_redis_is_silent() {
    let redis = Redis::started().await;
    let provider = Provider::new(Answer::from(TEXT).pace(Duration::from_millis(20)));
    let client = replica(&redis, &provider);
    let running = client.send(named("before")).await.unwrap().into_body();
    redis.ask::<()>(redis::cmd("CLIENT").arg("PAUSE").arg(3_600_000));
    let both = async { (running.whole_answer().await, text(&client, "during").await) };
    let (before, during) = timeout(Duration::from_secs(60), both).await.unwrap();
    assert_eq!([before.unwrap().text(), &during.unwrap()], [TEXT; 2]);
}
