use std::path::Path;
use std::{fmt, io};

use crate::transport::BoxError;

/// Why a cassette could not be opened or saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no file to replay.
    NotFound,
    /// The file could not be read or written.
    Io,
    /// The file is not a cassette. The message gives the place.
    Damaged,
    /// The file has a format version that this release does not know.
    Version,
    /// The file or the recording is past the size limit.
    TooLarge,
    /// A response was compressed, so it could not be searched for credentials.
    Compressed,
    /// A streamed answer repeats a secret in pieces, so it could not be redacted.
    Secret,
}

/// A failure to open or save a cassette.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, path: &Path, problem: impl fmt::Display) -> Self {
        Self {
            kind,
            message: format!("cassette {}: {problem}", path.display()),
        }
    }

    pub(super) fn too_large(path: &Path, limit: usize) -> Self {
        let problem =
            format!("larger than its limit of {limit} bytes; split it, or raise the limit");
        Self::new(ErrorKind::TooLarge, path, problem)
    }

    /// As a call's error, of the kind that retrying layers take to be permanent.
    pub(super) fn into_permanent(self) -> BoxError {
        io::Error::new(io::ErrorKind::InvalidInput, self).into()
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
