//! The responses that the Responses API stores, which later requests can name by id.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Value, json};

use super::format::{Event, Rejection, list, string};

const REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(super) struct Stored {
    responses: HashMap<String, StoredResponse>,
    /// The response that has each output item, and the item's place in it.
    items: HashMap<String, (String, usize)>,
    oldest_first: VecDeque<String>,
}

#[derive(Clone)]
pub(super) struct StoredResponse {
    pub(super) response: Value,
    /// All that the model read.
    pub(super) input: Vec<Value>,
    /// The stream of a background response. An event's place is its sequence number.
    pub(super) events: Vec<Event>,
}

impl Stored {
    pub(super) fn insert(&mut self, stored: StoredResponse) {
        if self.oldest_first.len() == REMEMBERED {
            let oldest = self.oldest_first.pop_front();
            self.remove(&oldest.unwrap_or_default());
        }
        let id = string(&stored.response["id"]).to_owned();
        for (place, item) in list(&stored.response["output"]).iter().enumerate() {
            self.items
                .insert(string(&item["id"]).to_owned(), (id.clone(), place));
        }
        self.oldest_first.push_back(id.clone());
        self.responses.insert(id, stored);
    }

    pub(super) fn get(&self, id: &str) -> Option<&StoredResponse> {
        self.responses.get(id)
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<StoredResponse> {
        let stored = self.responses.remove(id)?;
        for item in list(&stored.response["output"]) {
            self.items.remove(string(&item["id"]));
        }
        Some(stored)
    }

    /// The items that the model reads for `request`, with all that it names by id written out.
    pub(super) fn input_of(&self, request: &Value) -> Result<Vec<Value>, Rejection> {
        let mut input = Vec::new();
        if let Some(id) = request["previous_response_id"].as_str() {
            let previous = self.get(id);
            let previous = previous.filter(|stored| stored.response["status"] != "cancelled");
            let previous = previous.ok_or_else(|| Rejection {
                code: Some("previous_response_not_found"),
                ..format!("Previous response with id '{id}' not found.").into()
            })?;
            input.extend_from_slice(&previous.input);
            input.extend_from_slice(list(&previous.response["output"]));
        }
        if let Some(text) = request["input"].as_str() {
            input.push(json!({"role": "user", "content": text}));
        }
        for item in list(&request["input"]) {
            let is_reference = item["type"] == "item_reference"
                || (item["type"].is_null() && item["role"].is_null());
            let read = match is_reference {
                true => self.output_up_to(item).and_then(<[_]>::last),
                false => Some(item),
            };
            input.push(read.ok_or_else(|| not_found(item))?.clone());
        }
        Ok(input)
    }

    /// What the hosted API demands of the ids in `input`.
    pub(super) fn check_ids(&self, input: &[Value]) -> Result<(), Rejection> {
        let mut seen = HashSet::new();
        for item in input {
            let Some(id) = item["id"].as_str() else {
                continue;
            };
            if !seen.insert(id) {
                return Err(format!("Duplicate item found with id {id}.").into());
            }
            match self.output_up_to(item) {
                None if item["type"] == "reasoning" && item["encrypted_content"].is_null() => {
                    return Err(not_found(item));
                }
                Some([.., before, _])
                    if before["type"] == "reasoning" && !seen.contains(string(&before["id"])) =>
                {
                    let (kind, reasoning) = (string(&item["type"]), string(&before["id"]));
                    return Err(format!(
                        "Item '{id}' of type '{kind}' was provided without its required \
                         'reasoning' item: '{reasoning}'."
                    )
                    .into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The output of the response that has the id of `item`, up to and including that item.
    fn output_up_to(&self, item: &Value) -> Option<&[Value]> {
        let (response, place) = self.items.get(item["id"].as_str()?)?;
        list(&self.get(response)?.response["output"]).get(..=*place)
    }
}

fn not_found(item: &Value) -> Rejection {
    Rejection {
        status: 404,
        ..format!("Item with id '{}' not found.", string(&item["id"])).into()
    }
}
