//! Splits a whole body into events.

use serde_json::Value;

use super::Checked;

pub(super) struct Event {
    pub(super) name: Option<String>,
    pub(super) data: String,
}

impl Event {
    pub(super) fn is_done(&self) -> bool {
        self.data == "[DONE]"
    }

    /// The data as a JSON object that reports no error.
    pub(super) fn json(&self) -> Checked<Value> {
        let json: Value =
            serde_json::from_str(&self.data).map_err(|e| format!("not JSON ({e})"))?;
        ensure!(json.is_object(), "not a JSON object");
        ensure!(
            json["error"].is_null() && json["type"] != "error",
            "an error event"
        );
        Ok(json)
    }
}

pub(super) fn events(body: &[u8], allow_comments: bool) -> Checked<Vec<Event>> {
    let body = std::str::from_utf8(body).map_err(|error| format!("not UTF-8: {error}"))?;
    let body = body
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let mut events = Vec::new();
    let (mut name, mut data) = (None, Vec::new());
    for line in body.split_terminator('\n') {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "" if line.is_empty() => {
                let event = Event {
                    name: name.take(),
                    data: data.join("\n"),
                };
                data.clear();
                if !event.data.is_empty() {
                    events.push(event);
                }
            }
            "" => ensure!(allow_comments, "a comment after event {}", events.len()),
            "event" => {
                ensure!(name.is_none(), "event {} has two names", events.len());
                name = Some(value.to_owned());
            }
            "data" => data.push(value),
            "id" | "retry" => {}
            _ => {
                return Err(format!(
                    "a stray line after event {}: {line:.200}",
                    events.len()
                ));
            }
        }
    }
    ensure!(
        name.is_none() && data.is_empty(),
        "the body ends inside event {}",
        events.len()
    );
    Ok(events)
}
