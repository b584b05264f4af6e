//! Ends an answer's text at a stop string that its target could not be told.

/// The most bytes that the strings may have together. Each piece of text is compared with them all.
pub(crate) const MOST_STOP_BYTES: usize = 1024;

#[derive(Debug)]
pub(super) struct Stops {
    strings: Vec<String>,
    /// The end of the text so far, if a stop string begins that way.
    held: String,
    has_matched: bool,
}

impl Stops {
    /// Gives `None` if there is nothing to look for.
    pub(super) fn new(mut strings: Vec<String>) -> Option<Self> {
        strings.retain(|stop| !stop.is_empty());
        (!strings.is_empty()).then(|| Self {
            strings,
            held: String::new(),
            has_matched: false,
        })
    }

    pub(super) fn has_matched(&self) -> bool {
        self.has_matched
    }

    /// Takes more text, and gives what is now known to come before any stop string.
    pub(super) fn push(&mut self, more: &str) -> String {
        if self.has_matched {
            return String::new();
        }
        let mut text = self.release() + more;
        // The string that ends first counts, however the text is split into pieces.
        let place = |stop: &String| text.find(stop).map(|start| (start + stop.len(), start));
        if let Some((_, start)) = self.strings.iter().filter_map(place).min() {
            self.has_matched = true;
            text.truncate(start);
            return text;
        }
        let longest = self.strings.iter().map(String::len).max().unwrap_or(0);
        let begins_stop = |tail| self.strings.iter().any(|stop| stop.starts_with(tail));
        let mut starts = text.len().saturating_sub(longest)..text.len();
        if let Some(start) = starts.find(|start| text.get(*start..).is_some_and(begins_stop)) {
            self.held = text.split_off(start);
        }
        text
    }

    /// Gives what was held back, once no text can follow it.
    pub(super) fn release(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
