//! Adding to a request's `contents`.

use crate::FollowUp;
use crate::answer::{TurnPart, WholeTurn};
use crate::json::{self, Array, Encode, Raw, object, quote};
use crate::rewrite::{Addition, ToolResult, blocks, owned_list, pop_results};

pub(super) const SIGNATURE: &str = "thoughtSignature";

pub(super) fn extend(request: &str, turn: &[TurnPart], follow_up: FollowUp<'_>) -> Option<String> {
    let parts = blocks(turn, |text, signature| match signature {
        Some(signature) => json::set(&text_part(text), SIGNATURE, &quote(signature)),
        None => text_part(text),
    });
    let turn = WholeTurn::of((!parts.is_empty()).then(|| content("model", parts)));
    follow_up.after(append(request, Addition::Turn(&turn))?, append)
}

pub(super) fn append(request: &str, addition: Addition<'_>) -> Option<String> {
    // The API also takes one content in place of a list, and then its role is optional.
    let single = || Some(vec![json::get(request, "contents")?.to_owned()]);
    let mut contents = owned_list(request, "contents").or_else(single)?;
    if let Some(last) = contents
        .last_mut()
        .filter(|last| json::get(last, "role").is_none())
    {
        *last = json::set(last, "role", "\"user\"");
    }
    match addition {
        Addition::Turn(turn) => contents.extend(json::get(&turn.messages, "0").map(str::to_owned)),
        Addition::User(text) => contents.push(content("user", vec![text_part(text)])),
        Addition::ToolResults(results) => {
            let is_result = |part: &str| json::get(part, "functionResponse").is_some();
            let mut parts = pop_results(&mut contents, "parts", is_result);
            parts.extend(results.iter().map(function_response));
            contents.push(content("user", parts));
        }
    }
    Some(json::set(request, "contents", &json::array(contents)))
}

fn function_response(result: &ToolResult<'_>) -> String {
    let (call, output) = (result.call, Some(result.output));
    let response = object! {
        "error"?: output.filter(|_| result.is_error),
        "output"?: output.filter(|_| !result.is_error),
    };
    let id = Some(&call.id).filter(|id| !id.is_empty());
    object! { "functionResponse": object! { "name": call.name, "response": response, "id"?: id } }
        .to_json()
}

pub(super) fn text_part(text: &str) -> String {
    object! { "text": text }.to_json()
}

pub(super) fn content(role: &str, parts: Vec<String>) -> String {
    object! { "role": role, "parts": Array(parts.iter().map(Raw)) }.to_json()
}
