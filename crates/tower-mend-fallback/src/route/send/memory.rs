//! What routes have refused, so that the next call does not pay for the refusal again.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::request::Sender;
use tower_mend_core::table::Table;
use tower_mend_wire::fit::{Adjustment, Adjustments};

use super::Fitting;

/// After this long, one call finds out again. The model behind a name may have changed.
const LIFETIME: Duration = Duration::from_secs(3600);

/// How many pairs of a route and a caller are remembered.
const CAPACITY: usize = 2048;

/// Each caller and tenant has its own entries. A refusal can quote the request, so one caller could otherwise
/// have the others' requests changed.
#[derive(Debug)]
pub(crate) struct Refusals(Table<u64, (Instant, Adjustments)>);

impl Default for Refusals {
    fn default() -> Self {
        Self(Table::new(CAPACITY))
    }
}

impl Refusals {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn recall(&self, fitting: &Fitting<'_>) -> Adjustments {
        let known = self.0.consult(|entries| {
            let now = Instant::now();
            // Reading does not reorder the entries, so the first is the first to expire.
            while entries.iter().next().is_some_and(|(_, it)| it.0 <= now) {
                entries.remove_lru();
            }
            Some(entries.peek(&self.key(fitting))?.1.clone())
        });
        known.unwrap_or_default()
    }

    /// Notes the adjustments after which the route answered.
    pub(super) fn remember(&self, fitting: &Fitting<'_>, learnt: Vec<Adjustment>) {
        if learnt.is_empty() {
            return;
        }
        let key = self.key(fitting);
        self.0.change(|entries| {
            let mut known = entries.remove(&key).map(|it| it.1).unwrap_or_default();
            learnt.into_iter().for_each(|it| _ = known.add(it));
            entries.insert(key, (Instant::now() + LIFETIME, known));
        });
    }

    fn key(&self, fitting: &Fitting<'_>) -> u64 {
        let head = fitting.original.head();
        let route = (fitting.route.identity(), &fitting.model, fitting.dialect);
        let tenant = fitting.original.call.tenant();
        let caller = (Sender::of(head).caller, tenant, head.uri.authority());
        self.0.digest((route, caller, fitting.is_written_for_route))
    }
}
