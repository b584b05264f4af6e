use FailureKind::{
    Auth, ContextOverflow, InvalidOutput, InvalidRequest, Malformed, Overloaded, Quota,
    RateLimited, Refused, Server, Stalled, Transport, Truncated,
};

use super::*;
use crate::candidate::Setback;
use crate::pool::{Holds, Load};

const SECOND: Duration = Duration::from_secs(1);
const OUTAGES: [FailureKind; 6] = [Overloaded, Server, Transport, Stalled, Truncated, Malformed];

/// What a route has that the first does not.
#[derive(Clone, Copy, Debug)]
enum Another {
    Key,
    Account,
    Peer,
    Model,
    Origin,
}

struct Case {
    candidates: Vec<Candidate>,
    at: Option<usize>,
    added: KindSet,
    now: Instant,
}

impl Case {
    /// The caller's own route, and these after it.
    fn new(others: &[Another]) -> Self {
        let own = Candidate {
            is_bare: true,
            ..Candidate::default()
        };
        let mut candidates = vec![own];
        for (index, other) in (1..).zip(others) {
            let mut next = own;
            (next.rank, next.member) = (index, index);
            match other {
                Another::Key => (next.rank, next.member, next.key) = (0, 0, index),
                Another::Peer => (next.rank, next.origin) = (0, index),
                Another::Account => (next.has_own_key, next.is_bare) = (true, false),
                Another::Model => next.model = index,
                Another::Origin => (next.origin, next.model, next.is_bare) = (index, index, false),
            }
            candidates.push(next);
        }
        Self {
            candidates,
            at: None,
            added: KindSet::default(),
            now: Instant::now(),
        }
    }

    fn failed(self, at: usize, kind: FailureKind) -> Self {
        self.told_to_wait(at, kind, u32::from(kind == RateLimited))
    }

    fn told_to_wait(mut self, at: usize, kind: FailureKind, seconds: u32) -> Self {
        let status = [Status::Spent, Status::Tried][usize::from(kind.is_transient())];
        let (failed, due) = (self.candidates[at], self.now + seconds * SECOND);
        for candidate in &mut self.candidates {
            if failed.shares_failure_with(candidate, kind) {
                candidate.history = Some(Setback::new(kind, status, due));
            }
        }
        self.at = Some(at);
        self
    }

    fn with(mut self, index: usize, change: impl FnOnce(&mut Candidate)) -> Self {
        change(&mut self.candidates[index]);
        self
    }

    fn open(self, index: usize) -> Self {
        self.with(index, |route| {
            route.circuit = CircuitState::Open(Overloaded)
        })
    }

    fn status(self, index: usize, status: Status) -> Self {
        self.with(index, |route| {
            route.history.as_mut().unwrap().status = status
        })
    }

    fn situation(&self) -> Situation<'_> {
        Situation {
            candidates: &self.candidates,
            at: self.at,
            added: self.added,
            is_for_answer: true,
            longest_wait: 60 * SECOND,
            now: self.now,
        }
    }

    /// The decision, in a few words.
    fn next(&self) -> String {
        let occasion = self.at.map_or(Occasion::Request, |_| Occasion::Failure);
        match decide(&self.situation(), occasion) {
            Decision::Send(Step { to, wait, .. }) if wait.is_zero() => format!("{to}"),
            Decision::Send(Step { to, wait, .. }) => format!("{to} in {wait:?}"),
            Decision::NewRound => "new round".into(),
            Decision::Fail => "fail".into(),
        }
    }

    fn patience(&self, index: usize, kind: FailureKind) -> Patience {
        self.situation().step(index).terms.patience(kind)
    }
}

#[test]
fn the_table_of_routes() {
    use Another::{Account, Key, Model, Origin, Peer};
    let keys = [RateLimited, Quota, Auth];
    let others = [InvalidOutput, InvalidRequest, ContextOverflow, Refused];
    for (another, taken_on) in [
        (Key, keys.to_vec()),
        (Account, [&keys[..], &OUTAGES, &[InvalidOutput]].concat()),
        (Peer, [&keys[..], &OUTAGES].concat()),
        (Origin, [&OUTAGES[..], &[Quota, InvalidOutput]].concat()),
        (Model, [&OUTAGES[..], &[InvalidOutput]].concat()),
    ] {
        for kind in [&keys[..], &OUTAGES, &others].concat() {
            let is_taken = Case::new(&[another]).failed(0, kind).next() == "1";
            assert_eq!(is_taken, taken_on.contains(&kind), "{another:?} on {kind}");
        }
    }
}

#[test]
fn how_long_the_first_route_is_worth() {
    use Another::{Account, Key, Model, Origin, Peer};
    use Patience::{Once, Tries, Unlimited};
    let soon = None;
    for (others, server, stall, rate_limit) in [
        (&[][..], Some(Unlimited), Unlimited, Unlimited),
        (&[Key], Some(Unlimited), Unlimited, Once),
        (&[Account], Some(Tries), Once, Once),
        (&[Peer], Some(Once), Once, Once),
        (&[Model], Some(Tries), Once, Unlimited),
        (&[Origin], soon, Once, Unlimited),
        (&[Model, Origin], soon, Once, Unlimited),
    ] {
        let case = Case::new(others);
        let server = server.unwrap_or(Patience::Until(case.now + 3 * SECOND));
        let found = [Server, Stalled, RateLimited].map(|kind| case.patience(0, kind));
        assert_eq!(found, [server, stall, rate_limit], "{others:?}");
    }
}

