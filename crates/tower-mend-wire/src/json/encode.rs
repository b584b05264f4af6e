//! The one way to write JSON. A `str` is always text, and is escaped; what is already JSON must say
//! so with [`Raw`] or [`Escaped`].

use std::borrow::Cow;
use std::fmt::Write as _;

/// A value that can be written as JSON.
pub(crate) trait Encode {
    /// Appends the value's JSON.
    fn encode(&self, out: &mut String);

    /// The value's JSON.
    fn to_json(&self) -> String {
        let mut json = String::new();
        self.encode(&mut json);
        json
    }
}

/// JSON text, which is copied as it stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Raw<T>(pub(crate) T);

/// The inside of a JSON string, which is put between quotes as it stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Escaped<T>(pub(crate) T);

/// The members of an object, written once for the many objects that repeat them.
#[derive(Debug, Default)]
pub(crate) struct Members(String);

impl Members {
    pub(crate) fn of(object: impl Encode) -> Self {
        let json = object.to_json();
        let inside = json.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
        Self(inside.unwrap_or_default().to_owned())
    }
}

/// An array of what the iterator gives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Array<I>(pub(crate) I);

/// A value that the closure writes. [`object!`] makes one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FromFn<F>(pub(crate) F);

/// `null`.
pub(crate) const NULL: Raw<&str> = Raw("null");
/// `[]`.
pub(crate) const EMPTY_ARRAY: Raw<&str> = Raw("[]");
/// `{}`.
pub(crate) const EMPTY_OBJECT: Raw<&str> = Raw("{}");

/// An object that borrows its values, and is written when it is encoded. After `move`, it owns them.
///
/// A key is a literal, or the name of a constant or a variable. A member with `"key"?:` takes an
/// `Option`, and is left out if that is `None`. `..members` adds [`Members`].
macro_rules! object {
    (move $($members:tt)*) => {
        $crate::json::FromFn(move |out: &mut String| {
            $crate::json::members!($crate::json::ObjectWriter::new(out), $($members)*);
        })
    };
    ($($members:tt)*) => {
        $crate::json::FromFn(|out: &mut String| {
            $crate::json::members!($crate::json::ObjectWriter::new(out), $($members)*);
        })
    };
}

/// Adds members, given as for [`object!`], to an [`ObjectWriter`].
macro_rules! members {
    ($writer:expr $(,)?) => { $writer };
    ($writer:expr, .. $members:expr $(, $($rest:tt)*)?) => {
        $crate::json::members!($writer.flatten(&$members) $(, $($rest)*)?)
    };
    ($writer:expr, $key:tt ?: $value:expr $(, $($rest:tt)*)?) => {
        $crate::json::members!($writer.optional($crate::json::key!($key), &$value) $(, $($rest)*)?)
    };
    ($writer:expr, $key:tt : $value:expr $(, $($rest:tt)*)?) => {
        $crate::json::members!($writer.member($crate::json::key!($key), &$value) $(, $($rest)*)?)
    };
}

/// A literal key is already spelled as JSON in the source, so it is not escaped each time.
macro_rules! key {
    ($key:literal) => {
        $crate::json::Raw(stringify!($key))
    };
    ($key:expr) => {
        $key
    };
}

pub(crate) use {key, members, object};

/// Writes an object member by member, and closes it when dropped.
#[derive(Debug)]
pub(crate) struct ObjectWriter<'a>(&'a mut String);

impl<'a> ObjectWriter<'a> {
    /// Opens an object at the end of `out`.
    #[inline]
    pub(crate) fn new(out: &'a mut String) -> Self {
        out.push('{');
        Self(out)
    }

    /// Adds a member. Its key is text, or [`Escaped`]. Inlined, a literal key needs no `memcpy`.
    #[inline(always)]
    pub(crate) fn member(&mut self, key: impl Encode, value: impl Encode) -> &mut Self {
        value.encode(self.key(key));
        self
    }

    /// Adds a member if it has a value.
    #[inline]
    pub(crate) fn optional(&mut self, key: impl Encode, value: &Option<impl Encode>) -> &mut Self {
        match value {
            Some(value) => self.member(key, value),
            None => self,
        }
    }

    /// Adds all of `members`.
    #[inline]
    pub(crate) fn flatten(&mut self, members: &Members) -> &mut Self {
        if !members.0.is_empty() {
            separate(self.0);
            self.0.push_str(&members.0);
        }
        self
    }

