use super::EventBuilder;
use crate::event::Marks;

/// Which of a stream's answers have finished, one bit each; providers allow at most 128.
#[derive(Debug, Default)]
pub(crate) struct FinishedChoices {
    seen: u128,
    begun: u128,
    finished: u128,
}

impl FinishedChoices {
    pub(crate) fn expecting(count: u64) -> Self {
        Self {
            seen: u128::MAX >> (128 - count.clamp(1, 128)),
            ..Self::default()
        }
    }

    /// Notes an event of one answer. Content after its finish takes that finish back.
    pub(crate) fn note(&mut self, index: u64, finishes: bool, builder: &mut EventBuilder<'_>) {
        let bit = 1 << index.min(127);
        self.seen |= bit;
        if finishes {
            self.finished |= bit;
        } else if builder.marks.contains(Marks::CONTENT) {
            self.begun |= bit;
            self.finished &= !bit;
        }
        builder.marks.set(Marks::FINISHED, self.all_finished());
    }

    /// Whether one of several answers has content and no finish.
    pub(crate) fn has_unfinished(&self) -> bool {
        self.seen > 1 && self.begun & !self.finished != 0
    }

    pub(crate) fn all_finished(&self) -> bool {
        self.seen != 0 && self.finished == self.seen
    }
}
