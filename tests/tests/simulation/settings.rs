//! Random settings for each layer.

use std::time::Duration;

use http::Uri;
use rand::RngExt;
use tower_mend::{
    BackoffLayer, Check, ContinuationLayer, FailureKind, FallbackLayer, Hold, Jitter, Limits,
    Prefill, RelayLayer, RetryAfterLayer, Route, ValidateLayer, WatchdogLayer,
};
use tower_mend_test::Api;

use crate::dice::{Dice, Rng};

/// The answer that validation turns down.
pub(crate) const INVALID: &str = "This will not pass.";
/// More permits than there are calls.
pub(crate) const AMPLE_PERMITS: usize = 1000;
pub(crate) const LONGEST_COOLDOWN: Duration = Duration::from_secs(30);
/// The caller's own server, and its replicas.
pub(crate) const HOMES: [&str; 3] = ["provider.test", "second.test", "third.test"];
/// A backup that takes the caller's dialect and no key, and one with its own of each.
pub(crate) const ELSEWHERE: &str = "elsewhere.test";
pub(crate) const FOREIGN: &str = "foreign.test";
pub(crate) const FOREIGN_KEY: &str = "sk-foreign";
pub(crate) const POOL: [&str; 3] = ["sk-pooled-1", "sk-pooled-2", "sk-pooled-3"];

/// What the faults and the checks must know of a stack.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    /// Whether nothing is set but routes and keys.
    pub(crate) is_default: bool,
    pub(crate) requests: u32,
    pub(crate) waiting: Duration,
    pub(crate) deadline: Option<Duration>,
    pub(crate) has_small_buffers: bool,
    pub(crate) limits: Limits,
    /// Whether the limits must come with each call, for want of a `CallLayer`.
    pub(crate) limits_by_call: bool,
    pub(crate) permits: usize,
    pub(crate) watches: bool,
    pub(crate) validates: bool,
    pub(crate) retries: bool,
    pub(crate) continues: bool,
    pub(crate) continuations: u32,
    pub(crate) resumes: bool,
    pub(crate) checks_tools: bool,
    pub(crate) stops_loops: bool,
    pub(crate) extends_output: bool,
    pub(crate) accepts_unproven: bool,
    pub(crate) prefills: bool,
    /// The most tries that Backoff gives a route.
    pub(crate) tries: u32,
    pub(crate) has_budget: bool,
    pub(crate) has_stated_limit: bool,
    /// The model and host of each later route, and of each replica.
    pub(crate) routes: Vec<(&'static str, &'static str)>,
    /// Whether routes refuse an output limit or a temperature.
    pub(crate) has_fussy_routes: bool,
    pub(crate) holds_tool_calls: bool,
    /// Whether a cut block of reasoning may be closed with our own signature.
    pub(crate) marks_cut_reasoning: bool,
    pub(crate) delays_text: bool,
    /// How many keys of the pool are used in place of the caller's.
    pub(crate) keys: usize,
    pub(crate) hedge: Option<Duration>,
    /// The layers, from the bottom up, for the account of a failure.
    pub(crate) layers: Vec<String>,
}

/// What the manual says of `MendLayer::new()`.
pub(crate) fn defaults(rng: &mut Rng) -> Settings {
    Settings {
        is_default: true,
        requests: 24,
        waiting: Duration::from_secs(120),
        permits: AMPLE_PERMITS,
        watches: true,
        retries: true,
        continues: true,
        continuations: 5,
        tries: u32::MAX,
        has_fussy_routes: rng.one_in(2),
        holds_tool_calls: true,
        ..Settings::default()
    }
}

pub(crate) fn limits(rng: &mut Rng) -> Settings {
    let requests = rng.pick(&[1, 2, 3, 5, 8, 8, 16, 16, 16, 16, 16, 16]);
    let waiting = Duration::from_secs(rng.pick(&[0, 3, 20, 120, 120, 120, 3600, 3600, 3600, 3600]));
    let deadline = rng.one_in(6).then(|| rng.time(300));
    let limits = Limits::new().requests(requests).waiting(waiting);
    let limits = limits.low_priority_waiting(waiting);
    let limits = limits.longest_hint(Duration::from_secs(rng.pick(&[5, 60, 900])));
    let mut limits = deadline.into_iter().fold(limits, Limits::deadline);
    let has_small_buffers = rng.one_in(16);
    if has_small_buffers {
        limits = limits
            .output_bytes(rng.random_range(0..12_000))
            .event_bytes(rng.random_range(200..4000));
        limits = limits.error_bytes(rng.random_range(0..400));
    }
    Settings {
        requests,
        waiting,
        deadline,
        has_small_buffers,
        limits,
        permits: rng.pick(&[1, 3, AMPLE_PERMITS, AMPLE_PERMITS]),
        has_fussy_routes: rng.one_in(2),
        ..Settings::default()
    }
}

pub(crate) fn watchdog(rng: &mut Rng, settings: &mut Settings) -> WatchdogLayer {
    settings.stops_loops = rng.one_in(4);
    let mut limit = || Duration::from_secs(rng.pick(&[5, 30, 90]));
    let layer = WatchdogLayer::new()
        .stop_loops(settings.stops_loops)
        .first_token(limit())
        .idle(limit())
        .progress(limit());
    layer.tool_progress(limit()).non_streaming(limit())
}

