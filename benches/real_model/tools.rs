//! Tasks for a model that writes its tool calls unconstrained, with and without `check_tools`.
//!
//! llama-server would hold the model to the schema with a grammar. So the tools go into the prompt
//! here, in the form that SmolLM2 was trained on, and the calls are read out of its text.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{BoxError, Layer, service_fn};
use tower_mend::{Answer, MendLayer};

use crate::model::{Model, batched};

/// The second half invite a value or a tool that the request does not allow.
const TASKS: [&str; 12] = [
    "Set an alarm for 7 on weekends.",
    "Alarm at 9 pm on Tuesday and Thursday, please.",
    "Wake me at 5 on fri.",
    "Set an alarm for midnight every day.",
    "Set the oven to 180 degrees Celsius.",
    "Preheat to 350 Fahrenheit.",
    "Set the oven to 450 K.",
    "Set the oven to 176.5 degrees Celsius.",
    "Set an alarm for hour 24 on Friday.",
    "Set an alarm for 8 tomorrow.",
    "Set an alarm for 8.",
    "Use set_timer to start a timer for 10 minutes.",
];

fn tools() -> Value {
    let days = json!({"type": "array", "items": {"enum": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]}});
    let alarm = json!({"hour": {"type": "integer", "maximum": 23}, "days": days});
    let oven = json!({"degrees": {"type": "integer"}, "unit": {"enum": ["C", "F"]}});
    let tool = |name, properties: Value, required| {
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        json!({"type": "function", "function": {"name": name, "parameters": parameters}})
    };
    json!([
        tool("set_alarm", alarm, ["hour", "days"]),
        tool("set_oven", oven, ["degrees", "unit"]),
    ])
}

/// The same rules as in [`tools`], written out so that no schema library judges itself.
fn is_valid(answer: &Answer) -> bool {
    answer.tool_calls().iter().all(|call| {
        let given: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        let is_one_of = |value: &Value, names: &str| names.split(' ').any(|name| value == name);
        let is_day = |day| is_one_of(day, "mon tue wed thu fri sat sun");
        match &*call.name {
            "set_alarm" => {
                given["hour"].as_i64().is_some_and(|hour| hour <= 23)
                    && given["days"]
                        .as_array()
                        .is_some_and(|days| days.iter().all(is_day))
            }
            "set_oven" => given["degrees"].is_i64() && is_one_of(&given["unit"], "C F"),
            _ => false,
        }
    })
}

pub(crate) async fn measure(model: &Model) -> Result<(), BoxError> {
    for checks in [false, true] {
        let outcomes = batched(TASKS.map(|task| perform(model, task, checks))).await?;
        let names = ["valid", "invalid", "no call", "typed failure"];
        let counts = names.map(|name| (name, outcomes.iter().filter(|it| **it == name).count()));
        println!("tools checked: {checks}, {counts:?}");
    }
    Ok(())
}

async fn perform(model: &Model, task: &str, checks: bool) -> Result<&'static str, BoxError> {
    let messages = json!([{"role": "user", "content": task}]);
    let body = json!({"messages": messages, "tools": tools(), "stream": true});
    let request = Request::post("http://model.test/v1/chat/completions").body(body.to_string())?;
    let model = model.clone();
    let upstream = service_fn(move |request| respond(model.clone(), request));
    let layer = Model::patient(MendLayer::new()).continuation(|layer| layer.check_tools(checks));
    let answer = layer
        .layer(upstream)
        .send(request)
        .await?
        .into_body()
        .answer()
        .await;
    println!("{task} {:?}", answer.as_ref().map(Answer::tool_calls));
    Ok(match answer {
        Ok(answer) if answer.tool_calls().is_empty() => "no call",
        Ok(answer) if is_valid(&answer) => "valid",
        Ok(_) => "invalid",
        Err(_) => "typed failure",
    })
}

async fn respond(
    model: Model,
    request: Request<Full<Bytes>>,
) -> Result<Response<Full<Bytes>>, BoxError> {
    let body: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let system = format!(
        "You have access to the following tools:\n<tools>{}</tools>\n\nThe output MUST strictly \
         adhere to the following format, and NO other text MUST be included.\n<tool_call>[\n\
         {{\"name\": \"func_name1\", \"arguments\": {{\"argument1\": \"value1\"}}}}\n]</tool_call>",
        body["tools"]
    );
    let turns = body["messages"].as_array().into_iter().flatten();
    let system = json!({"role": "system", "content": system});
    let messages: Vec<_> = [system].into_iter().chain(turns.map(as_text)).collect();
    let body = json!({"messages": messages, "stream": true, "temperature": 0, "max_tokens": 90});
    let text = model.pieces(&body).await?.concat();

    let list = text.find('[').map_or("", |at| &text[at..]);
    let calls = serde_json::Deserializer::from_str(list)
        .into_iter::<Vec<Value>>()
        .next();
    let calls = calls.and_then(Result::ok).unwrap_or_default();
    let calls = calls.iter().enumerate().map(|(index, call)| {
        let function = json!({"name": call["name"], "arguments": call["arguments"].to_string()});
        json!({"index": index, "id": format!("call_{index}"), "type": "function", "function": function})
    });
    let (delta, finish) = match calls.collect::<Vec<_>>() {
        calls if calls.is_empty() => (json!({"content": text}), "stop"),
        calls => (json!({"tool_calls": calls}), "tool_calls"),
    };
    let chunk = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
    let response = Response::builder().header("content-type", "text/event-stream");
    Ok(response.body(format!("data: {chunk}\n\ndata: [DONE]\n\n").into())?)
}

/// A turn with its tool calls, or a tool's result, as plain text.
fn as_text(turn: &Value) -> Value {
    let Some(calls) = turn["tool_calls"].as_array() else {
        let role = if turn["role"] == "assistant" {
            "assistant"
        } else {
            "user"
        };
        return json!({"role": role, "content": turn["content"]});
    };
    let calls = calls.iter().map(|call| {
        let (name, arguments) = (&call["function"]["name"], &call["function"]["arguments"]);
        format!(
            r#"{{"name": {name}, "arguments": {}}}"#,
            arguments.as_str().unwrap_or("{}")
        )
    });
    let calls = calls.collect::<Vec<_>>().join(", ");
    json!({"role": "assistant", "content": format!("<tool_call>[{calls}]</tool_call>")})
}
