use super::{EventBuilder, Parser, ReaderOptions};
use crate::Dialect;
use crate::answer::Usage;
use crate::event::Marks;
use crate::json::Object;

/// What a response says of itself.
#[derive(Clone, Debug, Default)]
pub struct ResponseInfo {
    /// The response's id.
    pub id: Option<String>,
    /// The model that it names.
    pub model: Option<String>,
    /// The tokens that it has reported.
    pub usage: Usage,
}

/// Gets a response's [`ResponseInfo`] from events that have passed a reader already, by way of the
/// same parser. Of a run of plain events it needs only the last. Its usage is that of the message
/// alone, as a caller expects to find it there.
pub(crate) struct InfoReader {
    parser: Box<dyn Parser>,
    state: Marks,
    pub(crate) info: ResponseInfo,
}

impl InfoReader {
    pub(crate) fn new(dialect: Dialect) -> Self {
        let options = ReaderOptions {
            counts_message_only: true,
            ..ReaderOptions::default()
        };
        Self {
            parser: (dialect.format().definition().parser)(&options),
            state: Marks::empty(),
            info: ResponseInfo::default(),
        }
    }

    /// Reads the JSON of an event with these `marks`. Its first reader has judged it.
    pub(crate) fn read(&mut self, data: &str, marks: Marks) {
        let event = Object::parse(data).unwrap_or_default();
        let mut builder = EventBuilder::new(self.state, &mut self.info);
        _ = match marks.contains(Marks::WHOLE) {
            true => self.parser.whole(&event, &mut builder),
            false => self.parser.event(event.kind(), &event, &mut builder),
        };
        self.state = builder.marks.state();
    }
}
