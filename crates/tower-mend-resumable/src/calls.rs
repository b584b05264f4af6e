//! Finding, starting and stopping calls by name.
//!
//! A running call is in the [`RunningCalls`], and a finished one is a record in the store's memory.
//! With a shared store, either is also a log there.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use tower_mend_core::api::{Failure, Store};
use tower_mend_core::call::lock;
use tower_mend_core::service::Reply;
use tower_mend_core::store::StoreKey;
use tracing::Instrument;

use crate::call::{HandOver, Interruption, NamedCall, Subscription};
use crate::fingerprint::Fingerprint;
use crate::journal::{JournalWriter, Segment};
use crate::log::{LEASE, Log};
use crate::name::{Owner, ReadFrom};
use crate::pump::Resend;
use crate::reader::{Attach, Reader};
use crate::task::{Duty, Task};
use crate::{failures, journal};

/// How often a reader looks its call up again, when another replica has got in first.
const LOOKUPS: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) store: Store,
    pub(crate) unread_for: Duration,
    pub(crate) keep_for: Duration,
    pub(crate) call_bytes: usize,
}

/// The calls that have a task on this replica. Each holds a reservation, which bounds their number.
#[derive(Default)]
pub(crate) struct RunningCalls {
    running: Mutex<Running>,
    emptied: Notify,
}

#[derive(Default)]
struct Running {
    calls: HashMap<StoreKey, NamedCall>,
    hand_over: Option<HandOver>,
}

impl RunningCalls {
    /// Removes `call`, unless a newer one has its name. `keep` runs under the same lock, so that
    /// there is no moment at which the call is in neither place.
    pub(crate) fn retire(&self, key: &StoreKey, call: &NamedCall, keep: impl FnOnce()) {
        let calls = &mut lock(&self.running).calls;
        if calls.get(key).is_some_and(|running| running.is(call)) {
            keep();
            calls.remove(key);
        }
        if calls.is_empty() {
            self.emptied.notify_waiters();
        }
    }

    pub(crate) async fn hand_over(&self, calls: HandOver) {
        loop {
            let emptied = self.emptied.notified();
            {
                let mut running = lock(&self.running);
                let calls = running.hand_over.max(Some(calls));
                running.hand_over = calls;
                if running.calls.is_empty() {
                    return;
                }
                for call in running.calls.values() {
                    call.tell_task(|state| state.hand_over = calls);
                }
            }
            emptied.await;
        }
    }
}

#[derive(Clone)]
pub(crate) struct Calls {
    pub(crate) settings: Arc<Settings>,
    pub(crate) table: Arc<RunningCalls>,
}

impl Calls {
    /// Answers a reader from the call under `key`. A `request` starts the call if need be.
    pub(crate) async fn attach(
        &self,
        owner: Owner,
        key: StoreKey,
        request: Option<(Fingerprint, Resend)>,
        position: ReadFrom,
    ) -> Reply {
        let is_shared = self.settings.store.is_shared();
        let attach = Attach {
            request,
            position,
            lag: if is_shared { LEASE } else { Duration::ZERO },
        };
        // A reader who has had a part of one answer must never get the rest of another.
        let may_start = attach.request.is_some() && attach.position.after.is_none();
        for _ in 0..LOOKUPS {
            let found = self.find(owner, key, may_start).await?;
            let subscription = match (found, attach.request.as_ref().filter(|_| may_start)) {
                (Some(found), Some(request)) if found.call.may_retry_as(request.0) => {
                    self.start(owner, key, request)?
                }
                (Some(subscription), _) => subscription,
                (None, Some(request)) => self.start(owner, key, request)?,
                (None, None) => return Err(failures::no_such_call()),
            };
            match Reader::respond(subscription, &attach).await {
                Ok(response) => return Ok(response),
                Err(Interruption::Failed(failure)) => return Err(failure),
                Err(Interruption::Superseded) => {}
            }
        }
        Err(failures::store_down())
    }

