use super::ReturnPath;
use super::sequencer::{Sequencer, malformed};
use crate::answer::{Delta, Finish, Usage};
use crate::data_of;
use crate::endpoint::Platform;
use crate::errors::{FailureKind, WireError, too_large};
use crate::event::{Channel, Content, Event, Marks};
use crate::json::{Escaped, escape};
use crate::read::{InfoReader, contradiction};
use crate::translate::ids::{is_word, letters};
use crate::write::{Ending, Identity, OutputCall, Writer};

/// Reads the target's answer, and tells a [`Writer`] of it.
pub(super) struct TargetReader {
    pub(super) sequencer: Sequencer,
    info: InfoReader,
    finish: Option<Finish>,
    asked_model: String,
    callers_platform: Platform,
    now: u64,
    /// The last event that was only copied. It may hold running token counts.
    pub(super) unread: Option<Event>,
    /// How many more bytes of content may come.
    room: usize,
    limit: usize,
}

impl TargetReader {
    pub(super) fn new(back: ReturnPath, limit: usize, now: u64) -> Self {
        Self {
            sequencer: back.sequencer,
            info: InfoReader::new(back.target),
            finish: None,
            asked_model: back.model,
            callers_platform: back.callers_platform,
            now,
            unread: None,
            room: limit,
            limit,
        }
    }

    /// Reads what `event` says beside its content.
    pub(super) fn read_info(&mut self, event: &Event) -> Result<(), WireError> {
        for event in self.unread.take().iter().chain([event]) {
            self.info.read(&data_of(event), event.marks());
        }
        if event.marks().contains(Marks::CONTRADICTS) {
            return Err(contradiction());
        }
        if event.marks().intersects(Marks::MEDIA | Marks::WITHDRAWS) {
            let summary = "the answer has media or withdrawn blocks, which cannot be translated";
            return Err(malformed(summary).permanent());
        }
        Ok(())
    }

    pub(super) fn identity(&mut self) -> Identity {
        let info = &self.info.info;
        let theirs = info.id.as_deref().unwrap_or_default();
        let own = theirs.rsplit(['_', '-']).next().unwrap_or_default();
        // Stored responses go by this id, and a short one, such as Ollama's, soon comes again.
        self.sequencer.seed = match is_word(own, 48) && own.len() >= 16 {
            true => own.to_owned(),
            false => letters(rand::random::<u64>()) + &letters(rand::random::<u64>()),
        };
        Identity {
            id: self.sequencer.seed.clone(),
            model: info.model.as_ref().unwrap_or(&self.asked_model).clone(),
            created: self.now,
            platform: self.callers_platform,
        }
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
            // The piece is a stretch of the arguments' own JSON, so its escapes are text too.
            Content::Piece { channel, .. } if event.marks().contains(Marks::VERBATIM) => {
                self.piece(*channel, &escape(event.escaped_piece()), to, out)
            }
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
            Channel::Arguments(index) => self.sequencer.arguments(index as usize, escaped, to, out),
            Channel::Refusal => self.sequencer.refusal(Escaped(escaped), to, out),
            _ => self.sequencer.text(Escaped(escaped), to, out),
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
                self.spend(size_of::<OutputCall>() + id.len() + name.len())?;
                self.sequencer
                    .call((*index, id.clone(), name.clone()), to, out)
            }
            Delta::ToolName { index, name, .. } => {
                self.spend(name.len())?;
                self.sequencer.name(*index, name)
            }
            Delta::ToolId { index, id, .. } => {
                self.sequencer.id(*index, id);
                Ok(())
            }
            Delta::Finished(finish) => {
                self.finish = Some(*finish);
                Ok(())
            }
            Delta::Reasoning(_) => Ok(()),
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
            self.read_info(&event)?;
        }
        let summary = "the answer ended with no finish reason";
        let stop = self.sequencer.has_stopped().then_some(Finish::Stop);
        let cut = || WireError::new(FailureKind::Truncated, summary);
        let finish = stop.or(self.finish).ok_or_else(cut)?;
        Ok(Ending {
            finish: self.sequencer.finish(finish, to, out)?,
            usage: Some(self.info.info.usage).filter(|usage| *usage != Usage::default()),
        })
    }
}
