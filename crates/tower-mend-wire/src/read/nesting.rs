/// How far into a JSON text its bytes have come. It does not check them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nesting {
    /// The first byte that is not whitespace.
    first: Option<u8>,
    depth: u32,
    in_string: bool,
    after_backslash: bool,
}

impl Nesting {
    /// Says whether `byte` means anything, as whitespace between values does not.
    #[inline]
    pub(super) fn push(&mut self, byte: u8) -> bool {
        if self.in_string {
            self.in_string = self.after_backslash || byte != b'"';
            self.after_backslash = !self.after_backslash && byte == b'\\';
            return true;
        }
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => return false,
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth = self.depth.saturating_add(1),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.first.get_or_insert(byte);
        true
    }

    pub(super) fn has_begun(&self) -> bool {
        self.first.is_some()
    }

    /// Whether the text began as an object or an array, and has not closed it.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.first, Some(b'{' | b'[')) && self.depth > 0
    }
}
