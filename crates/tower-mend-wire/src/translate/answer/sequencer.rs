//! Turns the target's deltas into one thing at a time, with whole calls under the caller's names.
//!
//! Chat servers may interleave calls, and send a name in pieces. So one call streams, and whatever
//! comes while its arguments are unfinished waits for the end of the answer.

use std::collections::HashMap;

use super::stops::Stops;
use super::{Result, Sink};
use crate::answer::Finish;
use crate::json::{Escaped, Object, escape, unescape};
use crate::read::{given_calls, malformed};
use crate::translate::ids::{Ids, is_minted_shape};
use crate::translate::request::{CUSTOM_INPUT, DeclaredTool, Request, ToolKind, ToolNames};
use crate::write::{OutputCall, Piece};

pub(super) struct Sequencer {
    pub(super) naming: Naming,
    /// The call that streams, then what waits for it.
    pending: Vec<Pending>,
    /// Where each call is in `pending`, by the target's index.
    places: HashMap<usize, usize>,
    /// How many calls have begun.
    calls: usize,
    /// Any calls after this many are left out.
    most_calls: usize,
    stops: Option<Stops>,
}

/// Gives calls the names and the ids that the caller knows them by.
pub(super) struct Naming {
    tools: ToolNames,
    ids: Ids,
    /// What makes minted ids differ from other answers'.
    pub(super) seed: String,
}

enum Pending {
    Text(String),
    Refusal(String),
    Call(PendingCall),
}

struct PendingCall {
    index: usize,
    id: String,
    name: String,
    arguments: String,
    /// The call as the writer was told of it.
    begun: Option<OutputCall>,
}

impl Sequencer {
    pub(super) fn new(request: Request<'_>) -> Self {
        let first_only = request.first_call_only;
        Self {
            naming: Naming {
                tools: request.tools.renamed,
                ids: request.ids,
                seed: String::new(),
            },
            pending: Vec::new(),
            places: HashMap::new(),
            calls: 0,
            most_calls: if first_only { 1 } else { usize::MAX },
            stops: Stops::new(request.emulated_stops),
        }
    }

    /// Whether the text has reached a stop string, after which the caller gets nothing more.
    pub(super) fn has_stopped(&self) -> bool {
        self.stops.as_ref().is_some_and(Stops::has_matched)
    }

    #[inline]
    pub(super) fn text(&mut self, piece: Piece<'_>, to: &mut Sink<'_>) -> Result {
        let Some(stops) = &mut self.stops else {
            return self.write_text(piece, to);
        };
        let text = stops.push(&unescape(piece.0));
        if stops.has_matched() {
            self.most_calls = self.calls;
        }
        self.write_text(Escaped(&escape(&text)), to)
    }

    /// Writes the text that was held back because it might have begun a stop string.
    fn release_text(&mut self, to: &mut Sink<'_>) -> Result {
        let held = self.stops.as_mut().map(Stops::release).unwrap_or_default();
        self.write_text(Escaped(&escape(&held)), to)
    }

    #[inline]
    fn write_text(&mut self, piece: Piece<'_>, to: &mut Sink<'_>) -> Result {
        if piece.0.is_empty() {
            return Ok(());
        }
        match self.pending.is_empty() || self.end_whole_call(to)? {
            true => to.writer.text(piece, to.out),
            false => self.pending.push(Pending::Text(piece.0.to_owned())),
        }
        Ok(())
    }

    pub(super) fn refusal(&mut self, piece: Piece<'_>, to: &mut Sink<'_>) -> Result {
        if self.has_stopped() {
            return Ok(());
        }
        self.release_text(to)?;
        match self.end_whole_call(to)? {
            true => to.writer.refusal(piece, to.out),
            false => self.pending.push(Pending::Refusal(piece.0.to_owned())),
        }
        Ok(())
    }

    pub(super) fn call(&mut self, index: usize, id: &str, name: &str, to: &mut Sink<'_>) -> Result {
        self.release_text(to)?;
        self.end_whole_call(to)?;
        if self.is_left_out(index) {
            return Ok(());
        }
        self.calls += 1;
        self.places.insert(index, self.pending.len());
        self.pending.push(Pending::Call(PendingCall {
            index,
            id: id.to_owned(),
            name: name.to_owned(),
            arguments: String::new(),
            begun: None,
        }));
        Ok(())
    }

    pub(super) fn name(&mut self, index: usize, more: &str) -> Result {
        if self.is_left_out(index) {
            return Ok(());
        }
        let call = self.open(index).filter(|call| call.begun.is_none());
        let late = || malformed("a tool call's name went on after its arguments had begun");
        call.ok_or_else(late)?.name.push_str(more);
        Ok(())
    }

    /// An id that comes after the call has gone out with a minted one is not needed.
    pub(super) fn id(&mut self, index: usize, id: &str) {
        if let Some(call) = self.open(index) {
            id.clone_into(&mut call.id);
        }
    }

