//! What goes wrong with one request.

use std::time::Duration;

use rand::RngExt;
use serde_json::Value;
use tower_mend_test::{Api, At, Manner, Received, Step};

use crate::caller::FOR_EVER;
use crate::conversation::Tenant;
use crate::dice::{Dice, Rng};
use crate::question::{OUTPUT_LIMIT, Question};
use crate::script::{Says, Script};
use crate::settings::{INVALID, LONGEST_COOLDOWN, Settings};
use crate::wire::{is_callers_own, option, output_limit};

/// The highest output limit that a fussy route takes.
pub(crate) const FUSSY_LIMIT: u64 = OUTPUT_LIMIT / 2;
/// The fault of a 400 that says what to change.
pub(crate) const MENDABLE: &str = "mendable";

const LONGEST_LATENCY: Duration = Duration::from_secs(2);

/// A server that ignores a prefill cannot be told from one that obeys it, and a model that stops
/// on one has ended its answer. So none here does either.
const MANNERS_WITH_PREFILL: &[Manner] = &[Manner::Echoes, Manner::ThinksFirst, Manner::Restarts];

/// A step, and what the checks must know of it.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) step: Step,
    pub(crate) fault: Option<String>,
    pub(crate) says: Says,
    pub(crate) manner: Manner,
    pub(crate) hint: Option<Duration>,
}

/// How ill one call's provider is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Health {
    fault_rate: f32,
    streams: bool,
    /// A manner that the model falls into more often than not.
    habit: Option<Manner>,
    /// How many bytes further into its text the model gets with each request.
    stride: Option<usize>,
    may_limit: bool,
}

impl Health {
    pub(crate) fn draw(
        rng: &mut Rng,
        fault_rate: f32,
        settings: &Settings,
        question: &Question,
    ) -> Self {
        let is_limited = settings.extends_output && rng.one_in(2);
        Self {
            fault_rate,
            streams: question.streams,
            habit: rng.one_in(4).then(|| rng.pick(tests::ODD_MANNERS)),
            stride: is_limited.then(|| rng.random_range(10..90)),
            may_limit: question.conversation.tenant != Tenant::UNLIMITED,
        }
    }
}

impl Plan {
    pub(crate) fn fault(name: &str, step: Step) -> Self {
        Self {
            step,
            fault: Some(name.to_owned()),
            says: Says::Script,
            manner: Manner::Obeys,
            hint: None,
        }
    }

    /// For how long the stack may avoid the key that this refuses, for other calls too.
    pub(crate) fn locks_key_for(&self) -> Option<Duration> {
        match self.fault.as_deref()? {
            "401" | "402" => Some(LONGEST_COOLDOWN + LONGEST_LATENCY),
            "429" => Some(self.hint.unwrap_or(Duration::from_secs(1)) + LONGEST_LATENCY),
            "overload" => Some(self.hint? + LONGEST_LATENCY),
            // When this one is read is up to the caller.
            inside if inside.starts_with("429 inside") => Some(FOR_EVER),
            _ => None,
        }
    }

    /// The 400 for what the route cannot take. The caller's own takes all that the caller sends.
    pub(crate) fn refusal(settings: &Settings, api: Api, request: &Received) -> Option<Self> {
        let (most, takes_temperature) = match is_callers_own(request, api) {
            _ if !settings.has_fussy_routes => return None,
            true => (2 * OUTPUT_LIMIT, true),
            false => (FUSSY_LIMIT, false),
        };
        let message = match (output_limit(request), option(request, "temperature")) {
            (Some(limit), _) if limit > most => {
                format!("max_tokens: {limit} > {most}, which is the maximum allowed for this model")
            }
            (_, Value::Number(_)) if !takes_temperature => {
                "Unsupported parameter: 'temperature' is not supported with this model.".into()
            }
            _ => return None,
        };
        Some(Self::fault(MENDABLE, Step::error(400, message)))
    }

