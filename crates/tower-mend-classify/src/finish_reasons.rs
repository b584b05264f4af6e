//! Which servers give finish reasons. From one that does, a stream without one has been cut.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::Finish;
use tower_mend_core::table::Table;
use tower_mend_wire::RawRequest;

/// Another server may have taken the address after this long.
const MEMORY: Duration = Duration::from_secs(3600);

/// When each endpoint and model last gave a finish reason.
pub(crate) type FinishReasons = Table<u64, Instant>;

/// One server's entry in [`FinishReasons`].
pub(crate) struct FinishHabit {
    table: Arc<FinishReasons>,
    server: u64,
}

impl FinishHabit {
    pub(crate) fn of(
        table: &Arc<FinishReasons>,
        request: &RawRequest,
        model: Option<&str>,
    ) -> Self {
        let uri = &request.head().uri;
        Self {
            server: table.digest((uri.authority().map(|host| host.as_str()), uri.path(), model)),
            table: table.clone(),
        }
    }

    /// Notes how a stream reached its terminator. Says whether that is how this server ends one.
    pub(crate) fn fits(&self, finish: Option<Finish>) -> bool {
        let Some(finish) = finish else {
            let last = self.table.consult(|seen| seen.get(&self.server).copied());
            return last.is_none_or(|last| last.elapsed() > MEMORY);
        };
        // A server may name a limit or a refusal, and still end a normal answer with no reason.
        if matches!(finish, Finish::Stop | Finish::ToolUse) {
            self.table
                .change(|seen| seen.insert(self.server, Instant::now()));
        }
        true
    }
}
