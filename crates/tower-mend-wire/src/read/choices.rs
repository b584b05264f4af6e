use super::EventBuilder;
use crate::event::Marks;

/// Which of a stream's answers have finished, one bit each; providers allow at most 128.
#[derive(Debug, Default)]
pub(crate) struct FinishedChoices {
    seen: u128,
    finished: u128,
}

impl FinishedChoices {
    pub(crate) fn expecting(count: u64) -> Self {
        Self {
            seen: u128::MAX >> (128 - count.clamp(1, 128)),
            finished: 0,
        }
    }

    /// Notes an event of one answer. Content after its finish takes that finish back.
    pub(crate) fn note(&mut self, index: u64, finishes: bool, builder: &mut EventBuilder<'_, '_>) {
        let bit = 1 << index.min(127);
        self.seen |= bit;
        if finishes {
            self.finished |= bit;
        } else if builder.marks.contains(Marks::CONTENT) {
            self.finished &= !bit;
        }
        builder.marks.set(Marks::FINISHED, self.all_finished());
    }

    pub(crate) fn all_finished(&self) -> bool {
        self.seen != 0 && self.finished == self.seen
    }
}
