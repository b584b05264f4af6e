//! Deletes the responses that a mended answer was made of.
//!
//! The caller knows that answer by the ids of its cut response. While the provider holds that, a
//! stack that has lost its own record would pass the ids on, and get an answer to the wrong history.

use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use tower_mend_core::api::{Call, Failure, FailureKind};
use tower_mend_core::request::{Outgoing, Sender};
use tower_mend_core::service::Next;
use tower_mend_core::table::Table;
use tower_mend_wire::stored;

/// The caller's closing event waits for the deletions.
const DEADLINE: Duration = Duration::from_secs(2);
/// How many deletions are sent with one call.
const AT_ONCE: usize = 24;
/// A deletion is given up when it has failed after this many answers of its provider.
const TRIES: u8 = 5;
/// How many responses may await deletion for one credential.
const MOST_OWED: usize = 10_000;

/// The responses that are still to be deleted, by their credential and server, each with its tries.
#[derive(Default)]
pub(super) struct Withdrawals(Table<u64, Vec<(String, u8)>>);

impl Withdrawals {
    /// Whether any are owed at the server of `request`, with its credentials.
    pub(super) fn are_owed(&self, request: &Outgoing) -> bool {
        let owed = self.0.consult(|all| all.peek(&self.key(request)).map(drop));
        owed.is_some()
    }

    fn key(&self, request: &Outgoing) -> u64 {
        let Sender { caller, server } = Sender::of(request.head());
        self.0.digest((caller, server))
    }

    /// Deletes the responses with these `ids`, at the server of `request` and with its credentials.
    /// If that server `is_up`, deletions that failed earlier are tried again too.
    pub(super) async fn send(&self, ids: &[String], is_up: bool, request: &Outgoing, next: &Next) {
        let key = self.key(request);
        let mut due = Vec::from_iter(ids.iter().map(|id| (id.clone(), 0)));
        if is_up {
            self.change(key, |owed| {
                due.extend(owed.drain(owed.len().saturating_sub(AT_ONCE)..));
            });
        }
        // If the caller leaves meanwhile, they are all still owed.
        let mut sent = InFlight {
            table: self,
            key,
            due,
        };
        let replies = join_all(sent.due.iter().map(|(id, _)| delete(id, request, next))).await;
        let mut failures = replies.into_iter().map(Result::err);
        sent.due.retain_mut(|(_, tries)| {
            *tries += u8::from(is_up);
            let kind = failures.next().flatten().map(|failure| failure.kind());
            let may_pass = |it: FailureKind| it.is_transient() || it == FailureKind::LimitExceeded;
            kind.is_some_and(may_pass) && *tries < TRIES
        });
    }

    fn change(&self, key: u64, change: impl FnOnce(&mut Vec<(String, u8)>)) {
        self.0.change(|all| {
            let mut owed = all.remove(&key).unwrap_or_default();
            change(&mut owed);
            owed.truncate(MOST_OWED);
            if !owed.is_empty() {
                all.insert(key, owed);
            }
        });
    }
}

/// Deletions that are under way. Those that are left in it when it is dropped go back in the table.
struct InFlight<'a> {
    table: &'a Withdrawals,
    key: u64,
    due: Vec<(String, u8)>,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.table
            .change(self.key, |owed| owed.append(&mut self.due));
    }
}

/// A call of its own, so that it takes nothing from the allowance of an answer that is whole.
async fn delete(id: &str, request: &Outgoing, next: &Next) -> Result<(), Failure> {
    let Some(mut head) = stored::deletion(request, id) else {
        return Ok(());
    };
    let call = Call::new().limits(|limits| limits.requests(1).deadline(DEADLINE));
    head.extensions.insert(call);
    let mut response = next.enter(Request::from_parts(head, String::new())).await?;
    while response
        .body_mut()
        .next_event()
        .await
        .transpose()?
        .is_some()
    {}
    Ok(())
}
