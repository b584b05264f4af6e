//! Callers stay apart. That no caller reads another's answer, and no model another's history,
//! follows from the checks of those, since each call has its own script and its own words.

use tower_mend::{Notice, WaitReason};

use super::{Case, Checked};
use crate::conversation::{PRIVATE, Tenant};
use crate::settings::{FOREIGN, FOREIGN_KEY, POOL};
use crate::wire::{is_at_home, key};

impl Case<'_> {
    pub(super) fn callers_stay_apart(&self) -> Checked {
        let (tenant, settings) = (self.question.conversation.tenant, self.settings);
        let is_let_in = self.seen.reading.strangers.contains(&true);
        ensure!(!is_let_in, "another tenant reached the call by its name");
        for request in self.requests {
            let keys = match &POOL[..settings.keys] {
                _ if request.uri().host() == Some(FOREIGN) => &[FOREIGN_KEY][..],
                _ if !is_at_home(request) => &[],
                [] => &[tenant.key],
                pool => pool,
            };
            let is_right = key(request).map_or(keys.is_empty(), |key| keys.contains(&key));
            let values = request.headers().values().map(|it| it.as_bytes());
            let secrets = values.filter(|it| String::from_utf8_lossy(it).contains("sk-"));
            ensure!(is_right && secrets.count() <= 1, "a key is misplaced");
            for name in request.headers().keys().map(|name| name.as_str()) {
                let is_name = ["idempotency-key", "last-event-id"].contains(&name);
                ensure!(
                    !is_name && !name.starts_with("tower-mend"),
                    "{name} went upstream"
                );
            }
        }
        let failure = self.seen.failure().map(|it| format!("{it} {it:?}"));
        let told = format!("{failure:?} {:?}", self.seen.report);
        let body = String::from_utf8_lossy(&self.seen.body);
        ensure!(
            [&*told, &body]
                .iter()
                .all(|it| !it.contains("sk-") && !it.contains(PRIVATE)),
            "a secret was told"
        );
        if self.has_its_key_to_itself() {
            let is_shared_wait = |notice: &Notice| {
                use WaitReason::{Queue, SharedPause};
                matches!(
                    notice,
                    Notice::Waiting {
                        reason: Queue | SharedPause,
                        ..
                    }
                )
            };
            let waits = self.seen.count(is_shared_wait);
            ensure!(waits == 0, "it waited for another key's limit");
        }
        Ok(())
    }

    /// Whether every route of the call has a key that nothing limits, and no one else uses.
    pub(super) fn has_its_key_to_itself(&self) -> bool {
        self.question.conversation.tenant == Tenant::UNLIMITED
            && self.settings.keys == 0
            && !self.settings.has_stated_limit
            && !self.seen.report.fell_back()
            && self
                .seen
                .count(|it| matches!(it, Notice::Switched { .. } | Notice::Hedged { .. }))
                == 0
    }
}
