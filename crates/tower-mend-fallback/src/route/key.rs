use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use tokio::time::timeout;
use tower_mend_core::BoxError;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::call::CallState;
use tower_mend_core::service::BoxFuture;

use super::Ineligible;

/// No watchdog covers a source, since no request is under way yet.
const SOURCE_TIME: Duration = Duration::from_secs(30);

type Fetch = dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// A credential of a [`Route`](super::Route). A string converts to one. It is never printed.
///
/// ```
/// use tower_mend_fallback::{ApiKey, Route};
///
/// # async fn access_token() -> std::io::Result<String> { Ok("token".into()) }
/// let pool = Route::anthropic("a-model").key(ApiKey::env("KEY_1")).key(ApiKey::env("KEY_2"));
/// let vertex = Route::vertex("my-project", "global", "a-model").key(ApiKey::from_fn(access_token));
/// ```
#[derive(Clone)]
pub struct ApiKey(KeySource);

#[derive(Clone)]
enum KeySource {
    Fixed(Arc<str>),
    Fetched(Arc<Fetch>),
    Missing(Ineligible),
}

impl ApiKey {
    /// The key that is now in this environment variable. Without one, the route cannot be followed.
    pub fn env(variable: impl AsRef<str>) -> Self {
        let name = variable.as_ref();
        // A key that was given in place of its variable's name must not be shown.
        let is_name = |byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_');
        let shown = match name.bytes().all(is_name) {
            true => format!("the environment variable {name}"),
            false => "the environment variable named for a route's key".to_owned(),
        };
        match env::var(name).as_deref().map(usable) {
            Ok(Some(key)) => Self(KeySource::Fixed(key.into())),
            Ok(None) => Self::missing(format!("{shown} is empty, or holds more than a key")),
            Err(_) => Self::missing(format!("{shown} is not set")),
        }
    }

    /// A token that expires. `fetch` is asked whenever a call takes the route, so it should keep
    /// its token until that is nearly due, as the cloud SDKs' credential types do.
    ///
    /// If the provider refuses the token, `fetch` is asked once more. If `fetch` fails or takes
    /// over 30 s, the route fails with [`FailureKind::Auth`].
    pub fn from_fn<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self(KeySource::Fetched(Arc::new(move || {
            let token = fetch();
            Box::pin(async move { token.await.map_err(Into::into) })
        })))
    }

    pub(super) fn missing(reason: impl Into<String>) -> Self {
        Self(KeySource::Missing(Ineligible::because(reason)))
    }

    pub(super) fn check(&self) -> Result<(), Ineligible> {
        match &self.0 {
            KeySource::Missing(reason) => Err(reason.clone()),
            _ => Ok(()),
        }
    }

    pub(super) fn expires(&self) -> bool {
        matches!(self.0, KeySource::Fetched(_))
    }

    pub(super) fn fixed(&self) -> Option<&str> {
        match &self.0 {
            KeySource::Fixed(key) => Some(key),
            _ => None,
        }
    }

    pub(super) fn identity(&self) -> impl Hash {
        match &self.0 {
            KeySource::Fixed(key) => (&**key, 0),
            KeySource::Fetched(fetch) => ("", Arc::as_ptr(fetch).addr()),
            KeySource::Missing(_) => ("", 0),
        }
    }

    pub(super) async fn get(&self, call: &CallState) -> Result<Arc<str>, Failure> {
        let failed = |summary: &str| Failure::new(FailureKind::Auth, summary.to_owned());
        let fetch = match &self.0 {
            KeySource::Fixed(key) => return Ok(key.clone()),
            KeySource::Missing(reason) => return Err(failed(&reason.to_string())),
            KeySource::Fetched(fetch) => fetch,
        };
        match call.before_deadline(timeout(SOURCE_TIME, fetch())).await? {
            Ok(Ok(token)) => usable(&token)
                .map(Arc::from)
                .ok_or_else(|| failed("the route's key source gave no usable token")),
            Ok(Err(error)) => Err(failed("the route's key source failed").with_source(error)),
            Err(_) => Err(failed("the route's key source did not answer in time")),
        }
    }
}

/// A key that was read from a file often ends with a line break.
fn usable(key: &str) -> Option<&str> {
    let key = key.trim();
    (!key.is_empty() && key.bytes().all(|byte| matches!(byte, b' '..=b'~'))).then_some(key)
}

impl From<&str> for ApiKey {
    fn from(key: &str) -> Self {
        match usable(key) {
            Some(key) => Self(KeySource::Fixed(key.into())),
            None => Self::missing("a route's key is empty, or is not printable ASCII"),
        }
    }
}

impl From<String> for ApiKey {
    fn from(key: String) -> Self {
        key.as_str().into()
    }
}

// A source is only ever called, so a panic leaves nothing of ours half changed.
impl UnwindSafe for ApiKey {}
impl RefUnwindSafe for ApiKey {}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiKey").finish_non_exhaustive()
    }
}
