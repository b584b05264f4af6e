use serde::de::IgnoredAny;

use super::{Answer, Delta, Finish, ToolCall};
use crate::event::{Channel, Content, Event, Marks};

/// Collects events into an [`Answer`].
#[derive(Clone, Debug, Default)]
pub struct AnswerBuilder {
    answer: Answer,
    weight: usize,
}

impl AnswerBuilder {
    /// Adds what `event` says.
    #[inline]
    pub fn push(&mut self, event: &Event) {
        self.answer.history.side_effects |= event.marks().contains(Marks::SIDE_EFFECTS);
        match event.content() {
            Content::None => {}
            Content::Piece { channel, len, .. } => {
                self.weight += *len as usize;
                if let Some(target) = self.channel(*channel) {
                    event.append_piece(target);
                }
            }
            Content::Many(deltas) => deltas.iter().for_each(|delta| self.push_delta(delta)),
        }
    }

    /// Adds one delta.
    pub fn push_delta(&mut self, delta: &Delta) {
        self.weight += weight(delta);
        let answer = &mut self.answer;
        match delta {
            Delta::Text(text) => answer.text.push_str(text),
            Delta::Reasoning(text) => answer.reasoning.push_str(text),
            Delta::Refusal(text) => answer.refusal.push_str(text),
            Delta::ToolCall { id, name, .. } => {
                answer.tool_calls.push(ToolCall {
                    id: id.clone(),
                    name: name.clone(),
                    arguments: String::new(),
                });
            }
            Delta::ToolName { index, name } => {
                if let Some(call) = self.call(*index) {
                    call.name.push_str(name);
                }
            }
            Delta::ToolId { index, id } => {
                if let Some(call) = self.call(*index) {
                    call.id.clone_from(id);
                }
            }
            Delta::ToolArguments { index, json } => {
                if let Some(call) = self.call(*index) {
                    call.arguments.push_str(json);
                }
            }
            Delta::Finished(finish) => answer.finish = Some(*finish),
        }
    }

    fn channel(&mut self, channel: Channel) -> Option<&mut String> {
        match channel {
            Channel::Text => Some(&mut self.answer.text),
            Channel::Reasoning => Some(&mut self.answer.reasoning),
            Channel::Refusal => Some(&mut self.answer.refusal),
            Channel::Arguments(index) => Some(&mut self.call(index as usize)?.arguments),
        }
    }

    fn call(&mut self, index: usize) -> Option<&mut ToolCall> {
        self.answer.tool_calls.get_mut(index)
    }

    /// Everything so far, with tool calls not yet told apart from unfinished ones.
    pub fn so_far(&self) -> &Answer {
        &self.answer
    }

    /// Roughly the memory that the answer takes.
    #[inline]
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// The answer of a stream that ended well.
    pub fn whole(mut self) -> Answer {
        self.answer.finish.get_or_insert(Finish::Stop);
        self.sort_tool_calls()
    }

    /// The answer of a stream that broke.
    pub fn partial(mut self) -> Answer {
        self.answer.finish.take_if(|it| *it != Finish::Length);
        let mut answer = self.sort_tool_calls();
        answer.finish = None;
        answer
    }

    fn sort_tool_calls(self) -> Answer {
        let mut answer = self.answer;
        let calls = std::mem::take(&mut answer.tool_calls);
        let count = calls.len();
        for (index, mut call) in calls.into_iter().enumerate() {
            if is_complete(&call.arguments, index + 1 == count, answer.finish) {
                if call.arguments.trim().is_empty() {
                    call.arguments = "{}".into();
                }
                answer.tool_calls.push(call);
            } else {
                answer.unfinished_tool_calls.push(call);
            }
        }
        answer
    }
}

fn is_complete(arguments: &str, is_last: bool, finish: Option<Finish>) -> bool {
    match finish {
        // The reader lets no such finish stand after arguments that do not parse.
        Some(Finish::Stop | Finish::ToolUse) => true,
        // A provider may close the object itself when the output limit falls inside it.
        Some(Finish::Length) if is_last => false,
        _ if arguments.trim().is_empty() => !is_last,
        _ => serde_json::from_str::<IgnoredAny>(arguments).is_ok(),
    }
}

fn weight(delta: &Delta) -> usize {
    match delta {
        Delta::Text(text) | Delta::Reasoning(text) | Delta::Refusal(text) => text.len(),
        Delta::ToolCall { id, name, .. } => size_of::<ToolCall>() + id.len() + name.len(),
        Delta::ToolName { name, .. } => name.len(),
        Delta::ToolId { id, .. } => id.len(),
        Delta::ToolArguments { json, .. } => json.len(),
        Delta::Finished(_) => 0,
    }
}
