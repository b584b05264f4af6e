//! Some servers split a character's two `\u` escapes over two events. A splicer rewrites each
//! event's text by itself, so the first half is moved to where the second is.

const ESCAPE_LEN: usize = r"\ud83d".len();

/// The first half of a pair, while it waits for the second.
#[derive(Default)]
pub(crate) struct Surrogates(Option<String>);

impl Surrogates {
    /// The JSON of the next event, with no pair split at its edges.
    pub(crate) fn rejoin(&mut self, mut data: String) -> String {
        let second =
            escapes(&data).find(|at| is_half(&data[*at..], 0xDC00) && data[..*at].ends_with('"'));
        if let Some(at) = second {
            data.insert_str(at, &self.0.take().unwrap_or_default());
        }
        let ends_string = |at: usize| data[at + ESCAPE_LEN..].starts_with('"');
        let first = escapes(&data).find(|at| is_half(&data[*at..], 0xD800) && ends_string(*at));
        if let Some(at) = first {
            self.0 = Some(data.drain(at..at + ESCAPE_LEN).collect());
        }
        data
    }
}

/// Where each escape in `json` starts.
fn escapes(json: &str) -> impl Iterator<Item = usize> {
    let mut next = 0;
    memchr::memchr_iter(b'\\', json.as_bytes()).filter(move |at| {
        let starts = *at >= next;
        if starts {
            next = at + 2;
        }
        starts
    })
}

fn is_half(escape: &str, lowest: u16) -> bool {
    let digits = escape.strip_prefix(r"\u").and_then(|rest| rest.get(..4));
    let unit = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
    unit.is_some_and(|unit| unit & 0xFC00 == lowest)
}
