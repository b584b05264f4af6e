//! The promise of a whole answer, for a call that was answered in another dialect.

use serde_json::Value;
use tests::strict::Message;
use tower::{Layer, ServiceExt};
use tower_mend::ClassifyLayer;
use tower_mend_test::{Provider, Step};

use super::{Case, Checked};
use crate::faults::OTHER_ANSWER;

impl Case<'_> {
    pub(super) fn was_translated(&self) -> bool {
        let mut apis = self.requests.iter().filter_map(|request| request.api());
        apis.any(|api| api != self.caller.api)
    }

    /// Whether another origin gave reasoning in the caller's dialect, which is not delivered as it is.
    pub(super) fn had_foreign_reasoning(&self) -> bool {
        let mut both = self.requests.iter().zip(self.exchanges);
        both.any(|(request, exchange)| {
            let body = String::from_utf8_lossy(&exchange.body()).into_owned();
            let signs = [
                "\"thinking\"",
                "\"rs_",
                "reasoning_details",
                "thoughtSignature",
            ];
            request.uri().host() == Some("elsewhere.test")
                && signs.iter().any(|it| body.contains(it))
        })
    }

    pub(super) async fn whole_in_any_dialect(
        &self,
        message: Option<Message>,
        has_foreign_reasoning: bool,
    ) -> Checked<&'static str> {
        let is_rewritten = self.was_translated() || has_foreign_reasoning;
        if is_rewritten && self.succeeded() && !self.caller.streams {
            self.whole_body().await?;
            return Ok("whole, translated");
        }
        if !self.was_translated() {
            return self.whole_or_failure(message);
        }
        // What the other provider did with its own tools is not shown.
        let without_tools = |message: Message| Message {
            provider_tools: Vec::new(),
            ..message
        };
        let meant = &without_tools(self.meant.clone());
        let outcome = Case { meant, ..*self }.whole_or_failure(message.map(without_tools))?;
        Ok(match outcome.starts_with("whole") {
            true => "whole, translated",
            false => outcome,
        })
    }

    async fn whole_body(&self) -> Checked {
        let json: Value = serde_json::from_slice(&self.seen.body).map_err(|it| it.to_string())?;
        let provider = Provider::new("").steps([Step::raw(200, self.seen.body.clone())]);
        let response = ClassifyLayer::new()
            .layer(provider)
            .oneshot(self.caller.request());
        let body = response.await.map_err(|it| it.to_string())?.into_body();
        let answer = body.answer().await.map_err(|it| it.to_string())?;
        let calls = answer.tool_calls().len();
        ensure!(
            (answer.text(), calls) == (&self.meant.text, self.meant.tool_calls.len())
                || (answer.text(), calls) == (OTHER_ANSWER, 0),
            "the answer is {json}"
        );
        Ok(())
    }
}
