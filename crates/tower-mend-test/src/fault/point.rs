use bytes::Bytes;
use memchr::memmem;

/// Where in a response a fault strikes, however the response is chunked. A response that ends
/// before the point is left whole.
#[derive(Clone, Debug)]
pub struct Point(pub(super) Position);

#[derive(Clone, Debug)]
pub(super) enum Position {
    Head,
    Body(PointFinder),
}

impl Point {
    /// Before the head. The request has reached the server, and its answer is lost or late.
    pub fn head() -> Self {
        Self(Position::Head)
    }

    /// After this many bytes of the body.
    pub fn bytes(count: usize) -> Self {
        Self(Position::Body(PointFinder::Bytes(count)))
    }

    /// After this many server-sent events. A comment with a blank line after it counts as one.
    pub fn events(count: usize) -> Self {
        if count == 0 {
            return Self::bytes(0);
        }
        Self(Position::Body(PointFinder::Events {
            left: count,
            line: LineState::BetweenEvents,
            after_cr: false,
        }))
    }

    /// Just after these bytes first appear in the body, as they are on the wire.
    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self(Position::Body(PointFinder::Text {
            text: Bytes::copy_from_slice(text.as_ref()),
            tail: Vec::new(),
        }))
    }
}

/// Looks for a point in a body, a chunk at a time.
#[derive(Clone, Debug)]
pub(super) enum PointFinder {
    Bytes(usize),
    Events {
        left: usize,
        line: LineState,
        after_cr: bool,
    },
    Text {
        text: Bytes,
        tail: Vec<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LineState {
    BetweenEvents,
    Open,
    Ended,
}

impl PointFinder {
    /// How many bytes of `chunk` come before the point, if it is in or at the end of this chunk.
    pub(super) fn find(&mut self, chunk: &[u8]) -> Option<usize> {
        match self {
            Self::Bytes(left) if *left <= chunk.len() => Some(*left),
            Self::Bytes(left) => {
                *left -= chunk.len();
                None
            }
            Self::Events {
                left,
                line,
                after_cr,
            } => {
                for (at, &byte) in chunk.iter().enumerate() {
                    let second_of_crlf =
                        std::mem::replace(after_cr, byte == b'\r') && byte == b'\n';
                    *line = match (byte, *line) {
                        _ if second_of_crlf => *line,
                        (b'\r' | b'\n', LineState::Open) => LineState::Ended,
                        (b'\r' | b'\n', before) => {
                            *left -= usize::from(before == LineState::Ended);
                            LineState::BetweenEvents
                        }
                        _ => LineState::Open,
                    };
                    if *left == 0 {
                        // The event is whole at its CR. An LF that is already here goes with it.
                        return Some(at + 1 + usize::from(chunk[at..].starts_with(b"\r\n")));
                    }
                }
                None
            }
            Self::Text { text, tail } => {
                let before = tail.len();
                tail.extend_from_slice(chunk);
                let found =
                    memmem::find(tail, text).map(|at| (at + text.len()).saturating_sub(before));
                tail.drain(..tail.len().saturating_sub(text.len()));
                found
            }
        }
    }
}
