//! The turns of a request. Each tool call holds its result, so that every writer can put results
//! where its dialect wants them.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use super::{Arguments, Media, Name, PastCall, Text, is_blank, paragraphs, texts};
use crate::fit::{Drops, Ineligible, Result};
use crate::json::{Encode, Escaped};
use crate::translate::ids::{Ids, LONGEST, is_identifier};

/// Stands for a turn or a result with nothing in it, which some providers refuse.
const NOTHING: &str = "(empty)";

#[derive(Default)]
pub(crate) struct Prompt<'a> {
    /// The instructions that come before the first turn.
    system: Vec<Part<'a>>,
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

/// Only the user's turns have media, and only the assistant's have calls.
pub(crate) struct Turn<'a> {
    pub(crate) role: Role,
    pub(crate) parts: Vec<Part<'a>>,
}

pub(crate) enum Part<'a> {
    Text(Text<'a>),
    Media(Media<'a>),
    Call(Box<PastCall<'a>>),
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

    fn call_mut(&mut self) -> Option<&mut PastCall<'a>> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }
}

impl<'a> Turn<'a> {
    fn new(role: Role, parts: Vec<Part<'a>>) -> Self {
        Self { role, parts }
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = &PastCall<'a>> + Clone {
        self.parts.iter().filter_map(|part| match part {
            Part::Call(call) => Some(&**call),
            _ => None,
        })
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.calls().next().is_some()
    }

    fn is_system(&self) -> bool {
        self.role == Role::System
    }
}

impl<'a> Prompt<'a> {
    /// Starts a message. It joins the turn before it if that has the same role.
    pub(crate) fn begin(&mut self, role: Role) {
        self.in_text = false;
        if role == Role::User {
            self.turn_of(role);
        }
    }

    pub(crate) fn push(&mut self, role: Role, part: Part<'a>) -> Result {
        match (role, part) {
            (Role::Assistant, Part::Text(text)) => self.add_assistant_text(text),
            (_, part) if part.is_blank() => {}
            (Role::System | Role::Assistant, Part::Media(_)) => {
                return Err(Ineligible::because("only the user's media can be carried"));
            }
            (Role::System, part) if self.turns.is_empty() => self.system.push(part),
            (_, part) => self.turn_of(role).push(part),
        }
        Ok(())
    }

    /// Citations and streaming split the assistant's text anywhere, so its pieces are joined.
    fn add_assistant_text(&mut self, text: Text<'a>) {
        let goes_on = std::mem::replace(&mut self.in_text, true);
        let said = self.turn_of(Role::Assistant);
        match said.last_mut() {
            Some(Part::Text(earlier)) if goes_on => earlier.0.to_mut().push_str(&text.0),
            _ => said.push(Part::Text(text)),
        }
    }

    /// The parts of the turn that `role` is taking. A result ends the assistant's.
    fn turn_of(&mut self, role: Role) -> &mut Vec<Part<'a>> {
        let is_over = role == Role::Assistant && std::mem::take(&mut self.answered);
        if is_over || self.turns.last().is_none_or(|last| last.role != role) {
            self.turns.push(Turn::new(role, Vec::new()));
        }
        let last = self.turns.len() - 1;
        &mut self.turns[last].parts
    }

    /// Adds a call, whose result will name one of `keys`.
    pub(crate) fn add_call(
        &mut self,
        id: &'a str,
        name: Name<'a>,
        arguments: Arguments<'a>,
        keys: &[&'a str],
    ) {
        let said = self.turn_of(Role::Assistant);
        let place = said.len();
        said.push(Part::Call(Box::new(PastCall {
            id: Escaped(id.into()),
            name,
            arguments,
            result: Vec::new(),
            failed: false,
        })));
        for key in keys {
            let places = self.awaited.entry(key).or_default();
            places.push_back((self.turns.len() - 1, place));
        }
    }

    /// Gives `result` to the earliest call that has none yet and was added with one of `keys`. The
    /// keys are tried in order.
    pub(crate) fn add_result(
        &mut self,
        keys: &[&'a str],
        mut result: Vec<Part<'a>>,
        failed: bool,
    ) -> Result {
        result.retain(|part| !part.is_blank());
        if result.is_empty() {
            result.push(Part::text(NOTHING));
        }
        self.answered = true;
        for key in keys {
            while let Some((turn, place)) = self.awaited.get_mut(key).and_then(VecDeque::pop_front)
            {
                let call = self.turns[turn].parts[place].call_mut();
                if let Some(call) = call.filter(|call| call.result.is_empty()) {
                    (call.result, call.failed) = (result, failed);
                    return Ok(());
                }
            }
        }
        Err(Ineligible::because("a tool result has no call before it"))
    }

    /// Removes what is blank, and checks that the conversation waits for the assistant.
    pub(super) fn finish(&mut self) -> Result {
        if self.calls_mut().any(|call| call.result.is_empty()) {
            return Err(Ineligible::because("a tool call has no result"));
        }
        let mut turns = Vec::with_capacity(self.turns.len());
        // Whether the last turn, system turns aside, leaves the assistant something to answer.
        let mut asks = false;
        for mut turn in self.turns.drain(..) {
            turn.parts.retain(|part| !part.is_blank());
            match (turn.role, turn.parts.is_empty()) {
                (Role::User, true) if !asks => turn.parts.push(Part::text(NOTHING)),
                (_, true) => continue,
                (_, false) => {}
            }
            if !turn.is_system() {
                asks = turn.role == Role::User || turn.has_calls();
            }
            turns.push(turn);
        }
        self.turns = joined(turns);
        // An instruction that comes last is something to answer too.
        asks |= matches!(&self.turns[..], [_, .., last] if last.is_system());
        if !asks && !self.turns.iter().all(Turn::is_system) {
            return Err(Ineligible::part("prefill"));
        }
        // Every request needs a user's turn, and calls must follow one.
        if !asks || self.turns.first().is_some_and(Turn::has_calls) {
            let opening = Turn::new(Role::User, vec![Part::text(NOTHING)]);
            self.turns.insert(0, opening);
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
            let calls = turn.parts.iter_mut().filter_map(Part::call_mut);
            let media: Vec<_> = calls.flat_map(PastCall::take_media).collect();
            self.turns.push(turn);
            if !media.is_empty() {
                self.turns.push(Turn::new(Role::User, media));
            }
        }
    }

    /// Moves system turns to the front, for a target that has none among its turns.
    pub(super) fn hoist_system_turns(&mut self, drops: &mut Drops<'_>) {
        if !self.turns.iter().any(Turn::is_system) {
            return;
        }
        drops.add("system.position");
        // Without its last turn, the conversation would end in a prefill.
        if let [.., said, last] = &mut self.turns[..] {
            if last.is_system() && said.role == Role::Assistant && !said.has_calls() {
                last.role = Role::User;
            }
        }
        let (system, others): (Vec<_>, _) = self.turns.drain(..).partition(Turn::is_system);
        self.system
            .extend(system.into_iter().flat_map(|turn| turn.parts));
        self.turns = joined(others);
    }

    /// OpenAI refuses JSON mode unless a message has that word.
    pub(super) fn ask_for_json(&mut self) {
        let in_turns = self.turns.iter().flat_map(|turn| texts(&turn.parts));
        let has_word = |text: &Text<'_>| text.0.to_ascii_lowercase().contains("json");
        if !texts(&self.system).chain(in_turns).any(has_word) {
            self.system.push(Part::text("Answer in JSON."));
        }
    }

    /// Replaces the call ids that are repeated, or that some dialect would refuse. Gives all the
    /// ids that are in use.
    pub(super) fn fit_ids(&mut self) -> Ids {
        let mut ids = Ids::default();
        for call in self.calls_mut() {
            let is_free = ids.reserve(&call.id.0);
            if !is_free || !is_identifier(&call.id.0, LONGEST) {
                call.id = Escaped(ids.mint(&call.id.0).into());
            }
        }
        ids
    }

    pub(super) fn calls_mut(&mut self) -> impl Iterator<Item = &mut PastCall<'a>> {
        let parts = self.turns.iter_mut().flat_map(|turn| &mut turn.parts);
        parts.filter_map(Part::call_mut)
    }

    /// All the media, the tools' too.
    pub(super) fn media(&self) -> impl Iterator<Item = &Media<'a>> {
        let parts = self.turns.iter().flat_map(|turn| {
            let in_results = turn.calls().flat_map(|call| &call.result);
            turn.parts.iter().chain(in_results)
        });
        parts.filter_map(|part| match part {
            Part::Media(media) => Some(media),
            _ => None,
        })
    }

    /// The instructions that come before the first turn as one string, if there are any.
    pub(crate) fn instructions(&self) -> Option<impl Encode> {
        (!self.system.is_empty()).then(|| paragraphs(&self.system))
    }

    /// Whether the assistant is in the middle of using tools.
    pub(crate) fn is_in_tool_loop(&self) -> bool {
        let last = self.turns.iter().rfind(|turn| turn.role == Role::Assistant);
        last.is_some_and(Turn::has_calls)
    }
}

/// Joins consecutive turns of one role, since some servers want roles to alternate. A turn with
/// calls is not joined to the next, because its results are written between the two.
fn joined(turns: Vec<Turn<'_>>) -> Vec<Turn<'_>> {
    let (mut joined, mut follows_calls) = (Vec::<Turn<'_>>::with_capacity(turns.len()), false);
    for turn in turns {
        let stands_apart = std::mem::replace(&mut follows_calls, turn.has_calls());
        match joined.last_mut() {
            Some(last) if last.role == turn.role && !stands_apart => last.parts.extend(turn.parts),
            _ => joined.push(turn),
        }
    }
    joined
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
