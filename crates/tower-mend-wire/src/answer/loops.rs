//! Finds output that repeats one span without end.

use memchr::memmem;

use crate::answer::Delta;
use crate::event::{Content, Event};
use crate::json;

/// A loop says its span at least this often.
const LEAST_REPEATS: usize = 3;
/// The lengths of output that are tested, in halves of the threshold. A span longer than a third
/// of the threshold needs one of the longer ones to show three times.
const WINDOWS: [usize; 4] = [2, 3, 4, 6];
/// The output is tested each time it has grown by this fraction of the threshold.
const TESTS_PER_THRESHOLD: usize = 8;
/// In bytes. How much of a window is searched for, to find where it may repeat.
const PROBE: usize = 32;

/// Follows an answer's text, reasoning and tool arguments, in time linear in their length and in
/// memory of about four times the threshold.
#[derive(Debug)]
pub struct LoopDetector {
    /// How many bytes must be nothing but copies of one span.
    threshold: usize,
    recent: Vec<u8>,
    /// How many more bytes may come before the next test.
    untested: usize,
}

impl LoopDetector {
    /// With a lower threshold, a line of dashes would count as a loop.
    const LEAST_THRESHOLD: usize = 256;
    const MOST_THRESHOLD: usize = 1024 * 1024;

    /// A detector of loops that are at least `threshold` bytes long.
    pub fn new(threshold: usize) -> Self {
        let threshold = threshold.clamp(Self::LEAST_THRESHOLD, Self::MOST_THRESHOLD);
        Self {
            threshold,
            recent: Vec::new(),
            untested: threshold,
        }
    }

    /// Whether `output` ends in a loop of at least `threshold` bytes.
    pub fn ends_in_loop(output: &str, threshold: usize) -> bool {
        is_looping(output.as_bytes(), threshold)
    }

    /// Takes the answer's next event, and says whether the output is now a loop.
    #[inline]
    pub fn push(&mut self, event: &Event) -> bool {
        match event.content() {
            Content::None => false,
            // Escapes repeat wherever the text does, so they need not be decoded.
            Content::Piece { .. } => self.push_bytes(event.escaped_piece().as_bytes()),
            Content::Many(deltas) => deltas.iter().any(|delta| match delta {
                Delta::Text(text)
                | Delta::Reasoning(text)
                | Delta::Refusal(text)
                | Delta::ToolArguments { json: text, .. } => {
                    self.push_bytes(json::escape(text).as_bytes())
                }
                _ => false,
            }),
        }
    }

    #[inline]
    fn push_bytes(&mut self, mut bytes: &[u8]) -> bool {
        while let Some((due, rest)) = bytes.split_at_checked(self.untested) {
            self.recent.extend_from_slice(due);
            if self.test() {
                return true;
            }
            bytes = rest;
        }
        self.recent.extend_from_slice(bytes);
        self.untested -= bytes.len();
        false
    }

    #[cold]
    fn test(&mut self) -> bool {
        self.untested = self.threshold / TESTS_PER_THRESHOLD;
        let longest_window = self.threshold * 3;
        if self.recent.len() + self.untested > longest_window + self.threshold {
            self.recent.drain(..self.recent.len() - longest_window);
        }
        is_looping(&self.recent, self.threshold)
    }
}

fn is_looping(output: &[u8], threshold: usize) -> bool {
    WINDOWS.iter().any(|halves| {
        let start = output.len().checked_sub(threshold * halves / 2);
        start.is_some_and(|start| is_periodic(&output[start..]))
    })
}

/// Whether `window` is one span, at least [`LEAST_REPEATS`] times over.
///
/// Any few bytes of such a window come again a span later. So the lengths that are tried are those
/// at which a probe comes again, and the bytes that rule one length out are the next probe.
fn is_periodic(window: &[u8]) -> bool {
    let longest_span = window.len() / LEAST_REPEATS;
    let (mut span, mut probe) = (0, 0..PROBE);
    loop {
        let later = window.get(probe.start + span + 1..probe.end + longest_span);
        let Some(shift) = later.and_then(|later| memmem::find(later, &window[probe])) else {
            return false;
        };
        span += shift + 1;
        let mut pairs = window.chunks(PROBE).zip(window[span..].chunks(PROBE));
        let Some(odd) = pairs.position(|(first, copy)| !first.starts_with(copy)) else {
            return true;
        };
        let start = span + odd * PROBE;
        // A window that follows one span this far, and then leaves it, follows no other either.
        if start >= span + longest_span {
            return false;
        }
        probe = start..(start + PROBE).min(window.len() - longest_span);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::is_periodic;

    proptest! {
        /// The spans are themselves made of repeats, and so suggest many wrong lengths.
        #[test]
        fn the_probes_find_what_trying_every_span_finds(
            levels in vec((1..12_usize, b'a'..=b'c'), 0..5),
            skipped in 0..200_usize,
            changed in 0..300_usize,
        ) {
            let mut span = vec![b'a'];
            for (copies, last) in levels {
                span = [span.repeat(copies), vec![last]].concat();
                span.truncate(150);
            }
            let mut window: Vec<_> = span.into_iter().cycle().skip(skipped).take(300).collect();
            window[changed] = b'a';
            let repeats = (1..=100).any(|span| window[span..] == window[..300 - span]);
            prop_assert_eq!(is_periodic(&window), repeats);
        }
    }
}
