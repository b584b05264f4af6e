//! One event of a response: its bytes, and what they mean.

mod diff;
mod held;
mod marks;
mod queue;

use std::fmt;

use bytes::{Buf, Bytes};

pub use self::held::HeldEvents;
pub use self::marks::Marks;
pub use self::queue::EventQueue;
use crate::answer::Delta;
use crate::json;

/// One event of a response: a [`Buf`] over its wire bytes that also knows what it means.
#[derive(Clone)]
pub struct Event {
    wire: Bytes,
    content: Content,
    marks: Marks,
}

/// What an event adds to the answer.
#[derive(Clone, Debug, Default)]
pub enum Content {
    /// Nothing.
    #[default]
    None,
    /// One JSON string that lies in the wire bytes, so the usual event needs no allocation.
    Piece {
        /// What the string is more of.
        channel: Channel,
        /// How far before the event's end the string starts; reading the `Buf` leaves this true.
        from_end: u32,
        /// The string's escaped length.
        len: u32,
    },
    /// Anything else.
    Many(Box<[Delta]>),
}

/// A part of an answer that grows piece by piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Visible text.
    Text,
    /// Reasoning.
    Reasoning,
    /// A refusal.
    Refusal,
    /// The arguments of the tool call with this index.
    Arguments(u32),
}

impl Channel {
    /// The delta that adds `text` to this channel.
    pub fn delta(self, text: String) -> Delta {
        match self {
            Self::Text => Delta::Text(text),
            Self::Reasoning => Delta::Reasoning(text),
            Self::Refusal => Delta::Refusal(text),
            Self::Arguments(index) => Delta::ToolArguments {
                index: index as usize,
                json: text,
            },
        }
    }
}

impl Content {
    /// More of `channel`, given as the inside of a JSON string; in place if `wire` holds it.
    #[inline]
    pub fn piece(channel: Channel, escaped: &[u8], wire: &[u8]) -> Self {
        let in_place = json::range_in(wire, escaped).and_then(|place| {
            Some(Self::Piece {
                channel,
                from_end: u32::try_from(wire.len() - place.start).ok()?,
                len: u32::try_from(place.len()).ok()?,
            })
        });
        let text = || json::unescape(json::as_text(escaped));
        in_place.unwrap_or_else(|| Self::Many([channel.delta(text())].into()))
    }
}

impl Event {
    /// The bytes that the provider sent, less any that were consumed as a `Buf`.
    pub fn wire(&self) -> &Bytes {
        &self.wire
    }

    /// What the event adds to the answer. Only the stream's clean end confirms a finish.
    pub fn deltas(&self) -> impl Iterator<Item = Delta> + use<> {
        let (one, many) = match &self.content {
            Content::None => (None, Vec::new()),
            Content::Piece { channel, .. } => {
                let mut text = String::new();
                self.append_piece(&mut text);
                (Some(channel.delta(text)), Vec::new())
            }
            Content::Many(deltas) => (None, deltas.to_vec()),
        };
        one.into_iter().chain(many)
    }

    #[inline]
    pub(crate) fn append_piece(&self, text: &mut String) {
        match self.marks.contains(Marks::VERBATIM) {
            true => text.push_str(self.escaped_piece()),
            false => json::unescape_into(self.piece_bytes(), text),
        }
    }
}

/// What the layers need, and users do not.
#[doc(hidden)]
impl Event {
    /// An event from its parts.
    #[inline]
    pub fn from_parts(wire: Bytes, content: Content, marks: Marks) -> Self {
        Self {
            wire,
            content,
            marks,
        }
    }

    /// What the layers need to know of it.
    #[inline]
    pub fn marks(&self) -> Marks {
        self.marks
    }

    /// What it adds to the answer.
    #[inline]
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The inside of the JSON string of a [`Content::Piece`].
    #[inline]
    pub(crate) fn escaped_piece(&self) -> &str {
        json::as_text(self.piece_bytes())
    }

    #[inline]
    fn piece_bytes(&self) -> &[u8] {
        let Content::Piece { from_end, len, .. } = self.content else {
            return &[];
        };
        let start = self.wire.len().checked_sub(from_end as usize);
        let bytes = start.and_then(|start| self.wire[start..].get(..len as usize));
        bytes.unwrap_or_default()
    }

    /// The text that it adds to the answer.
    pub fn text(&self) -> String {
        let texts = self.deltas().filter_map(|delta| match delta {
            Delta::Text(text) => Some(text),
            _ => None,
        });
        texts.collect()
    }
}

impl Buf for Event {
    #[inline]
    fn remaining(&self) -> usize {
        self.wire.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.wire
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.wire.advance(count);
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        self.wire.copy_to_bytes(len)
    }
}

impl From<Event> for Bytes {
    #[inline]
    fn from(event: Event) -> Self {
        event.wire
    }
}

/// Leaves the bytes out: some events restate the prompt.
impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("len", &self.wire.len())
            .finish_non_exhaustive()
    }
}
