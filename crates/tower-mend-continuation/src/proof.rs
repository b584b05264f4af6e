//! Holds a continuation's events until its seam is proven, then says what becomes of each.

use tower_mend_core::api::{Delta, Event, Finish};
use tower_mend_wire::event::{HeldEvents, Marks};
use tower_mend_wire::{Format, Overlap, data_of};

use crate::early_stop::{Belief, CutFacts, EmptyReply, judge};
use crate::error::ReplyError;
use crate::limit::tokens_in;
use crate::plan::Method;
use crate::provider_tools::{ToolRun, ToolRuns};
use crate::request::ExpectedEcho;
use crate::seam::{AddedText, Fit, Misfit, Seam};

/// The events that were held, each with how much of it the caller has had.
pub(crate) struct Accepted {
    pub(crate) events: Vec<(Event, Overlap)>,
    pub(crate) proven: bool,
    /// Whether the echo took tokens that the output limit had left for new text.
    pub(crate) overspent: bool,
}

pub(crate) struct Proof {
    seam: Seam,
    echo_tokens: Option<u64>,
    method: Method,
    format: &'static dyn Format,
    evidence: CutFacts,
    /// Fingerprints of the provider-run tools that were delivered.
    delivered_tools: Vec<String>,
    accepts_unproven: bool,
    held: HeldEvents,
    tools: ToolRuns,
    finish: Option<Finish>,
}

impl Proof {
    pub(crate) fn new(
        echo: ExpectedEcho,
        method: Method,
        format: &'static dyn Format,
        evidence: CutFacts,
        delivered_tools: Vec<String>,
        accepts_unproven: bool,
    ) -> Self {
        Self {
            seam: echo.seam,
            echo_tokens: echo.tokens,
            method,
            format,
            evidence,
            delivered_tools,
            accepts_unproven,
            held: HeldEvents::default(),
            tools: ToolRuns::default(),
            finish: None,
        }
    }

    /// Whether the held events show a provider-run tool that may have had side effects.
    pub(crate) fn has_side_effects(&self) -> bool {
        self.held.marks().contains(Marks::SIDE_EFFECTS)
    }

    /// Takes the reply's next event, and accepts the reply if that proves the seam.
    pub(crate) fn push(
        &mut self,
        event: Event,
        limit: usize,
    ) -> Result<Option<Accepted>, ReplyError> {
        let (text, mut calls) = (event.text(), false);
        for delta in event.deltas() {
            match delta {
                Delta::ToolCall { .. } => calls = true,
                Delta::Finished(finish) => self.finish = Some(finish),
                _ => {}
            }
        }
        self.tools
            .push(self.format, event.marks(), text.len(), || data_of(&event));
        // A finish reason is no pause, since some relays put one on every chunk.
        let text_pauses = event.marks().contains(Marks::TEXT_ENDED);
        self.held.push(event, limit)?;
        let verdict = match self.seam.feed(&text, text_pauses) {
            // What follows shows whether the remark leads up to something.
            Ok(Some(fit)) if !calls && self.seam.adds_only_a_remark(fit) => return Ok(None),
            Ok(Some(fit)) => self.check_new_tools(fit),
            Ok(None) => match calls.then(|| self.seam.settle()) {
                Some(Ok(fit)) => self.check_ending(fit, EmptyReply::Call { echoed: true }),
                // Text may yet follow the call, and must be proven like any other.
                _ => return Ok(None),
            },
            Err(misfit) => Err(misfit.into()),
        };
        self.conclude(verdict).map(Some)
    }

    /// The reply has broken. Accepts it if its echo fits, and only the lookahead was incomplete.
    pub(crate) fn salvage(&mut self) -> Option<Accepted> {
        let (fit, certain) = self.seam.salvage()?;
        if self.finish.is_some() && self.seam.adds_only_a_remark(fit) {
            return None;
        }
        let mut accepted = self.accept(self.check_new_tools(fit).ok()?, true).ok()?;
        let mut end = 0;
        accepted.events.retain(|(event, _)| {
            end += event.text().len();
            end <= certain
        });
        Some(accepted)
    }

    /// The reply is complete, and has not been accepted so far.
    pub(crate) fn end(&mut self) -> Result<Accepted, ReplyError> {
        let unanchored = self.seam.unanchored();
        let only_calls = self.held.marks().contains(Marks::CLIENT_TOOL)
            && unanchored.addition == AddedText::Nothing
            && self.repeated_tools().is_empty();
        let verdict = match (self.seam.settle(), self.finish) {
            (Ok(fit), Some(Finish::Length)) => self.check_ending(fit, EmptyReply::Limit),
            (Ok(fit), _) if self.seam.adds_only_a_remark(fit) => Err(Misfit::Ambiguous.into()),
            (Ok(fit), _) => self.check_ending(fit, EmptyReply::Stop),
            (Err(_), _) if only_calls => {
                self.check_ending(unanchored, EmptyReply::Call { echoed: false })
            }
            (Err(misfit), _) => Err(misfit.into()),
        };
        self.conclude(verdict)
    }

