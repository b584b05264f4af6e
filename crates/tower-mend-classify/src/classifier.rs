//! The last word on an attempt's failure: what the request, the stream and the user make of it.

use std::error::Error;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::call::{Attempt, AttemptGuard, CallState, Purpose};
use tower_mend_core::failure::{discreetly, io_cause, is_local};
use tower_mend_core::request::Outgoing;
use tower_mend_core::stored::StoredAttempt;
use tower_mend_wire::errors::ErrorFields;
use tower_mend_wire::event::Marks;
use tower_mend_wire::read::ResponseInfo;
use tower_mend_wire::stored::is_stored;
use tower_mend_wire::{Dialect, RequestFeatures};

use crate::ClassifyLayer;
use crate::secrets::Secrets;

type UserRule<T> = Arc<dyn Fn(&Failure) -> Option<T> + Send + Sync>;

/// The user's own rules.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    pub(crate) kind: Option<UserRule<FailureKind>>,
    pub(crate) delay: Option<UserRule<Duration>>,
}

/// Follows one attempt, so as to classify its failure and record it.
pub(crate) struct Classifier {
    pub(crate) attempt: AttemptGuard,
    pub(crate) secrets: Secrets,
    rules: Option<Arc<Rules>>,
    dialect: Option<Dialect>,
    /// Kept until there is content, and looked into only if something goes wrong.
    request: Option<Outgoing>,
    /// That of a request whose response the provider may store.
    stored_head: Option<Arc<Parts>>,
    /// Generating twice only costs tokens; an unknown `POST` could do anything twice.
    harmless_twice: bool,
    /// Whether any event has come that is not a keep-alive.
    has_begun: bool,
    seen: Marks,
}

impl Classifier {
    pub(crate) fn new(
        attempt: AttemptGuard,
        layer: &ClassifyLayer,
        dialect: Option<Dialect>,
        request: &Outgoing,
    ) -> Self {
        let harmless_twice = dialect.is_some() || request.head().method.is_idempotent();
        if let Some(liveness) = attempt.liveness().filter(|_| !harmless_twice) {
            liveness.forbid_resending();
        }
        Self {
            attempt,
            secrets: Secrets::of(request),
            rules: layer.rules.clone(),
            dialect,
            request: dialect.map(|_| request.clone()),
            stored_head: is_stored(request, dialect).then(|| request.shared_head()),
            harmless_twice,
            has_begun: false,
            seen: Marks::empty(),
        }
    }

    pub(crate) fn call(&self) -> &CallState {
        self.attempt.call()
    }

    /// Takes what the response has said of itself, once it is over.
    pub(crate) fn served(&mut self, info: ResponseInfo) {
        if let Some((head, id)) = self
            .stored_head
            .take()
            .and_then(|it| Some((it, info.id.clone()?)))
        {
            self.call().keep_local(Arc::new(StoredAttempt { id, head }));
        }
        self.attempt.served = info;
    }

    #[inline]
    pub(crate) fn saw(&mut self, marks: Marks) {
        self.seen |= marks;
        self.has_begun |= !marks.contains(Marks::KEEP_ALIVE);
        if marks.contains(Marks::CONTENT) {
            self.attempt.saw_content();
            self.request = None;
        }
    }

    /// Fails an answer that ended with these `marks` if it is empty, and should not be.
    pub(crate) fn check_not_empty(&self, marks: Marks) -> Result<(), Failure> {
        let may_be_empty = || {
            let features = self.features();
            let purpose = self.request.as_ref().map(|sent| sent.directives.purpose);
            purpose == Some(Purpose::Continuation) || features.prefilled || features.prewarms
        };
        if !marks.contains(Marks::EMPTY) || may_be_empty() {
            return Ok(());
        }
        let summary = "the answer is empty, and counts no output tokens";
        Err(Failure::new(FailureKind::Truncated, summary))
    }

