bitflags::bitflags! {
    /// What the layers need to know of an event, without knowing its dialect.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Marks: u32 {
        // These describe the event itself.

        /// It only shows that the connection lives.
        const KEEP_ALIVE = 1;
        /// The model produced something, which idle whitespace is not.
        const CONTENT = 1 << 1;
        /// Once its deltas are noted, the first plain event of its run can stand in for it.
        const PLAIN = 1 << 2;
        /// It is the dialect's terminator.
        const LAST = 1 << 3;
        /// It is a whole non-streaming answer.
        const WHOLE = 1 << 4;
        /// It is a chunk of a response in no known dialect.
        const OPAQUE = 1 << 5;
        /// It takes back content that earlier events gave.
        const WITHDRAWS = 1 << 6;
        /// Its piece is added as it stands, escapes and all: it is inside a string of arguments.
        const VERBATIM = 1 << 7;
        /// It shows that the stream's deltas may not add up to the answer that a client would read.
        const CONTRADICTS = 1 << 31;

        // These describe the stream once the event has passed.

        /// The finish reason has come.
        const FINISHED = 1 << 8;
        /// A call to the caller's tools has begun, and the turn has not finished.
        const CLIENT_TOOL = 1 << 9;
        /// A tool that the provider runs awaits its result.
        const PROVIDER_TOOL = 1 << 10;
        /// That tool may change something in the world.
        const SIDE_EFFECTS = 1 << 11;
        /// Reasoning is under way.
        const REASONING = 1 << 12;
        /// That reasoning is worthless until a signature closes it.
        const AWAITS_SIGNATURE = 1 << 13;
        /// A block is half opened or half closed with nothing new to see: a bad place for a cut.
        const UNSETTLED = 1 << 14;
        /// The last text is known to be over.
        const TEXT_ENDED = 1 << 15;
        /// The model is refusing, or a filter has stopped it.
        const REFUSING = 1 << 16;
        /// The answer has several choices, audio or the like, which no continuation can join.
        const UNSPLICEABLE = 1 << 17;
        /// The provider keeps generating after a cut, and can send the rest.
        const RESUMABLE = 1 << 18;
        /// The answer has stopped normally with nothing in it, and counts no output tokens.
        const EMPTY = 1 << 19;
        /// The finish only pauses the answer, and comes with a token from which it goes on.
        const PAUSED = 1 << 20;
        /// The answer has an image or a sound.
        const MEDIA = 1 << 24;
    }
}

impl Marks {
    /// The marks that describe the stream and not the event.
    #[must_use]
    pub fn state(self) -> Self {
        Self::from_bits_retain(self.bits() & !0xFF) - Self::CONTRADICTS
    }
}
