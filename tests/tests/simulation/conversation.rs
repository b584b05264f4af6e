//! One tenant's conversation, whose history is built from what its caller really received.

use serde_json::{Value, json};
use tests::strict::Message;
use tower_mend_test::Api;

use crate::dice::{Dice, Rng};

/// The start of every question and tool result. The conversation's number and the turn's follow.
pub(crate) const PRIVATE: &str = "PRIVATE-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tenant {
    pub(crate) name: Option<&'static str>,
    pub(crate) key: &'static str,
}

impl Tenant {
    /// It differs from the first tenant only in its key, which no provider ever limits.
    pub(crate) const UNLIMITED: Self = Self::new(Some("one"), "sk-unlimited");
    pub(crate) const ALL: [Self; 4] = [
        Self::new(Some("one"), "sk-shared"),
        Self::new(Some("two"), "sk-shared"),
        Self::new(None, "sk-shared"),
        Self::UNLIMITED,
    ];

    const fn new(name: Option<&'static str>, key: &'static str) -> Self {
        Self { name, key }
    }
}

/// How a request gives the earlier turns. Only Responses has any way but the first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Recall {
    InFull,
    Unstored,
    PreviousResponse,
    ItemReferences,
}

#[derive(Clone, Debug)]
pub(crate) struct Conversation {
    pub(crate) api: Api,
    pub(crate) tenant: Tenant,
    pub(crate) recall: Recall,
    /// The dialect of a first route that it chooses, if that is not its own.
    pub(crate) routed_in: Option<Api>,
    /// The questions and tool results so far, in order.
    pub(crate) asked: Vec<String>,
    /// The text of all the answers so far.
    pub(crate) heard: String,
    /// Whether the provider's own tools ran in one of them.
    pub(crate) has_provider_tools: bool,
    /// Whether one of them was anything but its own provider's first response.
    pub(crate) was_mended: bool,
    number: u64,
    in_full: Vec<Value>,
    as_sent: Vec<Value>,
    previous_id: Option<String>,
}

impl Conversation {
    pub(crate) fn new(api: Api, tenant: Tenant, number: u64) -> Self {
        let question = format!("{PRIVATE}{number}-0?");
        let turns = vec![match api {
            Api::Gemini => json!({"role": "user", "parts": [{"text": question}]}),
            _ => json!({"role": "user", "content": question}),
        }];
        Self {
            api,
            tenant,
            recall: Recall::InFull,
            routed_in: None,
            asked: vec![question],
            heard: String::new(),
            has_provider_tools: false,
            was_mended: false,
            number,
            in_full: turns.clone(),
            as_sent: turns,
            previous_id: None,
        }
    }

    /// Only a stack that `keeps_responses` can stand in for a provider that never held an answer.
    pub(crate) fn draw(rng: &mut Rng, api: Api, number: u64, keeps_responses: bool) -> Self {
        let mut conversation = Self::new(api, rng.pick(&Tenant::ALL), number);
        let routed_in = rng.one_in(5).then(|| rng.pick(Api::ALL));
        conversation.routed_in = routed_in.filter(|it| *it != api);
        if api == Api::Responses {
            use Recall::{InFull, ItemReferences, PreviousResponse, Unstored};
            let ways = [InFull, Unstored, PreviousResponse, ItemReferences];
            conversation.recall = rng.pick(&ways[..if keeps_responses { 4 } else { 2 }]);
        }
        conversation
    }

    /// Adds `message`, and the results of its calls or else the next question.
    pub(crate) fn add(&mut self, message: &Message) {
        let words = format!("{PRIVATE}{}-{}?", self.number, self.asked.len());
        let replies = message.replies(&words);
        let said = message.history.iter().cloned();
        self.in_full.extend(said.clone().chain(replies.clone()));
        match self.recall {
            Recall::InFull | Recall::Unstored => self.as_sent.extend(said),
            Recall::ItemReferences => {
                let reference = |item: Value| json!({"type": "item_reference", "id": item["id"]});
                self.as_sent.extend(said.map(reference));
            }
            Recall::PreviousResponse => {
                self.as_sent.clear();
                self.previous_id = Some(message.id.clone());
            }
        }
        self.as_sent.extend(replies);
        self.asked
            .extend(vec![words; message.tool_calls.len().max(1)]);
        self.heard += &message.text;
    }

    /// The same conversation, for a server that knows nothing of it.
    pub(crate) fn written_out(mut self) -> Self {
        (self.as_sent, self.previous_id) = (self.in_full.clone(), None);
        self
    }

    pub(crate) fn write_into(&self, body: &mut Value) {
        body[tests::conversation_field(self.api)] = self.as_sent.clone().into();
        if let Some(id) = &self.previous_id {
            body["previous_response_id"] = id.as_str().into();
        }
        if self.recall == Recall::Unstored {
            body["store"] = false.into();
        }
    }
}
