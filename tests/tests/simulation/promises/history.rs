//! The conversation goes on: every provider reads all of it, and takes each answer back.

use std::collections::BTreeSet;

use tests::strict::Message;
use tower_mend_test::Api;

use super::{Case, Checked};
use crate::conversation::PRIVATE;
use crate::settings::HOMES;
use crate::wire::{assistants_text, is_at_home, names_stored, turns};

const SIGNATURE_LENGTH: usize = 64;

impl Case<'_> {
    /// Each request is valid, and has each earlier question, tool result and answer just once.
    pub(super) fn history_is_carried(&self) -> Checked {
        let conversation = &self.question.conversation;
        for request in self.requests.iter().filter(|it| it.method() == "POST") {
            if let Some(why) = request.rejection() {
                let is_prefill = self.settings.prefills && is_about_prefill(why);
                // Replicas may share their store, so one is tried when another cannot be.
                let has_replicas = self.settings.routes.contains(&("primary", HOMES[1]));
                let is_other_replica = has_replicas
                    && is_at_home(request)
                    && names_stored(request)
                    && why.contains("not found");
                ensure!(
                    is_prefill || is_other_replica,
                    "a provider refused a request: {why}"
                );
                continue;
            }
            let read = serde_json::to_string(turns(request)).unwrap();
            let asked = read.match_indices(PRIVATE);
            let asked = asked.filter_map(|(at, _)| read[at..].split_inclusive('?').next());
            let asked: Vec<_> = asked.collect();
            ensure!(asked == conversation.asked, "the model was asked {asked:?}");
            // A block of nothing but whitespace is refused, and so may be left out.
            let words = |text: &str| text.split_whitespace().collect::<String>();
            let said = assistants_text(request);
            let added = words(&said)
                .strip_prefix(&words(&conversation.heard))
                .map(str::len);
            let is_plain = turns(request).last().unwrap().to_string().contains(PRIVATE);
            ensure!(
                added.is_some_and(|added| added == 0 || !is_plain),
                "the model is told that it said {said:?}"
            );
        }
        Ok(())
    }

    /// The caller's own provider accepts the conversation with `message`, without the stack.
    pub(super) async fn taken_back(&self, message: Option<&Message>) -> Checked {
        let Some(message) = message else {
            return Ok(());
        };
        let body = String::from_utf8_lossy(&self.seen.body);
        let (own, foreign) = (self.signatures(true), self.signatures(false));
        ensure!(
            !foreign.difference(&own).any(|it| body.contains(it)),
            "another origin's signature was delivered"
        );
        let mut next = self.question.clone();
        next.conversation.add(message);
        next.conversation = next.conversation.written_out();
        let request = next.request();
        // Only by the user's choice is a history valid through the stack alone.
        if self.settings.marks_cut_reasoning && request.body().contains("tower-mend-cut") {
            return Ok(());
        }
        match self.upstream.objection_to(request).await {
            Some(objection) => Err(format!("refused as history: {objection}")),
            None => Ok(()),
        }
    }

    /// The signatures that the caller's own provider gave, or that the others did.
    fn signatures(&self, at_home: bool) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        for (exchange, _) in self.sent().filter(|(_, it)| is_at_home(it) == at_home) {
            let body = String::from_utf8_lossy(&exchange.body()).into_owned();
            let field = match self.script.api {
                Api::Responses => "encrypted_content\":\"",
                _ => "ignature\":\"",
            };
            let values = body.split(field).skip(1);
            let values = values.filter_map(|rest| Some(rest.split_once('"')?.0));
            found.extend(
                values
                    .filter(|it| it.len() == SIGNATURE_LENGTH)
                    .map(str::to_owned),
            );
        }
        found
    }
}

fn is_about_prefill(refusal: &str) -> bool {
    [
        "does not support assistant message prefill",
        "ending with a model turn",
    ]
    .iter()
    .any(|words| refusal.contains(words))
}
