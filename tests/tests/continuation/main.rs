//! Cutting streams, and checking what the caller reads.

#[cfg(feature = "json-schema")]
mod bad_calls;
mod blocks;
mod loops;
mod metadata;
mod odd_replies;
mod output_limit;
mod pauses;
mod prefill;
mod pretence;
mod reasoning;
#[cfg(feature = "json-schema")]
mod recorded_opt_ins;
mod responses;
mod restart;
mod seam_properties;
mod seam_rules;
mod sweep;
mod text;
mod tools;

use tests::calls::{Seen, through};
use tower_mend::{MendLayer, Notice, ResumeMethod};
use tower_mend_test::{Api, Provider, Step};

const PROSE: &str = "The lighthouse keeper climbed the stairs at dusk, trimmed the wick, and \
                     wrote the weather in his log before the first ship passed.";

async fn call(api: Api, provider: &Provider) -> Seen {
    call_with(MendLayer::new(), api, provider).await
}

/// Also checks that the provider had no cause to reject any request.
async fn call_with(layer: MendLayer, api: Api, provider: &Provider) -> Seen {
    let seen = through(layer, provider, api.streaming_request("Hi")).await;
    for request in provider.received() {
        assert_eq!(request.rejection(), None, "{api:?}: {}", request.json());
    }
    assert_eq!(provider.open_responses(), 0);
    seen
}

/// A request that does not stream, with `fields` added to its body.
fn unstreamed_with(api: Api, fields: serde_json::Value) -> http::Request<String> {
    let mut request = api.request("Hi");
    let mut body: serde_json::Value = request.body().parse().unwrap();
    for (name, value) in fields.as_object().unwrap() {
        body[name] = value.clone();
    }
    request.headers_mut().remove("content-length");
    request.map(|_| body.to_string())
}

/// Makes the same request give another answer, as it does at a real model's usual temperature.
fn another_sample(provider: Provider) -> Provider {
    provider.script(|request| match request.is_continuation() {
        true => Step::ok(),
        false => Step::answer("Another answer."),
    })
}

fn methods(seen: &Seen) -> Vec<ResumeMethod> {
    let method = |notice: &Notice| match notice {
        Notice::Resumed { method, .. } => Some(*method),
        _ => None,
    };
    seen.report.notices.iter().filter_map(method).collect()
}

/// How many events a healthy stream of the provider's answer has.
async fn event_count(api: Api, provider: &Provider) -> usize {
    let body = String::from_utf8(call(api, provider).await.body).unwrap();
    body.replace('\r', "").matches("\n\n").count()
}