    pub(super) fn arguments(&mut self, index: usize, escaped: &str, to: &mut Sink<'_>) -> Result {
        if self.is_left_out(index) {
            return Ok(());
        }
        let more = unescape(escaped);
        let Some(call) = self.open(index) else {
            return match more.trim().is_empty() {
                true => Ok(()),
                false => Err(malformed("a tool call's arguments went on after their end")),
            };
        };
        call.arguments.push_str(&more);
        let Some(Pending::Call(first)) = self.pending.first_mut() else {
            return Ok(());
        };
        match &first.begun {
            _ if first.index != index => {}
            Some(call) if call.tool.kind != ToolKind::Function => {}
            Some(_) => to.writer.arguments(Escaped(escaped), to.out),
            None if first.name.is_empty() || !first.arguments.trim_start().starts_with('{') => {}
            None => first.begun = Some(self.naming.begin(first, to)),
        }
        Ok(())
    }

    /// Writes all that waits, and says how the answer ends.
    pub(super) fn finish(&mut self, finish: Finish, to: &mut Sink<'_>) -> Result<Finish> {
        self.release_text(to)?;
        let finish = given_calls(finish, self.calls > 0);
        let mut pending = std::mem::take(&mut self.pending).into_iter().peekable();
        while let Some(next) = pending.next() {
            match next {
                Pending::Text(text) => to.writer.text(Escaped(&text), to.out),
                Pending::Refusal(text) => to.writer.refusal(Escaped(&text), to.out),
                Pending::Call(call) => {
                    // A provider may close the object itself when the answer stops inside it.
                    let is_cut = finish != Finish::ToolUse && pending.peek().is_none();
                    self.end(call, is_cut, to)?;
                }
            }
        }
        Ok(finish)
    }

    /// The name of the call that is streaming: empty if all calls have ended, and `None` if none
    /// began.
    pub(super) fn latest_call(&self) -> Option<String> {
        match self.pending.first() {
            Some(Pending::Call(call)) => Some(call.name.clone()),
            _ => (self.calls > 0).then(String::new),
        }
    }

    fn is_left_out(&self, call: usize) -> bool {
        call >= self.most_calls
    }

    fn open(&mut self, index: usize) -> Option<&mut PendingCall> {
        match self.pending.get_mut(*self.places.get(&index)?)? {
            Pending::Call(call) => Some(call),
            _ => None,
        }
    }

    /// Ends the streaming call if its arguments are whole and nothing waits behind it. Says whether
    /// what comes next can be written at once.
    fn end_whole_call(&mut self, to: &mut Sink<'_>) -> Result<bool> {
        if matches!(&self.pending[..], [Pending::Call(call)] if is_object(&call.arguments)) {
            self.places.clear();
            if let Some(Pending::Call(call)) = self.pending.pop() {
                self.end(call, false, to)?;
            }
        }
        Ok(self.pending.is_empty())
    }

    fn end(&mut self, mut open: PendingCall, is_cut: bool, to: &mut Sink<'_>) -> Result {
        if open.name.is_empty() {
            let nameless = || malformed("a tool call has no name");
            return is_cut.then_some(()).ok_or_else(nameless);
        }
        // Groq writes `null` for no arguments.
        if !is_cut && matches!(open.arguments.trim(), "" | "null") {
            open.arguments = "{}".into();
        }
        if !is_cut && !is_object(&open.arguments) {
            return Err(malformed("a tool call's arguments are not a JSON object"));
        }
        let begun = open.begun.take();
        let mut call = begun.unwrap_or_else(|| self.naming.begin(&open, to));
        call.is_cut = is_cut;
        call.arguments = match call.tool.kind == ToolKind::Custom {
            false => open.arguments,
            true => {
                let object = Object::parse(&open.arguments).unwrap_or_default();
                let input = object.escaped(CUSTOM_INPUT).or(is_cut.then_some(""));
                unescape(input.ok_or_else(|| malformed("a custom tool's call has no input"))?)
            }
        };
        to.writer.end_call(&call, to.out);
        Ok(())
    }
}

impl Naming {
    /// Tells the writer of a call, and of its arguments so far.
    fn begin(&mut self, open: &PendingCall, to: &mut Sink<'_>) -> OutputCall {
        let as_named = || DeclaredTool {
            name: escape(&open.name),
            ..DeclaredTool::default()
        };
        let call = OutputCall {
            // The caller's own provider may take no other form back.
            id: match is_minted_shape(&open.id) && self.ids.reserve(&open.id) {
                true => open.id.clone(),
                false => self.ids.mint(&self.seed),
            },
            tool: self.tools.get(&open.name).cloned().unwrap_or_else(as_named),
            ..OutputCall::default()
        };
        to.writer.begin_call(&call, to.out);
        if call.tool.kind == ToolKind::Function && !open.arguments.trim().is_empty() {
            to.writer
                .arguments(Escaped(&escape(&open.arguments)), to.out);
        }
        call
    }
}

fn is_object(arguments: &str) -> bool {
    Object::parse(arguments).is_some()
}
