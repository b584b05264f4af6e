//! Where a frame ends and where its fields lie, found in one pass.

use std::ops::Range;

use crate::line::{Field, find_break, is_break, skip_break, split_field};

/// The fields of one frame, as offsets into its bytes.
#[derive(Default)]
pub(crate) struct Layout {
    /// Where the first line starts: after the byte order mark, if there is one.
    pub(crate) start: usize,
    /// Where the blank line is, if the bytes hold one.
    pub(crate) blank: Option<usize>,
    pub(crate) name: Range<usize>,
    /// The last data line.
    pub(crate) data: Range<usize>,
    pub(crate) data_lines: usize,
    pub(crate) id: Option<Range<usize>>,
    pub(crate) retry_millis: Option<u64>,
    pub(crate) has_fields: bool,
    pub(crate) has_unknown_fields: bool,
}

impl Layout {
    /// Reads lines from `start` to the first blank one, or to the end of `bytes`.
    #[inline(always)]
    pub(crate) fn scan(bytes: &[u8], start: usize) -> Self {
        let mut layout = Self {
            start,
            ..Self::default()
        };
        let mut at = start;
        while let Some(&first) = bytes.get(at) {
            if is_break(first) {
                layout.blank = Some(at);
                break;
            }
            let end = find_break(bytes, at).unwrap_or(bytes.len());
            layout.note(&bytes[at..end], end);
            at = skip_break(bytes, end);
        }
        layout
    }

    #[inline(always)]
    fn note(&mut self, line: &[u8], end: usize) {
        let (field, value) = split_field(line);
        let span = end - value.len()..end;
        match field {
            Field::Data => {
                self.data = span;
                self.data_lines += 1;
            }
            Field::Event => self.name = span,
            Field::Id if value.contains(&0) => {}
            Field::Id => self.id = Some(span),
            Field::Retry => self.retry_millis = parse_digits(value).or(self.retry_millis),
            Field::Unknown => self.has_unknown_fields = true,
            Field::Comment => return,
        }
        self.has_fields = true;
    }
}

fn parse_digits(value: &[u8]) -> Option<u64> {
    // `parse` alone would accept a leading plus sign.
    value.first().filter(|first| first.is_ascii_digit())?;
    std::str::from_utf8(value).ok()?.parse().ok()
}
