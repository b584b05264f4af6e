use std::fmt;

use super::{Failure, GaveUp};

impl Failure {
    /// What `Display` says, and then the provider's own [message](Self::message).
    ///
    /// This is for the person who made the call. It may quote a key or a prompt, so keep it out
    /// of logs.
    pub fn explain(&self) -> String {
        let summary = Summary(self);
        match self.message() {
            Some(message) => format!("{summary}: {message}"),
            None => summary.to_string(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Summary(self).fmt(f)?;
        if self.message().is_some() && !self.kind().is_transient() {
            f.write_str("; `Failure::message` has the details")?;
        }
        Ok(())
    }
}

struct Summary<'a>(&'a Failure);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &self.0.0;
        write!(f, "{}: {}", details.kind, details.summary)?;
        if let Some(code) = self.0.code().filter(|code| is_identifier(code)) {
            write!(f, " ({code})")?;
        }
        match (details.hint, details.status) {
            (Some(hint), Some(_)) => write!(f, "; the server asks to wait {hint:?}")?,
            (Some(hint), None) => write!(f, "; the wait would be {hint:?}")?,
            (None, _) => {}
        }
        if let Some(reason) = &details.gave_up {
            write!(f, "; {reason}")?;
        } else if details.retryable && !details.resendable && details.partial.is_none() {
            f.write_str("; the request may have had side effects, so it is not sent again")?;
        }
        if let Some(remark) = &details.remark {
            write!(f, "; {remark}")?;
        }
        let is_our_own = details.in_stream && details.body.is_empty();
        let is_from_provider = details.status.is_some() && !is_our_own;
        if let Some(advice) = details.kind.advice().filter(|_| is_from_provider) {
            write!(f, "; {advice}")?;
        }
        Ok(())
    }
}

/// The same words as `Display`, since `main` and `unwrap` print this.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Failure").field(&self.to_string()).finish()
    }
}

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tries => "the route's tries are spent",
            Self::Requests => "the call's requests are spent (`Limits::requests`)",
            Self::Waiting => "the call's waiting time is spent (`Limits::waiting`)",
            Self::Deadline => "there is no time to try again",
            Self::LongHint => "that is beyond `Limits::longest_hint`",
            Self::Budget => "the shared retry budget is empty",
            Self::Unmendable(reason) => reason,
        })
    }
}

/// Codes are words. Anything else in that field could be a key, a prompt or a forged log line.
fn is_identifier(code: &str) -> bool {
    code.len() <= 48 && code.bytes().all(|b| b.is_ascii_alphabetic() || b == b'_')
}
