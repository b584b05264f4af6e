//! Writes a response, whole or as events. Each block is one item, and a message has one part.

mod as_stream;
mod events;

pub(super) use self::as_stream::as_stream;
use self::events::{ARGUMENTS, Events, INPUT, REFUSAL, Streamed, TEXT};
use crate::answer::{Finish, Usage};
use crate::json::{
    Array, EMPTY_ARRAY, Encode, Escaped, FromFn, NULL, ObjectWriter, Raw, members, object,
};
use crate::translate::request::ToolKind;
use crate::usage::openai;
use crate::write::{Block, Ending, Identity, OutputCall, Piece, Writer};

const IN_PROGRESS: &str = "in_progress";

pub(super) struct Stream {
    identity: Identity,
    events: Events,
    /// The items so far. The last may be open.
    blocks: Vec<Block>,
    /// What the open message holds.
    message: Option<Streamed>,
}

impl Stream {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            identity,
            events: Events::default(),
            blocks: Vec::new(),
            message: None,
        }
    }

    fn add_item(&mut self, block: &Block, out: &mut String) {
        self.close_message("completed", out);
        let (identity, index) = (&self.identity, self.blocks.len());
        let item = item(identity, index, block, IN_PROGRESS);
        self.events
            .add_item(item_id(identity, index, block), item, out);
    }

    fn end_item(&mut self, status: &str, out: &mut String) {
        if let Some((block, before)) = self.blocks.split_last() {
            self.events
                .end_item(item(&self.identity, before.len(), block, status), out);
        }
    }

    /// Writes more of a message. `block` makes one of the kind that holds such a `string`.
    #[inline]
    fn add_to_message(
        &mut self,
        string: Streamed,
        block: fn(Escaped<String>) -> Block,
        piece: Piece<'_>,
        out: &mut String,
    ) {
        if self.message != Some(string) {
            let empty = block(Escaped::default());
            self.add_item(&empty, out);
            self.events.add_part(string, 0, part(&empty), out);
            self.blocks.push(empty);
            self.message = Some(string);
        }
        if let Some(Block::Text(said) | Block::Refusal(said)) = self.blocks.last_mut() {
            said.0.push_str(piece.0);
        }
        self.events.delta(string, piece, out);
    }

    fn close_message(&mut self, status: &str, out: &mut String) {
        let open = self.message.take().zip(self.blocks.last());
        if let Some((string, block @ (Block::Text(said) | Block::Refusal(said)))) = open {
            self.events.done(string, said, None, out);
            self.events.end_part(string, part(block), out);
            self.end_item(status, out);
        }
    }
}

impl Writer for Stream {
    fn open(&mut self, out: &mut String) {
        let opening = response(&self.identity, IN_PROGRESS, None, EMPTY_ARRAY, None);
        self.events.open(opening, out);
    }

    fn text(&mut self, piece: Piece<'_>, out: &mut String) {
        self.add_to_message(TEXT, Block::Text, piece, out);
    }

    fn refusal(&mut self, piece: Piece<'_>, out: &mut String) {
        self.add_to_message(REFUSAL, Block::Refusal, piece, out);
    }

    fn begin_call(&mut self, call: &OutputCall, out: &mut String) {
        self.add_item(&Block::Call(call.clone()), out);
    }

    fn arguments(&mut self, piece: Piece<'_>, out: &mut String) {
        self.events.delta(ARGUMENTS, piece, out);
    }

    fn end_call(&mut self, call: &OutputCall, out: &mut String) {
        let (name, arguments) = (&call.tool.name, &call.arguments);
        match call.tool.kind {
            ToolKind::Function => self.events.done(ARGUMENTS, arguments, Some(name), out),
            ToolKind::Custom => {
                self.events.delta(INPUT, arguments, out);
                self.events.done(INPUT, arguments, None, out);
            }
            ToolKind::Search => {}
        }
        self.blocks.end_call(call, out);
        self.end_item(status(!call.is_cut), out);
    }