    /// Opens a member that is an object.
    pub(crate) fn object(&mut self, key: impl Encode) -> ObjectWriter<'_> {
        ObjectWriter::new(self.key(key))
    }

    /// Opens a member that is an array.
    pub(crate) fn array(&mut self, key: impl Encode) -> ArrayWriter<'_> {
        ArrayWriter::new(self.key(key))
    }

    #[inline(always)]
    fn key(&mut self, key: impl Encode) -> &mut String {
        separate(self.0);
        key.encode(self.0);
        self.0.push(':');
        self.0
    }
}

impl Drop for ObjectWriter<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.push('}');
    }
}

/// Writes an array element by element, and closes it when dropped.
#[derive(Debug)]
pub(crate) struct ArrayWriter<'a>(&'a mut String);

impl<'a> ArrayWriter<'a> {
    /// Opens an array at the end of `out`.
    pub(crate) fn new(out: &'a mut String) -> Self {
        out.push('[');
        Self(out)
    }

    /// Adds an element.
    pub(crate) fn push(&mut self, value: impl Encode) -> &mut Self {
        separate(self.0);
        value.encode(self.0);
        self
    }

    /// Opens an element that is an object.
    pub(crate) fn object(&mut self) -> ObjectWriter<'_> {
        separate(self.0);
        ObjectWriter::new(self.0)
    }
}

impl Drop for ArrayWriter<'_> {
    fn drop(&mut self) {
        self.0.push(']');
    }
}

/// No value ends with an opening bracket, so one there means that nothing has been added yet.
#[inline]
fn separate(out: &mut String) {
    if !matches!(out.as_bytes().last(), Some(b'[' | b'{')) {
        out.push(',');
    }
}

/// Appends `text` as it stands between the quotes of a JSON string.
#[inline]
pub(crate) fn escape_into(mut text: &str, out: &mut String) {
    let is_special = |byte| matches!(byte, b'"' | b'\\' | 0..0x20);
    while let Some(at) = text.bytes().position(is_special) {
        out.push_str(&text[..at]);
        match text.as_bytes()[at] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            control => _ = write!(out, "\\u{control:04x}"),
        }
        text = &text[at + 1..];
    }
    out.push_str(text);
}

impl Encode for str {
    #[inline]
    fn encode(&self, out: &mut String) {
        out.push('"');
        escape_into(self, out);
        out.push('"');
    }
}

impl Encode for String {
    fn encode(&self, out: &mut String) {
        self.as_str().encode(out);
    }
}

impl Encode for Cow<'_, str> {
    fn encode(&self, out: &mut String) {
        (**self).encode(out);
    }
}

impl<T: AsRef<str>> Encode for Raw<T> {
    #[inline]
    fn encode(&self, out: &mut String) {
        out.push_str(self.0.as_ref());
    }
}

impl<T: AsRef<str>> Encode for Escaped<T> {
    #[inline]
    fn encode(&self, out: &mut String) {
        out.push('"');
        out.push_str(self.0.as_ref());
        out.push('"');
    }
}

impl<I: IntoIterator<Item: Encode> + Clone> Encode for Array<I> {
    fn encode(&self, out: &mut String) {
        let mut array = ArrayWriter::new(out);
        for value in self.0.clone() {
            array.push(value);
        }
    }
}

impl<F: Fn(&mut String)> Encode for FromFn<F> {
    #[inline]
    fn encode(&self, out: &mut String) {
        self.0(out);
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    #[inline]
    fn encode(&self, out: &mut String) {
        (**self).encode(out);
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut String) {
        match self {
            Some(value) => value.encode(out),
            None => NULL.encode(out),
        }
    }
}

impl Encode for bool {
    fn encode(&self, out: &mut String) {
        out.push_str(if *self { "true" } else { "false" });
    }
}

macro_rules! encode_integers {
    ($($integer:ty),*) => {$(
        impl Encode for $integer {
            #[inline]
            fn encode(&self, out: &mut String) {
                out.push_str(itoa::Buffer::new().format(*self));
            }
        }
    )*};
}

encode_integers!(i32, i64, u16, u32, u64, usize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_and_raw_json_is_not() {
        let (text, limit) = ("say \"hi\"", None::<u64>);
        let json = object! { "text": text, "limit"?: limit, "parts": Array([Raw("{}")]) };
        assert_eq!(json.to_json(), r#"{"text":"say \"hi\"","parts":[{}]}"#);
    }
}
