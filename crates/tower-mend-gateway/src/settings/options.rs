//! The gateway's flags.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use humantime::parse_duration;
use tower::BoxError;
use tower_mend::config::Preset;
use tower_mend::{Config, FailureKind, Prefill};

use super::GatewayTable;
use super::route_flags::RouteFlags;

const EXAMPLES: &str = "\
Examples:
  Mend calls to Anthropic, with a backup model:
    tower-mend-gateway --upstream https://api.anthropic.com --fallback claude-sonnet-5

  Move to another provider when that one is down:
    tower-mend-gateway --upstream https://api.anthropic.com \\
      --route url=https://api.openai.com/v1,dialect=responses,model=gpt-5.5,key-env=OPENAI_API_KEY

  Serve a team from two keys of the gateway's own:
    tower-mend-gateway --upstream https://api.anthropic.com --key-env KEY_1 --key-env KEY_2 \\
      --listen 0.0.0.0:8080 --token-env TEAM_TOKEN --admin 127.0.0.1:9090

  Check a file of settings, and send nothing:
    tower-mend-gateway --config gateway.toml --check";

/// A reverse proxy that mends LLM API calls. Point an SDK's base URL at it.
///
/// Times are written as `20ms` or `3s`. Flags override the file, and what neither sets is as the
/// preset has it.
#[derive(Clone, Parser)]
#[command(name = "tower-mend-gateway", version, args_override_self = true, after_help = EXAMPLES)]
pub struct Options {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,

    /// Check the settings and every route, send nothing, and exit
    #[arg(long)]
    pub(crate) check: bool,

    /// Send one tiny request to each route and key, and exit; with an error if any is dead or refused
    #[arg(long, conflicts_with = "check")]
    pub(crate) probe: bool,

    #[command(flatten)]
    pub(super) gateway: GatewayTable,

    #[command(flatten, next_help_heading = "Routes")]
    routes: RouteFlags,

    /// A variable that holds a key for the upstream, used in place of the caller's; repeatable
    #[arg(long, value_name = "VAR")]
    key_env: Vec<String>,

    /// A peer of the upstream, which shares its calls and gets the same keys; repeatable
    #[arg(long, value_name = "URL")]
    replica: Vec<String>,

    /// More kinds of failure that move a call to any route
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    fallback_on: Vec<FailureKind>,

    /// Start the next route as well, if one has given no content after this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    hedge: Option<Duration>,

    /// How long a failing route or a long pause is left alone before one call probes it
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    cooldown: Option<Duration>,

    /// The most tokens that each key and model is sent in any minute
    #[arg(long, value_name = "N", help_heading = "Rate limits")]
    tokens_per_minute: Option<NonZeroU32>,

    /// The most requests that each key and model is sent in any minute
    #[arg(long, value_name = "N", help_heading = "Rate limits")]
    requests_per_minute: Option<NonZeroU32>,

    /// The most calls that each key and model has open at once
    #[arg(long, value_name = "N", help_heading = "Rate limits")]
    open_streams: Option<NonZeroU32>,

    /// The defaults to start from: new, interactive or batch
    #[arg(long, value_name = "NAME", help_heading = "Mending")]
    preset: Option<Preset>,

    /// How often one route is tried
    #[arg(long, value_name = "N", help_heading = "Mending")]
    tries: Option<NonZeroU32>,

    /// The first delay before a retry or a continuation; the longest is 30 times this
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Mending")]
    backoff: Option<Duration>,

    /// The most time from sending a streaming request to its first content
    #[arg(long, value_name = "TIME", value_parser = parse_limit, help_heading = "Mending")]
    first_token: Option<Duration>,

    /// The most time with no bytes at all
    #[arg(long, value_name = "TIME", value_parser = parse_limit, help_heading = "Mending")]
    idle: Option<Duration>,

    /// The most time with no content; three times this while a tool call is open
    #[arg(long, value_name = "TIME", value_parser = parse_limit, help_heading = "Mending")]
    progress: Option<Duration>,

    /// Continue a cut answer by prefill, on the upstream's own models
    #[arg(long, help_heading = "Mending")]
    prefill: bool,

    /// Hold reasoning until its block closes, so that a cut in it leaves no trace
    #[arg(long, help_heading = "Mending")]
    hold_reasoning: bool,

    /// Mend a cut in signed reasoning; the history is then valid only through this gateway
    #[arg(long, help_heading = "Mending")]
    mend_cut_reasoning: bool,

    /// Have the model correct a tool call that does not fit the request's tools
    #[arg(long, help_heading = "Mending")]
    check_tools: bool,

    /// Break off output that repeats itself without end
    #[arg(long, help_heading = "Mending")]
    stop_loops: bool,

    /// Go on past a request's output limit, until the answer has this many tokens
    #[arg(long, value_name = "TOKENS", help_heading = "Mending")]
    max_output: Option<NonZeroU64>,

    /// Forward with no layers, as a baseline for measurements
    #[arg(long, help_heading = "Mending", conflicts_with = "key_env")]
    pub(super) no_layers: bool,
}

impl Options {
    /// Changes only what was given, since some layers act on a setting's absence.
    pub(super) fn override_policy(&self, config: &mut Config) {
        config.preset = self.preset.or(config.preset);
        replace(&mut config.key_env, &self.key_env);
        replace(&mut config.routes, &self.routes.0);
        replace(&mut config.replicas, &self.replica);

        let queue = &mut config.queue;
        queue.tokens_per_minute = self.tokens_per_minute.or(queue.tokens_per_minute);
        queue.requests_per_minute = self.requests_per_minute.or(queue.requests_per_minute);
        queue.open_streams = self.open_streams.or(queue.open_streams);

        let fallback = &mut config.fallback;
        replace(&mut fallback.on, &self.fallback_on);
        fallback.hedge = self.hedge.or(fallback.hedge);
        fallback.cooldown = self.cooldown.or(fallback.cooldown);

        let backoff = &mut config.backoff;
        backoff.tries = self.tries.or(backoff.tries);
        if self.backoff.is_some() {
            (backoff.first, backoff.longest) = (self.backoff, None);
        }

        let timers = &mut config.timers;
        timers.first_token = self.first_token.or(timers.first_token);
        timers.idle = self.idle.or(timers.idle);
        if let Some(limit) = self.progress {
            timers.progress = Some(limit);
            timers.tool_progress = Some(limit.saturating_mul(3));
        }

        let output = &mut config.output;
        output.check_tools |= self.check_tools;
        output.stop_loops |= self.stop_loops;
        output.max_output = self.max_output.or(output.max_output);

        if self.hold_reasoning {
            config.continuation.hold_reasoning = Some(true);
        }
        if self.mend_cut_reasoning {
            config.continuation.mend_cut_reasoning = Some(true);
        }
        if self.prefill {
            let prefill = Some(Some(Prefill::Plain));
            config.continuation.prefill = prefill;
            for route in config.routes.iter_mut().filter(|route| route.url.is_none()) {
                route.prefill = prefill;
            }
        }
    }
}

fn replace<T: Clone>(from_file: &mut Vec<T>, from_flags: &[T]) {
    if !from_flags.is_empty() {
        *from_file = from_flags.to_vec();
    }
}

pub(super) fn parse_limit(text: &str) -> Result<Duration, BoxError> {
    match parse_duration(text)? {
        Duration::ZERO => Err("it must be more than zero".into()),
        limit => Ok(limit),
    }
}

// Shows no flag, since a URL may hold a key.
tower_mend_core::opaque_debug!(Options);
