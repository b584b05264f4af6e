use super::order::{Order, malformed};
use super::{Ending, Facts, Identity, ReturnPath, Writer};
use crate::answer::{Delta, Finish};
use crate::data_of;
use crate::errors::{WireError, too_large};
use crate::event::{Channel, Content, Event, Marks};
use crate::json::Object;
use crate::translate::codec::{Codec, codec};
use crate::translate::output::escape;

/// Reads the target's answer, and tells a [`Writer`] of it.
pub(super) struct Reading {
    target: &'static dyn Codec,
    pub(super) order: Order,
    facts: Facts,
    finish: Option<Finish>,
    asked_model: String,
    now: u64,
    /// The last event that was only copied. It may hold running token counts.
    pub(super) unread: Option<Event>,
    /// How many more bytes of content may come.
    room: usize,
    limit: usize,
}

impl Reading {
    pub(super) fn new(back: ReturnPath, limit: usize, now: u64) -> Self {
        Self {
            target: codec(back.target),
            order: Order::new(back.tools, back.ids),
            facts: Facts::default(),
            finish: None,
            asked_model: back.model,
            now,
            unread: None,
            room: limit,
            limit,
        }
    }

    pub(super) fn read_facts(&mut self, event: &Event) -> Result<(), WireError> {
        for event in self.unread.take().iter().chain([event]) {
            self.parse_facts(event);
        }
        if self.facts.has_media || event.marks().contains(Marks::WITHDRAWS) {
            let summary = "the answer has media or withdrawn blocks, which cannot be translated";
            return Err(malformed(summary).permanent());
        }
        Ok(())
    }

    fn parse_facts(&mut self, event: &Event) {
        if let Some(object) = Object::parse(&data_of(event)) {
            self.target.read_facts(&object, &mut self.facts);
        }
    }

    pub(super) fn identity(&mut self) -> Identity {
        let identity = Identity::new(&self.facts, &self.asked_model, self.now);
        self.order.seed.clone_from(&identity.id);
        identity
    }

    #[inline]
    pub(super) fn read_content(
        &mut self,
        event: &Event,
        to: &mut dyn Writer,
        out: &mut String,
    ) -> Result<(), WireError> {
        match event.content() {
            Content::None => Ok(()),
            Content::Piece { channel, .. } => self.piece(*channel, event.escaped_piece(), to, out),
            Content::Many(deltas) => deltas.iter().try_for_each(|it| self.delta(it, to, out)),
        }
    }

    #[inline]
    fn piece(
        &mut self,
        channel: Channel,
        escaped: &str,
        to: &mut dyn Writer,
        out: &mut String,
    ) -> Result<(), WireError> {
        if channel == Channel::Reasoning || escaped.is_empty() {
            return Ok(());
        }
        self.spend(escaped.len())?;
        match channel {
            Channel::Arguments(index) => self.order.arguments(index as usize, escaped, to, out),
            Channel::Refusal => self.order.refusal(escaped, to, out),
            _ => self.order.text(escaped, to, out),
        }
    }

    fn delta(
        &mut self,
        delta: &Delta,
        to: &mut dyn Writer,
        out: &mut String,
    ) -> Result<(), WireError> {
        match delta {
            Delta::Text(text) => self.piece(Channel::Text, &escape(text), to, out),
            Delta::Refusal(text) => self.piece(Channel::Refusal, &escape(text), to, out),
            Delta::ToolArguments { index, json, .. } => {
                let index = u32::try_from(*index).unwrap_or(u32::MAX);
                self.piece(Channel::Arguments(index), &escape(json), to, out)
            }
            Delta::ToolCall {
                index, id, name, ..
            } => {
                self.spend(size_of::<super::Call>() + id.len() + name.len())?;
                self.order.call((*index, id.clone(), name.clone()), to, out)
            }
            Delta::ToolName { index, name, .. } => {
                self.spend(name.len())?;
                self.order.name(*index, name)
            }
            Delta::ToolId { index, id, .. } => {
                self.order.id(*index, id);
                Ok(())
            }
            Delta::Finished(finish) => {
                self.finish = Some(*finish);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn spend(&mut self, bytes: usize) -> Result<(), WireError> {
        let room = self.room.checked_sub(bytes);
        self.room = room.ok_or_else(|| too_large("the answer", self.limit, "output_bytes"))?;
        Ok(())
    }

    pub(super) fn end(
        &mut self,
        to: &mut dyn Writer,
        out: &mut String,
    ) -> Result<Ending, WireError> {
        if let Some(event) = self.unread.take() {
            self.parse_facts(&event);
        }
        Ok(Ending {
            finish: self.order.finish(self.finish, to, out)?,
            usage: self.facts.usage,
        })
    }
}
