//! Counts how often one route is asked to correct its output.

use crate::api::Notice;
use crate::call::CallState;
use crate::failure::GaveUp;

/// The corrections of one route in one call.
#[derive(Debug)]
pub struct Corrections {
    asked: u32,
    most: u32,
}

impl Corrections {
    /// Allows the `most` corrections.
    pub fn new(most: u32) -> Self {
        Self { asked: 0, most }
    }

    /// Reports that an answer was rejected, and counts a correction or says why there is none.
    pub fn next(&mut self, call: &CallState) -> Result<(), GaveUp> {
        call.record(Notice::OutputRejected);
        if call.requests_left() == 0 {
            return Err(GaveUp::Requests);
        } else if self.asked == self.most {
            return Err(GaveUp::Tries);
        }
        self.asked += 1;
        Ok(())
    }

    /// Whether the route has been given any feedback.
    pub fn were_asked(&self) -> bool {
        self.asked > 0
    }
}
