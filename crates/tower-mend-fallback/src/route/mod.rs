mod address;
mod check;
mod inherit;
mod key;
mod providers;
mod send;
#[cfg(feature = "translate")]
mod translated_body;

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use serde_json::Value;
use tower_mend_core::request::{PrefillPolicy, StatedLimits};
pub(crate) use tower_mend_wire::fit::Ineligible;
use tower_mend_wire::{Dialect, Prefill, endpoint};

pub use self::key::ApiKey;
pub(crate) use self::send::Refusals;

/// Somewhere that a request can go: another model, another server or another provider.
///
/// What a route does not set stays as the caller wrote it. A string converts to a route with just
/// that model. A route in a request's extensions is that call's first route. If the request has no
/// host, as one from [`request`](Self::request), that route is its address, and the layer's routes
/// and keys apply on top of it.
///
/// If the route speaks another [`Dialect`], the request is translated and so is the response. A
/// route that cannot carry some part of a request is passed over.
///
/// ```
/// use tower_mend_fallback::{ApiKey, Route};
///
/// let smaller = Route::new().model("small-model");
/// let second_provider = Route::openai("its-model").effort("low");
/// let own_server = Route::compatible("https://llm.example/v1", "open-model")
///     .key(ApiKey::env("LLM_KEY"))
///     .output_limit(4096)
///     .patch(serde_json::json!({ "top_k": 20 }));
/// ```
///
/// # What a route is sent
///
/// Fields that a route does not change keep their bytes and order, so prompt caches still match.
/// Digests and idempotency keys are dropped from a changed request. A translated request has none
/// of your provider's headers.
///
/// A route at another origin is passed over if the request has state that the first provider holds,
/// a credential in its body (an MCP `authorization_token`, or an MCP URL with an unusual path), or
/// a condition on keeping the prompt (`provider.zdr`).
///
/// - Translation carries system text, turns and their speakers' names, tool calls and results, tool
///   choice, images, PDFs, output schemas, stop strings, the output limit and effort. Codex's
///   `custom`, `namespace` and client-run `tool_search` tools go as functions and come back as they
///   were. A request for Claude asks for caching.
/// - It drops cache markers, sampling settings, metadata, earlier reasoning and citations. A custom
///   tool's grammar is only shown to the model, and deferred tools are all offered. Temperature 0
///   is kept, except at Anthropic, OpenAI, Azure, Vertex and Bedrock, whose recent models may
///   refuse it.
/// - It passes the route over for a tool that the provider runs or defines, a policy, an unknown
///   field, or media or a guarantee that the target lacks: a strict schema outside its subset,
///   `json_object` at Claude, citations, a prefill or several choices. It also does so if the
///   request would grow to more than four times its length, plus 1 MiB.
///
/// # What comes back
///
/// An answer from another origin will be sent to your own provider as history. So it comes without
/// signed reasoning, and with new ids for calls whose ids would be refused. Claude keeps its
/// thinking among Anthropic, Bedrock and Vertex, but not behind a relay.
///
/// A translated answer has no citations, and does not say which stop string matched. A stop for a
/// reason that your dialect lacks reads as cut short. If the backup cannot be told of a stop
/// string, its text is cut there. If you allow one call a turn, only the first is delivered. With
/// an output format, a Responses model's commentary is left out. Arguments that are not a JSON
/// object are a `Malformed` failure. A `Failure` holds the other provider's own error, which
/// `RelayLayer` puts in your dialect's form.
///
/// # When a backup refuses
///
/// If a backup's 400 says what it cannot take, and the question can stay the same, the request is
/// changed and sent again. That can lower the output limit, rewrite call ids, merge system turns,
/// make roles alternate, or leave out a beta, a hint, an effort or reasoning. Unless the refusal
/// may be about one request alone, the change is remembered for that route, caller and tenant for
/// an hour.
///
/// On the route that you wrote the request for, only the call ids and reasoning that a backup may
/// have left in the history are mended. What a route sets with `output_limit`, `effort` or `patch`
/// is never taken back.
#[derive(Clone, Default)]
pub struct Route {
    model: Option<String>,
    base: Option<Uri>,
    origin: Option<Uri>,
    path: Option<String>,
    dialect: Option<Dialect>,
    keys: Vec<ApiKey>,
    /// The key of a hosted provider's route that is given none.
    usual_key: Option<ApiKey>,
    headers: HeaderMap,
    patches: Vec<Value>,
    droppable: Vec<String>,
    output_limit: Option<u32>,
    effort: Option<String>,
    prefill: PrefillPolicy,
    pub(crate) stated: Option<Arc<StatedLimits>>,
    /// Why there is no `base`, though one was given.
    bad_base: Option<&'static str>,
    /// Empty unless the route is a pool.
    members: Vec<Route>,
}

