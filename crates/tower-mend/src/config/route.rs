use std::collections::BTreeMap;
use std::env;
use std::num::NonZeroU32;
use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use super::values::Set;
use super::{ConfigError, keys, replicas, values};
use crate::{Dialect, Prefill, Route};

/// One of the `[[routes]]`: a [`Route`]. What it does not set stays as the request has it.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RouteConfig {
    /// See [`Route::base_url`].
    pub url: Option<String>,
    /// The URLs of peers of that server, with which it makes a [`Route::pool`].
    #[serde(deserialize_with = "values::one_or_more")]
    pub replicas: Vec<String>,
    /// See [`Route::model`].
    pub model: Option<String>,
    /// `"anthropic"`, `"chat"`, `"responses"` or `"gemini"`.
    #[serde(deserialize_with = "values::name")]
    pub dialect: Option<Dialect>,
    /// One or more environment variables that hold the route's keys.
    #[serde(deserialize_with = "values::one_or_more")]
    pub key_env: Vec<String>,
    /// A file of the route's keys, one a line.
    pub key_file: Option<PathBuf>,
    /// Headers by name. See [`Route::header`].
    pub headers: BTreeMap<String, String>,
    /// Headers whose values are secret, each with the environment variable that holds its value.
    pub header_env: BTreeMap<String, String>,
    /// See [`Route::allow_dropping`].
    #[serde(deserialize_with = "values::one_or_more")]
    pub allow_dropping: Vec<String>,
    /// See [`Route::output_limit`].
    pub output_limit: Option<NonZeroU32>,
    /// See [`Route::tokens_per_minute`].
    pub tokens_per_minute: Option<NonZeroU32>,
    /// See [`Route::requests_per_minute`].
    pub requests_per_minute: Option<NonZeroU32>,
    /// See [`Route::open_streams`].
    pub open_streams: Option<NonZeroU32>,
    /// See [`Route::effort`].
    pub effort: Option<String>,
    /// See [`Route::patch`].
    pub patch: Option<serde_json::Map<String, serde_json::Value>>,
    /// As [`ContinuationConfig::prefill`](super::ContinuationConfig::prefill), for this route.
    #[serde(deserialize_with = "values::prefill")]
    pub prefill: Option<Option<Prefill>>,
}

impl RouteConfig {
    #[doc(hidden)]
    pub fn route(&self) -> Result<Route, ConfigError> {
        let route = self
            .servers()?
            .set(self.model.as_ref(), Route::model)
            .set(self.dialect, Route::dialect)
            .set_count(self.output_limit, Route::output_limit)
            .set_count(self.tokens_per_minute, Route::tokens_per_minute)
            .set_count(self.requests_per_minute, Route::requests_per_minute)
            .set_count(self.open_streams, Route::open_streams)
            .set(self.effort.as_ref(), Route::effort)
            .set(self.patch.clone().map(Into::into), Route::patch)
            .set(self.prefill, Route::prefill);
        let keys = keys::keys(&self.key_env, self.key_file.as_deref())?;
        let mut route = keys.into_iter().fold(route, Route::key);
        for (name, value) in &self.header_map()? {
            route = route.header(name.clone(), value.clone());
        }
        let droppable = self.allow_dropping.iter();
        Ok(droppable.fold(route, Route::allow_dropping))
    }

    fn servers(&self) -> Result<Route, ConfigError> {
        let first = Route::new().set(self.url.as_ref(), Route::base_url);
        if self.replicas.is_empty() {
            return Ok(first);
        }
        let needs_url = || ConfigError("a route with `replicas` needs a `url`".into());
        let (url, mut members) = (self.url.as_ref().ok_or_else(needs_url)?, vec![first]);
        for replica in &self.replicas {
            members.push(Route::new().base_url(replicas::url_at(replica, url)?.to_string()));
        }
        Ok(Route::pool(members))
    }

    /// `headers` and `header_env` together, marked as secret.
    #[doc(hidden)]
    pub fn header_map(&self) -> Result<HeaderMap, ConfigError> {
        let (written, named) = (self.headers.iter(), self.header_env.iter());
        let written = written.map(|(name, value)| (name, Some(value.clone())));
        let named = named.map(|(name, variable)| (name, env::var(variable).ok()));
        let header = |(name, value): (&String, Option<String>)| {
            let name = HeaderName::try_from(name.trim())
                .map_err(|_| ConfigError("a header's name is not valid".into()))?;
            let problem = |problem| ConfigError(format!("the header `{name}`: {problem}"));
            let value = value.ok_or_else(|| problem("its variable is not set"))?;
            let mut value = HeaderValue::try_from(value.trim())
                .map_err(|_| problem("its value must be one line"))?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        written.chain(named).map(header).collect()
    }
}

// Leaves out what could hold a key, such as the URL.
tower_mend_core::opaque_debug!(RouteConfig, model, dialect);
