use std::borrow::Cow;
use std::fmt;

use tower::BoxError;

use crate::UnknownRun;

/// Why a call has no result, and what that says about the tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The tool failed, and the ledger keeps nothing: the error means that nothing happened, or
    /// the call has no key. The tool's error is the `source()`.
    Tool,
    /// A run with this key may or may not have had its effect. See [`Error::unknown_run`].
    Unknown,
    /// The key was first used with other arguments. The tool did not run.
    Mismatch,
    /// The first call with this key is still running, and this one gave up waiting for it.
    InProgress,
    /// The tool ran, but its result could not be written as JSON, was too large to keep, or does
    /// not fit the response type. It was not run again.
    ResultUnavailable,
    /// The tool ran, but its run had been settled or replaced in the meantime, so the effect may
    /// have happened twice. The ledger keeps the other outcome.
    Superseded,
    /// The run to be settled is no longer unknown. Nothing was changed.
    AlreadySettled,
    /// No key could be made from the request. The tool did not run.
    InvalidKey,
    /// The store is down, slow or full. The tool did not run.
    Store,
    /// What is stored is damaged, or was written by a later release. The tool did not run.
    Format,
}

/// The failure of a guarded call, or of an operation on a [`Ledger`](crate::Ledger).
///
/// `Display` and `Debug` never hold a key, an argument or a result. An error that your own code
/// returned may, so it is reached only through `source()`.
pub struct Error {
    kind: ErrorKind,
    message: Cow<'static, str>,
    source: Option<BoxError>,
    run: Option<Box<UnknownRun>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
            run: None,
        }
    }

    pub(crate) fn caused_by(mut self, source: impl Into<BoxError>) -> Self {
        self.source = Some(source.into());
        self
    }

    pub(crate) fn tool(source: BoxError) -> Self {
        Self::new(ErrorKind::Tool, "the tool failed").caused_by(source)
    }

    pub(crate) fn store(source: impl Into<BoxError>) -> Self {
        Self::new(ErrorKind::Store, "the ledger's store is unavailable").caused_by(source)
    }

    pub(crate) fn unknown(run: UnknownRun) -> Self {
        let message = "a run with this key was cancelled, lost or failed midway, so its outcome \
                       is unknown; find out whether it had its effect, and settle it";
        Self {
            run: Some(Box::new(run)),
            ..Self::new(ErrorKind::Unknown, message)
        }
    }

    pub(crate) fn later_version(what: &str, found: impl fmt::Display) -> Self {
        let message = format!(
            "{what} has format version {found}, which this release cannot read; \
             upgrade tower-mend-idempotency"
        );
        Self::new(ErrorKind::Format, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The run to settle, if the kind is [`ErrorKind::Unknown`].
    pub fn unknown_run(&self) -> Option<&UnknownRun> {
        self.run.as_deref()
    }

    /// Takes the underlying error, such as the tool's own.
    pub fn into_source(self) -> Option<BoxError> {
        self.source
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Error");
        out.field("kind", &self.kind)
            .field("message", &self.message);
        if let (ErrorKind::Store, Some(source)) = (self.kind, &self.source) {
            out.field("source", source);
        }
        out.finish_non_exhaustive()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
