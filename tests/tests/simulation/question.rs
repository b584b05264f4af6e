//! The request of one turn.

use http::{HeaderValue, Request};
use serde_json::{Value, json};
use tower_mend_test::Api;

use crate::conversation::{Conversation, Recall};
use crate::dice::{Dice, Rng};
use crate::script::{CLIENT_TOOL, Script};

/// The output limit of a request that has one.
pub(crate) const OUTPUT_LIMIT: u64 = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Question {
    pub(crate) conversation: Conversation,
    pub(crate) streams: bool,
    /// Whether the provider is asked to keep generating after a cut.
    pub(crate) background: bool,
    /// Whether it turns on a search whose citations come last.
    pub(crate) searches: bool,
    pub(crate) sets_temperature: bool,
    sets_limit: bool,
    offers_tools: bool,
    pub(crate) priority: Option<&'static str>,
}

impl Question {
    pub(crate) fn plain(conversation: Conversation, streams: bool) -> Self {
        Self {
            conversation,
            streams,
            background: false,
            searches: false,
            sets_temperature: false,
            sets_limit: false,
            offers_tools: false,
            priority: None,
        }
    }

    pub(crate) fn draw(rng: &mut Rng, conversation: Conversation, script: &Script) -> Self {
        let (api, streams) = (conversation.api, !rng.one_in(5));
        let is_stored = api == Api::Responses && conversation.recall != Recall::Unstored;
        Self {
            streams,
            background: is_stored && streams && conversation.routed_in.is_none() && rng.one_in(6),
            searches: script.cites() && matches!(api, Api::Chat | Api::Gemini),
            sets_temperature: rng.one_in(4),
            sets_limit: rng.one_in(2),
            offers_tools: script.calls_tools(),
            priority: rng.pick(&[None, Some("high"), Some("normal"), Some("low")]),
            conversation,
        }
    }

    pub(crate) fn request(&self) -> Request<String> {
        let Conversation { api, tenant, .. } = self.conversation;
        let mut request = match self.streams {
            true => api.streaming_request(""),
            false => api.request(""),
        };
        let mut body = serde_json::from_str(request.body()).unwrap();
        self.conversation.write_into(&mut body);
        self.add_options(api, &mut body);
        // The odd spacing shows whether a body was parsed and written again.
        let opening = match self.background {
            true => r#"{ "background" : true, "#,
            false => "{  ",
        };
        *request.body_mut() = body.to_string().replacen('{', opening, 1);
        let length = request.body().len().into();
        request.headers_mut().insert("content-length", length);
        let version = (api == Api::Anthropic).then_some("2023-06-01");
        for (name, value) in [
            ("x-api-key", Some(tenant.key)),
            ("anthropic-version", version),
            ("tower-mend-tenant", tenant.name),
            ("tower-mend-priority", self.priority),
        ] {
            if let Some(value) = value.map(HeaderValue::from_static) {
                request.headers_mut().insert(name, value);
            }
        }
        request
    }

    fn add_options(&self, api: Api, body: &mut Value) {
        let names = (0..2).filter(|_| self.offers_tools);
        let mut tools: Vec<_> = names.map(|index| tool(api, index)).collect();
        match api {
            Api::Chat if self.searches => body["web_search_options"] = json!({}),
            Api::Gemini if self.searches => tools.push(json!({"googleSearch": {}})),
            _ => {}
        }
        if !tools.is_empty() {
            body["tools"] = tools.into();
        }
        let limit = match api {
            Api::Responses => "max_output_tokens",
            Api::Gemini => "maxOutputTokens",
            _ => "max_tokens",
        };
        for (is_set, name, value) in [
            (self.sets_limit, limit, json!(OUTPUT_LIMIT)),
            (self.sets_temperature, "temperature", json!(0.5)),
        ] {
            match api {
                _ if !is_set => {}
                Api::Gemini => body["generationConfig"][name] = value,
                _ => body[name] = value,
            }
        }
    }
}

fn tool(api: Api, index: usize) -> Value {
    let name = format!("{CLIENT_TOOL}_{index}");
    let properties = json!({"place": {"type": "string"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["place"]});
    match api {
        Api::Anthropic => json!({"name": name, "input_schema": schema}),
        Api::Chat => json!({"type": "function", "function": {"name": name, "parameters": schema}}),
        Api::Responses => json!({"type": "function", "name": name, "parameters": schema}),
        _ => json!({"functionDeclarations": [{"name": name, "parametersJsonSchema": schema}]}),
    }
}
