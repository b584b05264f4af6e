//! What goes wrong with one request.

use std::time::Duration;

use rand::RngExt;
use tower_mend_test::{At, Manner, Step};

use crate::dice::{Dice, Rng};
use crate::script::Script;
use crate::settings::{INVALID, Settings};

/// A model need not say the same thing twice.
pub(crate) const OTHER_ANSWER: &str = "Quite another answer, which is as good if it comes alone.";

/// A server that ignores a prefill cannot be told from one that obeys it, and a model that stops
/// on one has ended its answer. So none here does either.
const MANNERS_WITH_PREFILL: &[Manner] = &[Manner::Echoes, Manner::ThinksFirst, Manner::Restarts];

/// A step, and what the checks must know of it.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) step: Step,
    pub(crate) fault: Option<String>,
    pub(crate) manner: Manner,
    pub(crate) hint: Option<Duration>,
}

/// How ill one call's provider is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Health {
    pub(crate) fault_rate: f32,
    pub(crate) streams: bool,
    /// A manner that the model falls into more often than not.
    pub(crate) habit: Option<Manner>,
}

impl Plan {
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
        let step = Step::answer(script.answer(attempt)).manner(manner);
        let mut plan = Self {
            step,
            fault: None,
            manner,
            hint: None,
        };
        // A healthy first request ends the call, so it is made rarer than a healthy later one.
        let fault_rate = if attempt == 0 { 0.8 } else { health.fault_rate };
        if rng.random::<f32>() < fault_rate {
            match rng.one_in(4) {
                true => plan.turn_away(rng, settings),
                false => plan.break_body(rng, health, settings),
            }
        }
        if attempt > 0 && !settings.prefills && plan.fault.is_none() && rng.one_in(6) {
            plan.step = Step::answer(OTHER_ANSWER);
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
            plan.step = plan.step.latency(rng.time(2));
        }
        plan
    }

    fn turn_away(&mut self, rng: &mut Rng, settings: &Settings) {
        let (name, step) = match rng.random_range(0u32..12) {
            0..3 => ("429", Step::rate_limited()),
            3..7 => ("overload", Step::overloaded()),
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
            _ => (
                "4xx",
                Step::error(rng.pick(&[400, 401, 402, 408]), "No.\n\ndata: [DONE]\n\n"),
            ),
        };
        // A hint in a body would be lost with the end of that body.
        let may_hint = matches!(name, "429" | "overload") && !settings.has_small_buffers;
        self.hint = (may_hint && rng.one_in(3)).then(|| rng.time(20));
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
        let step = self.step.clone();
        let (name, at, step) = match rng.random_range(0u32..10) {
            0..3 => ("reset", at, step.reset(at)),
            3 if has_end => ("stall", at, step.stall(at)),
            3 => ("pause", at, step.pause(at, rng.time(100))),
            4 => ("garble", at, step.garble(at)),
            5 if has_end && health.streams => {
                ("pings", between, step.ping(between, Duration::from_secs(4)))
            }
            6 | 7 if health.streams => (
                "error",
                between,
                step.error_event(between, rng.pick(&[529, 529, 500, 429, 400])),
            ),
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
