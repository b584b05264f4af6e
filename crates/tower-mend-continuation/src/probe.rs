//! Tests whether a server that names itself as one with prefill really supports it.
//!
//! A server that ignores a prefill starts a new answer, and nothing in that reply need show it.

use std::time::Duration;

use tokio::time::Instant;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::request::{Affinity, NextRoute, Outgoing};
use tower_mend_core::service::Reply;
use tower_mend_core::table::Table;
use tower_mend_wire::answer::TurnPart;
use tower_mend_wire::{FollowUp, Format, Prefill, endpoint, json};

const QUESTION: &str = "Repeat this sentence: The zoo has one very large hippopotamus.";
/// It stops inside a word, where no new turn would begin, and a long word is several tokens anyway.
const PREFILL: &str = "The zoo has one very large hipp";
const REST: &str = "opotamus";
const MOST_TOKENS: &str = "16";

/// After this a server is probed again, since it may have been restarted with other settings.
const VALID_FOR: Duration = Duration::from_secs(600);

/// What probes have shown, by route.
#[derive(Default)]
pub(crate) struct ProbeResults(Table<u64, (bool, Instant)>);

impl ProbeResults {
    /// Whether the next route of `request` prefills, if that is known.
    pub(crate) fn get(&self, request: &Outgoing) -> Option<bool> {
        let key = self.key(request);
        let (prefills, when) = self.0.consult(|results| results.get(&key).copied())?;
        (when.elapsed() < VALID_FOR).then_some(prefills)
    }

    pub(crate) fn insert(&self, request: &Outgoing, prefills: bool) {
        let key = self.key(request);
        self.0
            .change(|results| results.insert(key, (prefills, Instant::now())));
    }

    fn key(&self, request: &Outgoing) -> u64 {
        let (uri, route) = (&request.head().uri, NextRoute::of(&request.call).index);
        let last = request.call.handle().report().attempts.pop();
        let served = last.map(|attempt| (attempt.host, attempt.model));
        let asked = (uri.authority(), uri.path(), endpoint::model(request));
        self.0.digest((asked, route, served))
    }
}

/// Turns the caller's `request` into the probe, which has nothing of its conversation.
pub(crate) fn write(request: &mut Outgoing, format: &dyn Format, style: Prefill) -> Option<()> {
    request.directives.affinity = Affinity::Request;
    let mut body = String::from(r#"{"stream":true,"temperature":0}"#);
    let model = request.field("model").map(|model| ("model", model));
    let limit = (*format.output_limit_paths().first()?, MOST_TOKENS);
    let conversation = (format.conversation_field(), "[]");
    for (path, value) in [limit, conversation].into_iter().chain(model) {
        body = json::set(&body, path, value);
    }
    let body = format.extend(&body, &[], FollowUp::User(QUESTION))?;
    let turn = [TurnPart::text(PREFILL)];
    request.rewrite(|_| format.extend(&body, &turn, FollowUp::Prefill(style)))
}

/// Whether the reply to the probe went on from its prefill.
pub(crate) async fn read(reply: Reply) -> Result<bool, Failure> {
    let answer = match reply {
        Ok(response) => response.into_body().answer().await,
        Err(failure) => Err(failure),
    };
    match answer {
        Ok(answer) => Ok(answer.text().starts_with(REST)),
        Err(failure) if failure.kind() == FailureKind::InvalidRequest => Ok(false),
        Err(failure) => Err(failure),
    }
}