    fn conclude(&mut self, verdict: Result<Fit, ReplyError>) -> Result<Accepted, ReplyError> {
        match verdict {
            Ok(fit) => self.accept(fit, true),
            Err(error) if !self.accepts_unproven => Err(error),
            Err(error) => match (self.seam.settle(), self.seam.unanchored()) {
                (Ok(fit), _) => self.accept(fit, false),
                (_, fit) if fit.addition == AddedText::Words => self.accept(fit, false),
                _ => Err(error),
            },
        }
    }

    fn check_ending(&self, fit: Fit, ending: EmptyReply) -> Result<Fit, ReplyError> {
        let fit = self.check_new_tools(fit)?;
        match fit.addition == AddedText::Words || self.new_tool_after(fit) {
            true => Ok(fit),
            false => self.believe(fit, ending),
        }
    }

    /// A tool right after the echo says that the text was over, whatever text follows it.
    fn check_new_tools(&self, fit: Fit) -> Result<Fit, ReplyError> {
        match self.new_tool_after(fit) {
            true => self.believe(fit, EmptyReply::ProviderTool),
            false => Ok(fit),
        }
    }

    fn new_tool_after(&self, fit: Fit) -> bool {
        let repeated = self.repeated_tools();
        let mut runs = self.tools.done.iter();
        runs.any(|run| run.after_text >= fit.echo_end && !repeated.contains(&run.events.start))
    }

    fn believe(&self, fit: Fit, ending: EmptyReply) -> Result<Fit, ReplyError> {
        let text = self.seam.completeness(self.evidence.text_ended);
        let adds_punctuation = fit.addition == AddedText::Punctuation;
        match judge(self.method, ending, text, adds_punctuation, &self.evidence) {
            Belief::Yes => Ok(fit),
            belief => Err(ReplyError::EarlyStop {
                is_plausible: belief == Belief::IfSeconded,
                calls: matches!(ending, EmptyReply::Call { .. }),
            }),
        }
    }

    fn accept(&mut self, fit: Fit, proven: bool) -> Result<Accepted, ReplyError> {
        let repeated = self.repeated_tools();
        // The tool that was cut may come back before the echo, and the new text rests on it.
        let is_wanted = |run: &ToolRun| self.evidence.provider_tool_missing && run.after_text == 0;
        let mut runs = self.tools.done.iter().peekable();
        let (mut overlaps, mut end, mut in_dropped_tool) = (Vec::new(), 0, false);
        for (index, event) in self.held.iter().enumerate() {
            runs.next_if(|run| run.events.end <= index);
            let run = runs.peek().filter(|run| run.events.contains(&index));
            let start = end;
            end += event.text().len();
            let is_repeated = match run {
                Some(run) if repeated.contains(&run.events.start) => true,
                Some(run) if is_wanted(run) => false,
                _ => end < fit.echo_end && !event.marks().contains(Marks::CLIENT_TOOL),
            };
            let hides_effects = is_repeated && event.marks().contains(Marks::SIDE_EFFECTS);
            // A seam inside a tool's run would deliver a result without its call.
            if hides_effects || (in_dropped_tool && !is_repeated) {
                return Err(Misfit::Unproven.into());
            }
            in_dropped_tool = is_repeated && event.marks().contains(Marks::PROVIDER_TOOL);
            overlaps.push(Overlap {
                repeated: is_repeated,
                skip: fit.new_start.clamp(start, end) - start,
                ..Overlap::default()
            });
        }
        let echo = tokens_in(self.seam.repeated(fit));
        Ok(Accepted {
            events: self.held.take().drain().zip(overlaps).collect(),
            proven,
            overspent: self.echo_tokens.is_some_and(|allowed| echo > allowed),
        })
    }

    /// Where the provider starts to run a delivered tool again, among the held events.
    fn repeated_tools(&self) -> Vec<usize> {
        let mut delivered: Vec<_> = self.delivered_tools.iter().collect();
        let repeats = self.tools.done.iter().filter_map(|run| {
            let fingerprint = run.fingerprint.as_ref()?;
            delivered.swap_remove(delivered.iter().position(|known| *known == fingerprint)?);
            Some(run.events.start)
        });
        repeats.collect()
    }
}
