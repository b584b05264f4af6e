//! The promises about what the caller reads.

use std::time::Duration;

use serde_json::Value;
use tests::strict::{self, Message};
use tower::{ServiceBuilder, ServiceExt};
use tower_mend::{ClassifyLayer, ContinuationLayer, FailureKind, Notice, Outcome};
use tower_mend_test::{Api, Provider, Received, Step};

use super::{Case, Checked};
use crate::caller::End;
use crate::faults::OTHER_ANSWER;
use crate::script::{CLIENT_TOOL, arguments};
use crate::settings::INVALID;
use crate::upstream::Exchange;

/// The SDKs skip a ping by its name, so the layers let a garbled one pass.
const GARBLED_PING: &str = "event: ping\ndata: {\"type\"\n\n";
/// A terminator that is this late after a finished answer is supplied by the stack.
const AFTER_FINISH: Duration = Duration::from_secs(3);

impl Case<'_> {
    pub(super) fn whole_or_failure(&self, message: Option<Message>) -> Checked<&'static str> {
        let (seen, meant) = (self.seen, self.meant);
        let text: String = seen.pieces.iter().map(|piece| &*piece.text).collect();
        if self.has_seam(false) {
            return Ok("unproven seam, as asked");
        }
        ensure!(
            meant.text.starts_with(&text) || OTHER_ANSWER.starts_with(&text),
            "delivered {text:?}"
        );
        if !self.succeeded() {
            let is_typed = seen.failure().is_some() || !matches!(seen.end, End::Failed(_));
            ensure!(is_typed, "the error is no `Failure`");
            return Ok(if matches!(seen.end, End::Left) {
                "cancelled"
            } else {
                "typed failure"
            });
        }
        let last = self.exchanges.last().ok_or("an answer from nowhere")?;
        let Some(mut message) = message else {
            let json: Value = serde_json::from_slice(&seen.body).map_err(|e| e.to_string())?;
            ensure!(
                seen.body == last.body(),
                "the answer is not the last response"
            );
            ensure!(
                json["error"].is_null() && !json.to_string().contains(INVALID),
                "it is no answer"
            );
            return Ok(self.manner_of_success());
        };
        ensure!(
            seen.relayed || message.text == text,
            "the deltas say {text:?}"
        );
        if message.text == OTHER_ANSWER && message.tool_calls.is_empty() {
            return Ok(self.manner_of_success());
        }
        for citation in &message.citations {
            let mut blocks = self.script.blocks();
            let (block, _) = blocks
                .find(|(_, source)| *source == citation.source)
                .ok_or("an unknown source")?;
            let overlaps = citation.span.start < block.end && block.start < citation.span.end;
            ensure!(overlaps, "{citation:?} is not about {block:?}");
        }
        if matches!(self.caller.api, Api::Chat | Api::Gemini) {
            let (cited, meant) = (&message.citations, &meant.citations);
            ensure!(cited == meant, "the citations are {cited:?}, not {meant:?}");
        }
        self.counts_its_own_tokens(&message)?;
        message
            .tool_calls
            .iter_mut()
            .for_each(|call| call.arguments = arguments(0));
        message.same_answer_as(meant)?;
        Ok(self.manner_of_success())
    }

    pub(super) fn transparent(&self) -> Checked {
        let (seen, settings) = (self.seen, self.settings);
        let Some((first, request)) = self.exchanges.first().zip(self.requests.first()) else {
            return Ok(());
        };
        if request.model() == "primary" {
            ensure!(
                request.body() == self.caller.request().body(),
                "the request was changed"
            );
        }
        let first_outcome = seen.report.attempts.first().map(|attempt| attempt.outcome);
        let timed_out = first_outcome == Some(Outcome::Failed(FailureKind::Stalled))
            || settings
                .deadline
                .is_some_and(|deadline| seen.took >= deadline);
        let is_invalid = settings.validates && self.script.runs_out;
        if first.plan.fault.is_some() || is_invalid || timed_out || matches!(seen.end, End::Left) {
            return Ok(());
        }
        if !self.succeeded() {
            ensure!(settings.has_small_buffers, "a healthy call failed");
            return Ok(());
        }
        ensure!(self.exchanges.len() == 1, "a healthy call was sent again");
        let (sent, mut at) = (first.body(), 0);
        let last_event = (seen.pieces.iter().rev().skip(1)).find(|p| !is_keep_alive(&p.bytes));
        for piece in &seen.pieces {
            if !sent[at..].starts_with(&piece.bytes) {
                let ends_a_wait = at == sent.len()
                    && piece.bytes == "data: [DONE]\n\n"
                    && last_event.is_some_and(|event| piece.time - event.time >= AFTER_FINISH);
                ensure!(
                    ends_a_wait || (seen.relayed && is_keep_alive(&piece.bytes)),
                    "the body differs after {at} bytes"
                );
                continue;
            }
            at += piece.bytes.len();
            let is_prompt = self.caller.dawdle.is_zero() && !settings.delays_text;
            if is_prompt && self.caller.streams && !piece.text.trim().is_empty() {
                let mut length = 0;
                let came = first.chunks.iter().find(|(_, chunk)| {
                    length += chunk.len();
                    length >= at
                });
                ensure!(
                    came.is_some_and(|(time, _)| *time == piece.time),
                    "{:?} was delayed",
                    piece.text
                );
            }
        }
        ensure!(at == sent.len(), "the body ends after {at} bytes");
        Ok(())
    }

    /// The message of a stream that succeeded, once the provider has taken it back as history.
    pub(super) async fn one_message(&self) -> Checked<Option<Message>> {
        let mut refusals = self.requests.iter().filter_map(Received::rejection);
        let refusal = refusals.find(|why| !(self.settings.prefills && is_about_prefill(why)));
        ensure!(
            refusal.is_none(),
            "the provider refused a request: {refusal:?}"
        );
        if !self.succeeded() || !self.caller.streams {
            return Ok(None);
        }
        let body = std::str::from_utf8(&self.seen.body).map_err(|error| error.to_string())?;
        let mut body = body.replace(GARBLED_PING, "");
        if self.ends_as_the_server_did(&body) {
            body = format!("{}\n\n", body.trim_end());
        }
        ensure!(
            self.settings.marks_cut_reasoning || !body.contains("tower-mend-cut"),
            "a signature was made up"
        );
        let message = strict::read(self.caller.api, body.as_bytes())?;
        let mut request = self.caller.request();
        let body = message.follow_up(&serde_json::from_str(request.body()).unwrap());
        *request.body_mut() = body.to_string();
        request.headers_mut().remove("content-length");
        let provider = Provider::new(self.script.answer(0)).steps([Step::raw(200, "")]);
        // Only by the user's choice is a history valid through the layer alone.
        let stack = ServiceBuilder::new()
            .layer(ContinuationLayer::new())
            .layer(ClassifyLayer::new());
        match self.settings.marks_cut_reasoning && body.to_string().contains("tower-mend-cut") {
            true => drop(stack.service(provider.clone()).send(request).await),
            false => drop(provider.clone().oneshot(request).await),
        }
        ensure!(
            provider.received()[0].rejection().is_none(),
            "refused as history: {:?}",
            provider.received()[0].rejection()
        );
        Ok(Some(message))
    }

    pub(super) fn no_half_tool_call(&self, message: Option<&Message>) -> Checked {
        let calls = message.iter().flat_map(|message| &message.tool_calls);
        let json = |text: &str| serde_json::from_str::<Value>(text).ok();
        let is_from = |attempt| {
            calls
                .clone()
                .all(|call| json(&call.arguments) == json(&arguments(attempt)))
        };
        ensure!(
            message.is_none() || (0..self.exchanges.len()).any(is_from),
            "the calls are of no one attempt"
        );

        let is_over = !matches!(self.seen.end, End::Left);
        if self.settings.holds_tool_calls && self.caller.streams && is_over {
            let finish = match self.caller.api {
                Api::Anthropic => r#""stop_reason":"tool_use""#,
                Api::Chat => r#""finish_reason":"tool_calls""#,
                Api::Responses => "event: response.completed",
                _ => r#""finishReason":"STOP""#,
            };
            let body = String::from_utf8_lossy(&self.seen.body);
            let shows_call =
                self.seen.status.is_some_and(|s| s == 200) && body.contains(CLIENT_TOOL);
            ensure!(
                !shows_call || body.contains(finish),
                "a call went out of an unfinished turn"
            );
        }
        Ok(())
    }

    /// The scripted provider counts four bytes as a token.
    fn counts_its_own_tokens(&self, message: &Message) -> Checked {
        let counted = tests::usage::last_in(self.caller.api, &self.seen.body);
        let least = message.text.len() as u64 / 5;
        ensure!(
            !self.has_seam(true) || counted.is_none_or(|[_, output]| output + 2 >= least),
            "{counted:?} tokens are counted for {} bytes",
            message.text.len()
        );
        Ok(())
    }

    fn has_seam(&self, is_proven: bool) -> bool {
        let mut notices = self.seen.report.notices.iter();
        notices
            .any(|notice| matches!(notice, Notice::Resumed { proven, .. } if *proven == is_proven))
    }

    /// After the finish reason, a server may leave out its last blank line, and that is kept so.
    fn ends_as_the_server_did(&self, body: &str) -> bool {
        let line = &body[body.rfind("data:").unwrap_or_default()..];
        let trailers = ["[DONE]", r#""choices":[]"#, "message_stop"];
        let sent = self
            .exchanges
            .last()
            .map(Exchange::body)
            .unwrap_or_default();
        trailers.iter().any(|trailer| line.contains(trailer)) && sent.ends_with(line.as_bytes())
    }

    fn manner_of_success(&self) -> &'static str {
        match self.exchanges.len() {
            _ if self.has_seam(true) => "whole, across a seam",
            _ if self.seen.report.fell_back() => "whole, from a fallback",
            1 => "whole, at once",
            _ => "whole, after retries",
        }
    }
}

fn is_keep_alive(bytes: &[u8]) -> bool {
    bytes == b"\n" || bytes.starts_with(b":") || bytes.starts_with(b"event: ping\n")
}

fn is_about_prefill(refusal: &str) -> bool {
    [
        "does not support assistant message prefill",
        "ending with a model turn",
    ]
    .iter()
    .any(|words| refusal.contains(words))
}
