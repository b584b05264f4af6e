//! What the flags and the file say, taken together.

mod file;
mod options;
mod route_flags;
mod table;

use std::num::NonZeroU32;
use std::time::Duration;

use tower::BoxError;
use tower_mend::config::values::Set;
use tower_mend::config::{RouteConfig, replica_origin};
use tower_mend::{Config, RelayLayer, ResumableLayer};
use tower_mend_wire::endpoint;

pub use self::options::Options;
pub(crate) use self::table::LogFormat;
use self::table::{GatewayTable, UpstreamTable};
use crate::proxy::Verbosity;
use crate::server::Timeouts;

const LISTEN: &str = "127.0.0.1:8080";
/// Kubernetes kills a process 30 s after it has asked it to stop.
pub(crate) const DRAIN: Duration = Duration::from_secs(25);
pub(crate) const TIMEOUTS: Timeouts = Timeouts {
    read: Duration::from_secs(60),
    write: Duration::from_secs(60),
};
const MIB: usize = 1024 * 1024;
pub(crate) const BUFFER_BYTES: usize = 512 * MIB;
const STORE_BYTES: usize = 256 * MIB;

pub(crate) struct Settings {
    /// In the order in which they are matched.
    pub(crate) upstreams: Vec<UpstreamSettings>,
    pub(crate) process: ProcessSettings,
    pub(crate) token_env: Option<String>,
    pub(crate) open: bool,
    pub(crate) buffer_bytes: usize,
    pub(crate) store_bytes: usize,
    pub(crate) relay: RelayLayer,
    pub(crate) resumable: Option<ResumableLayer>,
    pub(crate) verbosity: Verbosity,
    pub(crate) no_layers: bool,
}

/// The settings that only a restart changes.
#[derive(PartialEq)]
pub(crate) struct ProcessSettings {
    pub(crate) listen: String,
    pub(crate) admin: Option<String>,
    pub(crate) redis: Option<String>,
    pub(crate) drain: Duration,
    pub(crate) timeouts: Timeouts,
    pub(crate) log_format: LogFormat,
}

pub(crate) struct UpstreamSettings {
    /// Its name in error messages.
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) prefix: Option<String>,
    pub(crate) models: Vec<String>,
    pub(crate) http2: bool,
    /// What it changes in each request, as a route would. It has no URL and no keys.
    pub(crate) own: RouteConfig,
    pub(crate) config: Config,
}

impl UpstreamSettings {
    /// Whether calls need a route of their own to reach it, and not just its URL and headers.
    pub(crate) fn rewrites_requests(&self) -> bool {
        let own = &self.own;
        let is_tuned = own.output_limit.is_some() || own.effort.is_some() || own.patch.is_some();
        own.dialect.is_some() || own.model.is_some() || is_tuned
    }

    pub(crate) fn replaces_callers_key(&self) -> bool {
        !self.config.key_env.is_empty() || self.config.key_file.is_some()
    }

    fn holds_keys(&self) -> bool {
        let is_in_url = |url: &String| secret_parameters(url).next().is_some();
        let is_in_route = |route: &RouteConfig| {
            route.url.as_ref().is_some_and(is_in_url)
                || !route.key_env.is_empty()
                || route.key_file.is_some()
                || !route.header_env.is_empty()
                || (route.headers.keys()).any(|name| endpoint::is_credential_name(name.trim()))
        };
        let mut routes = self.config.routes.iter().chain([&self.own]);
        self.replaces_callers_key() || is_in_url(&self.url) || routes.any(is_in_route)
    }
}

/// The `name=value` pairs in the query of `url` that could hold a key.
pub(crate) fn secret_parameters(url: &str) -> impl Iterator<Item = &str> {
    let (_, query) = url.trim().split_once('?').unwrap_or_default();
    let pairs = query.split('&');
    pairs.filter(|pair| endpoint::may_hold_credential(pair))
}

