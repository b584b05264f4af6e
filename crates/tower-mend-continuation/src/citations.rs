//! Keeps citations with their claims across a seam.

use tower_mend_core::request::Outgoing;
use tower_mend_wire::{Citations, Format, Transcript};

use crate::error::ReplyError;
use crate::plan::Method;
use crate::seam::Misfit;

/// Checks a reply's citations against the text and the citations that were delivered.
pub(crate) struct CitationCheck {
    format: &'static dyn Format,
    delivered: Option<Citations>,
    /// Citations of the delivered text were still to come at the cut.
    is_pending: bool,
    /// The dialect sends its citations once, after the text, and has sent them. More text would
    /// have none.
    is_closed: bool,
    /// The delivered text names a source by number.
    has_markers: bool,
    reply_has_cited: bool,
}

impl CitationCheck {
    /// `text` is all that the caller has had, in this call or in the one that it resumes.
    pub(crate) fn new(
        format: &'static dyn Format,
        request: &Outgoing,
        transcript: &Transcript,
        text: &str,
    ) -> Self {
        let events = transcript.entries().map(|entry| entry.data);
        let events = events.chain([transcript.latest()]);
        let delivered = events.filter_map(|data| format.citations(&data)).last();
        let is_marker = |rest: &str| {
            let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            after.len() < rest.len() && after.starts_with(']')
        };
        let last_said = transcript.entries().filter_map(|entry| {
            let cited = format.citations(&entry.data);
            (cited.is_some() || !entry.text.is_empty()).then_some(cited)
        });
        let cites_last = format.cites_last(request);
        Self {
            format,
            is_closed: cites_last && last_said.last() == Some(Some(Citations::Spans)),
            is_pending: (delivered.is_none() && cites_last) || format.awaits_citation(transcript),
            delivered,
            has_markers: text.split('[').skip(1).any(is_marker),
            reply_has_cited: false,
        }
    }

    /// Whether only a replay can cite the delivered text. Asked for the rest, a model cites only
    /// what it adds, and it copies what it is given without searching.
    pub(crate) fn is_pending(&self) -> bool {
        self.is_pending
    }

    /// Follows the reply's next event.
    pub(crate) fn push(&mut self, method: Method, data: &str) -> Result<(), ReplyError> {
        let Some(citations) = self.format.citations(data) else {
            return Ok(());
        };
        self.reply_has_cited = true;
        match (&self.delivered, citations) {
            (Some(Citations::Numbered(old)), Citations::Numbered(new)) if !new.starts_with(old) => {
                Err(Misfit::Unproven.into())
            }
            (Some(_), _) => Ok(()),
            (None, _) if method == Method::Replay => Ok(()),
            (None, Citations::Numbered(_)) if !self.has_markers => Ok(()),
            (None, _) => Err(ReplyError::CitationsMissing),
        }
    }

    /// Judges a reply before any of it goes out. Numbers in it mean nothing without the delivered list.
    pub(crate) fn check_start(&self, adds_text: bool) -> Result<(), ReplyError> {
        let lacks_list =
            matches!(self.delivered, Some(Citations::Numbered(_))) && !self.reply_has_cited;
        match lacks_list || (adds_text && self.is_closed) {
            true => Err(Misfit::Unproven.into()),
            false => Ok(()),
        }
    }
}
