//! What a dialect's parser says of an event, in terms that all dialects share.

use smallvec::SmallVec;

use super::progress::ContentSoFar;
use super::{Parsed, Unknown, claims_whole, finish};
use crate::answer::{Delta, Finish, Usage};
use crate::event::{Channel, Content, Marks};
use crate::json::{self, Object};
use crate::read::ResponseInfo;

/// Collects what one event says, and moves the stream's state along.
#[derive(Debug)]
pub struct EventBuilder<'a> {
    /// The event's marks, which start as the stream's state.
    pub(crate) marks: Marks,
    pub(crate) served: &'a mut ResponseInfo,
    /// Whether an earlier event had content.
    pub(crate) follows_content: bool,
    /// What the event has that the dialect's parser does not know.
    pub(super) unknown: Option<Unknown<'a>>,
    /// Whether the event says in so many words that the answer is not whole.
    pub(crate) admits_cut: bool,
    pub(super) fragments: SmallVec<[Fragment<'a>; 2]>,
    restated: Vec<(Channel, &'a str)>,
}

#[derive(Debug)]
pub(super) enum Fragment<'a> {
    /// The inside of a JSON string.
    Piece(Channel, &'a str),
    /// The start of a call, as a [`Delta::ToolCall`].
    Call {
        start: Delta,
        is_freeform: bool,
    },
    Delta(Delta),
}

impl<'a> EventBuilder<'a> {
    const NOT_REASONING: Marks = Marks::REASONING.union(Marks::UNSETTLED);

    pub(super) fn new(marks: Marks, served: &'a mut ResponseInfo) -> Self {
        Self {
            marks,
            served,
            follows_content: false,
            unknown: None,
            admits_cut: false,
            restated: Vec::new(),
            fragments: SmallVec::new(),
        }
    }

    /// The event has nothing worth keeping but its one piece of text, reasoning or arguments.
    pub(crate) fn plain(&mut self) {
        self.marks |= Marks::PLAIN;
    }

    pub(crate) fn text(&mut self, escaped: &'a str) {
        if self.piece(Channel::Text, escaped) {
            self.marks -= Self::NOT_REASONING | Marks::TEXT_ENDED;
        }
    }

    pub(crate) fn reasoning(&mut self, escaped: &'a str) {
        if self.piece(Channel::Reasoning, escaped) {
            self.marks = (self.marks - Marks::UNSETTLED) | Marks::REASONING;
        }
    }

    pub(crate) fn refusal(&mut self, escaped: &'a str) {
        if self.piece(Channel::Refusal, escaped) {
            self.marks = (self.marks - Self::NOT_REASONING) | Marks::REFUSING;
        }
    }

    /// A freeform tool takes any text, and others take JSON.
    pub(crate) fn tool_call(
        &mut self,
        index: usize,
        id: Option<String>,
        name: Option<String>,
        is_freeform: bool,
    ) {
        let (id, name) = (id.unwrap_or_default(), name.unwrap_or_default());
        let start = Delta::ToolCall { index, id, name };
        self.fragments.push(Fragment::Call { start, is_freeform });
        self.begin_tool(Marks::CLIENT_TOOL);
    }

    pub(crate) fn tool_name(&mut self, index: usize, name: String) {
        self.delta(Delta::ToolName { index, name });
    }

    pub(crate) fn tool_id(&mut self, index: usize, id: String) {
        self.delta(Delta::ToolId { index, id });
    }

    pub(crate) fn provider_tool(&mut self, side_effects: bool) {
        self.begin_tool(Marks::PROVIDER_TOOL);
        if side_effects {
            self.marks |= Marks::SIDE_EFFECTS;
        }
    }

    pub(crate) fn provider_tools_done(&mut self) {
        self.marks = (self.marks - Marks::PROVIDER_TOOL - Marks::SIDE_EFFECTS) | Marks::CONTENT;
    }

    /// Arguments that come as the inside of a JSON string.
    pub(crate) fn arguments(&mut self, index: usize, escaped: &'a str) {
        let index = u32::try_from(index).unwrap_or(u32::MAX);
        self.piece(Channel::Arguments(index), escaped);
    }

    /// More of a string in the arguments, escaped as it is there. The event says nothing else.
    pub(crate) fn argument_string(&mut self, index: usize, escaped: &'a str) {
        self.arguments(index, escaped);
        self.marks |= Marks::VERBATIM;
    }

    /// Arguments that come as JSON.
    pub(crate) fn arguments_json(&mut self, index: usize, json: &str) {
        let json = json.to_owned();
        self.delta(Delta::ToolArguments { index, json });
        self.marks |= Marks::CONTENT;
    }

    /// The event repeats the whole of a text or of a call's arguments, which came in pieces.
    pub(crate) fn restates(&mut self, channel: Channel, escaped: &'a str) {
        self.restated.push((channel, escaped));
    }

    /// The deltas may not be the answer, so they cannot be read, translated or continued.
    pub(crate) fn contradicts(&mut self) {
        self.marks |= Marks::CONTRADICTS | Marks::UNSPLICEABLE;
    }

    /// An image or a sound, which no continuation can join and no other dialect can show.
    pub(crate) fn media(&mut self) {
        self.marks |= Marks::CONTENT | Marks::UNSPLICEABLE | Marks::MEDIA;
    }

    /// The event is none that the dialect is known to have.
    pub(crate) fn unknown_event(&mut self) {
        self.unknown = Some(Unknown::Event { name: "", data: "" });
    }

    /// The finish that the provider's `reason` stands for, if the answer has finished.
    pub(crate) fn finish_of(&mut self, reason: Option<&'a str>) -> Parsed<'static, Option<Finish>> {
        let Some(reason) = reason else {
            return Ok(None);
        };
        finish::known(reason).unwrap_or_else(|| {
            self.unknown = Some(Unknown::FinishReason(reason));
            finish::guessed(reason)
        })
    }

    /// The turn is over, so nothing more is awaited.
    pub(crate) fn finish(&mut self, finish: Finish) {
        self.finish_reason(finish);
        self.finished();
    }

    pub(crate) fn finish_reason(&mut self, finish: Finish) {
        let refused = self.marks.contains(Marks::REFUSING) && finish == Finish::Stop;
        let finish = if refused { Finish::Refused } else { finish };
        if finish == Finish::Refused {
            // Whatever breaks from here on, a policy's stop must not be continued past.
            self.marks |= Marks::REFUSING;
        }
        self.delta(Delta::Finished(finish));
    }

    pub(crate) fn finished(&mut self) {
        let awaited = Marks::CLIENT_TOOL | Marks::PROVIDER_TOOL | Marks::AWAITS_SIGNATURE;
        self.marks = (self.marks - awaited - Self::NOT_REASONING) | Marks::FINISHED;
    }

    /// Part of an answer other than the first, which is passed on unread.
    pub(crate) fn other_choice(&mut self, part: &Object<'_>) {
        self.marks |= Marks::UNSPLICEABLE;
        let says =
            |(key, value): &(&str, &str)| *key != "\"role\"" && !matches!(*value, "null" | "\"\"");
        if part.members().iter().any(says) {
            self.marks |= Marks::CONTENT;
        }
    }

    /// Notes the response's id and model the first time that they are given.
    pub(crate) fn identity(&mut self, object: &Object<'_>, id: &str, model: &str) {
        if self.served.id.is_none() {
            self.served.id = object.string(id);
        }
        if self.served.model.is_none() {
            self.served.model = object.string(model);
        }
    }

    /// Notes running totals. A count that is not given keeps its value.
    pub(crate) fn usage(&mut self, latest: Usage) {
        self.served.usage = latest.or(self.served.usage);
    }

    fn delta(&mut self, delta: Delta) {
        self.fragments.push(Fragment::Delta(delta));
    }

    fn begin_tool(&mut self, tool: Marks) {
        self.marks = (self.marks - Self::NOT_REASONING) | tool | Marks::TEXT_ENDED | Marks::CONTENT;
    }

    fn piece(&mut self, channel: Channel, escaped: &'a str) -> bool {
        if !escaped.is_empty() {
            self.fragments.push(Fragment::Piece(channel, escaped));
            self.marks |= Marks::CONTENT;
        }
        !escaped.is_empty()
    }

    /// The finish that the event gives.
    pub(super) fn finish_given(&self) -> Option<Finish> {
        let mut latest_first = self.fragments.iter().rev();
        latest_first.find_map(|fragment| match fragment {
            Fragment::Delta(Delta::Finished(finish)) => Some(*finish),
            _ => None,
        })
    }

    /// Whether a client would take the event's finish for that of a whole answer, if it has one.
    pub(super) fn claims_whole(&self) -> Option<bool> {
        Some(claims_whole(self.finish_given()?) && !self.admits_cut)
    }

    /// Takes back the mark of content from an event that only has idle whitespace.
    pub(super) fn measure(&mut self, progress: &mut ContentSoFar) {
        let is_verbatim = self.marks.contains(Marks::VERBATIM);
        let steps =
            (self.fragments.iter()).map(|fragment| is_verbatim || progress.fragment(fragment));
        if steps.reduce(|any, step| any | step) == Some(false) {
            self.marks -= Marks::CONTENT;
        }
    }

    /// Checks what the event restates against the pieces that came before it.
    pub(super) fn check_restated(
        &mut self,
        progress: &mut ContentSoFar,
        is_prefilled: impl Fn() -> bool,
    ) {
        for (channel, escaped) in std::mem::take(&mut self.restated) {
            // llama.cpp restates a prefill too, though it sends no pieces for that.
            if !(progress.restate(channel, escaped) || channel == Channel::Text && is_prefilled()) {
                self.contradicts();
            }
        }
    }

    /// The piece of a plain event.
    pub(super) fn plain_piece(&self) -> Option<(Channel, &'a str)> {
        match self.fragments[..] {
            [Fragment::Piece(channel, escaped)] if self.marks.contains(Marks::PLAIN) => {
                Some((channel, escaped))
            }
            _ => None,
        }
    }

    pub(super) fn into_event_parts(self, wire: &[u8]) -> (Content, Marks) {
        let content = match self.fragments[..] {
            [] => Content::None,
            [Fragment::Piece(channel, escaped)] => {
                piece(channel, escaped.as_bytes(), wire, self.marks)
            }
            _ => Content::Many(self.fragments.into_iter().map(Delta::from).collect()),
        };
        (content, self.marks)
    }
}

/// The content of an event with these `marks` that has one piece.
#[inline]
pub(super) fn piece(channel: Channel, escaped: &[u8], wire: &[u8], marks: Marks) -> Content {
    match Content::piece(channel, escaped, wire) {
        Content::Many(_) if marks.contains(Marks::VERBATIM) => {
            Content::Many([channel.delta(json::as_text(escaped).to_owned())].into())
        }
        content => content,
    }
}

impl From<Fragment<'_>> for Delta {
    fn from(fragment: Fragment<'_>) -> Self {
        match fragment {
            Fragment::Piece(channel, escaped) => channel.delta(json::unescape(escaped)),
            Fragment::Call { start: delta, .. } | Fragment::Delta(delta) => delta,
        }
    }
}
