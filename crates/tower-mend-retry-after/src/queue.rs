//! The order of the calls that wait for one key.
//!
//! Higher priority goes first. Within a priority the tenants take turns, and within a tenant the
//! sizes of call do. Calls that agree in all three are a flow, and leave in the order they came.
//! Turns are weighted fair queueing: each side gets an equal share of the limit, so many small
//! calls pass for each large one. Every change takes O(log n).

use std::collections::{BTreeMap, BTreeSet};

use tower_mend_core::api::Priority;

/// The calls of one priority, tenant and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Flow {
    pub(crate) priority: Priority,
    /// A hash of the tenant's name.
    pub(crate) tenant: u64,
    /// The binary logarithm of the call's tokens.
    pub(crate) size: u32,
}

/// A waiting call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueuedCall {
    /// Tickets are numbered in the order of arrival.
    pub(crate) ticket: u64,
    /// How much of a turn it takes.
    pub(crate) weight: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Joins,
    Leaves,
    IsServed,
}

#[derive(Default)]
pub(crate) struct Queue {
    /// From low to high.
    priorities: [Turns<Turns<Line>>; 3],
}

impl Queue {
    pub(crate) fn change(&mut self, flow: Flow, entry: QueuedCall, change: Change) {
        let path = [flow.tenant, flow.size.into()];
        self.priorities[flow.priority as usize].change(&path, entry, change);
    }

    /// The first call of each flow, beginning with the one whose turn it is.
    pub(crate) fn fronts(&self) -> impl Iterator<Item = QueuedCall> {
        self.priorities.iter().rev().flat_map(Order::fronts)
    }

    /// How many turns pass until the last call of `flow` has gone, if every tenant takes its own.
    pub(crate) fn turns(&self, flow: Flow) -> usize {
        let tenants = &self.priorities[flow.priority as usize].members;
        let tenant = tenants.get(&flow.tenant);
        let line = tenant.and_then(|tenant| tenant.calls.members.get(&flow.size.into()));
        line.map_or(0, |line| line.calls.0.len() * tenants.len())
    }
}

/// Waiting calls in some order.
trait Order: Default {
    /// `path` names the call's member in this order, and in each one inside it.
    fn change(&mut self, path: &[u64], entry: QueuedCall, change: Change);
    fn fronts(&self) -> impl Iterator<Item = QueuedCall>;
}

/// First come, first served: the weight of each ticket.
#[derive(Default)]
struct Line(BTreeMap<u64, u64>);

impl Order for Line {
    fn change(&mut self, _: &[u64], entry: QueuedCall, change: Change) {
        match change {
            Change::Joins => self.0.insert(entry.ticket, entry.weight),
            Change::Leaves | Change::IsServed => self.0.remove(&entry.ticket),
        };
    }

    fn fronts(&self) -> impl Iterator<Item = QueuedCall> {
        let first = self.0.iter().take(1);
        first.map(|(&ticket, &weight)| QueuedCall { ticket, weight })
    }
}

/// Members that take turns. The next is the one whose first call would finish soonest if all were
/// served at once, at equal rates.
#[derive(Default)]
struct Turns<T> {
    members: BTreeMap<u64, Participant<T>>,
    /// Each member's rank and id.
    order: BTreeSet<(Rank, u64)>,
    /// The weight that each member would have been served by now.
    clock: u128,
}

/// When a member's first call would finish, and that call's ticket to break ties.
type Rank = (u128, u64);

struct Participant<T> {
    calls: T,
    /// The clock at which its first call would start.
    start: u128,
}

impl<T: Order> Participant<T> {
    fn rank(&self) -> Option<Rank> {
        let first = self.calls.fronts().next()?;
        Some((self.start + u128::from(first.weight), first.ticket))
    }
}

impl<T: Order> Order for Turns<T> {
    fn change(&mut self, path: &[u64], entry: QueuedCall, change: Change) {
        let Some((&id, path)) = path.split_first() else {
            return;
        };
        let sharers = self.members.len().max(1) as u128;
        let member = self.members.entry(id).or_insert_with(|| Participant {
            calls: T::default(),
            start: self.clock,
        });
        if let Some(rank) = member.rank() {
            self.order.remove(&(rank, id));
        }
        member.calls.change(path, entry, change);
        if change == Change::IsServed {
            let weight = u128::from(entry.weight);
            self.clock = (self.clock + weight / sharers).max(member.start);
            member.start = (member.start + weight).max(self.clock);
        }
        match member.rank() {
            Some(rank) => _ = self.order.insert((rank, id)),
            None => _ = self.members.remove(&id),
        }
    }

    fn fronts(&self) -> impl Iterator<Item = QueuedCall> {
        let members = self.order.iter().filter_map(|(_, id)| self.members.get(id));
        members.flat_map(|member| member.calls.fronts())
    }
}
