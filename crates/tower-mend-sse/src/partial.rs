//! The part of a frame that earlier chunks brought.

use bytes::{Bytes, BytesMut};

use crate::line::{BOM, find_break, is_break, skip_break};

/// Frames up to this size share a buffer that is used again. A larger one takes its buffer away
/// with it, so an idle decoder never holds more than this.
const BLOCK: usize = 2048;

/// The width of the narrowest vector that `memchr` uses.
const SHORT: usize = 16;

/// The start of a frame whose blank line has not come.
#[derive(Default)]
pub(crate) struct Partial {
    bytes: BytesMut,
}

impl Partial {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether `next` is a few more bytes of a frame under way, and cannot end it. That is most
    /// chunks of a trickling stream, and for them a vectorised search costs more than it saves.
    #[inline]
    pub(crate) fn is_continued_by(&self, next: &[u8]) -> bool {
        next.len() < SHORT && !self.is_empty() && !next.iter().copied().any(is_break)
    }

    /// Finds the blank line in `next`, the bytes that follow these. The last byte held is all the
    /// state that takes, so nothing is searched again.
    #[inline]
    pub(crate) fn find_blank(&self, next: &[u8], first_frame: bool) -> Option<usize> {
        let mut end = find_break(next, 0)?;
        if end == 0 {
            let ends_a_line = match self.bytes.last() {
                Some(b'\r') => next.starts_with(b"\n"),
                Some(b'\n') => false,
                _ => true,
            };
            if !ends_a_line {
                return Some(0);
            }
        }
        if first_frame && self.bytes.iter().chain(&next[..end]).eq(BOM) {
            return Some(end);
        }
        loop {
            let start = skip_break(next, end);
            if is_break(*next.get(start)?) {
                return Some(start);
            }
            end = find_break(next, start)?;
        }
    }

    #[inline]
    pub(crate) fn extend(&mut self, next: &[u8]) {
        if self.bytes.capacity() - self.bytes.len() < next.len() {
            self.make_room(next.len());
        }
        self.bytes.extend_from_slice(next);
    }

    #[cold]
    fn make_room(&mut self, additional: usize) {
        if self.len() + additional > BLOCK {
            self.bytes.reserve(additional);
        } else if !self.bytes.try_reclaim(additional) {
            let mut block = BytesMut::with_capacity(BLOCK);
            block.extend_from_slice(&self.bytes);
            self.bytes = block;
        }
    }

    /// Hands over the frame and starts the next.
    pub(crate) fn take(&mut self) -> Bytes {
        if self.len() > BLOCK {
            std::mem::take(&mut self.bytes).freeze()
        } else {
            self.bytes.split().freeze()
        }
    }
}