    /// Ends the call under `key`, wherever it runs.
    pub(crate) async fn stop(&self, key: StoreKey) -> Result<(), Failure> {
        let local = self.local(&lock(&self.table.running), key);
        let mut has_ended = false;
        if let Some(mut subscription) = local {
            subscription.call.tell_task(|state| state.must_stop = true);
            let only_follows = subscription.call.lock().only_follows();
            let end = async {
                while let Ok(segment) = poll_fn(|cx| subscription.poll_segment(cx)).await {
                    if journal::ending(&[segment]).is_some() {
                        return true;
                    }
                }
                false
            };
            has_ended = !only_follows && timeout(LEASE, end).await == Ok(true);
        }
        // Even a call that has ended here may have been taken over, or tried again elsewhere.
        let is_known = match Log::new(key, &self.settings) {
            Some(mut log) => log.stop().await,
            None => Ok(false),
        };
        match is_known {
            Ok(false) if !has_ended => Err(failures::no_such_call()),
            Err(_) if !has_ended => Err(failures::store_down()),
            _ => Ok(()),
        }
    }

    /// A store that is down is no failure for a reader who `may_start` the call instead.
    async fn find(
        &self,
        owner: Owner,
        key: StoreKey,
        may_start: bool,
    ) -> Result<Option<Subscription>, Failure> {
        let local = self.local(&lock(&self.table.running), key);
        // A call that may be tried again may have been, on another replica.
        let is_final = local.as_ref().is_some_and(|it| !it.call.lock().may_retry());
        let Some(mut log) = Log::new(key, &self.settings).filter(|_| !is_final) else {
            return Ok(local);
        };
        let segments = match log.read_all().await {
            Ok(Some(segments)) => segments,
            Err(_) if local.is_none() && !may_start => return Err(failures::store_down()),
            _ => return Ok(local),
        };
        let (call, has_ended) = (self.new_call(owner), journal::ending(&segments).is_some());
        {
            let mut state = call.lock();
            let bytes = segments.iter().map(Segment::len).sum();
            state.charge(bytes, &self.settings)?;
            (state.is_copy, log.stored) = (true, segments.len());
            segments.into_iter().for_each(|segment| state.push(segment));
        }
        Ok(Some(match has_ended {
            true => call.subscribe(),
            false => self.spawn(key, call, Duty::Follow(log)),
        }))
    }

    fn new_call(&self, owner: Owner) -> NamedCall {
        NamedCall::new(self.settings.store.owned_by(owner.0).reservation())
    }

    /// The call as this replica has it, running or finished.
    fn local(&self, running: &Running, key: StoreKey) -> Option<Subscription> {
        if let Some(call) = running.calls.get(&key) {
            let is_interrupted = call.lock().is_interrupted();
            return (!is_interrupted).then(|| call.subscribe());
        }
        let call = NamedCall::default();
        call.lock()
            .push(Segment::Entries(self.settings.store.get_local(&key)?));
        Some(call.subscribe())
    }

    fn start(
        &self,
        owner: Owner,
        key: StoreKey,
        (fingerprint, upstream): &(Fingerprint, Resend),
    ) -> Result<Subscription, Failure> {
        let (call, log) = (self.new_call(owner), Log::new(key, &self.settings));
        let mut journal = JournalWriter::new(0, 0);
        journal.start(fingerprint);
        {
            let mut state = call.lock();
            state.charge(upstream.request.body().len(), &self.settings)?;
            state.stores_first = log.is_some();
            state.append(&mut journal);
        }
        Ok(self.spawn(key, call, Duty::Start(upstream.clone(), log)))
    }

    /// Gives `call` a task, unless another reader's call got the name first.
    fn spawn(&self, key: StoreKey, call: NamedCall, role: Duty) -> Subscription {
        let mut running = lock(&self.table.running);
        let first = self.local(&running, key);
        if let Some(first) = first.filter(|first| !first.call.lock().may_retry()) {
            return first;
        }
        call.lock().hand_over = running.hand_over;
        self.settings.store.delete_local(&key);
        running.calls.insert(key, call.clone());
        drop(running);
        let subscription = call.subscribe();
        let calls = self.clone();
        tokio::spawn(Task { key, call, calls }.run(role).in_current_span());
        subscription
    }
}
