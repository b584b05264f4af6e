//! Text in, wire bytes out.

use std::time::Duration;

use bytes::Bytes;

use crate::line::{is_break, lines};

/// Encodes one event. It cannot fail, and no text can forge a field or another event.
///
/// Each line of `data` becomes a `data` field, so a CR or CRLF in it is read back as LF. Each CR
/// or LF in `name` becomes a space; [`Event::encode`](crate::Event::encode) refuses them instead.
///
/// ```
/// use tower_mend_sse::encode;
///
/// assert_eq!(encode(None, "[DONE]"), "data: [DONE]\n\n");
/// assert_eq!(encode(Some("a\nid: 1"), "b\n\nc"), "event: a id: 1\ndata: b\ndata: \ndata: c\n\n");
/// ```
pub fn encode(name: Option<&str>, data: &str) -> Bytes {
    write_event(name, None, None, data)
}

/// Encodes a comment, which readers ignore, as a frame of its own. It keeps a quiet stream alive.
///
/// ```
/// assert_eq!(tower_mend_sse::encode_comment("still\nhere"), ": still\n: here\n\n");
/// ```
pub fn encode_comment(text: &str) -> Bytes {
    let mut out = Vec::with_capacity(": \n\n".len() + text.len());
    write_lines(&mut out, ": ", text);
    out.push(b'\n');
    out.into()
}

pub(crate) fn write_event(
    name: Option<&str>,
    id: Option<&str>,
    retry: Option<Duration>,
    data: &str,
) -> Bytes {
    // A reader ignores a delay that does not fit its integer, so a longer one is clamped.
    let retry = retry.map(|delay| delay.as_millis().min(u64::MAX.into()).to_string());
    let fields = [
        ("event: ", name),
        ("id: ", id),
        ("retry: ", retry.as_deref()),
    ];
    let fields = fields
        .iter()
        .filter_map(|&(prefix, value)| Some((prefix, value?)));

    let head: usize = fields
        .clone()
        .map(|(prefix, value)| prefix.len() + value.len() + 1)
        .sum();
    let mut out = Vec::with_capacity(head + "data: \n\n".len() + data.len());
    for (prefix, value) in fields {
        out.extend_from_slice(prefix.as_bytes());
        out.extend(
            value
                .bytes()
                .map(|byte| if is_break(byte) { b' ' } else { byte }),
        );
        out.push(b'\n');
    }
    write_lines(&mut out, "data: ", data);
    out.push(b'\n');
    out.into()
}

fn write_lines(out: &mut Vec<u8>, prefix: &str, text: &str) {
    let text = text.as_bytes();
    for (start, end) in lines(text, 0) {
        out.extend_from_slice(prefix.as_bytes());
        out.extend_from_slice(&text[start..end]);
        out.push(b'\n');
    }
}