impl Settings {
    pub(crate) fn of(options: &Options) -> Result<Self, BoxError> {
        let file = options.config.as_deref().map(file::read).transpose()?;
        let (file, mut config) = file.unwrap_or_default();
        options.override_policy(&mut config);
        let flags = options.gateway.clone();
        config.key_file = flags.key_file.or(config.key_file);

        let commit_after = flags.commit_after.or(file.commit_after);
        let relay = RelayLayer::new()
            .set(commit_after, RelayLayer::commit_after)
            .set(flags.keep_alive.or(file.keep_alive), RelayLayer::keep_alive);
        let unread_for = flags.unread_for.or(file.unread_for);
        let bytes = |mib: NonZeroU32| (mib.get() as usize).saturating_mul(MIB);
        let call_bytes = flags.call_mib.or(file.call_mib).map(bytes);
        let resumable = ResumableLayer::new()
            .set(unread_for, ResumableLayer::unread_for)
            .set(flags.keep_for.or(file.keep_for), ResumableLayer::keep_for)
            .set(call_bytes, ResumableLayer::call_bytes);
        let mut own = RouteConfig::default();
        own.dialect = flags.dialect.or(file.dialect);
        own.model = flags.model.or(file.model);
        own.headers = file.headers.into_iter().chain(flags.headers).collect();
        own.header_env = file.header_env.into_iter().collect();
        own.header_env.extend(flags.header_env);
        let default = UpstreamSettings {
            name: "the upstream".into(),
            url: String::new(),
            prefix: None,
            models: Vec::new(),
            http2: flags.http2 || file.http2,
            own,
            config,
        };
        let timeouts = Timeouts {
            read: (flags.read_timeout.or(file.read_timeout)).unwrap_or(TIMEOUTS.read),
            write: (flags.write_timeout.or(file.write_timeout)).unwrap_or(TIMEOUTS.write),
        };
        Ok(Self {
            upstreams: upstreams(file.upstreams, flags.upstream.or(file.upstream), default)?,
            process: ProcessSettings {
                listen: flags.listen.or(file.listen).unwrap_or(LISTEN.into()),
                admin: flags.admin.or(file.admin),
                redis: flags.redis.or(file.redis),
                drain: flags.drain.or(file.drain).unwrap_or(DRAIN),
                timeouts,
                log_format: flags.log_format.or(file.log_format).unwrap_or_default(),
            },
            token_env: flags.token_env.or(file.token_env),
            open: flags.open || file.open,
            buffer_bytes: (flags.buffer_mib.or(file.buffer_mib)).map_or(BUFFER_BYTES, bytes),
            store_bytes: (flags.store_mib.or(file.store_mib)).map_or(STORE_BYTES, bytes),
            relay,
            resumable: (flags.resumable || file.resumable).then_some(resumable),
            verbosity: match (flags.verbose || file.verbose, flags.quiet || file.quiet) {
                (true, _) => Verbosity::Steps,
                (false, false) => Verbosity::Calls,
                (false, true) => Verbosity::Trouble,
            },
            no_layers: options.no_layers,
        })
    }

    /// Whether a caller could spend a key that it did not bring.
    pub(crate) fn holds_keys(&self) -> bool {
        self.upstreams.iter().any(UpstreamSettings::holds_keys)
    }
}

/// The upstreams of the `tables`, and then the `default` one if it has a URL.
fn upstreams(
    tables: Vec<UpstreamTable>,
    default_url: Option<String>,
    default: UpstreamSettings,
) -> Result<Vec<UpstreamSettings>, String> {
    let mut upstreams = Vec::new();
    for (number, table) in (1..).zip(tables) {
        upstreams.push(table.settings(number, default.config.clone())?);
    }
    let has_settings = default.http2
        || !default.config.replicas.is_empty()
        || default.holds_keys()
        || default.rewrites_requests()
        || !default.own.headers.is_empty()
        || !default.config.routes.is_empty();
    match default_url {
        Some(url) => upstreams.push(UpstreamSettings { url, ..default }),
        None if upstreams.is_empty() => {
            return Err("there is no upstream; give --upstream, or `gateway.upstream`".into());
        }
        None if has_settings => {
            let problem = "keys, routes, replicas, headers, `dialect`, `model` and `http2` outside \
                           `gateway.upstreams` are for `gateway.upstream`, which is not set";
            return Err(problem.into());
        }
        None => {}
    }
    for upstream in &mut upstreams {
        for replica in &mut upstream.config.replicas {
            let origin = replica_origin(replica, &upstream.url);
            *replica = origin.map_err(|problem| format!("{}: {problem}", upstream.name))?;
        }
    }
    Ok(upstreams)
}