impl Route {
    /// The caller's request as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for this model, in the URL or the body, wherever the request has its own.
    #[must_use]
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// Sends to the API with this base, which includes its version: `https://HOST/v1`. The route
    /// adds its dialect's path.
    ///
    /// Credentials never follow a request to another origin: only content, version and tracing
    /// headers do. Give the route its own with [`key`](Self::key).
    #[must_use]
    pub fn base_url(mut self, url: impl AsRef<str>) -> Self {
        let is_web = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https")) && url.host() != Some("")
        };
        self.base = url.as_ref().trim().parse().ok().filter(is_web);
        self.bad_base = match &self.base {
            None => Some("a route's base URL must be like `https://HOST/v1`"),
            Some(base) if endpoint::dialect_at(base.path()).is_some() => {
                Some("a route's base URL must end at the API's version, like `https://HOST/v1`")
            }
            Some(_) => None,
        };
        self
    }

    /// Sends to this scheme and host. Its path goes before the request's, and its query after.
    ///
    /// As with [`base_url`](Self::base_url), the caller's credentials stay behind.
    #[must_use]
    pub fn origin(mut self, origin: Uri) -> Self {
        self.origin = Some(origin);
        self
    }

    /// Uses this path in place of the request's. If it is another dialect's, the route speaks that.
    #[must_use]
    pub fn path(mut self, path: impl Into<String>) -> Self {
        self.path = Some(path.into());
        self
    }

    /// Speaks this dialect, whichever the caller does. That takes the `translate` feature.
    #[must_use]
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.dialect = Some(dialect);
        self
    }

    /// Adds a key, which replaces the caller's and goes in the header that the provider expects.
    ///
    /// Several keys make a pool: when one is limited or revoked, calls move to the next.
    #[must_use]
    pub fn key(mut self, key: impl Into<ApiKey>) -> Self {
        self.keys.push(key.into());
        self
    }

    /// Sets a header. Its value is treated as a secret.
    #[must_use]
    pub fn header(mut self, name: HeaderName, mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        self.headers.insert(name, value);
        self
    }

    /// Changes the body by a JSON merge patch: objects merge, and `null` removes a field.
    ///
    /// Patches come last, so they are written in the route's dialect.
    #[must_use]
    pub fn patch(mut self, patch: Value) -> Self {
        self.patches.push(patch);
        self
    }

    /// Lets the route leave out a field, tool or schema keyword that it cannot carry, where it would
    /// otherwise be passed over. `name` is as that notice gives it, such as `web_search`.
    ///
    /// The conversation's own content is never dropped.
    #[must_use]
    pub fn allow_dropping(mut self, name: impl Into<String>) -> Self {
        self.droppable.push(name.into());
        self
    }

    /// The most output tokens that the route's model allows. A request for more is lowered to it.
    ///
    /// A request with no limit that is translated for Anthropic, which needs one, gets this, or
    /// else 64,000.
    #[must_use]
    pub fn output_limit(mut self, tokens: u32) -> Self {
        self.output_limit = Some(tokens);
        self
    }

    /// The most tokens that each of the route's keys is sent in any minute. `RetryAfterLayer` keeps
    /// to it, and to the two limits below, in place of its own.
    #[must_use]
    pub fn tokens_per_minute(mut self, tokens: u32) -> Self {
        Arc::make_mut(self.stated.get_or_insert_default()).tokens_per_minute = Some(tokens);
        self
    }

    /// The most requests that each of the route's keys is sent in any minute.
    #[must_use]
    pub fn requests_per_minute(mut self, requests: u32) -> Self {
        Arc::make_mut(self.stated.get_or_insert_default()).requests_per_minute = Some(requests);
        self
    }

    /// The most calls that each of the route's keys has open at once, counted until their bodies end.
    #[must_use]
    pub fn open_streams(mut self, streams: u32) -> Self {
        Arc::make_mut(self.stated.get_or_insert_default()).open_streams = Some(streams);
        self
    }

    /// Asks for this reasoning effort in place of the caller's: a level that the route's model
    /// knows, such as `low` or `high`, or `none`.
    #[must_use]
    pub fn effort(mut self, level: impl Into<String>) -> Self {
        self.effort = Some(level.into());
        self
    }

    /// Continues cut answers on this route by prefill or, with `None`, by asking.
    ///
    /// Unset, a route that names a model, a URL or a path prefills only if its server passes the
    /// probe; any other follows the continuation layer. A route that translates always asks.
    #[must_use]
    pub fn prefill(mut self, prefill: impl Into<Option<Prefill>>) -> Self {
        self.prefill = prefill
            .into()
            .map_or(PrefillPolicy::Never, PrefillPolicy::Always);
        self
    }
}

