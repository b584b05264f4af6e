use http::StatusCode;
use serde_json::Value;

/// Where servers put their codes, the most exact first.
const CODES: [&str; 11] = [
    "/details/error_code",
    "/metadata/reason",
    "/metadata/error_type",
    "/error_type",
    "/innererror/code",
    "/code",
    "/error_code",
    "/type",
    "/__type",
    "/status",
    "/status_code",
];

const MESSAGES: [&str; 6] = [
    "message",
    "Message",
    "msg",
    "status_msg",
    "error_msg",
    "detail",
];

/// A relay may quote a relay that quotes the provider.
const MOST_NESTING: usize = 3;

/// What an error says, whichever of the many forms it came in.
#[derive(Debug, Default)]
pub(super) struct ErrorBody {
    /// Its codes and types, the most exact first, and numbers last.
    pub(super) codes: Vec<String>,
    pub(super) message: Option<String>,
    /// Its words in lower case, with those that it quotes, for matching.
    pub(super) prose: String,
    /// A status that the body itself names.
    pub(super) status: Option<StatusCode>,
    /// Google's names for the quotas that were passed.
    pub(super) quotas: Vec<String>,
    /// Google's `RetryInfo` delay.
    pub(super) retry_delay: Option<String>,
    /// The provider's error, where a relay passes it on as JSON text.
    pub(super) inner: Option<Box<Self>>,
}

impl ErrorBody {
    pub(super) fn read(body: &str) -> Self {
        Self::in_text(body, MOST_NESTING).unwrap_or_else(|| {
            let is_prose = !body.trim().is_empty() && !body.contains('<');
            let message = is_prose.then(|| body.trim().to_owned());
            Self {
                prose: message.as_deref().unwrap_or_default().to_lowercase(),
                message,
                ..Self::default()
            }
        })
    }

    /// The object may sit in an array, after `data:`, or in a sentence.
    fn in_text(text: &str, nesting: usize) -> Option<Self> {
        let json = &text[text.find('{')?..];
        let mut values = serde_json::Deserializer::from_str(json).into_iter();
        let value: Value = values.next()?.ok()?;
        // A message may also quote a piece of the request.
        let is_error =
            value.get("error").is_some() || MESSAGES.iter().any(|key| value[key].is_string());
        (is_error || nesting == MOST_NESTING).then(|| Self::of(&value, nesting))
    }

    fn of(outer: &Value, nesting: usize) -> Self {
        let holders = [&outer["error"], &outer["base_resp"], &outer["detail"]];
        let error = holders.into_iter().find(|holder| holder.is_object());
        let error = error.unwrap_or(outer);
        let details = || error["details"].as_array().into_iter().flatten();
        let violations = details().filter_map(|detail| detail["violations"].as_array());

        let messages = [&error["message"], &outer["error"]].into_iter();
        let others = [error, outer].map(|holder| MESSAGES.map(|key| &holder[key]));
        let message = messages.chain(others.into_iter().flatten()).find_map(text);
        let raw = match &error["metadata"]["raw"] {
            object @ Value::Object(_) => Some(object.to_string()),
            other => text(other),
        };
        let said = || raw.iter().chain(&message);
        let inner = |text: &String| Self::in_text(text, nesting.checked_sub(1)?);

        let codes = details().map(|detail| &detail["reason"]);
        let codes = (codes.chain([&outer["error_type"]]))
            .chain(CODES.iter().filter_map(|path| error.pointer(path)))
            .chain([&outer["type"]]);
        let mut codes: Vec<_> = codes.filter_map(code).collect();
        codes.extend(message.as_deref().and_then(code_in_message));
        codes.sort_by_key(|code| code.parse::<u64>().is_ok());
        Self {
            codes,
            prose: said().map(|text| text.to_lowercase() + "\n").collect(),
            status: ["status_code", "code", "status"]
                .iter()
                .find_map(|key| status(&error[key])),
            quotas: violations
                .flatten()
                .map(|violation| &violation["quotaId"])
                .chain(details().map(|detail| &detail["metadata"]["quota_limit"]))
                .filter_map(text)
                .collect(),
            retry_delay: details().find_map(|detail| text(&detail["retryDelay"])),
            inner: said().find_map(inner).map(Box::new),
            message,
        }
    }

    /// Adds a code that came in a header.
    pub(super) fn add_code(&mut self, name: &str) {
        self.codes.extend(code(&name.into()));
    }
}

fn text(value: &Value) -> Option<String> {
    let text = value.as_str().filter(|text| !text.is_empty());
    text.map(str::to_owned)
}

/// A name, or a number that is too large for a status.
fn code(value: &Value) -> Option<String> {
    let code = text(value).or_else(|| Some(value.as_u64()?.to_string()))?;
    // AWS puts a namespace before the name, or a URL after it.
    let name = code.rsplit('#').next()?.split(":http").next()?;
    let says_nothing = name == "error" || name.parse::<u64>().is_ok_and(|number| number < 1000);
    (!says_nothing).then(|| name.to_owned())
}

/// Anthropic's form has no place for a number, so Zhipu writes `[1310]…` and MiniMax `… (1008)`.
fn code_in_message(message: &str) -> Option<String> {
    let first = || Some(message.strip_prefix('[')?.split_once(']')?.0);
    let last = || Some(message.strip_suffix(')')?.rsplit_once(" (")?.1);
    let is_code = |code: &&str| code.len() == 4 && code.parse::<u16>().is_ok();
    let code = first().filter(is_code).or_else(last).filter(is_code);
    code.map(str::to_owned)
}

fn status(value: &Value) -> Option<StatusCode> {
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
    let status = StatusCode::from_u16(number.try_into().ok()?).ok()?;
    (status.is_client_error() || status.is_server_error()).then_some(status)
}