fn jitter(rng: &mut Rng) -> Jitter {
    rng.pick(&[Jitter::Full, Jitter::Equal, Jitter::None])
}

pub(crate) fn backoff(rng: &mut Rng, settings: &mut Settings) -> BackoffLayer {
    let bytes = Hold::Bytes(rng.random_range(0..100));
    let hold = rng.pick(&[
        Hold::Opening,
        Hold::Opening,
        Hold::Opening,
        bytes,
        Hold::Whole,
    ]);
    settings.delays_text |= hold != Hold::Opening;
    let tries = rng.random::<bool>().then(|| rng.random_range(1..=6));
    (settings.retries, settings.tries) = (true, tries.unwrap_or(u32::MAX));
    let layer = tries
        .into_iter()
        .fold(BackoffLayer::new(), BackoffLayer::tries)
        .hold(hold);
    layer.delays(rng.time(2), rng.time(60)).jitter(jitter(rng))
}

/// Half of the queues have no limit but what a delay hint shows.
pub(crate) fn retry_after(rng: &mut Rng, settings: &mut Settings) -> RetryAfterLayer {
    let layer = RetryAfterLayer::new();
    settings.has_stated_limit = rng.one_in(2);
    match rng.random_range(1u32..=3) {
        _ if !settings.has_stated_limit => layer,
        1 => layer.requests_per_minute(rng.pick(&[5, 30])),
        2 => layer.tokens_per_minute(rng.pick(&[600, 5000, 20_000])),
        _ => layer.open_streams(rng.pick(&[1, 4])),
    }
}

pub(crate) fn validate(rng: &mut Rng) -> ValidateLayer {
    let check = Check::new(|text| {
        if text == INVALID {
            Err("it does not pass")
        } else {
            Ok(())
        }
    });
    ValidateLayer::new()
        .text(check)
        .corrections(rng.random_range(0u32..3))
}

pub(crate) fn fallback(rng: &mut Rng, settings: &mut Settings) -> FallbackLayer {
    let mut layer = routes(rng, settings)
        .open_after(rng.random_range(1..=4))
        .cooldown(rng.time(LONGEST_COOLDOWN.as_secs()));
    if rng.one_in(4) {
        layer = layer.on(rng.pick(&[FailureKind::RateLimited, FailureKind::Truncated]));
    }
    settings.hedge = rng.one_in(3).then(|| rng.time(3));
    settings.hedge.into_iter().fold(layer, FallbackLayer::hedge)
}

pub(crate) fn routes(rng: &mut Rng, settings: &mut Settings) -> FallbackLayer {
    let mut layer = FallbackLayer::new();
    let origin = |host| format!("http://{host}").parse::<Uri>().unwrap();
    for host in &HOMES[1..=rng.pick(&[0, 0, 0, 1, 2])] {
        layer = layer.replica(origin(*host));
        settings.routes.push(("primary", host));
    }
    if !rng.one_in(3) {
        layer = layer.to("backup");
        settings.routes.push(("backup", HOMES[0]));
    }
    if rng.one_in(2) {
        layer = layer.to(Route::new().origin(origin(ELSEWHERE)));
        settings.routes.push(("primary", ELSEWHERE));
    }
    if rng.one_in(2) {
        let dialect = format!("{:?}", rng.pick(Api::ALL)).parse().unwrap();
        let route = Route::new().base_url(format!("http://{FOREIGN}/v1"));
        layer = layer.to(route.dialect(dialect).model("foreign").key(FOREIGN_KEY));
        settings.routes.push(("foreign", FOREIGN));
    }
    settings.keys = rng.pick(&[0, 0, 0, 1, 2, 3]);
    (POOL[..settings.keys].iter().copied()).fold(layer, FallbackLayer::key)
}

pub(crate) fn continuation(rng: &mut Rng, settings: &mut Settings) -> ContinuationLayer {
    (settings.prefills, settings.holds_tool_calls) = (rng.one_in(5), !rng.one_in(5));
    settings.marks_cut_reasoning = rng.one_in(4);
    let prefill = rng.pick(&[Prefill::Plain, Prefill::Vllm, Prefill::PrefixFlag]);
    (settings.continues, settings.accepts_unproven) = (true, rng.one_in(16));
    settings.continuations = rng.pick(&[0, 1, 3, 3, 3, 6]);
    settings.extends_output = rng.one_in(4);
    let mut layer = ContinuationLayer::new();
    if settings.extends_output {
        layer = layer.max_output(100_000);
    }
    // The die is cast in any case, so that most seeds mean the same with and without the feature.
    settings.checks_tools = rng.one_in(3) && cfg!(feature = "json-schema");
    #[cfg(feature = "json-schema")]
    let layer = layer.check_tools(settings.checks_tools);
    layer
        .continuations(settings.continuations)
        .delays(rng.time(2), rng.time(60))
        .jitter(jitter(rng))
        .prefill(settings.prefills.then_some(prefill))
        .hold_tool_calls(settings.holds_tool_calls)
        .hold_reasoning(rng.random::<bool>())
        .mend_cut_reasoning(settings.marks_cut_reasoning)
        .accept_unproven(settings.accepts_unproven)
}

pub(crate) fn relay(rng: &mut Rng) -> RelayLayer {
    let keep_alive = Duration::from_secs(rng.pick(&[2, 15]));
    RelayLayer::new()
        .commit_after(rng.time(45))
        .keep_alive(keep_alive)
}
