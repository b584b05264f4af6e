//! Teaching the layers a provider's own way of failing inside a 200.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tests::calls::through;
use tower_mend::{ClassifyLayer, FailureKind, MendLayer, Unknown};
use tower_mend_test::{Api, Step};

use crate::support::*;

fn quirks(unknown: Unknown<'_>) -> Option<FailureKind> {
    match unknown {
        Unknown::Event { data, .. } if data.contains("evicted") => Some(FailureKind::Overloaded),
        Unknown::FinishReason("preempted") => Some(FailureKind::Server),
        _ => None,
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_can_name_a_failure_that_is_then_mended() {
    let events = [
        event(json!({"type": "notice", "status": "evicted"})),
        "event: notice\ndata: evicted\n\n".to_owned(),
    ];
    for api in apis() {
        let ending = ending_with(api, "", "stop");
        let wires = events.iter().map(|event| event.clone() + &ending);
        for wire in wires.chain([ending_with(api, "", "preempted")]) {
            passes(api, &wire).await;
            let layer = MendLayer::new().classify(|classify| classify.unknown(quirks));
            let seen = through(layer, &after(stream(&wire)), api.streaming_request("Hi")).await;
            assert_eq!(seen.message(api).text, TEXT, "{wire}");
        }
    }
    let whole = json!({"choices": [{"message": {"content": "Hi"}, "finish_reason": "preempted"}]});
    let provider = after(Step::raw(200, whole.to_string()));
    let seen = through(
        once().classify(|classify| classify.unknown(quirks)),
        &provider,
        Api::Chat.request("Hi"),
    )
    .await;
    assert_eq!(seen.failed().kind(), FailureKind::Server);
}

#[tokio::test(start_paused = true)]
async fn known_events_never_reach_the_rule() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let seen_by_rule = asked.clone();
    let layer = ClassifyLayer::new().unknown(move |unknown| {
        seen_by_rule.lock().unwrap().push(format!("{unknown:?}"));
        None
    });
    let answer = tower_mend_test::Answer::new()
        .reasoning("Hm.")
        .text(TEXT)
        .tool_call("f", "{}");
    let layer = once().classify(|_| layer);
    for api in apis() {
        let provider = tower_mend_test::Provider::new(answer.clone());
        let seen = through(layer.clone(), &provider, api.streaming_request("Hi")).await;
        assert_eq!(seen.message(api).text, TEXT);
    }
    assert_eq!(*asked.lock().unwrap(), [""; 0]);
}
