//! Token counts as they are on the wire. Each dialect spells its counts once, in its `usage.rs` or
//! in [`openai`]: its reader, its writer and its [`UsageFields`] take their names from there.

mod correction;
pub(crate) mod openai;

pub use self::correction::{BYTES_PER_TOKEN, OutputBytes, UsageCorrection};

/// Where a dialect's events keep their token counts, so that they can be edited in place.
#[derive(Debug)]
pub struct UsageFields {
    /// The paths, within an event, of the objects that hold the counts.
    pub(crate) objects: &'static [&'static str],
    pub(crate) input: &'static str,
    /// The other members that describe the input, such as cache reads.
    pub(crate) input_details: &'static [&'static str],
    pub(crate) output: &'static str,
    pub(crate) reasoning: Reasoning,
    pub(crate) total: Option<&'static str>,
}

/// Where the tokens that were spent on reasoning are counted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reasoning {
    /// In the output. Their share of it is the member `name` of the object `details`.
    InOutput {
        details: &'static str,
        name: &'static str,
    },
    /// In this member alone.
    Separate(&'static str),
}
