use http::StatusCode;
use serde_json::Value;

/// Where servers put their codes, the most exact first.
const CODES: [&str; 7] = [
    "/details/error_code",
    "/metadata/reason",
    "/metadata/error_type",
    "/innererror/code",
    "/code",
    "/type",
    "/status",
];

/// What an error body says, whichever of the many envelopes it came in.
#[derive(Debug, Default)]
pub(super) struct Envelope {
    /// Its codes and types, the most exact first.
    pub(super) codes: Vec<String>,
    pub(super) message: Option<String>,
    /// A status that the body itself names.
    pub(super) status: Option<StatusCode>,
    /// Google's `QuotaFailure` ids.
    pub(super) quotas: Vec<String>,
    /// Google's `RetryInfo` delay.
    pub(super) retry_delay: Option<String>,
}

impl Envelope {
    pub(super) fn read(body: &str) -> Self {
        // The object may sit in an array, or after `data:`.
        let json = &body[body.find('{').unwrap_or(body.len())..];
        let mut values = serde_json::Deserializer::from_str(json).into_iter::<Value>();
        let Some(Ok(outer)) = values.next() else {
            let is_prose = !body.trim().is_empty() && !body.contains('<');
            let message = is_prose.then(|| body.trim().to_owned());
            return Self {
                message,
                ..Self::default()
            };
        };
        let error = Some(&outer["error"])
            .filter(|error| error.is_object())
            .unwrap_or(&outer);
        let details = || error["details"].as_array().into_iter().flatten();
        let violations = details().filter_map(|detail| detail["violations"].as_array());
        let codes = CODES.iter().filter_map(|path| error.pointer(path));
        let codes = details()
            .map(|detail| &detail["reason"])
            .chain(codes)
            .chain([&outer["type"]]);
        let is_code = |code: &String| code != "error" && code.parse::<u32>().is_err();
        let messages = [&error["message"], &outer["error"], &outer["detail"]];
        Self {
            codes: codes.filter_map(string).filter(is_code).collect(),
            message: messages.into_iter().find_map(string),
            status: ["status_code", "code", "status"]
                .iter()
                .find_map(|key| status(&error[key])),
            quotas: violations
                .flatten()
                .filter_map(|v| string(&v["quotaId"]))
                .collect(),
            retry_delay: details().find_map(|detail| string(&detail["retryDelay"])),
        }
    }

    pub(super) fn has_code(&self, codes: &[&str]) -> bool {
        let mut own = self.codes.iter();
        own.any(|own| codes.iter().any(|code| own.eq_ignore_ascii_case(code)))
    }

    /// The message in lower case, for matching.
    pub(super) fn prose(&self) -> String {
        self.message
            .as_deref()
            .unwrap_or_default()
            .to_ascii_lowercase()
    }
}

fn string(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn status(value: &Value) -> Option<StatusCode> {
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
    let status = StatusCode::from_u16(number.try_into().ok()?).ok()?;
    (status.is_client_error() || status.is_server_error()).then_some(status)
}
