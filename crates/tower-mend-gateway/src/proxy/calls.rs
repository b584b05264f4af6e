//! The path at which a caller stops a named call.

use http::request::Parts;
use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use tower_mend::{Owner, ResumableLayer};

use super::refusal::Refusal;

const PATH: &str = "/tower-mend/calls/";

/// If `head` asks to stop a call of `owner`, does that and gives `true`.
pub(super) async fn stop(
    calls: &ResumableLayer,
    owner: &Owner,
    head: &Parts,
) -> Result<bool, Refusal> {
    let name = head.uri.path().strip_prefix(PATH);
    let Some(name) = name.filter(|_| head.method == Method::DELETE) else {
        return Ok(false);
    };
    let name = percent_decode_str(name).decode_utf8_lossy();
    calls.stop(owner, &name).await.map_err(|failure| {
        let status = failure.status().unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
        Refusal::new(status, failure.details().summary.clone())
    })?;
    Ok(true)
}
