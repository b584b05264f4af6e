//! Makes the next continuation of a call: its request, and the join for its reply.

use std::borrow::Cow;

use http::HeaderMap;
use tower_mend_core::api::{Answer, FailureKind, Purpose};
use tower_mend_core::request::{Affinity, NextRoute, Outgoing, PrefillPolicy};
use tower_mend_wire::answer::TurnPart;
use tower_mend_wire::correction::{Faults, default_feedback};
use tower_mend_wire::event::Marks;
use tower_mend_wire::read::{ReaderOptions, StreamReader};
use tower_mend_wire::{Dialect, OutputBytes, Prefill, Transcript, UsageCorrection};

use crate::citations::CitationCheck;
use crate::early_stop::CutFacts;
use crate::join::Join;
use crate::limit::{OutputLimit, TokensSpent};
use crate::plan::{Cut, Method, Tried, choose, has_blocks};
use crate::proof::Proof;
use crate::provider_tools::ToolRuns;
use crate::request::{Draft, remove_cut_reasoning};
use crate::requirements::Requirements;
use crate::review::ModelFaults;
use crate::surrogates::Surrogates;
use crate::{ContinuationLayer, Resume, probe, seam};

const UNWRITABLE: &str = "the request's body has no conversation to continue";

pub(crate) struct Planner {
    pub(crate) layer: ContinuationLayer,
    /// The caller's own request.
    pub(crate) request: Outgoing,
    pub(crate) dialect: Dialect,
    /// How many more continuations may bring no new text.
    pub(crate) left: u32,
    /// Boxed, like `faults`, because every open stream has a planner and few ever use it.
    pub(crate) tried: Box<Tried>,
    pub(crate) faults: Option<Box<ModelFaults>>,
    pub(crate) dropped: Dropped,
    /// The provider refused the complete blocks in the delivered turn.
    pub(crate) text_only: bool,
    /// The route of the last response, and how its headers say that it prefills.
    server: (usize, Option<Prefill>),
}

/// What was in the held events that were dropped at cuts, and so never reached the caller.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dropped {
    pub(crate) text_ended: bool,
    pub(crate) call: bool,
    pub(crate) provider_tool: bool,
    pub(crate) side_effects: bool,
    pub(crate) reasoning: bool,
    /// A reply had citations of a kind that comes last, so the delivered text still lacks its own.
    pub(crate) citations: bool,
}

pub(crate) struct Planned {
    pub(crate) method: Method,
    pub(crate) request: Outgoing,
    /// `None` if the request is the probe that must come before `method`.
    pub(crate) join: Option<Join>,
}

impl Planner {
    pub(crate) fn new(layer: ContinuationLayer, request: Outgoing, dialect: Dialect) -> Self {
        Self {
            left: layer.0.continuations,
            layer,
            request,
            dialect,
            tried: Box::default(),
            faults: None,
            dropped: Dropped::default(),
            text_only: false,
            server: (0, None),
        }
    }

    /// Notes which route has answered, and whether its `headers` name a server that prefills.
    pub(crate) fn answered(&mut self, headers: &HeaderMap) {
        self.server = (
            NextRoute::of(&self.request.call).index,
            self.dialect.format().prefill_by_headers(headers),
        );
    }

    /// The stored partial answer that this call resumes.
    pub(crate) fn earlier(&self) -> Option<&Answer> {
        let Resume(earlier) = self.request.head().extensions.get()?;
        Some(earlier)
    }

    /// The tool calls that await a correction, and the turn that has them.
    fn faulty_calls(&self) -> Option<&(Faults, Transcript)> {
        self.faults.as_ref()?.calls.as_ref()
    }

