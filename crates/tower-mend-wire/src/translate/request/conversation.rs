//! The turns of a request. Each tool call holds its result, so that every writer can put results
//! where its dialect wants them.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use super::{Arguments, Media, Name, PastCall, Text, ToolResult, is_blank, paragraphs};
use crate::fit::{Drops, Ineligible, Result};
use crate::json::{Encode, Escaped};
use crate::translate::ids::Ids;

/// Stands for a turn or a result with nothing in it, which some providers refuse.
const NOTHING: &str = "(empty)";

#[derive(Default)]
pub(crate) struct Conversation<'a> {
    /// The instructions that come before the first turn.
    pub(crate) system: Vec<Text<'a>>,
    pub(crate) turns: Vec<Turn<'a>>,
    /// The places of calls that may still lack a result, by id or else by the tool's name.
    awaited: HashMap<&'a str, VecDeque<(usize, usize)>>,
    /// Whether a result has come since the assistant last spoke.
    answered: bool,
    /// Whether the assistant's next text goes on from its last.
    in_text: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    System,
    User,
    Assistant,
}

pub(crate) enum Turn<'a> {
    System(Vec<Text<'a>>),
    User(Vec<Part<'a>>),
    Assistant(Vec<AssistantPart<'a>>),
}

pub(crate) enum Part<'a> {
    Text(Text<'a>),
    Media(Media<'a>),
}

impl<'a> Part<'a> {
    /// Text that is already escaped.
    pub(crate) fn text(escaped: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(Escaped(escaped.into()))
    }

    pub(crate) fn is_media(&self) -> bool {
        matches!(self, Self::Media(_))
    }

    fn is_blank(&self) -> bool {
        matches!(self, Self::Text(text) if is_blank(&text.0))
    }
}

pub(crate) enum AssistantPart<'a> {
    Text(Text<'a>),
    Call(PastCall<'a>),
}

impl<'a> AssistantPart<'a> {
    fn call_mut(&mut self) -> Option<&mut PastCall<'a>> {
        match self {
            Self::Call(call) => Some(call),
            Self::Text(_) => None,
        }
    }
}

impl<'a> Turn<'a> {
    /// What the assistant said in it; nothing, if it is another's turn.
    fn said(&self) -> &[AssistantPart<'a>] {
        match self {
            Self::Assistant(said) => said,
            _ => &[],
        }
    }

    fn said_mut(&mut self) -> &mut [AssistantPart<'a>] {
        match self {
            Self::Assistant(said) => said,
            _ => &mut [],
        }
    }

    fn has_calls(&self) -> bool {
        calls(self.said()).next().is_some()
    }

    fn is_system(&self) -> bool {
        matches!(self, Self::System(_))
    }
}

impl<'a> Conversation<'a> {
    /// Starts a message. It joins the turn before it if that has the same role.
    pub(crate) fn begin(&mut self, role: Role) {
        self.in_text = false;
        if role == Role::User && !matches!(self.turns.last(), Some(Turn::User(_))) {
            self.turns.push(Turn::User(Vec::new()));
        }
    }

    pub(crate) fn push(&mut self, role: Role, part: Part<'a>) -> Result {
        match (role, part, self.turns.last_mut()) {
            (Role::Assistant, Part::Text(text), _) => self.say(text),
            (_, part, _) if part.is_blank() => {}
            (Role::User, part, Some(Turn::User(parts))) => parts.push(part),
            (Role::User, part, _) => self.turns.push(Turn::User(vec![part])),
            (Role::System, Part::Text(text), None) => self.system.push(text),
            (Role::System, Part::Text(text), Some(Turn::System(texts))) => texts.push(text),
            (Role::System, Part::Text(text), _) => self.turns.push(Turn::System(vec![text])),
            (_, Part::Media(_), _) => {
                return Err(Ineligible::because("only the user's media can be carried"));
            }
        }
        Ok(())
    }

    /// Citations and streaming split the assistant's text anywhere, so its pieces are joined.
    fn say(&mut self, text: Text<'a>) {
        let goes_on = std::mem::replace(&mut self.in_text, true);
        let Some(said) = self.assistant() else { return };
        match said.last_mut() {
            Some(AssistantPart::Text(earlier)) if goes_on => earlier.0.to_mut().push_str(&text.0),
            _ => said.push(AssistantPart::Text(text)),
        }
    }

    fn assistant(&mut self) -> Option<&mut Vec<AssistantPart<'a>>> {
        if std::mem::take(&mut self.answered)
            || !matches!(self.turns.last(), Some(Turn::Assistant(_)))
        {
            self.turns.push(Turn::Assistant(Vec::new()));
        }
        match self.turns.last_mut() {
            Some(Turn::Assistant(said)) => Some(said),
            _ => None,
        }
    }

    /// Adds a call, whose result will name one of `keys`.
    pub(crate) fn call(
        &mut self,
        id: &'a str,
        name: Name<'a>,
        arguments: Arguments<'a>,
        keys: &[&'a str],
    ) {
        let Some(said) = self.assistant() else { return };
        let place = said.len();
        said.push(AssistantPart::Call(PastCall {
            id: Escaped(id.into()),
            name,
            arguments,
            result: ToolResult::default(),
            is_answered: false,
        }));
        for key in keys {
            let places = self.awaited.entry(key).or_default();
            places.push_back((self.turns.len() - 1, place));
        }
    }

    /// Gives `result` to the first call that awaits one under the first of `keys` that has any.
    pub(crate) fn answer(&mut self, keys: &[&'a str], mut result: ToolResult<'a>) -> Result {
        result.parts.retain(|part| !part.is_blank());
        if result.parts.is_empty() {
            result.parts.push(Part::text(NOTHING));
        }
        self.answered = true;
        for key in keys {
            while let Some((turn, place)) = self.awaited.get_mut(key).and_then(VecDeque::pop_front)
            {
                let call = self.turns[turn].said_mut()[place].call_mut();
                if let Some(call) = call.filter(|call| !call.is_answered) {
                    (call.result, call.is_answered) = (result, true);
                    return Ok(());
                }
            }
        }
        Err(Ineligible::because("a tool result has no call before it"))
    }

    /// Removes what is blank, and checks that the conversation waits for the assistant.
    pub(super) fn finish(&mut self) -> Result {
        if self.calls_mut().any(|call| !call.is_answered) {
            return Err(Ineligible::because("a tool call has no result"));
        }
        let mut turns = Vec::with_capacity(self.turns.len());
        // Whether the last turn, system turns aside, leaves the assistant something to answer.
        let mut asks = false;
        for mut turn in self.turns.drain(..) {
            match &mut turn {
                Turn::System(_) => {}
                Turn::User(parts) if parts.is_empty() && asks => continue,
                Turn::User(parts) => {
                    if parts.is_empty() {
                        parts.push(Part::text(NOTHING));
                    }
                    asks = true;
                }
                Turn::Assistant(said) => {
                    said.retain(
                        |said| !matches!(said, AssistantPart::Text(text) if is_blank(&text.0)),
                    );
                    if said.is_empty() {
                        continue;
                    }
                    asks = calls(said).next().is_some();
                }
            }
            push_joined(&mut turns, turn);
        }
        self.turns = turns;
        if !asks && !self.turns.iter().all(Turn::is_system) {
            return Err(Ineligible::part("prefill"));
        }
        // Every request needs a user's turn, and calls must follow one.
        if !asks || self.turns.first().is_some_and(Turn::has_calls) {
            self.turns.insert(0, Turn::User(vec![Part::text(NOTHING)]));
        }
        Ok(())
    }

    /// Has the user give the results' media, in a turn that follows them.
    pub(super) fn move_media_out_of_results(&mut self) {
        if self.media().next().is_none() {
            return;
        }
        let turns = Vec::with_capacity(self.turns.len());
        for mut turn in std::mem::replace(&mut self.turns, turns) {
            let calls = turn
                .said_mut()
                .iter_mut()
                .filter_map(AssistantPart::call_mut);
            let media: Vec<_> = calls.flat_map(PastCall::take_media).collect();
            self.turns.push(turn);
            self.turns
                .extend((!media.is_empty()).then_some(Turn::User(media)));
        }
    }

    /// Moves system turns to the front, for a target that has none among its turns.
    pub(super) fn hoist_system_turns(&mut self, drops: &mut Drops<'_>) {
        if !self.turns.iter().any(Turn::is_system) {
            return;
        }
        drops.add("system.position");
        for turn in std::mem::take(&mut self.turns) {
            match turn {
                Turn::System(texts) => self.system.extend(texts),
                turn => push_joined(&mut self.turns, turn),
            }
        }
    }

    /// Replaces the ids that are repeated or that some dialect would refuse, and gives all that are in use.
    pub(super) fn fit_ids(&mut self) -> Ids {
        let mut ids = Ids::default();
        for call in self.calls_mut() {
            if !ids.claim(&call.id.0) {
                ids.reserve(&call.id.0);
                call.id = Escaped(ids.mint(&call.id.0).into());
            }
        }
        ids
    }

    pub(super) fn calls_mut(&mut self) -> impl Iterator<Item = &mut PastCall<'a>> {
        let said = self.turns.iter_mut().flat_map(Turn::said_mut);
        said.filter_map(AssistantPart::call_mut)
    }

    /// All the media, the tools' too.
    pub(super) fn media(&self) -> impl Iterator<Item = &Media<'a>> {
        let parts = self.turns.iter().flat_map(|turn| {
            let own = match turn {
                Turn::User(parts) => &parts[..],
                _ => &[],
            };
            (own.iter()).chain(calls(turn.said()).flat_map(|call| &call.result.parts))
        });
        parts.filter_map(|part| match part {
            Part::Media(media) => Some(media),
            Part::Text(_) => None,
        })
    }

    /// The instructions that come before the first turn as one string, if there are any.
    pub(crate) fn instructions(&self) -> Option<impl Encode> {
        (!self.system.is_empty()).then(|| paragraphs(self.system.iter()))
    }

    /// Whether the assistant is in the middle of using tools.
    pub(crate) fn is_in_tool_loop(&self) -> bool {
        let last = self.turns.iter().rfind(|turn| !turn.said().is_empty());
        last.is_some_and(Turn::has_calls)
    }
}

/// Some servers want roles to alternate.
fn push_joined<'a>(turns: &mut Vec<Turn<'a>>, turn: Turn<'a>) {
    match (turns.last_mut(), turn) {
        (Some(Turn::User(parts)), Turn::User(more)) => parts.extend(more),
        (_, turn) => turns.push(turn),
    }
}

pub(crate) fn calls<'s, 'a>(
    said: &'s [AssistantPart<'a>],
) -> impl Iterator<Item = &'s PastCall<'a>> + Clone {
    said.iter().filter_map(|said| match said {
        AssistantPart::Call(call) => Some(call),
        AssistantPart::Text(_) => None,
    })
}

pub(crate) fn texts<'s, 'a>(
    said: &'s [AssistantPart<'a>],
) -> impl Iterator<Item = &'s Text<'a>> + Clone {
    said.iter().filter_map(|said| match said {
        AssistantPart::Text(text) => Some(text),
        AssistantPart::Call(_) => None,
    })
}

impl Role {
    pub(crate) fn named(name: &str) -> Result<Self> {
        match name {
            "system" | "developer" => Ok(Self::System),
            "user" => Ok(Self::User),
            "assistant" | "model" => Ok(Self::Assistant),
            other => Err(Ineligible::part(other)),
        }
    }
}
