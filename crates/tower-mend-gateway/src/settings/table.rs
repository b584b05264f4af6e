//! The settings that are the gateway's own, and not the layers'.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use humantime::parse_duration;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use tower_mend::config::values::{name, one_or_more, time, time_limit};
use tower_mend::config::{QueueConfig, RouteConfig, TimersConfig};
use tower_mend::{Config, Dialect};

use super::UpstreamSettings;
use super::options::parse_limit;

/// The file's `[gateway]` table. Each key but `upstreams` is also a flag.
#[derive(Clone, Default, Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[group(skip)]
pub(super) struct GatewayTable {
    /// The provider's URL; its path goes before each request's
    #[arg(long, value_name = "URL", required_unless_present = "config")]
    pub(super) upstream: Option<String>,

    /// The upstream's dialect, into which every call is translated: anthropic, chat, responses or gemini
    #[arg(long, value_name = "D")]
    #[serde(deserialize_with = "name")]
    pub(super) dialect: Option<Dialect>,

    /// The model that every call gets, whichever it asks for
    #[arg(long, value_name = "MODEL")]
    pub(super) model: Option<String>,

    /// A file of keys for the upstream, one a line, which SIGHUP reads again
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    pub(super) key_file: Option<PathBuf>,

    /// A header for the upstream; repeatable
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = parse_pair)]
    #[serde(deserialize_with = "pairs")]
    pub(super) headers: Vec<(String, String)>,

    /// A header for the upstream, whose secret value is in a variable; repeatable
    #[arg(long, value_name = "NAME=VAR", value_parser = parse_pair)]
    #[serde(deserialize_with = "pairs")]
    pub(super) header_env: Vec<(String, String)>,

    /// Speak HTTP/2 to the provider, with prior knowledge if its URL is `http`
    #[arg(long)]
    pub(super) http2: bool,

    /// The address to listen on; port 0 picks a free one [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    pub(super) listen: Option<String>,

    /// An address for /healthz, /metrics and /status
    #[arg(long, value_name = "ADDR")]
    pub(super) admin: Option<String>,

    /// A variable that holds the token which callers must present as their API key
    #[arg(long, value_name = "VAR")]
    pub(super) token_env: Option<String>,

    /// Let anyone who reaches the address spend the gateway's keys
    #[arg(long)]
    pub(super) open: bool,

    /// Share pauses, circuits, stored responses and named calls with other replicas through this Redis
    #[arg(long, value_name = "URL")]
    pub(super) redis: Option<String>,

    /// Let a call with an Idempotency-Key outlive its caller, who can attach to it again
    #[arg(long)]
    pub(super) resumable: bool,

    /// How long a named call runs with no reader [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    #[serde(deserialize_with = "time")]
    pub(super) unread_for: Option<Duration>,

    /// How long a named call is replayed after its end [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    #[serde(deserialize_with = "time")]
    pub(super) keep_for: Option<Duration>,

    /// The most memory for one named call, with its request [default: 64]
    #[arg(long, value_name = "MIB")]
    pub(super) call_mib: Option<NonZeroU32>,

    /// The most memory for all named calls and stored responses [default: 256]
    #[arg(long, value_name = "MIB")]
    pub(super) store_mib: Option<NonZeroU32>,

    /// How long open calls get to finish after SIGTERM [default: 25s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    #[serde(deserialize_with = "time")]
    pub(super) drain: Option<Duration>,

    /// The most time for a request's head to arrive, and again for its body [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_limit)]
    #[serde(deserialize_with = "time_limit")]
    pub(super) read_timeout: Option<Duration>,

    /// The most time for which a caller may leave its response unread [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_limit)]
    #[serde(deserialize_with = "time_limit")]
    pub(super) write_timeout: Option<Duration>,

    /// The most memory for all open requests and their rewritten copies [default: 512]
    #[arg(long, value_name = "MIB")]
    pub(super) buffer_mib: Option<NonZeroU32>,

    /// How long a streaming call goes without a head before it gets a 200 and keep-alives
    /// [default: 45s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    #[serde(deserialize_with = "time")]
    pub(super) commit_after: Option<Duration>,

    /// The silence after which a stream gets a keep-alive [default: 15s]
    #[arg(long, value_name = "TIME", value_parser = parse_limit)]
    #[serde(deserialize_with = "time_limit")]
    pub(super) keep_alive: Option<Duration>,

    /// How the log on stderr is written [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub(super) log_format: Option<LogFormat>,

    /// Also log each failure, wait, switch and continuation as it happens
    #[arg(long)]
    pub(super) verbose: bool,

    /// Log no line for a healthy call
    #[arg(long)]
    pub(super) quiet: bool,

    #[arg(skip)]
    pub(super) upstreams: Vec<UpstreamTable>,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(['=', ':']).ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn pairs<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(String, String)>, D::Error> {
    BTreeMap::deserialize(from).map(Vec::from_iter)
}

/// One of the file's `[[gateway.upstreams]]`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UpstreamTable {
    url: String,
    #[serde(default, deserialize_with = "one_or_more")]
    replicas: Vec<String>,
    prefix: Option<String>,
    #[serde(default)]
    models: Vec<String>,
    #[serde(default)]
    http2: bool,
    #[serde(default, deserialize_with = "one_or_more")]
    key_env: Vec<String>,
    key_file: Option<PathBuf>,
    #[serde(default)]
    routes: Vec<RouteConfig>,
    #[serde(default)]
    queue: QueueConfig,
    #[serde(default)]
    timers: TimersConfig,
    #[serde(default, deserialize_with = "name")]
    dialect: Option<Dialect>,
    model: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    header_env: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "one_or_more")]
    allow_dropping: Vec<String>,
    output_limit: Option<NonZeroU32>,
    effort: Option<String>,
    patch: Option<Map<String, Value>>,
}

impl UpstreamTable {
    /// This upstream's settings, with those of the file's `config` that it does not set. Keys,
    /// headers and routes are never inherited, so that one provider's key cannot reach another.
    pub(super) fn settings(
        self,
        number: usize,
        mut config: Config,
    ) -> Result<UpstreamSettings, String> {
        let name = format!("`gateway.upstreams` number {number}");
        if self.prefix.is_none() && self.models.is_empty() {
            return Err(format!(
                "{name} needs a `prefix` or `models`; `gateway.upstream` takes all other requests"
            ));
        }
        config.replicas = self.replicas;
        config.key_env = self.key_env;
        config.key_file = self.key_file;
        config.routes = self.routes;

        let (own, queue) = (self.queue, &mut config.queue);
        queue.tokens_per_minute = own.tokens_per_minute.or(queue.tokens_per_minute);
        queue.requests_per_minute = own.requests_per_minute.or(queue.requests_per_minute);
        queue.open_streams = own.open_streams.or(queue.open_streams);

        let (own, timers) = (self.timers, &mut config.timers);
        timers.first_token = own.first_token.or(timers.first_token);
        timers.idle = own.idle.or(timers.idle);
        timers.progress = own.progress.or(timers.progress);
        timers.tool_progress = own.tool_progress.or(timers.tool_progress);
        timers.non_streaming = own.non_streaming.or(timers.non_streaming);

        let mut own = RouteConfig::default();
        own.dialect = self.dialect;
        own.model = self.model;
        own.headers = self.headers;
        own.header_env = self.header_env;
        own.allow_dropping = self.allow_dropping;
        own.output_limit = self.output_limit;
        own.effort = self.effort;
        own.patch = self.patch;
        Ok(UpstreamSettings {
            name,
            url: self.url,
            prefix: self.prefix,
            models: self.models,
            http2: self.http2,
            own,
            config,
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}
