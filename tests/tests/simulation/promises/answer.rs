//! The promises about what the caller reads.

use serde_json::Value;
use tests::strict::{self, Message};
use tower_mend::Notice;
use tower_mend_test::Api;

use super::{Case, Checked};
use crate::script::{CLIENT_TOOL, OTHER_ANSWER, Says, arguments, endless};
use crate::seen::{End, Piece};
use crate::upstream::Exchange;
use crate::wire::key;

/// The SDKs skip a ping by its name, so the layers let a garbled one pass.
const GARBLED_PING: &str = "event: ping\ndata: {\"type\"\n\n";
/// `stop_loops` lets 4 KiB through, and the events in which it finds that out.
const LONGEST_LOOP: usize = 4800;

impl Case<'_> {
    /// The message of a call that succeeded, as a strict SDK reads it.
    pub(super) fn one_message(&self) -> Checked<Option<Message>> {
        if !self.succeeded() {
            return Ok(None);
        }
        let body = std::str::from_utf8(&self.seen.body).map_err(|error| error.to_string())?;
        ensure!(
            self.settings.marks_cut_reasoning || !body.contains("tower-mend-cut"),
            "a signature was made up"
        );
        if !self.question.streams {
            return strict::read_whole(self.script.api, body.as_bytes()).map(Some);
        }
        let mut body = body.replace(GARBLED_PING, "");
        if self.ends_as_the_server_did(&body) {
            body = format!("{}\n\n", body.trim_end());
        }
        strict::read(self.script.api, body.as_bytes()).map(Some)
    }

    /// Gives the name of the call's outcome, for the tally.
    pub(super) fn whole_or_failure(&self, message: Option<&Message>) -> Checked<&'static str> {
        let (seen, pieces) = (self.seen, &self.seen.reading.pieces);
        if self.has_seam(false) {
            ensure!(self.settings.accepts_unproven, "a seam is unproven");
            return Ok("unproven seam, as asked");
        }
        let text: String = pieces.iter().map(Piece::text).collect();
        let mut longest = self.meant.text.clone();
        if self.model_said(|it| it == Says::Loop) {
            longest += &endless()[..LONGEST_LOOP];
        }
        let may_be_other = self.model_said(|it| it == Says::OtherAnswer);
        ensure!(
            longest.starts_with(&text) || (may_be_other && OTHER_ANSWER.starts_with(&text)),
            "delivered {text:?}"
        );
        let Some(message) = message else {
            let is_typed = seen.failure().is_some() || !matches!(seen.end, End::Failed(_));
            ensure!(is_typed, "the error is no `Failure`");
            return Ok(match seen.end {
                End::Left => "cancelled",
                _ => "typed failure",
            });
        };
        let deltas: String = pieces.iter().map(|piece| &*piece.deltas).collect();
        ensure!(
            seen.relayed || message.text == deltas,
            "the deltas say {deltas:?}"
        );
        let is_reached = |says| matches!(says, Says::UpTo(bytes) if bytes <= self.meant.text.len());
        if message.hit_limit() && self.model_said(is_reached) {
            let is_start = self.meant.text.starts_with(&message.text);
            ensure!(
                is_start && message.tool_calls.is_empty(),
                "it is {:?}",
                message.text
            );
            return Ok("ended at its limit, and says so");
        }
        if !(may_be_other && message.text == OTHER_ANSWER && message.tool_calls.is_empty()) {
            self.is_the_scripted_answer(message.clone())?;
        }
        Ok(self.manner_of_success())
    }

    fn is_the_scripted_answer(&self, mut message: Message) -> Checked {
        for citation in &message.citations {
            let mut blocks = self.script.blocks();
            let (block, _) = blocks
                .find(|(_, source)| *source == citation.source)
                .ok_or("an unknown source")?;
            let overlaps = citation.span.start < block.end && block.start < citation.span.end;
            ensure!(overlaps, "{citation:?} is not about {block:?}");
        }
        if self.question.searches {
            let (cited, meant) = (&message.citations, &self.meant.citations);
            ensure!(cited == meant, "the citations are {cited:?}, not {meant:?}");
        }
        self.counts_its_own_tokens(&message)?;
        // Which attempt the calls are of is judged elsewhere.
        for call in &mut message.tool_calls {
            call.arguments = arguments(0);
        }
        // Translation does not show what the other provider did with its own tools.
        if self.was_translated() {
            message
                .provider_tools
                .clone_from(&self.meant.provider_tools);
        }
        message.same_answer_as(self.meant)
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

        let body = String::from_utf8_lossy(&self.seen.body);
        // A Responses stream opens by repeating the tools that were offered.
        let is_call =
            |event: &&str| event.contains(CLIENT_TOOL) && !event.contains("\"response\":");
        let is_open = self.seen.reading.status.is_some_and(|status| status == 200);
        let pieces = self
            .seen
            .reading
            .pieces
            .iter()
            .filter(|it| is_open && !it.is_error());
        let events = pieces.map(|it| std::str::from_utf8(&it.bytes).unwrap_or_default());
        let calls: String = events.filter(is_call).collect();
        ensure!(!calls.contains("unknown"), "a call to no tool went out");
        let is_held = self.settings.holds_tool_calls || self.settings.checks_tools;
        if is_held && self.question.streams && !matches!(self.seen.end, End::Left) {
            let finish = match self.script.api {
                Api::Anthropic => r#""stop_reason":"tool_use""#,
                Api::Chat => r#""finish_reason":"tool_calls""#,
                Api::Responses => "event: response.completed",
                _ => r#""finishReason":"STOP""#,
            };
            ensure!(
                calls.is_empty() || body.contains(finish),
                "a call went out of an unfinished turn"
            );
        }
        Ok(())
    }

    /// A background request starts work that outlives its connection, and that only its own server
    /// and key can fetch.
    pub(super) fn no_side_effect_twice(&self) -> Checked {
        let posts = self
            .sent()
            .filter(|(_, request)| request.method() == "POST");
        // Validation asks anew after an answer that has ended, and that it has turned down.
        let ends = ["response.completed", "response.incomplete"];
        let is_over = |it: &Exchange| {
            it.was_not_processed() || (self.settings.validates && it.has_any(&ends))
        };
        let mut from_the_first_taken = posts.skip_while(|(it, _)| is_over(it));
        ensure!(
            !self.question.background || from_the_first_taken.nth(1).is_none(),
            "a background request was sent twice"
        );
        for pair in self
            .requests
            .windows(2)
            .filter(|it| it[1].method() == "GET")
        {
            let [began, fetched] = [0, 1].map(|it| (pair[it].uri().host(), key(&pair[it])));
            ensure!(
                began == fetched,
                "what {began:?} began was asked of {fetched:?}"
            );
        }
        Ok(())
    }

    /// The scripted provider counts four bytes as a token.
    fn counts_its_own_tokens(&self, message: &Message) -> Checked {
        let counted = tests::usage::last_in(self.script.api, &self.seen.body);
        let least = message.text.len() as u64 / 5;
        ensure!(
            !self.has_seam(true) || counted.is_none_or(|[_, output]| output + 2 >= least),
            "{counted:?} tokens are counted for {} bytes",
            message.text.len()
        );
        Ok(())
    }

    pub(super) fn has_seam(&self, is_proven: bool) -> bool {
        let mut notices = self.seen.report.notices.iter();
        notices
            .any(|notice| matches!(notice, Notice::Resumed { proven, .. } if *proven == is_proven))
    }

    /// After the finish reason, a server may leave out its last blank line, and that is kept so.
    fn ends_as_the_server_did(&self, body: &str) -> bool {
        let line = &body[body.rfind("data:").unwrap_or_default()..];
        let trailers = ["[DONE]", r#""choices":[]"#, "message_stop"];
        let mut sent = self.exchanges.iter().map(Exchange::body);
        trailers.iter().any(|trailer| line.contains(trailer))
            && sent.any(|sent| sent.ends_with(line.as_bytes()))
    }

    fn manner_of_success(&self) -> &'static str {
        let keys = self
            .seen
            .count(|it| matches!(it, Notice::SwitchedKey { .. }));
        match self.exchanges.len() {
            _ if self.was_hedged() => "whole, after a hedge",
            _ if keys > 0 => "whole, on another key",
            _ if self.was_translated() => "whole, translated",
            _ if self.has_seam(true) => "whole, across a seam",
            _ if self.seen.report.fell_back() => "whole, from a fallback",
            1 => "whole, at once",
            _ => "whole, after retries",
        }
    }
}
