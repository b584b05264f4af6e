//! What follows a delay hint that no known limit accounts for: a pause, and then a pace.
//!
//! A pause should hold back only the calls that the server would refuse. So a call that is unlike
//! those that were refused is sent as a trial, and a request that is refused again and again while
//! others pass pauses nobody.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::FailureKind;
use tower_mend_core::call::later;

use crate::pacer::{Pace, Pacer};

/// The time between two trials.
const TRIAL_INTERVAL: Duration = Duration::from_millis(100);
/// A call this many times smaller than any that was refused may fit a limit on tokens.
const MUCH_SMALLER: f64 = 4.0;
/// More requests than this that are refused in turn are no coincidence.
const MOST_SUSPECTS: usize = 4;
const SUSPECT_MEMORY: Duration = Duration::from_secs(300);

/// How a request got past a pause.
#[derive(Debug)]
pub(crate) enum Passage {
    /// There was none.
    Free,
    /// In its turn, at this pace. It is boxed because every open stream keeps its passage.
    Paced(Box<Pace>),
    /// Out of turn, because the pause may not apply to it.
    Trial,
    /// Into a pause that is too long to wait out, to see whether it still holds.
    Probe,
}

/// A request as a pause judges it.
#[derive(Clone, Copy)]
pub(crate) struct Applicant<'a> {
    pub(crate) body: &'a [u8],
    pub(crate) tokens: f64,
    pub(crate) tenant: Option<u64>,
}

/// The only request that a pause rests on.
#[derive(Clone, Copy)]
struct LoneRefusal {
    request: BodyHash,
    tenant: Option<u64>,
    others_were_passing: bool,
}

impl LoneRefusal {
    /// Whether the refusal may say nothing of `other`. With no sign that the server works, it is
    /// believed, but only for its own tenant.
    fn may_spare(&self, other: Applicant<'_>) -> bool {
        (self.others_were_passing || self.tenant != other.tenant) && !self.request.is_of(other.body)
    }
}

pub(crate) struct Pause {
    pub(crate) pacer: Pacer,
    pub(crate) cause: FailureKind,
    /// When the present pause began, or was last probed.
    checked: Instant,
    /// The tokens of the smallest request that was refused.
    smallest_refused: f64,
    lone_refusal: Option<LoneRefusal>,
    next_trial: Instant,
}

impl Pause {
    /// A pause that holds back every call.
    pub(crate) fn new(now: Instant, cause: FailureKind, length: Duration) -> Self {
        Self {
            pacer: Pacer::paused(now, length),
            cause,
            checked: now,
            smallest_refused: 0.0,
            lone_refusal: None,
            next_trial: now,
        }
    }

    /// The pause after `refused`, which is all that it rests on so far.
    pub(crate) fn after(mut self, refused: Applicant<'_>, others_were_passing: bool) -> Self {
        self.smallest_refused = refused.tokens;
        self.lone_refusal = Some(LoneRefusal {
            request: BodyHash::of(refused.body),
            tenant: refused.tenant,
            others_were_passing,
        });
        self
    }

    /// Whether the pause is too doubtful to tell other replicas of, where it would hold every call.
    pub(crate) fn is_in_doubt(&self) -> bool {
        (self.lone_refusal).is_some_and(|lone| lone.others_were_passing || lone.tenant.is_some())
    }