    pub(crate) fn draw(
        rng: &mut Rng,
        health: Health,
        settings: &Settings,
        script: &Script,
        attempt: usize,
    ) -> Self {
        let manners = match settings.prefills {
            true => MANNERS_WITH_PREFILL,
            false => tests::ODD_MANNERS,
        };
        let manner = match rng.random_range(0u32..20) {
            0 => Manner::Refuses,
            1..10 => rng.pick(manners),
            _ if !settings.prefills => health.habit.unwrap_or_default(),
            _ => Manner::Obeys,
        };
        // Calling a tool after a whole sentence is one way for the answer to go on, and this oracle
        // knows only the scripted one.
        let skips_text = manner == Manner::CallsAtOnce && attempt != 1;
        let manner = if skips_text { Manner::Obeys } else { manner };
        let mut says = match health.stride {
            Some(stride) => Says::UpTo(stride * (attempt + 1)),
            None => Says::Script,
        };
        // The scripted model would run the provider's tools again for a correction.
        let has_calls = settings.checks_tools && script.calls_tools() && !script.runs_tools();
        if has_calls && says == Says::Script && rng.one_in(2) {
            says = rng.pick(&[Says::BadArguments, Says::UnknownTool]);
        }
        let step = Step::answer(script.answer(attempt, says)).manner(manner);
        let mut plan = Self {
            step,
            fault: None,
            says,
            manner,
            hint: None,
        };
        // A healthy first request ends the call, so it is made rarer than a healthy later one.
        let fault_rate = if attempt == 0 { 0.7 } else { health.fault_rate };
        if rng.random::<f32>() < fault_rate {
            match rng.one_in(4) {
                true => plan.turn_away(rng, health, settings),
                false => plan.break_body(rng, health, settings),
            }
        }
        if plan.fault.is_none() {
            if attempt > 0 && !settings.prefills && rng.one_in(6) {
                plan.says = Says::OtherAnswer;
            } else if settings.stops_loops && rng.one_in(5) {
                plan.says = Says::Loop;
            }
            plan.step = Step::answer(script.answer(attempt, plan.says)).manner(manner);
        }
        if health.streams && rng.one_in(8) {
            let at = At::Events(rng.random_range(1..12));
            plan.step = match rng.random::<bool>() || plan.fault.is_some() {
                true => plan.step.pause(anywhere(rng), rng.time(3)),
                false => plan.step.ping_for(at, Duration::from_secs(1), rng.time(3)),
            };
        }
        if rng.one_in(3) {
            plan.step = plan.step.chunk_seed(rng.random::<u64>());
        }
        if rng.random::<bool>() {
            plan.step = plan.step.latency(rng.time(LONGEST_LATENCY.as_secs()));
        }
        plan
    }

    fn turn_away(&mut self, rng: &mut Rng, health: Health, settings: &Settings) {
        let (name, step) = match rng.random_range(0u32..12) {
            0..3 if health.may_limit => ("429", Step::rate_limited()),
            0..7 => ("overload", Step::overloaded()),
            7 => ("500", Step::server_error()),
            8 => ("refused", Step::connection_refused()),
            9 => (
                "html",
                Step::raw(200, "<html>Bad gateway</html>").header("content-type", "text/html"),
            ),
            10 if settings.validates => ("invalid", Step::answer(INVALID)),
            10 if settings.watches => (
                "no head",
                Step::server_error().latency(Duration::from_secs(100)),
            ),
            _ => {
                let (name, status) =
                    rng.pick(&[("400", 400), ("401", 401), ("402", 402), ("408", 408)]);
                (name, Step::error(status, "No.\n\ndata: [DONE]\n\n"))
            }
        };
        // A hint in a body would be lost with the end of that body.
        let may_hint = matches!(name, "429" | "overload") && !settings.has_small_buffers;
        self.hint = (may_hint && health.may_limit && rng.one_in(3)).then(|| rng.time(20));
        self.step = self.hint.into_iter().fold(step, Step::retry_after);
        self.fault = Some(name.to_owned());
    }

    fn break_body(&mut self, rng: &mut Rng, health: Health, settings: &Settings) {
        let at = if health.streams {
            anywhere(rng)
        } else {
            At::Bytes(rng.random_range(0..800))
        };
        let between = between_events(rng);
        let has_end = settings.watches || settings.deadline.is_some();
        let (step, limited) = (self.step.clone(), if health.may_limit { 429 } else { 529 });
        let (name, at, step) = match rng.random_range(0u32..10) {
            0..3 => ("reset", at, step.reset(at)),
            3 if has_end => ("stall", at, step.stall(at)),
            3 => ("pause", at, step.pause(at, rng.time(100))),
            4 => ("garble", at, step.garble(at)),
            5 if has_end && health.streams => {
                ("pings", between, step.ping(between, Duration::from_secs(4)))
            }
            6 | 7 if health.streams => {
                let status = rng.pick(&[529, 529, 500, limited, 400]);
                let name = if status == 429 { "429 inside" } else { "error" };
                (name, between, step.error_event(between, status))
            }
            _ => ("cut", at, step.cut(at)),
        };
        (self.step, self.fault) = (step, Some(format!("{name} at {at:?}")));
    }
}

fn anywhere(rng: &mut Rng) -> At {
    let bytes = rng.pick(&[1000, 3000, 6000]);
    if rng.random::<bool>() {
        At::Bytes(rng.random_range(0..bytes))
    } else {
        between_events(rng)
    }
}

fn between_events(rng: &mut Rng) -> At {
    match rng.random_range(0u32..3) {
        0 => At::Events(rng.random_range(0..12)),
        1 => At::EventsLeft(rng.random_range(0..8)),
        _ => At::Text(rng.random_range(0..120)),
    }
}
