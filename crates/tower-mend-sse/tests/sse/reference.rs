//! A slow decoder that reads a whole stream as the standard words it.

use std::time::Duration;

use crate::support::{Decoded, Seen};

pub(crate) fn decode(stream: &[u8], limit: usize) -> Decoded {
    let mut decoded = Decoded::default();
    let mut start = 0;
    let mut at = if stream.starts_with("\u{feff}".as_bytes()) {
        3
    } else {
        0
    };
    let mut lines = Vec::new();
    let mut line = Vec::new();
    while at < stream.len() && at - start < limit {
        let byte = stream[at];
        at += 1;
        if byte != b'\r' && byte != b'\n' {
            line.push(byte);
            continue;
        }
        if byte == b'\r' && stream.get(at) == Some(&b'\n') {
            at += 1;
        }
        if line.is_empty() {
            let frame = interpret(&stream[start..at], &std::mem::take(&mut lines));
            if let Some(id) = &frame.id {
                decoded.last_event_id = Some(id.clone()).filter(|id| !id.is_empty());
            }
            decoded.frames.push(frame);
            start = at;
        } else {
            lines.push(std::mem::take(&mut line));
        }
    }
    lines.push(line);
    let rest = &stream[start..];
    decoded.too_large = rest.len() > limit;
    if !rest.is_empty() && !decoded.too_large {
        decoded.rest = Some(interpret(rest, &lines));
    }
    decoded
}

fn interpret(wire: &[u8], lines: &[Vec<u8>]) -> Seen {
    let mut seen = Seen {
        wire: wire.to_vec(),
        is_utf8: std::str::from_utf8(wire).is_ok(),
        ..Seen::default()
    };
    let mut data = String::new();
    for line in lines {
        let line = String::from_utf8_lossy(line);
        let (field, value) = line.split_once(':').unwrap_or((&line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "data" => data += &format!("{value}\n"),
            "event" => seen.name = (!value.is_empty()).then(|| value.to_owned()),
            "id" if !value.contains('\0') => seen.id = Some(value.to_owned()),
            "retry" if value.chars().all(|c| c.is_ascii_digit()) => {
                seen.retry = value.parse().ok().map(Duration::from_millis).or(seen.retry);
            }
            "" | "id" | "retry" => {}
            _ => seen.has_unknown_fields = true,
        }
    }
    seen.data = data.strip_suffix('\n').map(str::to_owned);
    seen
}
