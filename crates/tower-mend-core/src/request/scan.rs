use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::json;

type Fields = SmallVec<[(Range<usize>, Range<usize>); 8]>;

/// A request body, and the places of its top-level fields once someone has asked for one.
pub(crate) struct ScannedBody {
    pub(crate) bytes: Bytes,
    fields: OnceLock<Option<Fields>>,
}

impl ScannedBody {
    pub(crate) fn new(bytes: Bytes) -> Self {
        let fields = OnceLock::new();
        Self { bytes, fields }
    }

    /// Whether `bytes` are these very bytes, so that the scan still holds.
    pub(crate) fn is(&self, bytes: &Bytes) -> bool {
        std::ptr::eq::<[u8]>(&*self.bytes, &**bytes)
    }

    pub(crate) fn is_object(&self) -> bool {
        self.fields().is_some()
    }

    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        let mut from_last = self.fields()?.iter().rev();
        let (_, value) = from_last.find(|(key, _)| json::is_key(&self.bytes[key.clone()], name))?;
        let value = std::str::from_utf8(&self.bytes[value.clone()]).ok()?;
        (value != "null").then_some(value)
    }

    fn fields(&self) -> Option<&Fields> {
        let scan = || {
            let text = simdutf8::basic::from_utf8(&self.bytes).ok()?;
            let place = |part: &str| json::range_in(&self.bytes, part.as_bytes());
            let object = json::Object::parse(text)?;
            let places = object.members().iter().map(|m| place(m.0).zip(place(m.1)));
            places.collect()
        };
        self.fields.get_or_init(scan).as_ref()
    }
}
