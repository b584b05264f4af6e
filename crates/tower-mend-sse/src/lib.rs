//! Server-sent events: a decoder with no I/O, an encoder and a Tower layer.
//!
//! The crate follows the WHATWG event-stream rules and knows nothing of what the events say.
//!
//! - [`Decoder`] cuts bytes into [`Frame`]s. It finds the same events however the bytes are
//!   split, keeps every wire byte, runs in linear time and has a size limit.
//! - [`Event::encode`], [`encode`] and [`encode_comment`] write events in which no text can forge
//!   a field or another event.
//! - [`SseLayer`] decodes the response bodies of any HTTP service.
//!
//! It never reconnects. It reports the last event id and the `retry` delay for a caller that does.
//!
//! ```
//! use tower_mend_sse::{Decoder, encode};
//!
//! let wire = encode(Some("greeting"), "hello\nworld");
//! assert_eq!(wire, "event: greeting\ndata: hello\ndata: world\n\n");
//!
//! let mut decoder = Decoder::new();
//! decoder.push(wire.slice(..20));
//! assert!(decoder.next_frame()?.is_none());
//!
//! decoder.push(wire.slice(20..));
//! let frame = decoder.next_frame()?.expect("the blank line has come");
//! assert_eq!(frame.name(), Some("greeting"));
//! assert_eq!(frame.data(), Some("hello\nworld"));
//! assert_eq!(frame.wire(), wire);
//! # Ok::<(), tower_mend_sse::TooLarge>(())
//! ```

mod body;
mod chunk;
mod decoder;
mod encoder;
mod error;
mod event;
mod frame;
mod future;
mod layer;
mod layout;
mod line;
mod partial;

pub use body::SseBody;
pub use chunk::Chunk;
pub use decoder::Decoder;
pub use encoder::{encode, encode_comment};
pub use error::{InvalidField, SseError, TooLarge};
pub use event::Event;
pub use frame::Frame;
pub use future::ResponseFuture;
pub use layer::{Sse, SseLayer};