impl Route {
    pub(crate) fn model_name(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The host and port that the route goes to, if not the caller's.
    pub(crate) fn authority(&self) -> Option<&Authority> {
        self.url()?.authority()
    }

    /// How many keys of its own the route has.
    pub(crate) fn key_count(&self) -> usize {
        self.keys().len()
    }

    /// Whether the route brings a credential, as a key or as a header.
    pub(crate) fn has_own_key(&self) -> bool {
        self.key_count() > 0 || endpoint::has_credentials(&self.headers)
    }

    /// What tells the key at `index` from any other.
    pub(crate) fn key_identity(&self, index: usize) -> impl Hash {
        self.keys().get(index).map(ApiKey::identity)
    }

    /// All that the route changes but the model and the key.
    pub(crate) fn identity(&self) -> impl Hash {
        let headers: Vec<_> = self.headers.iter().collect();
        let address = (&self.base, &self.origin, &self.path, self.dialect);
        let tuning = (self.output_limit, &self.effort, &self.patches);
        (address, headers, tuning)
    }

    /// Whether the route changes nothing but, perhaps, the model.
    pub(crate) fn is_bare(&self) -> bool {
        let is_tuned =
            self.output_limit.is_some() || self.effort.is_some() || !self.patches.is_empty();
        !self.has_address() && !is_tuned && self.headers.is_empty() && self.keys.is_empty()
    }

    pub(crate) fn prefill_policy(&self, caller: Option<Dialect>) -> PrefillPolicy {
        let is_elsewhere = self.model.is_some() || self.has_address();
        match self.prefill {
            _ if self.foreign_dialect(caller).is_some() => PrefillPolicy::Never,
            // A server that does not know prefill starts a new answer, and nothing would show it.
            PrefillPolicy::Inherit if is_elsewhere => PrefillPolicy::Detect,
            policy => policy,
        }
    }

    fn keys(&self) -> &[ApiKey] {
        match self.keys.is_empty() && !endpoint::has_credentials(&self.headers) {
            true => self.usual_key.as_slice(),
            false => &self.keys,
        }
    }

    /// Whether the route says where it goes, however badly.
    pub(crate) fn has_url(&self) -> bool {
        self.url().is_some() || self.bad_base.is_some() || self.members.iter().any(Self::has_url)
    }

    pub(crate) fn url(&self) -> Option<&Uri> {
        self.origin.as_ref().or(self.base.as_ref())
    }

    fn has_address(&self) -> bool {
        self.has_url() || self.path.is_some() || self.dialect.is_some()
    }

    fn own_dialect(&self) -> Option<Dialect> {
        let at_path = || endpoint::dialect_at(self.path.as_deref()?);
        self.dialect.or_else(at_path)
    }

    /// The route's dialect, if it is not the caller's.
    fn foreign_dialect(&self, caller: Option<Dialect>) -> Option<Dialect> {
        self.own_dialect().filter(|own| Some(*own) != caller)
    }
}

impl From<&str> for Route {
    fn from(model: &str) -> Self {
        Self::new().model(model)
    }
}

impl From<String> for Route {
    fn from(model: String) -> Self {
        Self::new().model(model)
    }
}

/// Leaves out the keys, the URL's query and the patches, which may hold a key or a prompt.
impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route")
            .field("model", &self.model)
            .field("host", &self.url().and_then(Uri::host))
            .field("dialect", &self.dialect)
            .finish_non_exhaustive()
    }
}
