//! An event, written as its difference from the one before it.
//!
//! A record is a header byte, the edits to the bytes before the event's piece, the piece, and the
//! edits to the bytes after it. An edit keeps some of the earlier event's bytes, and then replaces
//! all up to the next quote. That suits JSON in which a counter or some padding changes, and is
//! exact for any bytes at all.

use super::{Channel, Content, Event, Marks};

/// Each of the header's two counts of edits has three bits.
const MOST_EDITS: u8 = 7;
/// In the header: the piece belongs to another tool call, whose index follows.
const OTHER_CALL: u8 = 1 << 6;
/// In the header: only one of the two events counts as content, since the other is whitespace.
const OTHER_CONTENT: u8 = 1 << 7;

/// Appends the record of `event` to `out`, unless it is too unlike `previous` to have one.
pub(super) fn write(previous: &Event, event: &Event, out: &mut Vec<u8>) -> bool {
    if !Marks::CONTENT.contains(previous.marks() ^ event.marks()) {
        return false;
    }
    let start = out.len();
    out.push(0);
    match write_after_header(previous, event, out) {
        Some(header) => out[start] = header,
        None => out.truncate(start),
    }
    out.len() > start
}

fn write_after_header(previous: &Event, event: &Event, out: &mut Vec<u8>) -> Option<u8> {
    let (old, new) = (Parts::of(previous)?, Parts::of(event)?);
    let mut header = match (old.channel, new.channel) {
        (old, new) if old == new => 0,
        (Some(Channel::Arguments(_)), Some(Channel::Arguments(index))) => {
            write_number(index as usize, out);
            OTHER_CALL
        }
        _ => return None,
    };
    if previous.marks() != event.marks() {
        header |= OTHER_CONTENT;
    }
    header |= write_edits(old.before, new.before, out)?;
    write_bytes(new.piece, out);
    Some(header | write_edits(old.after, new.after, out)? << 3)
}

/// Takes one record from the front of `records`, and gives the event that followed `previous`.
pub(super) fn read(previous: &Event, records: &mut &[u8]) -> Option<Event> {
    let (old, header) = (Parts::of(previous)?, take(records, 1)?[0]);
    let channel = match header & OTHER_CALL {
        0 => old.channel,
        _ => Some(Channel::Arguments(read_number(records)?.try_into().ok()?)),
    };
    let mut wire = Vec::with_capacity(previous.wire().len() + 16);
    read_edits(old.before, header & MOST_EDITS, records, &mut wire)?;
    let (start, piece) = (wire.len(), read_bytes(records)?);
    wire.extend_from_slice(piece);
    read_edits(old.after, header >> 3 & MOST_EDITS, records, &mut wire)?;
    let content = match channel {
        Some(channel) => Content::Piece {
            channel,
            from_end: (wire.len() - start).try_into().ok()?,
            len: piece.len().try_into().ok()?,
        },
        None => Content::None,
    };
    let mut marks = previous.marks();
    if header & OTHER_CONTENT != 0 {
        marks.toggle(Marks::CONTENT);
    }
    Some(Event::from_parts(wire.into(), content, marks))
}

/// An event's bytes, split at its piece.
struct Parts<'a> {
    channel: Option<Channel>,
    before: &'a [u8],
    piece: &'a [u8],
    after: &'a [u8],
}

impl<'a> Parts<'a> {
    fn of(event: &'a Event) -> Option<Self> {
        let (channel, from_end, len) = match *event.content() {
            Content::None => (None, 0, 0),
            Content::Piece {
                channel,
                from_end,
                len,
            } => (Some(channel), from_end as usize, len as usize),
            Content::Many(_) => return None,
        };
        let wire = event.wire();
        let (before, rest) = wire.split_at(wire.len().checked_sub(from_end)?);
        let (piece, after) = rest.split_at_checked(len)?;
        Some(Self {
            channel,
            before,
            piece,
            after,
        })
    }
}

/// Gives the number of edits, if there are few enough.
fn write_edits(mut old: &[u8], mut new: &[u8], out: &mut Vec<u8>) -> Option<u8> {
    for edits in 0..=MOST_EDITS {
        if old == new {
            return Some(edits);
        }
        let kept = common_prefix(old, new);
        let (changed, rest) = new[kept..].split_at(next_quote(&new[kept..]));
        write_number(kept, out);
        write_bytes(changed, out);
        (old, new) = (&old[kept + next_quote(&old[kept..])..], rest);
    }
    None
}

fn read_edits(mut old: &[u8], edits: u8, records: &mut &[u8], wire: &mut Vec<u8>) -> Option<()> {
    for _ in 0..edits {
        wire.extend_from_slice(take(&mut old, read_number(records)?)?);
        wire.extend_from_slice(read_bytes(records)?);
        old = &old[next_quote(old)..];
    }
    wire.extend_from_slice(old);
    Some(())
}

/// Halves the range, since comparing slices is far quicker than comparing their bytes.
fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let (mut same, mut most) = (0, a.len().min(b.len()));
    while same < most {
        let middle = most - (most - same) / 2;
        if a[same..middle] == b[same..middle] {
            same = middle;
        } else {
            most = middle - 1;
        }
    }
    same
}

/// Where the first quote that is not escaped is, or the end.
fn next_quote(bytes: &[u8]) -> usize {
    let mut at = 0;
    while at < bytes.len() && bytes[at] != b'"' {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    at.min(bytes.len())
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_number(bytes.len(), out);
    out.extend_from_slice(bytes);
}

fn read_bytes<'a>(records: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_number(records)?;
    take(records, len)
}

/// Seven bits a byte, lowest first.
fn write_number(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_number(records: &mut &[u8]) -> Option<usize> {
    match usize::from(take(records, 1)?[0]) {
        last @ ..0x80 => Some(last),
        low => Some(low & 0x7F | read_number(records)? << 7),
    }
}

fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Option<&'a [u8]> {
    let taken;
    (taken, *bytes) = bytes.split_at_checked(len)?;
    Some(taken)
}