    /// There is a new hint, for a request of ours or, with `None`, of another replica's.
    pub(crate) fn extend(
        &mut self,
        now: Instant,
        cause: FailureKind,
        length: Duration,
        refused: Option<(Applicant<'_>, &Passage)>,
    ) {
        if self.pacer.pause_left(now).is_zero() {
            (self.checked, self.smallest_refused) = (now, f64::INFINITY);
        }
        let tokens = refused.map_or(0.0, |(request, _)| request.tokens);
        (self.cause, self.smallest_refused) = (cause, self.smallest_refused.min(tokens));
        self.lone_refusal.take_if(|lone| {
            !matches!(refused, Some((retry, Passage::Paced(_) | Passage::Probe))
                if lone.request.is_of(retry.body))
        });
        match refused.map(|(_, passage)| passage) {
            // What a probe finds is newer than the hint that began the pause, so it may shorten it.
            Some(Passage::Probe) => self.pacer = Pacer::paused(now, length),
            // An overload says nothing of how fast this key may send.
            Some(Passage::Paced(pace)) if cause == FailureKind::RateLimited => {
                self.pacer.hinted(now, length, Some(**pace))
            }
            _ => self.pacer.hinted(now, length, None),
        }
    }

    /// A request that was sent at `sent` has succeeded. Says whether that disproves the pause.
    pub(crate) fn is_disproved_by(&mut self, passed: Applicant<'_>, sent: Instant) -> bool {
        (self.lone_refusal).take_if(|lone| lone.request.is_of(passed.body));
        sent >= self.checked && self.lone_refusal.is_some_and(|it| it.may_spare(passed))
    }

    /// When `request` may go.
    pub(crate) fn due(&self, request: Applicant<'_>) -> Instant {
        let is_small = self.cause == FailureKind::RateLimited
            && request.tokens * MUCH_SMALLER <= self.smallest_refused;
        match is_small || self.lone_refusal.is_some_and(|it| it.may_spare(request)) {
            true => self.pacer.due().min(self.next_trial),
            false => self.pacer.due(),
        }
    }

    /// Lets out a request that is due.
    pub(crate) fn pass(&mut self, now: Instant, has_waited: bool) -> Passage {
        if now >= self.pacer.due() {
            return Passage::Paced(self.pacer.let_out(now, has_waited).into());
        }
        self.next_trial = now + TRIAL_INTERVAL;
        Passage::Trial
    }

    /// Whether a call that can wait for `longest_wait` is to be the probe. If so, it counts as sent.
    pub(crate) fn take_probe(
        &mut self,
        now: Instant,
        longest_wait: Duration,
        cooldown: Duration,
    ) -> bool {
        let is_due =
            self.pacer.pause_left(now) > longest_wait && now >= later(self.checked, cooldown);
        if is_due {
            self.checked = now;
        }
        is_due
    }
}

/// Tells one request body from another without keeping it.
#[derive(Clone, Copy)]
struct BodyHash {
    length: usize,
    hash: u64,
}

impl BodyHash {
    fn of(body: &[u8]) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(body);
        let length = body.len();
        Self { length, hash }
    }

    fn is_of(&self, body: &[u8]) -> bool {
        self.length == body.len() && self.hash == Self::of(body).hash
    }
}

/// The last few requests that were refused.
#[derive(Default)]
pub(crate) struct Suspects(Vec<Suspect>);

struct Suspect {
    request: BodyHash,
    refused_at: Instant,
    others_have_passed: bool,
}

impl Suspects {
    /// Notes a refusal, and says whether it is about that request alone: it was refused before, and
    /// other requests have passed since.
    pub(crate) fn refused(&mut self, now: Instant, body: &[u8], sent: Instant) -> bool {
        let request = BodyHash::of(body);
        let place = self
            .0
            .iter()
            .position(|suspect| suspect.request.hash == request.hash);
        let earlier = place.map(|place| self.0.remove(place));
        // Copies of one request that were under way together are a crowd, and not a retry.
        let is_alone =
            earlier.is_some_and(|earlier| earlier.others_have_passed && sent >= earlier.refused_at);
        if self.0.len() == MOST_SUSPECTS {
            self.0.remove(0);
        }
        self.0.push(Suspect {
            request,
            refused_at: now,
            others_have_passed: is_alone,
        });
        is_alone
    }

    pub(crate) fn passed(&mut self, now: Instant, body: &[u8], sent: Instant) {
        self.0.retain_mut(|suspect| {
            suspect.others_have_passed |= sent >= suspect.refused_at;
            now < suspect.refused_at + SUSPECT_MEMORY && !suspect.request.is_of(body)
        });
    }
}
