//! Which refusals are not mended, and for whom and how long a mended one is remembered.

use std::time::Duration;

use http::HeaderValue;
use serde_json::json;
use tests::calls::see;
use tower::Layer;
use tower_mend::{FailureKind, MendLayer};
use tower_mend_test::Api::{Anthropic, Chat};
use tower_mend_test::{Provider, Received, Step};

use crate::outage::Outage;
use crate::refusals::{limit_of, with_limit};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_callers_own_mistake_comes_back_from_its_own_provider() {
    let provider = Provider::new("").script(|_| Step::error(400, "max_tokens: 32000 > 8192"));
    let stack = MendLayer::new().route(route(Chat)).layer(provider.clone());
    let seen = see(&stack, with_limit(Chat, 32000)).await;
    assert_eq!(seen.failed().kind(), FailureKind::InvalidRequest);
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn what_is_remembered_is_one_callers_and_does_not_last() {
    let outage = Outage::refusing(route(Chat), |got| {
        (got.number() == 0).then(|| "max_tokens: 32000 > 8192".to_owned())
    });
    let limit_for = async |key| {
        let mut asked = with_limit(Chat, 32000);
        asked
            .headers_mut()
            .insert("authorization", HeaderValue::from_static(key));
        outage.send(asked).await.message(Chat);
        limit_of(&outage.arrived()).unwrap()
    };
    assert_eq!(limit_for("Bearer one").await, 8192);
    assert_eq!(limit_for("Bearer two").await, 32000);
    assert_eq!(limit_for("Bearer one").await, 8192);
    tokio::time::sleep(Duration::from_secs(3601)).await;
    assert_eq!(limit_for("Bearer one").await, 32000);
}

#[tokio::test(start_paused = true)]
async fn what_the_route_itself_sets_is_never_mended_away() {
    let outage = Outage::refusing(route(Chat).effort("high"), |got| {
        let effort = got.json().get("reasoning_effort");
        effort.map(|_| "Unrecognized request argument supplied: reasoning_effort".to_owned())
    });
    outage.ask(Chat, &question(Chat, json!({}))).await.failed();
    assert_eq!(outage.backup.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_requests_own_mistake_costs_the_next_nothing() {
    let thinking = json!({"type": "enabled", "budget_tokens": 2000});
    let good = json!({"max_tokens": 32000, "thinking": thinking, "temperature": 1});
    for message in [
        "`max_tokens` must be greater than `thinking.budget_tokens`.",
        "Thinking is not supported when tool_choice forces tool use.",
        "temperature: range: 0..1",
        "The prompt has 5000 tokens, and max_tokens of 32000 is too many beside it.",
    ] {
        let objection = move |got: &Received| (got.number() == 0).then(|| message.to_owned());
        let (outage, body) = (
            Outage::refusing(route(Anthropic), objection),
            question(Anthropic, good.clone()),
        );
        assert_eq!(
            dropped(&outage.ask(Anthropic, &body).await).len(),
            1,
            "{message}"
        );
        assert_eq!(
            dropped(&outage.ask(Anthropic, &body).await),
            [""; 0],
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn tenants_who_share_a_key_share_no_refusals() {
    let outage = Outage::refusing(route(Chat), |got| {
        (got.number() == 0).then(|| "max_tokens: 32000 > 8192".to_owned())
    });
    for (tenant, limit) in [("ann", 8192), ("bob", 32000), ("ann", 8192)] {
        let mut asked = with_limit(Chat, 32000);
        let tenant = HeaderValue::from_static(tenant);
        asked.headers_mut().insert("tower-mend-tenant", tenant);
        outage.send(asked).await.message(Chat);
        assert_eq!(limit_of(&outage.arrived()), Some(limit));
    }
}
