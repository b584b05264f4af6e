//! Makes the next continuation of a call: its request, and the join for its reply.

use std::borrow::Cow;

use http::HeaderMap;
use tower_mend_core::api::{Answer, FailureKind, Purpose};
use tower_mend_core::request::{Affinity, NextRoute, Outgoing, PrefillPolicy};
use tower_mend_wire::answer::TurnPart;
use tower_mend_wire::event::Marks;
use tower_mend_wire::read::{ReaderOptions, StreamReader};
use tower_mend_wire::{Dialect, Prefill, Transcript};

use crate::budget::Continuations;
use crate::early_stop::Evidence;
use crate::join::Join;
use crate::limit::OutputLimit;
use crate::obligations::Obligations;
use crate::plan::{Cut, Method, Tried, choose};
use crate::proof::Proof;
use crate::provider_tools::ToolRuns;
use crate::request::Draft;
use crate::surrogates::Surrogates;
use crate::{ContinuationLayer, Resume, probe, seam};

const UNWRITABLE: &str = "the request's body has no conversation to continue";

pub(crate) struct Planner {
    pub(crate) layer: ContinuationLayer,
    /// The caller's own request.
    pub(crate) request: Outgoing,
    pub(crate) dialect: Dialect,
    pub(crate) left: Continuations,
    pub(crate) tried: Box<Tried>,
    pub(crate) lost: Lost,
    /// The provider refused the complete blocks in the delivered turn.
    pub(crate) text_only: bool,
    /// The route of the last response, and how its headers say that it prefills.
    server: (usize, Option<Prefill>),
}

/// What the events that were dropped at cuts had shown.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lost {
    pub(crate) text_ended: bool,
    pub(crate) call: bool,
    pub(crate) provider_tool: bool,
    pub(crate) side_effects: bool,
    pub(crate) reasoning: bool,
}

pub(crate) struct Planned {
    pub(crate) method: Method,
    pub(crate) request: Outgoing,
    /// `None` if the request is the probe that must come before `method`.
    pub(crate) join: Option<Join>,
}

impl Planner {
    pub(crate) fn new(
        layer: ContinuationLayer,
        request: Outgoing,
        dialect: Dialect,
        left: Continuations,
    ) -> Self {
        Self {
            layer,
            request,
            dialect,
            left,
            tried: Box::default(),
            lost: Lost::default(),
            text_only: false,
            server: (0, None),
        }
    }

    /// Notes who has answered.
    pub(crate) fn answered(&mut self, headers: &HeaderMap) {
        self.server = (
            NextRoute::of(&self.request.call).index,
            self.dialect.format().prefill_by_headers(headers),
        );
    }

    pub(crate) fn probed(&self, prefills: bool) {
        self.layer.0.probes.insert(&self.request, prefills);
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
        let prefill = self.prefill(transcript);
        let is_last = self.left.left() <= u32::from(is_charged);
        let cut = Cut {
            kind,
            delivered,
            marks,
            features: format.features(&self.request),
            provider_tools_ran: self.provider_tools_ran(transcript),
            prefill: prefill.map(|(style, _)| style),
            mends_reasoning: settings.mend_cut_reasoning,
            prefers_asking: settings.wording.is_some(),
            must_ask: settings.accept_unproven && is_last,
        };
        let method = choose(&cut, &self.tried)?;
        if is_charged {
            self.left.take().ok_or_else(|| self.why_spent())?;
        }
        let mut request = self.request.clone();
        request.directives.purpose = Purpose::Continuation;
        let join = match (method, prefill) {
            (Method::Prefill(style), Some((_, false))) => {
                probe::write(&mut request, format, style).map(|()| None)
            }
            _ => self.write(method, &mut request, &cut, transcript).map(Some),
        };
        Ok(Planned {
            method,
            request,
            join: join.ok_or(UNWRITABLE)?,
        })
    }

    fn write(
        &self,
        method: Method,
        request: &mut Outgoing,
        cut: &Cut<'_>,
        transcript: &Transcript,
    ) -> Option<Join> {
        let (settings, format) = (&self.layer.0, self.dialect.format());
        let (text, history) = (cut.delivered.text(), cut.delivered.history());
        let expected = ReaderOptions::of(&self.request, self.dialect, usize::MAX);
        let mut join = Join {
            method,
            proof: None,
            obligations: Obligations::default(),
            surrogates: Surrogates::default(),
            splicer: format.splicer(transcript),
            reader: StreamReader::after(transcript, self.dialect, expected),
            keep_alive: format.keep_alive(),
            offset: text.len(),
            joined: false,
        };
        if method == Method::Native {
            request.directives.affinity = Affinity::Call;
            join.splicer = format.resume(request, transcript)?;
            return Some(join);
        }
        let limit = OutputLimit::of(self.request.json()?, format, text);
        let known = self.evidence(method, cut, transcript, limit);
        let only_text = [TurnPart::text(text)];
        let draft = Draft {
            format,
            text,
            turn: match self.text_only && !history.side_effects {
                true => &only_text,
                false => &history.turn,
            },
            wording: settings.wording.as_deref(),
            // The same words would leave the same doubt.
            is_terse: self.tried.echo_was_cut || self.tried.left_doubt,
            limit,
            defers_call: known.call_deferred,
        };
        let terms = draft.write(method, request)?;
        let tools = ToolRuns::fingerprints(transcript, format);
        if text.is_empty() && tools.is_empty() {
            join.obligations.content = true;
            return Some(join);
        }
        if method != Method::Replay {
            let loses_sandbox = format.loses_sandbox(request.json()?, &history.turn);
            join.obligations.no_sandbox = loses_sandbox.then_some(format);
            join.obligations.call = known.call_missing;
            join.obligations.think_end = seam::is_thinking(text).then(String::new);
        }
        let accepts_unproven = cut.must_ask && method == Method::Ask;
        join.proof = Some(Proof::new(
            terms,
            method,
            format,
            known,
            tools,
            accepts_unproven,
        ));
        Some(join)
    }

    fn evidence(
        &self,
        method: Method,
        cut: &Cut<'_>,
        transcript: &Transcript,
        limit: Option<OutputLimit>,
    ) -> Evidence {
        let (format, history) = (self.dialect.format(), cut.delivered.history());
        let forces_call = format.forces_call(&self.request);
        let is_asked = matches!(method, Method::Ask | Method::AskRewound | Method::Rewrite);
        let text_may_go_on = !history.text_ended && self.tried.claims.is_empty();
        Evidence {
            text_ended: history.text_ended,
            call_missing: history.call_dropped || forces_call,
            call_deferred: forces_call && is_asked && text_may_go_on,
            provider_tool_missing: self.lost.provider_tool,
            provider_tools_ran: cut.provider_tools_ran,
            more_is_due: self.lost.reasoning
                || transcript.ends_in_reasoning()
                || format.awaits_answer(&history.turn),
            limit_is_spent: limit.is_some_and(|limit| limit.is_spent()),
            claims: self.tried.claims_beside(method, history.side_effects),
            accepts_early_stop: self.layer.0.accept_early_stop,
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

    fn provider_tools_ran(&self, transcript: &Transcript) -> bool {
        // A stored turn does not say which of its blocks are tools.
        let stored = self.request.head().extensions.get::<Resume>();
        let mut stored = stored
            .iter()
            .flat_map(|Resume(earlier)| &earlier.history().turn);
        transcript.ever(Marks::PROVIDER_TOOL)
            || stored.any(|part| matches!(part, TurnPart::Native(_)))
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
