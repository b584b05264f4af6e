//! What a dialect must provide for an answer to be written in it.

use crate::answer::{Finish, Usage};
use crate::endpoint::Platform;
use crate::json::{Encode, Escaped};
use crate::translate::request::DeclaredTool;

/// The inside of a JSON string. Text is never unescaped on its way from one dialect to another.
pub(crate) type Piece<'a> = Escaped<&'a str>;

/// Writes one stream. It is told of one thing at a time, so nothing interrupts a call.
pub(crate) trait Writer: Send {
    /// Writes what comes before any content.
    fn open(&mut self, _out: &mut String) {}
    /// Writes more text.
    fn text(&mut self, piece: Piece<'_>, out: &mut String);
    /// Writes more of a refusal.
    fn refusal(&mut self, piece: Piece<'_>, out: &mut String);
    /// Begins a call, whose arguments are still empty.
    fn begin_call(&mut self, _call: &OutputCall, _out: &mut String) {}
    /// Writes more of the arguments of a call to a function.
    fn arguments(&mut self, _piece: Piece<'_>, _out: &mut String) {}
    /// Ends the call that was begun last.
    fn end_call(&mut self, call: &OutputCall, out: &mut String);
    /// Ends the stream.
    fn finish(&mut self, _end: &Ending, _out: &mut String) {}
}

/// What an answer calls itself.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    /// Letters and digits, to which each dialect adds its prefix.
    pub(crate) id: String,
    pub(crate) model: String,
    /// Seconds since 1970.
    pub(crate) created: u64,
    /// Where the caller will send the answer back as history.
    pub(crate) platform: Platform,
}

/// How an answer ends.
#[derive(Debug)]
pub(crate) struct Ending {
    pub(crate) finish: Finish,
    pub(crate) usage: Option<Usage>,
}

/// A call to one of the caller's tools.
#[derive(Clone, Debug, Default)]
pub(crate) struct OutputCall {
    pub(crate) id: String,
    pub(crate) tool: DeclaredTool,
    /// Once it has ended: JSON text, or the text for a custom tool.
    pub(crate) arguments: String,
    /// Whether the answer stopped inside it.
    pub(crate) is_cut: bool,
}

impl OutputCall {
    /// Its arguments as a JSON object on one line; an empty one unless they are whole.
    pub(crate) fn object(&self) -> String {
        match self.is_cut || self.arguments.is_empty() {
            true => "{}".to_owned(),
            // A line break can only be between tokens, and would end an event's line.
            false => self.arguments.replace(['\r', '\n'], " "),
        }
    }
}

/// A stretch of an answer.
#[derive(Debug)]
pub(crate) enum Block {
    /// Visible text.
    Text(Escaped<String>),
    /// A refusal.
    Refusal(Escaped<String>),
    /// A call.
    Call(OutputCall),
}

/// Collects an answer, and writes nothing.
impl Writer for Vec<Block> {
    fn text(&mut self, piece: Piece<'_>, _: &mut String) {
        match self.last_mut() {
            Some(Block::Text(text)) => text.0.push_str(piece.0),
            _ => self.push(Block::Text(Escaped(piece.0.to_owned()))),
        }
    }

    fn refusal(&mut self, piece: Piece<'_>, _: &mut String) {
        match self.last_mut() {
            Some(Block::Refusal(text)) => text.0.push_str(piece.0),
            _ => self.push(Block::Refusal(Escaped(piece.0.to_owned()))),
        }
    }

    fn end_call(&mut self, call: &OutputCall, _: &mut String) {
        self.push(Block::Call(call.clone()));
    }
}

/// All the refusal in `blocks`, if there is any.
pub(crate) fn refusal_in(blocks: &[Block]) -> Option<Escaped<String>> {
    let refusals = blocks.iter().filter_map(|block| match block {
        Block::Refusal(text) => Some(text.0.as_str()),
        _ => None,
    });
    Some(Escaped(refusals.collect::<String>())).filter(|all| !all.0.is_empty())
}

/// Writes one server-sent event, with a name unless `name` is empty. Its `data` is on one line.
#[inline]
pub(crate) fn frame(name: &str, data: impl Encode, out: &mut String) {
    if !name.is_empty() {
        out.push_str("event: ");
        out.push_str(name);
        out.push('\n');
    }
    out.push_str("data: ");
    data.encode(out);
    out.push_str("\n\n");
}
