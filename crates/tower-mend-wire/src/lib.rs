//! What providers send and take: how each dialect is read, written and translated, with no I/O.
//!
//! This crate is internal. An item is stable only where `tower-mend` or a layer's crate re-exports
//! it; depend on one of those instead.
//!
//! Each dialect is one folder that implements [`Format`], and one variant of [`Dialect`].
//!
//! ```
//! use tower_mend_wire::{Dialect, read::StreamReader};
//!
//! let mut reader = StreamReader::new(Dialect::Chat, Default::default());
//! reader.push("data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n".into());
//! assert_eq!(reader.next_event()?.unwrap().deltas().count(), 1);
//! # Ok::<(), tower_mend_wire::errors::WireError>(())
//! ```

pub mod answer;
mod anthropic;
mod chat;
mod citations;
pub mod correction;
mod cursor;
mod dialect;
pub mod endpoint;
pub mod errors;
pub mod event;
pub mod fit;
mod format;
mod gemini;
mod info;
pub mod json;
mod raw_request;
pub mod read;
mod responses;
mod rewrite;
mod splice;
mod transcript;
pub mod translate;
mod turn;
mod usage;
mod write;

pub use self::citations::Citations;
pub use self::dialect::{Dialect, ParseDialectError};
pub use self::format::{Format, RequestFeatures, Terminator};
pub use self::gemini::pause;
pub use self::info::{RequestInfo, info};
pub use self::raw_request::{RawRequest, ScannedBody};
pub use self::responses::stored;
pub use self::rewrite::{Addition, FollowUp, Prefill, ToolResult, ends_with_said};
pub use self::splice::{Overlap, Splicer};
pub use self::transcript::{Entry, Transcript, data_of};
pub use self::turn::{CUT_SIGNATURE, EndedStream, mentions_cut_signature};
pub use self::usage::{BYTES_PER_TOKEN, OutputBytes, UsageCorrection, UsageFields};
