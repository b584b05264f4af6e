//! The tools that a provider ran in a stream, told apart by what they were asked to do.

use std::ops::Range;

use tower_mend_wire::event::Marks;
use tower_mend_wire::{Format, Transcript};

/// The events from a tool's start to its result.
pub(crate) struct ToolRun {
    pub(crate) events: Range<usize>,
    /// How much text came before it.
    pub(crate) after_text: usize,
    /// `None` if the run has text in it too, and so cannot be left out.
    pub(crate) fingerprint: Option<String>,
}

/// Collects the runs in a stream, event by event.
#[derive(Default)]
pub(crate) struct ToolRuns {
    pub(crate) done: Vec<ToolRun>,
    /// The run under way, and its events' data.
    open: Option<(ToolRun, Vec<String>)>,
    events: usize,
    text: usize,
}

impl ToolRuns {
    /// Fingerprints of the tools in `delivered`.
    pub(crate) fn fingerprints(delivered: &Transcript, format: &dyn Format) -> Vec<String> {
        let mut runs = Self::default();
        for entry in delivered.entries() {
            runs.push(format, entry.marks, 0, || entry.data);
        }
        runs.done
            .into_iter()
            .filter_map(|run| run.fingerprint)
            .collect()
    }

    /// Follows an event that has `text` bytes of text.
    pub(crate) fn push(
        &mut self,
        format: &dyn Format,
        marks: Marks,
        text: usize,
        data: impl FnOnce() -> String,
    ) {
        let in_tool = marks.contains(Marks::PROVIDER_TOOL);
        if in_tool && self.open.is_none() {
            let run = ToolRun {
                events: self.events..self.events,
                after_text: self.text,
                fingerprint: None,
            };
            self.open = Some((run, Vec::new()));
        }
        self.events += 1;
        self.text += text;
        if let Some((_, events)) = &mut self.open {
            events.push(data());
        }
        if let Some((mut run, events)) = self.open.take_if(|_| !in_tool) {
            run.events.end = self.events;
            run.fingerprint = (run.after_text == self.text).then(|| format.fingerprint(&events));
            self.done.push(run);
        }
    }
}
