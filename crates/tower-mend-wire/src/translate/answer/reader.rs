use super::{Result, ReturnPath, Sink};
use crate::answer::{Delta, Finish, Usage};
use crate::data_of;
use crate::errors::{FailureKind, WireError, too_large};
use crate::event::{Channel, Content, Event, Marks};
use crate::json::{Escaped, escape};
use crate::read::{InfoReader, contradiction, malformed};
use crate::translate::ids::{base62, is_identifier};
use crate::write::{Ending, Identity, OutputCall};

/// Reads the target's answer, and tells a writer of it.
pub(super) struct TargetReader {
    pub(super) back: ReturnPath,
    info: InfoReader,
    finish: Option<Finish>,
    now: u64,
    /// The latest plain event, of which only the content was read. It may hold running token
    /// counts.
    pub(super) unread: Option<Event>,
    /// How many more bytes of content may come.
    room: usize,
    limit: usize,
}

impl TargetReader {
    pub(super) fn new(back: ReturnPath, limit: usize, now: u64) -> Self {
        Self {
            info: InfoReader::new(back.target),
            back,
            finish: None,
            now,
            unread: None,
            room: limit,
            limit,
        }
    }

    /// Reads what `event` says beside its content.
    pub(super) fn read_info(&mut self, event: &Event) -> Result {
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
        self.back.sequencer.naming.seed = match is_identifier(own, 48) && own.len() >= 16 {
            true => own.to_owned(),
            false => base62(rand::random::<u64>()) + &base62(rand::random::<u64>()),
        };
        Identity {
            id: self.back.sequencer.naming.seed.clone(),
            model: info.model.as_ref().unwrap_or(&self.back.model).clone(),
            created: self.now,
            platform: self.back.callers_platform,
        }
    }

    #[inline]
    pub(super) fn read_content(&mut self, event: &Event, to: &mut Sink<'_>) -> Result {
        match event.content() {
            Content::None => Ok(()),
            // The piece is a stretch of the arguments' own JSON, so its escapes are text too.
            Content::Piece { channel, .. } if event.marks().contains(Marks::VERBATIM) => {
                self.piece(*channel, &escape(event.escaped_piece()), to)
            }
            Content::Piece { channel, .. } => self.piece(*channel, event.escaped_piece(), to),
            Content::Many(deltas) => deltas.iter().try_for_each(|it| self.delta(it, to)),
        }
    }

    #[inline]
    fn piece(&mut self, channel: Channel, escaped: &str, to: &mut Sink<'_>) -> Result {
        if channel == Channel::Reasoning || escaped.is_empty() {
            return Ok(());
        }
        self.spend(escaped.len())?;
        let sequencer = &mut self.back.sequencer;
        match channel {
            Channel::Arguments(index) => sequencer.arguments(index as usize, escaped, to),
            Channel::Refusal => sequencer.refusal(Escaped(escaped), to),
            _ => sequencer.text(Escaped(escaped), to),
        }
    }

    fn delta(&mut self, delta: &Delta, to: &mut Sink<'_>) -> Result {
        match delta {
            Delta::Text(text) => self.piece(Channel::Text, &escape(text), to)?,
            Delta::Refusal(text) => self.piece(Channel::Refusal, &escape(text), to)?,
            Delta::ToolArguments { index, json } => {
                let index = u32::try_from(*index).unwrap_or(u32::MAX);
                self.piece(Channel::Arguments(index), &escape(json), to)?;
            }
            Delta::ToolCall { index, id, name } => {
                self.spend(size_of::<OutputCall>() + id.len() + name.len())?;
                self.back.sequencer.call(*index, id, name, to)?;
            }
            Delta::ToolName { index, name } => {
                self.spend(name.len())?;
                self.back.sequencer.name(*index, name)?;
            }
            Delta::ToolId { index, id } => self.back.sequencer.id(*index, id),
            Delta::Finished(finish) => self.finish = Some(*finish),
            Delta::Reasoning(_) => {}
        }
        Ok(())
    }

    #[inline]
    fn spend(&mut self, bytes: usize) -> Result {
        let room = self.room.checked_sub(bytes);
        self.room = room.ok_or_else(|| too_large("the answer", self.limit, "output_bytes"))?;
        Ok(())
    }

    pub(super) fn end(&mut self, to: &mut Sink<'_>) -> Result<Ending> {
        if let Some(event) = self.unread.take() {
            self.read_info(&event)?;
        }
        let summary = "the answer ended with no finish reason";
        let stop = self.back.sequencer.has_stopped().then_some(Finish::Stop);
        let cut = || WireError::new(FailureKind::Truncated, summary);
        let finish = stop.or(self.finish).ok_or_else(cut)?;
        Ok(Ending {
            finish: self.back.sequencer.finish(finish, to)?,
            usage: Some(self.info.info.usage).filter(|usage| *usage != Usage::default()),
        })
    }
}
