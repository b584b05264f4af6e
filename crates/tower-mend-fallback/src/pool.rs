//! Spreading calls over the members of a pool.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::call::lock;
use tower_mend_core::request::{Outgoing, Sender};
use tower_mend_core::table::Table;
use tower_mend_wire::{json, stored};

use crate::chain::Chain;

/// How busy a member is, as one call sees it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(crate) open_calls: usize,
    /// A moving average of how long its answers take; zero until it has given one.
    pub(crate) duration: Duration,
    pub(crate) holds: Option<Holds>,
}

/// What a member has of the call's conversation, from its last turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holds {
    /// The prompt, in its cache.
    Prompt,
    /// The stored response that the request names, or whose items it does.
    Response,
}

impl Load {
    /// Orders the members of a pool, best first. The least busy of them has `fewest` open calls.
    pub(crate) fn preference(&self, fewest: usize) -> impl Ord + use<> {
        let is_clearly_busier = self.open_calls > fewest + (fewest / 4).max(2);
        let keeps_conversation = match self.holds {
            Some(Holds::Response) => true,
            Some(Holds::Prompt) => !is_clearly_busier,
            None => false,
        };
        (!keeps_conversation, self.open_calls, self.duration)
    }
}

/// A member's moving average. Each of its open calls holds a clone, which is how they are counted.
type Latency = Arc<Mutex<Duration>>;

/// What all calls know of the members of all pools. Members are known by their digests.
#[derive(Default)]
pub(crate) struct Pools {
    meters: Table<u64, Latency>,
    /// The server that answered each conversation last.
    conversations: Table<u64, u64>,
}

/// A digest of the conversation that a request belongs to.
#[derive(Clone, Copy)]
pub(crate) struct ConversationId {
    digest: u64,
    /// `None` in the first turn, when no member has anything of it.
    needs: Option<Holds>,
}

impl ConversationId {
    /// Whether the request names something that only one member may hold.
    pub(crate) fn names_response(self) -> bool {
        self.needs == Some(Holds::Response)
    }
}

/// Counts as one of a member's open calls until it is dropped.
pub(crate) struct LoadGuard {
    meter: Latency,
    since: Instant,
}

impl Pools {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            meters: Table::new(capacity),
            conversations: Table::new(capacity),
        }
    }

    /// A conversation is known by the response that it goes on from, or else by its opening: the
    /// turns before the model's first.
    pub(crate) fn conversation(&self, request: &Outgoing) -> Option<ConversationId> {
        if let Some(id) = stored::addressed(request.head()) {
            return Some(self.stored_response(id));
        }
        let format = request.dialect()?.format();
        let previous = format.previous_response_field();
        if let Some(id) = previous.and_then(|field| request.string(field)) {
            return Some(self.stored_response(&id));
        }
        let is_users = |turn: &&str| json::get(turn, "role") == Some("\"user\"");
        let turns = json::elements(request.field(format.conversation_field())?);
        let mut turns = turns.into_iter().peekable();
        let mut opening = Vec::from_iter(std::iter::from_fn(|| turns.next_if(|t| !is_users(t))));
        opening.extend(std::iter::from_fn(|| turns.next_if(is_users)));
        let caller = Sender::of(request.head()).caller;
        Some(ConversationId {
            digest: self.conversations.digest((caller, opening)),
            needs: turns.peek().map(|_| {
                match previous.is_some() && request.mentions("item_reference") {
                    true => Holds::Response,
                    false => Holds::Prompt,
                }
            }),
        })
    }

    pub(crate) fn stored_response(&self, id: &str) -> ConversationId {
        ConversationId {
            digest: self.conversations.digest(id),
            needs: Some(Holds::Response),
        }
    }

    /// Whether it is known which member gave the response with this `id`.
    pub(crate) fn knows(&self, id: &str) -> bool {
        self.last_server(self.stored_response(id)).is_some()
    }

    fn last_server(&self, conversation: ConversationId) -> Option<u64> {
        (self.conversations).consult(|all| all.get(&conversation.digest).copied())
    }

    pub(crate) fn load(&self, chain: &Chain, member: usize, turn: Option<ConversationId>) -> Load {
        let server = self.conversations.digest(chain.server_identity(member));
        let held = turn.filter(|turn| self.last_server(*turn) == Some(server));
        let member = self.meters.digest(chain.identity(member));
        let measured = self.meters.consult(|meters| {
            let meter = meters.get(&member)?;
            Some((Arc::strong_count(meter) - 1, *lock(meter)))
        });
        let (open_calls, duration) = measured.unwrap_or_default();
        Load {
            open_calls,
            duration,
            holds: held.and_then(|turn| turn.needs),
        }
    }

    pub(crate) fn open(&self, chain: &Chain, member: usize) -> LoadGuard {
        let member = self.meters.digest(chain.identity(member));
        let meter = self.meters.change(|meters| {
            let meter = meters.remove(&member).unwrap_or_default();
            meters.insert(member, meter.clone());
            meter
        });
        let since = Instant::now();
        LoadGuard { meter, since }
    }

    pub(crate) fn answered(&self, chain: &Chain, member: usize, conversation: ConversationId) {
        let server = self.conversations.digest(chain.server_identity(member));
        (self.conversations).change(|all| all.insert(conversation.digest, server));
    }
}

impl LoadGuard {
    /// The answer has ended whole.
    pub(crate) fn completed(&self) {
        let (mut average, took) = (lock(&self.meter), self.since.elapsed());
        *average = match *average {
            Duration::ZERO => took,
            earlier => (earlier * 3 + took) / 4,
        };
    }
}