    fn finish(&mut self, end: &Ending, out: &mut String) {
        let status = status(incomplete_reason(&self.blocks, end).is_none());
        self.close_message(status, out);
        let response = FromFn(|out: &mut String| whole(&self.identity, &self.blocks, end, out));
        self.events.response(status, response, out);
    }
}

pub(super) fn whole(identity: &Identity, blocks: &[Block], end: &Ending, out: &mut String) {
    let reason = incomplete_reason(blocks, end);
    let items = blocks.iter().enumerate().map(|(index, block)| {
        let is_complete = match block {
            Block::Call(call) => !call.is_cut,
            _ => reason.is_none() || index + 1 < blocks.len(),
        };
        item(identity, index, block, status(is_complete))
    });
    let status = status(reason.is_none());
    response(identity, status, reason, Array(items), end.usage).encode(out);
}

/// The members that the SDKs' types require are there, but do not echo the request.
fn response(
    identity: &Identity,
    status: &str,
    reason: Option<&str>,
    output: impl Encode,
    usage: Option<Usage>,
) -> impl Encode {
    object! { move
        "id": format!("resp_{}", identity.id),
        "object": "response",
        "created_at": identity.created,
        "model": identity.model,
        "store": false,
        "error": NULL,
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": EMPTY_ARRAY,
        "status": status,
        "incomplete_details"?: reason.map(|reason| object! { move "reason": reason }),
        "output": output,
        "usage"?: usage.map(|usage| openai::RESPONSES.write(usage)),
    }
}

fn incomplete_reason(blocks: &[Block], end: &Ending) -> Option<&'static str> {
    match (end.finish, blocks.last()) {
        (Finish::Stop | Finish::ToolUse, _) | (Finish::Refused, Some(Block::Refusal(_))) => None,
        (Finish::Refused, _) => Some("content_filter"),
        (Finish::Length, _) => Some("max_output_tokens"),
        (Finish::Other, _) => Some("interrupted"),
    }
}

fn status(is_complete: bool) -> &'static str {
    match is_complete {
        true => "completed",
        false => "incomplete",
    }
}

fn item_id(identity: &Identity, index: usize, block: &Block) -> String {
    let prefix = match block {
        Block::Call(call) => match call.tool.kind {
            ToolKind::Function => "fc",
            ToolKind::Custom => "ctc",
            ToolKind::Search => "tsc",
        },
        _ => "msg",
    };
    format!("{prefix}_{}_{index}", identity.id)
}

fn item(identity: &Identity, index: usize, block: &Block, status: &str) -> impl Encode {
    FromFn(move |out: &mut String| {
        let mut item = ObjectWriter::new(out);
        members!(item, "id": item_id(identity, index, block), "status": status);
        let Block::Call(call) = block else {
            let parts = (status != IN_PROGRESS).then(|| part(block));
            members!(item, "type": "message", "role": "assistant", "content": Array(&parts));
            return;
        };
        match call.tool.kind {
            ToolKind::Function => {
                members!(item, "type": "function_call", "arguments": call.arguments)
            }
            ToolKind::Custom => members!(item, "type": "custom_tool_call", "input": call.arguments),
            ToolKind::Search => {
                members!(item, "type": "tool_search_call", "execution": "client", "arguments": Raw(call.object()))
            }
        };
        members!(item,
            "call_id": call.id,
            "name"?: (call.tool.kind != ToolKind::Search).then_some(Escaped(&call.tool.name)),
            "namespace"?: call.tool.namespace.as_ref().map(Escaped),
        );
    })
}

fn part(block: &Block) -> impl Encode {
    FromFn(move |out: &mut String| match block {
        Block::Text(text) => {
            object! { "type": "output_text", "annotations": EMPTY_ARRAY, "logprobs": EMPTY_ARRAY, "text": text }.encode(out);
        }
        Block::Refusal(text) => object! { "type": "refusal", "refusal": text }.encode(out),
        Block::Call(_) => NULL.encode(out),
    })
}
