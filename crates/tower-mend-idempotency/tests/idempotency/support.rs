use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_mend_idempotency::{Error, ErrorKind, IdempotencyLayer, Key, Ledger, UnknownRun};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, thiserror::Error)]
#[error("declined")]
pub(crate) struct Declined;

/// What the tool does once it has counted its run.
#[derive(Clone)]
pub(crate) enum Then {
    Succeed,
    Take(Duration),
    Await(Arc<Notify>),
    Decline,
    TimeOut,
    Panic,
}

pub(crate) struct Call {
    name: String,
    arguments: String,
    then: Then,
}

/// A guarded tool that answers with the number of its run.
#[derive(Clone)]
pub(crate) struct Shop {
    pub(crate) ledger: Ledger,
    pub(crate) layer: IdempotencyLayer<Call>,
    runs: Arc<AtomicU32>,
    started: Arc<Notify>,
}

pub(crate) type Pending = std::pin::Pin<Box<dyn Future<Output = Result<u32, Error>> + Send>>;

impl Shop {
    pub(crate) fn new(ledger: Ledger) -> Self {
        let key = |call: &Call| Ok(Key::from_json(&call.name, &call.arguments)?);
        let layer = IdempotencyLayer::new(ledger.clone(), key)
            .nothing_happened(|error| error.is::<Declined>());
        Self {
            ledger,
            layer,
            runs: Arc::default(),
            started: Arc::default(),
        }
    }

    pub(crate) fn runs(&self) -> u32 {
        self.runs.load(Ordering::SeqCst)
    }

    pub(crate) fn order(&self, then: Then) -> Pending {
        self.call("order", "{}", then)
    }

    pub(crate) fn call(&self, name: &str, arguments: &str, then: Then) -> Pending {
        let (runs, started) = (self.runs.clone(), self.started.clone());
        let tool = service_fn(move |call: Call| {
            let run = runs.fetch_add(1, Ordering::SeqCst) + 1;
            started.notify_waiters();
            async move {
                match call.then {
                    Then::Succeed => {}
                    Then::Take(time) => tokio::time::sleep(time).await,
                    Then::Await(go) => go.notified().await,
                    Then::Decline => return Err(Declined.into()),
                    Then::TimeOut => return Err(BoxError::from("timed out")),
                    Then::Panic => panic!("the tool has a bug"),
                }
                Ok(run)
            }
        });
        let call = Call {
            name: name.into(),
            arguments: arguments.into(),
            then,
        };
        Box::pin(self.layer.layer(tool).oneshot(call))
    }

    /// An order whose tool has started, and which is no longer polled, as in a frozen process.
    /// Its tool ends as soon as it is polled again.
    pub(crate) async fn frozen_order(&self) -> Pending {
        let go = Arc::new(Notify::new());
        let started = self.started.notified();
        let mut order = self.order(Then::Await(go.clone()));
        tokio::select! {
            () = started => go.notify_one(),
            early = &mut order => panic!("the order ended early: {early:?}"),
        }
        order
    }

    /// Repeats the order, which must turn out unknown.
    pub(crate) async fn unknown(&self) -> UnknownRun {
        let error = self.order(Then::Succeed).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unknown, "{error:?}");
        error.unknown_run().unwrap().clone()
    }
}

pub(crate) fn kind<T: std::fmt::Debug>(result: Result<T, Error>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// Everything that an error prints, causes included.
pub(crate) fn printed(error: &Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        (*error).source()
    });
    chain
        .map(|error| format!("{error} {error:?}"))
        .collect::<Vec<_>>()
        .join("\n")
}

#[cfg(feature = "redis")]
pub(crate) mod redis {
    use tower_mend_idempotency::RedisStore;

    pub(crate) fn url() -> String {
        std::env::var("TOWER_MEND_REDIS_URL").expect("set TOWER_MEND_REDIS_URL")
    }

    pub(crate) fn fresh_prefix() -> String {
        format!("tower-mend-test:{:x}:", rand::random::<u128>())
    }

    pub(crate) async fn store(prefix: &str) -> RedisStore {
        RedisStore::connect(&url()).await.unwrap().prefix(prefix)
    }
}