#[test]
fn a_kind_that_the_user_adds_moves_the_call_at_once() {
    for kind in [RateLimited, Server, ContextOverflow] {
        let mut case = Case::new(&[Another::Model]);
        case.added = case.added.with(kind);
        assert_eq!(case.patience(0, kind), Patience::Once);
        assert_eq!(case.told_to_wait(0, kind, 60).next(), "1");
    }
}

#[test]
fn where_a_call_goes_after_several_failures() {
    use Another::{Key, Model, Origin, Peer};
    let three = || Case::new(&[Model, Origin]);
    let all_down = || {
        three()
            .failed(0, Server)
            .failed(1, Server)
            .failed(2, Server)
    };
    let keys = || Case::new(&[Key, Origin]);
    let passed_over = three().failed(0, Server).failed(1, InvalidRequest);
    for (row, (case, expected)) in [
        (three().open(0), "1"),
        (three().open(0).open(1), "2"),
        (three().open(0).open(1).open(2), "0"),
        (three().open(1).failed(0, Server), "2"),
        (three().open(1).failed(0, Server).failed(2, Server), "1"),
        (three().failed(0, Quota), "2"),
        (three().failed(0, Server).failed(1, RateLimited), "2"),
        (three().failed(0, Server).failed(1, Refused), "fail"),
        (passed_over.status(1, Status::PassedOver), "2"),
        (all_down(), "new round"),
        (
            all_down().status(1, Status::Due).status(2, Status::Due),
            "1",
        ),
        (Case::new(&[]).told_to_wait(0, Server, 61), "fail"),
        (
            keys()
                .told_to_wait(0, RateLimited, 5)
                .told_to_wait(1, RateLimited, 50),
            "0 in 5s",
        ),
        (
            keys()
                .told_to_wait(0, RateLimited, 50)
                .told_to_wait(1, RateLimited, 5),
            "1 in 5s",
        ),
        (keys().failed(0, Quota).failed(1, RateLimited), "1 in 1s"),
        (keys().failed(0, Quota).failed(1, Auth), "2"),
        (keys().failed(0, Auth).failed(1, Auth), "fail"),
        (keys().failed(0, Server), "2"),
        (
            Case::new(&[Peer, Model]).open(1).failed(0, RateLimited),
            "1",
        ),
        (
            Case::new(&[Peer, Model])
                .failed(1, Server)
                .failed(0, RateLimited),
            "new round",
        ),
        (
            Case::new(&[Peer, Model])
                .failed(0, Server)
                .failed(1, Server),
            "2",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(case.next(), expected, "row {row}");
    }
}

#[test]
fn a_route_in_doubt_gets_one_try_unless_it_is_the_only_one_left() {
    let two = || Case::new(&[Another::Model]);
    let again = || {
        two()
            .failed(0, Server)
            .failed(1, Server)
            .status(0, Status::Due)
    };
    let probe = two().with(0, |route| route.circuit = CircuitState::HalfOpen);
    for (case, expected) in [
        (probe, Patience::Once),
        (again(), Patience::Once),
        (again().status(1, Status::PassedOver), Patience::Unlimited),
    ] {
        assert_eq!(case.patience(0, Server), expected);
    }
}

#[test]
fn which_cut_moves_the_rest_of_an_answer() {
    use Another::{Model, Origin, Peer};
    for (others, kind, expected) in [
        (&[][..], Transport, None),
        (&[Model], Transport, Some(3)),
        (&[Origin], Transport, Some(2)),
        (&[Peer], Transport, Some(1)),
        (&[Model], Stalled, Some(1)),
        (&[Model], RateLimited, None),
    ] {
        let case = Case::new(others);
        let first = (1..9).find(|cuts| leaves_after_cut(&case.situation(), 0, kind, *cuts));
        assert_eq!(first, expected, "{others:?} on {kind}");
    }
}

#[test]
fn which_member_of_a_pool_takes_a_call() {
    let (prompt, response) = (Some(Holds::Prompt), Some(Holds::Response));
    for (loads, expected) in [
        ([(3, 1, None), (2, 9, None)], "1"),
        ([(2, 9, None), (2, 1, None)], "1"),
        ([(0, 1, None), (2, 9, prompt)], "1"),
        ([(0, 1, None), (3, 9, prompt)], "0"),
        ([(40, 1, None), (50, 9, prompt)], "1"),
        ([(40, 1, None), (51, 9, prompt)], "0"),
        ([(0, 1, None), (99, 9, response)], "1"),
    ] {
        let mut case = Case::new(&[Another::Peer]);
        for (member, (open_calls, seconds, holds)) in case.candidates.iter_mut().zip(loads) {
            let duration = seconds * SECOND;
            member.load = Load {
                open_calls,
                duration,
                holds,
            };
        }
        assert_eq!(case.next(), expected, "{loads:?}");
    }
}
