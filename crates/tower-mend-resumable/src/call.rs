//! What a call's task and its readers share.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use slab::Slab;
use tower_mend_core::api::{Call, Failure};
use tower_mend_core::call::lock;
use tower_mend_core::store::Reservation;

use crate::calls::Settings;
use crate::fingerprint::Fingerprint;
use crate::journal::{JournalWriter, Segment};
use crate::pump::Resend;
use crate::{failures, journal};

/// Memory is reserved in steps of this size. The first covers the call's task and buffers.
const RESERVATION_STEP: usize = 16 * 1024;

#[derive(Clone, Default)]
pub(crate) struct NamedCall(Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct State {
    /// The journal.
    pub(crate) segments: Vec<Segment>,
    /// How many of the segments readers may have.
    visible: usize,
    /// How many of them the furthest reader has had.
    given: usize,
    /// Whether a new segment is hidden until the shared store has it.
    pub(crate) stores_first: bool,
    /// Whether the journal was read from the shared store.
    pub(crate) is_copy: bool,
    /// What the call holds, its request included.
    bytes: usize,
    /// `None` once the call is a record in the store.
    pub(crate) reservation: Option<Reservation>,
    readers: Slab<Option<Waker>>,
    /// Whether a reader, here or on another replica, has been seen since the task last looked.
    pub(crate) was_read: bool,
    /// The failure that the journal ends with, with the parts that are not stored.
    pub(crate) failure: Option<Failure>,
    /// Why the journal will get no end on this replica.
    interruption: Option<Interruption>,
    /// A reader's request, with which the call can be taken over.
    pub(crate) upstream: Option<Resend>,
    /// The handle of the request that this replica sent.
    pub(crate) handle: Option<Call>,
    pub(crate) must_stop: bool,
    /// Set once this replica is stopping.
    pub(crate) hand_over: Option<HandOver>,
    task: Option<Waker>,
}

/// Which calls a stopping replica leaves to the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HandOver {
    /// Those that lose nothing by it.
    Safe,
    All,
}

#[derive(Clone)]
pub(crate) enum Interruption {
    /// Nothing was read from this copy of the call, so look the name up again.
    Superseded,
    Failed(Failure),
}

impl NamedCall {
    pub(crate) fn new(reservation: Reservation) -> Self {
        let call = Self::default();
        call.lock().reservation = Some(reservation);
        call
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// See [`journal::may_retry`].
    pub(crate) fn may_retry_as(&self, request: Fingerprint) -> bool {
        let state = self.lock();
        journal::may_retry(&state.segments[..state.visible], request)
    }

    /// Changes what the call's task must do, and wakes it.
    pub(crate) fn tell_task(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        state.task.take().into_iter().for_each(Waker::wake);
    }

    pub(crate) fn subscribe(&self) -> Subscription {
        Subscription {
            slot: self.lock().readers.insert(None),
            call: self.clone(),
            next: 0,
        }
    }
}

impl State {
    /// Counts `bytes` more against the call's limit and the store's.
    pub(crate) fn charge(&mut self, bytes: usize, settings: &Settings) -> Result<(), Failure> {
        let total = self.bytes + bytes;
        if total > settings.call_bytes {
            return Err(failures::call_too_large(settings.call_bytes));
        }
        let held = total + self.segments.capacity() * size_of::<Segment>();
        let needed = (held + 1).next_multiple_of(RESERVATION_STEP);
        let reservation = self.reservation.as_mut();
        if !reservation.is_some_and(|it| it.grow_to(needed)) {
            return Err(failures::store_full());
        }
        self.bytes = total;
        Ok(())
    }

    /// Adds a segment that was stored.
    pub(crate) fn push(&mut self, segment: Segment) {
        self.segments.push(segment);
        self.show_new();
    }

    /// Adds all that `journal` has written.
    #[inline]
    pub(crate) fn append(&mut self, journal: &mut JournalWriter) {
        journal.move_to(&mut self.segments);
        self.show_new();
    }

    #[inline]
    fn show_new(&mut self) {
        if !self.stores_first && self.visible < self.segments.len() {
            self.show(self.segments.len());
        }
    }

    /// Lets readers have the first `count` segments.
    #[inline]
    pub(crate) fn show(&mut self, count: usize) {
        self.visible = self.visible.max(count);
        self.wake_readers();
    }

    /// Goes on without waiting for the shared store.
    pub(crate) fn show_unstored(&mut self) {
        self.stores_first = false;
        self.show(self.segments.len());
    }

    /// Takes back all but the first `count` segments, unless a reader has had more.
    pub(crate) fn retract(&mut self, count: usize) -> bool {
        let is_unseen = self.given <= count;
        if is_unseen {
            self.visible = self.visible.min(count);
            self.segments.truncate(count);
            (self.failure, self.handle, self.stores_first) = (None, None, false);
        }
        is_unseen
    }

    /// The first interruption is the one that readers get, after the segments that they can see.
    pub(crate) fn interrupt(&mut self, interruption: Interruption) {
        self.interruption.get_or_insert(interruption);
        self.upstream = None;
        self.wake_readers();
    }

    pub(crate) fn has_readers(&self) -> bool {
        !self.readers.is_empty()
    }

    /// Whether the call came from the shared store, and has not been taken over.
    pub(crate) fn only_follows(&self) -> bool {
        self.is_copy && self.handle.is_none()
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.interruption.is_some()
    }

    /// Whether the call has failed in a way that lets the same request start it again.
    pub(crate) fn may_retry(&self) -> bool {
        journal::ending(&self.segments[..self.visible]).is_some_and(|ending| ending.may_retry)
    }

    /// Has [`NamedCall::tell_task`] wake the task that `cx` belongs to.
    #[inline]
    pub(crate) fn register_task(&mut self, cx: &Context<'_>) {
        if !matches!(&self.task, Some(task) if task.will_wake(cx.waker())) {
            self.task = Some(cx.waker().clone());
        }
    }

    #[inline]
    fn wake_readers(&mut self) {
        let wakers = self
            .readers
            .iter_mut()
            .filter_map(|(_, waker)| waker.take());
        wakers.for_each(Waker::wake);
    }
}

/// One reader's place in a journal. It holds nothing back from the task or from other readers.
pub(crate) struct Subscription {
    pub(crate) call: NamedCall,
    slot: usize,
    /// How many segments it has been given.
    pub(crate) next: usize,
}

impl Subscription {
    #[inline]
    pub(crate) fn poll_segment(&mut self, cx: &Context<'_>) -> Poll<Result<Segment, Interruption>> {
        let mut state = self.call.lock();
        if self.next < state.visible {
            self.next += 1;
            state.given = state.given.max(self.next);
            return Poll::Ready(Ok(state.segments[self.next - 1].clone()));
        }
        if let Some(interruption) = &state.interruption {
            return Poll::Ready(Err(interruption.clone()));
        }
        state.readers[self.slot] = Some(cx.waker().clone());
        Poll::Pending
    }

    /// The next segment, if it has come.
    pub(crate) fn peek(&self) -> Option<Segment> {
        let state = self.call.lock();
        state.segments[..state.visible].get(self.next).cloned()
    }

    pub(crate) fn segments(&self, range: Range<usize>) -> Vec<Segment> {
        self.call.lock().segments[range].to_vec()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.call.tell_task(|state| {
            state.readers.remove(self.slot);
            state.was_read = true;
        });
    }
}
