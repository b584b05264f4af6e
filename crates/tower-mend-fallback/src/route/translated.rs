//! A trip along a route that speaks another dialect than the caller.

use http::HeaderValue;
use http::header::{ACCEPT, CONTENT_TYPE};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{Next, Reply};
use tower_mend_wire::translate::{Target, Translated, translate};
use tower_mend_wire::{Dialect, endpoint};

use super::address::Destination;
use super::translated_body::translated_response;
use super::{ApiKey, Ineligible, Route};

impl Route {
    pub(super) async fn send_translated(
        &self,
        original: Outgoing,
        (caller, own): (Dialect, Dialect),
        key: Option<&ApiKey>,
        next: &Next,
    ) -> Result<Reply, Ineligible> {
        let callers_model = endpoint::model(&original);
        let no_model = || Ineligible::new("neither the route nor the request names a model");
        let model = self.model_name().or(callers_model.as_deref());
        let model = model.ok_or_else(no_model)?;
        let mut target = Target {
            platform: self.platform(&original.head().uri),
            streaming: endpoint::is_streaming(&original),
            output_limit: self.output_limit.map(u64::from),
            droppable: &self.droppable,
            ..Target::new(own, model)
        };
        target.adjustments.without_effort = self.effort.is_some();
        let to = Destination {
            dialect: Some(own),
            is_translated: true,
            model: Some(model),
            streaming: target.streaming,
        };
        let not_json = || Ineligible::new("the request's body is not a JSON object");
        let body = original.json().ok_or_else(not_json)?;
        let attempt = |target: &Target<'_>| {
            let reason = |why| Ineligible::new(format!("not translated to {own}: {why}"));
            translate(body, caller, target).map_err(reason)
        };
        let mut translated = attempt(&target)?;
        loop {
            let Translated {
                body,
                dropped,
                back,
            } = translated;
            let request = with_body(&original, body, own).ok_or_else(not_json)?;
            if !dropped.is_empty() {
                original.call.dropped(dropped);
            }
            let failure = match self.send_to(request.clone(), &to, key, next).await? {
                Err(failure) => failure,
                Ok(response) => {
                    let limit = original.call.limits().output_bytes;
                    let remember = !original.directives.remembered_above;
                    return Ok(translated_response(back, response, limit, remember).await);
                }
            };
            // Each adjustment is made at most once, so this ends.
            let adjusted = target
                .adjustments
                .after(failure.details())
                .and_then(|adjustments| {
                    target.adjustments = adjustments;
                    attempt(&target).ok()
                });
            match adjusted.filter(|adjusted| request.json() != Some(&adjusted.body)) {
                Some(adjusted) if original.call.requests_left() > 0 => translated = adjusted,
                _ => return Ok(Err(failure)),
            }
        }
    }
}

fn with_body(original: &Outgoing, body: String, dialect: Dialect) -> Option<Outgoing> {
    let mut request = original.clone();
    request.rewrite(|_| Some(body))?;
    request.directives.translated_to = Some(dialect);
    // What was delivered is the translation, so that is what a failure should hold.
    request.directives.remembered_above = true;
    let head = request.head_mut();
    head.extensions.insert(dialect);
    head.headers.remove(ACCEPT);
    head.headers
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Some(request)
}
