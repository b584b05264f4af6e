//! One output limit covers all of a call's attempts, give or take an estimate.

use tower_mend_wire::{BYTES_PER_TOKEN, Format, json};

/// The caller's output limit, and how much of it the delivered text has used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OutputLimit {
    path: &'static str,
    tokens: u64,
    used: u64,
}

impl OutputLimit {
    /// The limit in the JSON `request`, if it has one.
    pub(crate) fn of(request: &str, format: &dyn Format, delivered: &str) -> Option<Self> {
        let mut paths = format.output_limit_paths().iter().rev();
        paths.find_map(|path| {
            Some(Self {
                path,
                tokens: json::number(request, path)?,
                used: tokens_in(delivered),
            })
        })
    }

    /// Whether the estimate cannot tell the delivered text from one that reached the limit.
    pub(crate) fn is_spent(&self) -> bool {
        self.tokens.saturating_sub(self.used) <= self.tokens / 4
    }

    /// The limit of a reply that first spends `echo` tokens on delivered text.
    fn left(&self, echo: u64, least: u64) -> u64 {
        let left = self.tokens.saturating_sub(self.used).saturating_add(echo);
        left.max(least).min(self.tokens)
    }

    /// The JSON `request` with only what is left of the limit.
    pub(crate) fn lower(&self, request: &str, format: &dyn Format, echo: u64) -> String {
        let left = self.left(echo, format.least_output_limit(request));
        json::set(request, self.path, &left.to_string())
    }
}

pub(crate) fn tokens_in(text: &str) -> u64 {
    let words = text.split_whitespace().count();
    words.max(text.len() / BYTES_PER_TOKEN) as u64
}

/// The tokens that a reply gets for its echo of `anchor`. Too few would end it inside the echo.
pub(crate) fn echo_tokens(anchor: &str) -> u64 {
    tokens_in(anchor) * 3 / 2 + 4
}

#[cfg(test)]
mod tests {
    use super::OutputLimit;

    #[test]
    fn a_reply_gets_what_is_left_and_its_echo_but_never_more_than_the_caller_gave() {
        let after = |used| OutputLimit {
            path: "",
            tokens: 100,
            used,
        };
        assert_eq!(after(90).left(12, 16), 22);
        assert_eq!(after(500).left(0, 16), 16);
        assert_eq!(after(5).left(12, 16), 100);
        assert_eq!(after(90).left(0, 1025), 100);
    }
}
