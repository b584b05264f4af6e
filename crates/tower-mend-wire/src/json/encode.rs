//! The one way to write JSON. A `str` is always text, and is escaped; what is already JSON must say
//! so with [`Raw`] or [`Escaped`].
//!
//! ```
//! use tower_mend_wire::json::{Array, Encode, Raw, object};
//!
//! let (text, limit) = ("say \"hi\"", None::<u64>);
//! let json = object! { "text": text, "limit"?: limit, "parts": Array([Raw("{}")]) };
//! assert_eq!(json.to_json(), r#"{"text":"say \"hi\"","parts":[{}]}"#);
//! ```

use std::borrow::Cow;
use std::fmt::Write as _;

/// A value that can be written as JSON.
pub trait Encode {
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
pub struct Raw<T>(pub T);

/// The inside of a JSON string, which is put between quotes as it stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Escaped<T>(pub T);

/// An array of what the iterator gives.
#[derive(Clone, Copy, Debug)]
pub struct Array<I>(pub I);

/// A value that the closure writes. [`object!`](crate::json::object) makes one.
#[derive(Clone, Copy, Debug)]
pub struct FromFn<F>(pub F);

/// `null`.
pub const NULL: Raw<&str> = Raw("null");
/// `[]`.
pub const EMPTY_ARRAY: Raw<&str> = Raw("[]");
/// `{}`.
pub const EMPTY_OBJECT: Raw<&str> = Raw("{}");

/// An object that borrows its values, and is written when it is encoded. A member with `"key"?:`
/// takes an `Option`, and is left out if that is `None`. After `move`, it owns its values.
#[doc(hidden)]
#[macro_export]
macro_rules! json_object {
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

/// Adds members, given as for [`object!`](crate::json::object), to an [`ObjectWriter`].
#[doc(hidden)]
#[macro_export]
macro_rules! json_members {
    ($writer:expr $(,)?) => { $writer };
    ($writer:expr, $key:literal ?: $value:expr $(, $($rest:tt)*)?) => {
        $crate::json::members!($writer.optional($key, &$value) $(, $($rest)*)?)
    };
    ($writer:expr, $key:literal : $value:expr $(, $($rest:tt)*)?) => {
        $crate::json::members!($writer.member($key, &$value) $(, $($rest)*)?)
    };
}

/// Writes an object member by member, and closes it when dropped.
#[derive(Debug)]
pub struct ObjectWriter<'a>(&'a mut String);

impl<'a> ObjectWriter<'a> {
    /// Opens an object at the end of `out`.
    #[inline]
    pub fn new(out: &'a mut String) -> Self {
        out.push('{');
        Self(out)
    }

    /// Adds a member. Its key is text, or [`Escaped`].
    #[inline]
    pub fn member(&mut self, key: impl Encode, value: impl Encode) -> &mut Self {
        value.encode(self.key(key));
        self
    }

    /// Adds a member if it has a value.
    #[inline]
    pub fn optional(&mut self, key: &str, value: &Option<impl Encode>) -> &mut Self {
        match value {
            Some(value) => self.member(key, value),
            None => self,
        }
    }

    /// Opens a member that is an object.
    pub fn object(&mut self, key: impl Encode) -> ObjectWriter<'_> {
        ObjectWriter::new(self.key(key))
    }

    /// Opens a member that is an array.
    pub fn array(&mut self, key: impl Encode) -> ArrayWriter<'_> {
        ArrayWriter::new(self.key(key))
    }

    #[inline]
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
pub struct ArrayWriter<'a>(&'a mut String);

impl<'a> ArrayWriter<'a> {
    /// Opens an array at the end of `out`.
    pub fn new(out: &'a mut String) -> Self {
        out.push('[');
        Self(out)
    }

    /// Adds an element.
    pub fn push(&mut self, value: impl Encode) -> &mut Self {
        separate(self.0);
        value.encode(self.0);
        self
    }

    /// Opens an element that is an object.
    pub fn object(&mut self) -> ObjectWriter<'_> {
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
pub fn escape_into(mut text: &str, out: &mut String) {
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
