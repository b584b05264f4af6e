//! Deletes the responses that a mended answer was made of.
//!
//! The caller knows that answer by the ids of its cut response. While the provider holds that, a
//! stack that has lost its own record would pass the ids on, and get an answer to the wrong history.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use http::request::Parts;
use tokio::time::Instant;
use tower_mend_core::api::{Call, Failure, FailureKind};
use tower_mend_core::call::CallState;
use tower_mend_core::request::Sender;
use tower_mend_core::service::Next;
use tower_mend_core::stored::{Addressed, StoredAttempt};
use tower_mend_core::table::Table;
use tower_mend_wire::{endpoint, stored};

/// The caller's stream waits for the deletions.
const DEADLINE: Duration = Duration::from_secs(2);
/// How many earlier deletions are sent with one call.
const AT_ONCE: usize = 24;
/// A deletion is given up when it has failed this often.
const TRIES: u8 = 5;
/// How many responses may await deletion, for each of as many credentials.
const MOST_OWED: usize = 1000;

/// The stack that deletions go down, and the call whose deadline they keep.
#[derive(Clone, Copy)]
pub(super) struct Via<'a> {
    pub(super) next: &'a Next,
    pub(super) call: &'a CallState,
}

/// The ids that are still to be deleted, each with its tries, by a digest of their credential,
/// tenant and server. No key is kept, so they wait for another request that has it. That request's
/// end waits for them, which must cost no other tenant anything.
pub(super) struct Withdrawals(Table<u64, Vec<(String, u8)>>);

impl Withdrawals {
    pub(super) fn new() -> Self {
        Self(Table::new(MOST_OWED))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Deletes `attempts` at their servers.
    pub(super) async fn withdraw<'a>(&'a self, attempts: &'a [Arc<StoredAttempt>], via: Via<'a>) {
        let send = |it: &'a Arc<StoredAttempt>| self.send(it.id.clone(), 0, &it.head, via);
        join_all(attempts.iter().map(send)).await;
    }

    /// Tries again what is owed at the server of `head`, which has just answered.
    pub(super) async fn catch_up(&self, head: &Parts, via: Via<'_>) {
        let due = self.change(head, via, |owed| {
            owed.split_off(owed.len().saturating_sub(AT_ONCE))
        });
        let send = |(id, tries)| self.send(id, tries, head, via);
        join_all(due.into_iter().map(send)).await;
    }

    async fn send(&self, id: String, tries: u8, head: &Parts, via: Via<'_>) {
        // It is owed until it is done, since the caller may leave meanwhile.
        self.change(head, via, |owed| owed.push((id.clone(), tries + 1)));
        let may_pass = |it: FailureKind| it.is_transient() || it == FailureKind::LimitExceeded;
        let deleted = delete(&id, head, via).await;
        if !deleted.is_err_and(|failure| may_pass(failure.kind())) {
            self.change(head, via, |owed| owed.retain(|(other, _)| *other != id));
        }
    }

    fn change<T>(
        &self,
        head: &Parts,
        via: Via<'_>,
        change: impl FnOnce(&mut Vec<(String, u8)>) -> T,
    ) -> T {
        let caller = (
            Sender::of(head).caller,
            endpoint::caller(head),
            via.call.tenant(),
        );
        let key = self.0.digest((caller, head.uri.authority()));
        self.0.change(|all| {
            let mut owed = all.remove(&key).unwrap_or_default();
            let result = change(&mut owed);
            owed.retain(|(_, tries)| *tries < TRIES);
            owed.truncate(MOST_OWED);
            if !owed.is_empty() {
                all.insert(key, owed);
            }
            result
        })
    }
}

/// A call of its own, so that it takes nothing from the allowance of an answer that is whole.
async fn delete(id: &str, created_by: &Parts, via: Via<'_>) -> Result<(), Failure> {
    let Some(mut head) = stored::deletion(created_by, id) else {
        return Ok(());
    };
    let left = via.call.deadline().map(|end| end - Instant::now());
    let time = left.map_or(DEADLINE, |left| left.min(DEADLINE));
    let call = Call::new().limits(move |limits| limits.requests(1).deadline(time));
    head.extensions.insert(call);
    head.extensions.insert(Addressed);
    let request = Request::from_parts(head, String::new());
    let mut body = via.next.enter(request).await?.into_body();
    while body.next_event().await.transpose()?.is_some() {}
    Ok(())
}
