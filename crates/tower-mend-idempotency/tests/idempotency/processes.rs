//! Real processes on one store. Each test starts copies of itself, which find their orders in the
//! environment and play the worker.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_mend_idempotency::{IdempotencyLayer, Key, Ledger};

use crate::support::{DAY, SECOND, Shop, Then};

const DIRECTORY: &str = "TOWER_MEND_WORKER_DIRECTORY";
const ROLE: &str = "TOWER_MEND_WORKER_ROLE";

struct Worker(Child);

impl Worker {
    fn start(test: &str, directory: &Path, role: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args([test, "--exact", "--include-ignored", "--nocapture"])
            .stdout(Stdio::null());
        Self(
            command
                .env(DIRECTORY, directory)
                .env(ROLE, role)
                .spawn()
                .unwrap(),
        )
    }

    fn succeed(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn append(file: &Path, number: u32) {
    let mut file = fs::File::options()
        .create(true)
        .append(true)
        .open(file)
        .unwrap();
    file.write_all(format!("{number}\n").as_bytes()).unwrap();
}

fn numbers(file: &Path) -> Vec<u32> {
    fs::read_to_string(file)
        .unwrap_or_default()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

async fn until_lines(file: &Path, count: usize) {
    let enough = async {
        while numbers(file).len() < count {
            sleep(Duration::from_millis(2)).await;
        }
    };
    timeout(SECOND * 120, enough)
        .await
        .expect("a worker never got there");
}

/// Orders 50 times at once. The tool notes its process in `effects`, and answers with it.
async fn work(ledger: Ledger, directory: &Path, role: &str) {
    let (lease, time) = if role == "hang" {
        (SECOND / 5, DAY)
    } else {
        (DAY, SECOND / 5)
    };
    let effects = directory.join("effects");
    let tool = IdempotencyLayer::new(ledger.lease(lease), |(): &()| {
        Ok(Key::from_json("order", "{}")?)
    })
    .layer(service_fn(move |()| {
        append(&effects, std::process::id());
        async move {
            sleep(time).await;
            Ok::<_, BoxError>(std::process::id())
        }
    }));
    if role == "race" {
        append(&directory.join("ready"), 0);
        until_lines(&directory.join("ready"), 2).await;
    }
    for answer in join_all((0..50).map(|_| tool.clone().oneshot(()))).await {
        append(&directory.join("answers"), answer.unwrap());
    }
}

async fn duplicates_in_two_processes_run_once(test: &str, directory: &Path, _: impl Future) {
    [(); 2]
        .map(|()| Worker::start(test, directory, "race"))
        .into_iter()
        .for_each(Worker::succeed);
    let effects = numbers(&directory.join("effects"));
    assert_eq!(effects.len(), 1);
    assert_eq!(numbers(&directory.join("answers")), [effects[0]; 100]);
}

async fn a_process_killed_in_the_tool_leaves_unknown(
    test: &str,
    directory: &Path,
    ledger: impl Future<Output = Ledger>,
) {
    let worker = Worker::start(test, directory, "hang");
    until_lines(&directory.join("effects"), 1).await;
    drop(worker);

    let shop = Shop::new(ledger.await);
    shop.unknown().await.settle_happened(&77).await.unwrap();
    assert_eq!(
        (shop.order(Then::Succeed).await.unwrap(), shop.runs()),
        (77, 0)
    );
}

async fn a_result_survives_a_restart(
    test: &str,
    directory: &Path,
    ledger: impl Future<Output = Ledger>,
) {
    let worker = Worker::start(test, directory, "order");
    let process = worker.0.id();
    worker.succeed();

    let shop = Shop::new(ledger.await);
    assert_eq!(
        (shop.order(Then::Succeed).await.unwrap(), shop.runs()),
        (process, 0)
    );
}

#[cfg(feature = "sqlite")]
async fn sqlite(directory: &Path) -> Ledger {
    Ledger::new(
        tower_mend_idempotency::SqliteStore::open(directory.join("db"))
            .await
            .unwrap(),
    )
}

#[cfg(feature = "redis")]
async fn redis(directory: &Path) -> Ledger {
    let prefix = format!("tower-mend-test:{}:", directory.display());
    Ledger::new(crate::support::redis::store(&prefix).await)
}

macro_rules! on_shared_stores {
    ($($test:ident)*) => {$(
        mod $test {
            on_shared_stores!(@ $test sqlite #[cfg(feature = "sqlite")]);
            on_shared_stores!(@ $test redis #[cfg(feature = "redis")] #[ignore = "needs Redis"]);
        }
    )*};
    (@ $test:ident $store:ident $(#[$attribute:meta])*) => {
        $(#[$attribute])*
        #[tokio::test]
        async fn $store() {
            use super::{DIRECTORY, Path, ROLE, env};
            if let (Some(directory), Ok(role)) = (env::var_os(DIRECTORY), env::var(ROLE)) {
                let directory = Path::new(&directory);
                return super::work(super::$store(directory).await, directory, &role).await;
            }
            let name = concat!("processes::", stringify!($test), "::", stringify!($store));
            let directory = tempfile::tempdir().unwrap();
            super::$test(name, directory.path(), super::$store(directory.path())).await;
        }
    };
}

on_shared_stores! {
    duplicates_in_two_processes_run_once
    a_process_killed_in_the_tool_leaves_unknown
    a_result_survives_a_restart
}
