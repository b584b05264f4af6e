//! A server that cuts text by UTF-16 units can put the two escapes of one character in two events.

use super::builder::{EventBuilder, Fragment};
use crate::event::{Channel, Marks};
use crate::json;

impl EventBuilder<'_> {
    /// Moves the first half of a surrogate pair to the piece that has the second. `half` is the
    /// one that awaits it.
    pub(super) fn join_surrogates(&mut self, half: &mut Option<Box<(Channel, String)>>) {
        if self.marks.contains(Marks::VERBATIM) {
            return;
        }
        for fragment in &mut self.fragments {
            let Fragment::Piece(channel, escaped) = *fragment else {
                continue;
            };
            let before = half.take_if(|half| half.0 == channel);
            let (whole, after) =
                escaped.split_at(escaped.len() - half_pair_len(escaped.as_bytes()));
            if before.is_none() && after.is_empty() {
                continue;
            }
            let whole = before.map(|half| half.1).unwrap_or_default() + whole;
            *fragment = Fragment::Delta(channel.delta(json::unescape(&whole)));
            self.marks -= Marks::PLAIN;
            if !after.is_empty() {
                *half = Some(Box::new((channel, after.to_owned())));
                if !matches!(channel, Channel::Arguments(_)) {
                    self.marks |= Marks::UNSETTLED;
                }
            }
        }
    }
}

/// The length of the `\ud83d` or the like that `escaped` ends with.
#[inline]
pub(super) fn half_pair_len(escaped: &[u8]) -> usize {
    let [
        before @ ..,
        b'\\',
        b'u',
        b'd' | b'D',
        b'8' | b'9' | b'a' | b'b' | b'A' | b'B',
        _,
        _,
    ] = escaped
    else {
        return 0;
    };
    let backslashes = before.iter().rev().take_while(|byte| **byte == b'\\');
    if backslashes.count() % 2 == 0 { 6 } else { 0 }
}
