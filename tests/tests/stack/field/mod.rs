//! Ways in which streaming, retry and fallback have failed in public bug reports. The bytes are
//! synthetic reconstructions.

mod bytes;
mod endings;
mod honesty;
mod replay;
mod retries;
mod silences;