    /// Plans the next request, which `is_charged` as one of the call's continuations or not.
    pub(crate) fn plan(
        &mut self,
        delivered: &Answer,
        transcript: &Transcript,
        kind: FailureKind,
        is_charged: bool,
    ) -> Result<Planned, Cow<'static, str>> {
        let (settings, format) = (&self.layer.0, self.dialect.format());
        let mut marks = transcript.marks();
        if format.choices(&self.request) > 1 {
            marks |= Marks::UNSPLICEABLE;
        }
        let faults = self.faults.as_mut();
        let leaves = faults.is_some_and(|faults| std::mem::take(&mut faults.leaves));
        let prefill = self.prefill(transcript).filter(|_| !leaves);
        let limit = self.limit(transcript);
        let is_last = self.left <= u32::from(is_charged);
        let citations = CitationCheck::new(format, &self.request, transcript, delivered.text());
        let cut = Cut {
            kind,
            delivered,
            marks,
            features: format.features(&self.request),
            // A stored turn does not say which of its blocks are tools.
            provider_tools_ran: transcript.ever(Marks::PROVIDER_TOOL)
                || self.earlier().is_some_and(has_blocks),
            prefill: prefill.map(|(style, _)| style),
            lacks_signature: !settings.mend_cut_reasoning && format.lacks_signature(transcript),
            has_token: format.is_resumption(&self.request),
            awaits_citations: citations.is_pending() || self.dropped.citations,
            prefers_asking: settings.wording.is_some() || limit.is_some_and(|it| it.is_outgrown()),
            must_ask: settings.accept_unproven && is_last,
        };
        let method = match self.faulty_calls() {
            Some(_) => Method::Correct,
            None => choose(&cut, &self.tried)?,
        };
        if is_charged {
            self.left = self.left.checked_sub(1).ok_or_else(|| self.why_spent())?;
        }
        let mut request = self.request.clone();
        request.directives.purpose = Purpose::Continuation;
        request.directives.leave = leaves.then_some(FailureKind::InvalidOutput);
        let join = match (method, prefill) {
            (Method::Correct, _) => Some(self.correct(&mut request, &cut, transcript, limit)?),
            (Method::Prefill(style), Some((_, false))) => {
                probe::write(&mut request, format, style).ok_or(UNWRITABLE)?;
                None
            }
            _ => {
                let join = self.write(method, &mut request, &cut, transcript, limit, citations);
                Some(join.ok_or(UNWRITABLE)?)
            }
        };
        Ok(Planned {
            method,
            request,
            join,
        })
    }

    /// The output limit of the next request, if there is one.
    pub(crate) fn limit(&self, transcript: &Transcript) -> Option<OutputLimit> {
        let nothing = TokensSpent::default();
        let spent = self.faults.as_ref().map_or(&nothing, |it| &it.spent);
        OutputLimit::of(
            &self.request,
            self.dialect.format(),
            self.layer.0.max_output,
            spent,
            transcript.so_far().text(),
            self.earlier().map_or("", Answer::text),
        )
    }

    /// The join for a reply to `method` that has nothing to prove.
    fn join(&self, method: Method, delivered: &Answer, transcript: &Transcript) -> Option<Join> {
        let format = self.dialect.format();
        let expected = ReaderOptions::of(&self.request, self.dialect, usize::MAX);
        Some(Join {
            method,
            proof: None,
            requirements: Requirements::default(),
            citations: None,
            usage: None,
            surrogates: Surrogates::default(),
            splicer: format.splicer(transcript)?,
            reader: StreamReader::after(transcript, self.dialect, expected),
            format,
            offset: delivered.text().len(),
            joined: false,
            hit_limit: false,
        })
    }

    /// Turns `request` into one that tells the model what was wrong with its tool calls.
    fn correct(
        &self,
        request: &mut Outgoing,
        cut: &Cut<'_>,
        transcript: &Transcript,
        limit: Option<OutputLimit>,
    ) -> Result<Join, &'static str> {
        let is_joinable = !cut.marks.intersects(Marks::UNSPLICEABLE | Marks::RESUMABLE);
        let calls = self.faulty_calls().filter(|_| is_joinable);
        let (faults, turn) = calls
            .ok_or("an answer with several choices, or in the background, cannot be corrected")?;
        faults.ask_again(request, self.dialect, turn, &default_feedback)?;
        request.rewrite(|body| Some(limit?.for_rest(body, 0)));
        remove_cut_reasoning(request);
        request.directives.purpose = Purpose::Correction;
        let join = self.join(Method::Correct, cut.delivered, transcript);
        let mut join = join.ok_or(UNWRITABLE)?;
        join.requirements.call = true;
        join.usage = Some(self.usage_correction(request, transcript));
        Ok(join)
    }

    /// Turns `request` into that of `method`, and gives the join for its reply.
    fn write(
        &self,
        method: Method,
        request: &mut Outgoing,
        cut: &Cut<'_>,
        transcript: &Transcript,
        limit: Option<OutputLimit>,
        citations: CitationCheck,
    ) -> Option<Join> {
        let (settings, format) = (&self.layer.0, self.dialect.format());
        let (text, history) = (cut.delivered.text(), cut.delivered.history());
        let mut join = self.join(method, cut.delivered, transcript)?;
        if method == Method::Native {
            request.directives.affinity = Affinity::Call;
            join.splicer = format.resume(request, transcript)?;
            return Some(join);
        }
        let evidence = self.evidence(method, cut, transcript, limit);
        let only_text = [TurnPart::text(text)];
        let draft = Draft {
            format,
            text,
            turn: match self.text_only && !history.side_effects {
                true => &only_text,
                false => &history.turn,
            },
            wording: settings.wording.as_deref(),
            // A shorter anchor is quicker to echo, and does not draw the same doubtful reply.
            wants_short_anchor: self.tried.echo_was_cut
                || self.tried.left_doubt
                || limit.is_some_and(|limit| limit.is_tight()),
            limit,
            defers_call: evidence.call_deferred,
        };
        let echo = draft.write(method, request)?;
        join.usage = Some(self.usage_correction(request, transcript));
        join.citations = (!text.is_empty()).then_some(citations);
        let tools = ToolRuns::fingerprints(transcript, format);
        if text.is_empty() && tools.is_empty() {
            join.requirements.content = true;
            return Some(join);
        }
        join.requirements.call = evidence.call_missing;
        if method != Method::Replay {
            join.requirements.no_sandbox = format.loses_sandbox(request.json()?, &history.turn);
            join.requirements.think_end = seam::is_thinking(text).then(String::new);
        }
        let accepts_unproven = cut.must_ask && method == Method::Ask;
        let proof = Proof::new(echo, method, format, evidence, tools, accepts_unproven);
        join.proof = Some(proof);
        Some(join)
    }

    fn evidence(
        &self,
        method: Method,
        cut: &Cut<'_>,
        transcript: &Transcript,
        limit: Option<OutputLimit>,
    ) -> CutFacts {
        let (format, history) = (self.dialect.format(), cut.delivered.history());
        let is_met = |request| format.without_met_choice(request, &history.turn).is_some();
        let forces_call =
            format.forces_call(&self.request) && !self.request.json().is_some_and(is_met);
        let is_asked = matches!(method, Method::Ask | Method::AskRewound | Method::Rewrite);
        let text_may_go_on = !history.text_ended && self.tried.stopped.is_empty();
        CutFacts {
            text_ended: history.text_ended,
            call_missing: history.call_dropped || forces_call,
            call_deferred: forces_call && is_asked && text_may_go_on,
            provider_tool_missing: self.dropped.provider_tool,
            provider_tools_ran: cut.provider_tools_ran,
            more_is_due: self.dropped.reasoning
                || transcript.ends_in_reasoning()
                || format.awaits_answer(&history.turn),
            limit_is_spent: limit.is_some_and(|limit| limit.seems_spent()),
            has_second_opinion: self.tried.has_second_opinion(method, history.side_effects),
            trust: self.layer.0.trust,
        }
    }

    fn usage_correction(&self, sent: &Outgoing, transcript: &Transcript) -> UsageCorrection {
        let (fields, delivered) = (self.dialect.format().usage_fields(), transcript.so_far());
        let events = transcript.entries().map(|entry| entry.data);
        let usages = events.chain([transcript.latest()]);
        let usages = usages.filter_map(|data| fields.find(&data).map(str::to_owned));
        let faults = self.faults.as_deref();
        let reviewed = faults.and_then(|faults| faults.usage.clone());
        let counted_bytes = faults.map_or(0, |faults| faults.spent.counted.1);
        UsageCorrection {
            first_is_final: counted_bytes > 0 && counted_bytes == delivered.text().len(),
            first_usage: reviewed.or(usages.last()),
            added_input: sent.body().len().saturating_sub(self.request.body().len()),
            delivered: OutputBytes {
                text: delivered.text().len(),
                reasoning: delivered.reasoning().len(),
            },
            ..UsageCorrection::default()
        }
    }

    /// How the next route may take a prefill, and whether it is known to.
    fn prefill(&self, transcript: &Transcript) -> Option<(Prefill, bool)> {
        let (settings, route) = (&self.layer.0, NextRoute::of(&self.request.call));
        let policy = match route.prefill {
            PrefillPolicy::Inherit => settings.prefill,
            PrefillPolicy::Detect if settings.prefill == PrefillPolicy::Never => return None,
            own => own,
        };
        match policy {
            PrefillPolicy::Always(style) => Some((style, true)),
            PrefillPolicy::Never => None,
            PrefillPolicy::Inherit | PrefillPolicy::Detect => {
                let (answered_by, by_headers) = self.server;
                let style =
                    by_headers.or_else(|| self.dialect.format().prefill_by_events(transcript));
                let style = style.filter(|_| answered_by == route.index)?;
                match settings.probes.get(&self.request) {
                    Some(prefills) => prefills.then_some((style, true)),
                    None => Some((style, false)),
                }
            }
        }
    }

    fn why_spent(&self) -> Cow<'static, str> {
        const SETTING: &str = "`ContinuationLayer::continuations`";
        match self.tried.rejected.len() {
            0 => format!("no continuation completed the answer ({SETTING})"),
            count => format!(
                "the answer was cut, and the model's replies did not fit the delivered text or \
                 stopped too soon ({count} in a row; {SETTING})"
            ),
        }
        .into()
    }
}