    pub(crate) fn failed(&mut self, mut failure: Failure) -> Failure {
        self.secrets.mask_error(failure.details_mut());
        if self.seen.contains(Marks::REFUSING) && failure.kind().is_transient() {
            let summary = "the stream broke while the model was refusing";
            failure = Failure::new(FailureKind::Refused, summary).with_source(failure);
        }
        failure.details_mut().dialect = self.dialect;
        cap(&mut failure, self.call().limits().error_bytes);
        if let Some(rules) = &self.rules {
            rules.apply(&mut failure);
        }
        let safe = (was_not_processed(&failure) || self.is_harmless_twice())
            && !self.seen.contains(Marks::SIDE_EFFECTS);
        failure.details_mut().resendable &= safe;
        self.attempt.failed(&failure);
        failure
    }

    /// Once events come, they show which tools have run. A stored conversation moves on unseen,
    /// and so does a background generation.
    fn is_harmless_twice(&self) -> bool {
        let features = self.features();
        let is_in_doubt = features.kept_by_provider || (features.side_effects && !self.has_begun);
        self.harmless_twice && !is_in_doubt && !self.seen.contains(Marks::RESUMABLE)
    }

    fn features(&self) -> RequestFeatures {
        let known = self.dialect.zip(self.request.as_ref());
        let features = known.map(|(dialect, request)| dialect.format().features(request));
        features.unwrap_or_default()
    }
}

impl Rules {
    fn apply(&self, failure: &mut Failure) {
        if let Some(kind) = self.kind.as_ref().and_then(|decide| decide(failure)) {
            let details = failure.details_mut();
            (details.kind, details.retryable) = (kind, kind.is_transient());
        }
        if let Some(delay) = self.delay.as_ref().and_then(|decide| decide(failure)) {
            failure.details_mut().hint = Some(delay);
        }
    }
}

/// Explains a failure that came in place of a response.
pub(crate) fn unsent(mut failure: Failure, absolute_url: bool, call: &CallState) -> Failure {
    if failure.kind() != FailureKind::Transport {
        return failure;
    }
    let cause = failure.source().and_then(io_cause);
    if let Some(cause) = cause.filter(|cause| cause.kind() == ErrorKind::InvalidInput) {
        let summary = format!(
            "the client could not send the request ({})",
            discreetly(cause)
        );
        let details = failure.details_mut();
        (details.kind, details.summary) = (FailureKind::InvalidRequest, summary.into());
        return failure.permanent();
    }
    // A URL that has given a response is not in doubt. This attempt is the report's last.
    let attempts = call.handle().report().attempts;
    let host = attempts.last().map(|attempt| &attempt.host);
    let has_answered = |it: &Attempt| Some(&it.host) == host && it.status.is_some();
    let advice = match absolute_url {
        false => "; the request's URL has no scheme, such as `https://`",
        true if is_local(&failure) || attempts.iter().any(has_answered) => " before any response",
        true => " before any response; check the URL's scheme, host and port",
    };
    failure.details_mut().summary += advice;
    failure
}

fn was_not_processed(failure: &Failure) -> bool {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    let io_kind = failure.source().and_then(io_cause).map(|it| it.kind());
    let never_connected = matches!(
        io_kind,
        Some(ConnectionRefused | HostUnreachable | NetworkUnreachable)
    );
    // hyper's client says this of a name, a connection or a handshake that failed.
    let mut causes = std::iter::successors(failure.source(), |&cause| cause.source());
    let never_connected =
        never_connected || causes.any(|cause| cause.to_string() == "client error (Connect)");
    let was_turned_away = matches!(
        failure.kind(),
        FailureKind::RateLimited | FailureKind::Overloaded | FailureKind::Quota | FailureKind::Auth
    );
    let was_rejected = failure.kind() != FailureKind::Server
        && !failure.details().in_stream
        && failure.status().is_some_and(|it| it.is_client_error());
    never_connected || was_turned_away || was_rejected
}

/// An error event can be as large as any other.
fn cap(failure: &mut Failure, limit: usize) {
    let details: &mut ErrorFields = failure.details_mut();
    if details.body.len() > limit {
        details.body = Bytes::copy_from_slice(&details.body[..limit]);
        for text in details.message.iter_mut().chain(&mut details.code) {
            *text = text.chars().take(limit / 4).collect();
        }
    }
}
