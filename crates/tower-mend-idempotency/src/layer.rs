use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};

use crate::{Idempotency, Key, Ledger};

type KeyFn<Request> = dyn Fn(&Request) -> Result<Key, BoxError> + Send + Sync;
type ErrorFn = dyn Fn(&(dyn StdError + 'static)) -> bool + Send + Sync;

/// Runs the wrapped tool service at most once for each [`Key`].
///
/// The service's response must be `Serialize` and `DeserializeOwned`: duplicates get it back from
/// JSON.
///
/// The tool is not run if the store is down, full or silent for 10 s. If the store fails after the
/// tool has run, the caller still gets the result. Saving is then tried for one lease, and after
/// that duplicates get `Unknown`.
///
/// The tool runs in the caller's future and stops with it. Short spawned tasks do the writes, so a
/// cancelled call still frees an unused key or saves a finished result. A frozen run that wakes
/// takes back a key that is still free, but never overwrites another's record.
///
/// ```
/// use std::io;
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_mend_idempotency::{ErrorKind, IdempotencyLayer, Key, Ledger, MemoryStore};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let ledger = Ledger::new(MemoryStore::new());
/// let layer = IdempotencyLayer::new(ledger, |to: &String| Ok(Key::new(format!("welcome:{to}"), &())?))
///     .nothing_happened(|error| {
///         let error = error.downcast_ref::<io::Error>();
///         error.is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
///     });
/// let send = layer.layer(service_fn(|_| async {
///     Err::<(), _>(io::Error::from(io::ErrorKind::ConnectionRefused))
/// }));
///
/// // The message never left, so the key is free for another try.
/// let error = send.oneshot("user-7".to_owned()).await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Tool);
/// # }
/// ```
pub struct IdempotencyLayer<Request> {
    pub(crate) key: Arc<KeyFn<Request>>,
    pub(crate) policy: Settings,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) ledger: Ledger,
    pub(crate) nothing_happened: Arc<ErrorFn>,
    pub(crate) longest_wait: Duration,
}

impl<Request> IdempotencyLayer<Request> {
    /// A layer that keeps its records in `ledger`, and derives each request's key with `key`.
    ///
    /// If `key` fails, the tool does not run.
    pub fn new(
        ledger: Ledger,
        key: impl Fn(&Request) -> Result<Key, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let policy = Settings {
            ledger,
            nothing_happened: Arc::new(|_| false),
            longest_wait: Duration::from_secs(10 * 60),
        };
        Self {
            key: Arc::new(key),
            policy,
        }
    }

    /// Says which of the tool's errors prove that it had no effect. They free the key.
    ///
    /// By default none does, and a failed run is [unknown](crate::ErrorKind::Unknown): a timeout,
    /// for one, does not say whether the order went through.
    pub fn nothing_happened(
        mut self,
        proves: impl Fn(&(dyn StdError + 'static)) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy.nothing_happened = Arc::new(proves);
        self
    }

    /// How long a duplicate waits for the first call before it fails with
    /// [`InProgress`](crate::ErrorKind::InProgress). The default is 10 minutes.
    pub fn longest_wait(mut self, wait: Duration) -> Self {
        self.policy.longest_wait = wait;
        self
    }
}

impl<S, Request> Layer<S> for IdempotencyLayer<Request>
where
    S: Service<Request> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError> + 'static,
    S::Future: Send + 'static,
{
    type Service = Idempotency<Request, S::Response>;

    fn layer(&self, inner: S) -> Self::Service {
        Idempotency::new(
            BoxCloneSyncService::new(inner.map_err(Into::into)),
            self.clone(),
        )
    }
}

impl<Request> Clone for IdempotencyLayer<Request> {
    fn clone(&self) -> Self {
        Self {
            key: self.key.clone(),
            policy: self.policy.clone(),
        }
    }
}

impl<Request> fmt::Debug for IdempotencyLayer<Request> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("ledger", &self.policy.ledger)
            .field("longest_wait", &self.policy.longest_wait)
            .finish_non_exhaustive()
    }
}
