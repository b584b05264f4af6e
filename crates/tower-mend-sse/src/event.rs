//! An event that owns its text.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use crate::InvalidField;
use crate::encoder::write_event;

/// One event, to be encoded or as it was decoded.
///
/// ```
/// use tower_mend_sse::{Event, InvalidField};
///
/// let event = Event::new("one\ntwo").name("count").id("7");
/// assert_eq!(event.encode()?, "event: count\nid: 7\ndata: one\ndata: two\n\n");
///
/// let forged = Event::new("").name("count\ndata: three");
/// assert_eq!(forged.encode(), Err(InvalidField::Name));
/// # Ok::<(), InvalidField>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Event {
    pub(crate) name: Option<String>,
    pub(crate) data: String,
    pub(crate) id: Option<String>,
    pub(crate) retry: Option<Duration>,
}

impl Event {
    /// An event with this data and no other field.
    pub fn new(data: impl Into<String>) -> Self {
        Self {
            name: None,
            data: data.into(),
            id: None,
            retry: None,
        }
    }

    /// Sets the `event` field. An empty name is the same as none.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into()).filter(|name| !name.is_empty());
        self
    }

    /// Sets the `id` field. An empty id tells the reader to forget the last one.
    #[must_use]
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Sets the `retry` field, which is written in whole milliseconds.
    #[must_use]
    pub fn retry(mut self, delay: Duration) -> Self {
        self.retry = Some(delay);
        self
    }

    /// The data.
    pub fn data(&self) -> &str {
        &self.data
    }

    /// Takes the data.
    pub fn into_data(self) -> String {
        self.data
    }

    /// The `event` field.
    pub fn get_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// This event's own `id` field.
    pub fn get_id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The `retry` field.
    pub fn get_retry(&self) -> Option<Duration> {
        self.retry
    }

    /// Writes the event and its blank line.
    ///
    /// Each line of the data becomes a `data` field, so a CR or CRLF in it is read back as LF.
    ///
    /// # Errors
    ///
    /// [`InvalidField`] if the name or id holds a line break, or the id a NUL.
    pub fn encode(&self) -> Result<Bytes, InvalidField> {
        let (name, id) = (self.get_name(), self.get_id());
        if name.is_some_and(|name| name.contains(['\r', '\n'])) {
            return Err(InvalidField::Name);
        }
        if id.is_some_and(|id| id.contains(['\r', '\n', '\0'])) {
            return Err(InvalidField::Id);
        }
        Ok(write_event(name, id, self.retry, &self.data))
    }
}

// Events carry private text, so only its size is shown.
impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("name", &self.name)
            .field("data_len", &self.data.len())
            .field("id", &self.id)
            .field("retry", &self.retry)
            .finish()
    }
}
