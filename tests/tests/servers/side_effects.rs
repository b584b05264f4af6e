//! What may have changed something is not sent again.

use serde_json::{Value, json};
use tests::calls::{request_with, through};
use tower::{Layer, ServiceExt, service_fn};
use tower_mend::{ClassifyLayer, MendLayer, WatchdogLayer};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

fn with_side_effects() -> [(Api, Value); 11] {
    let shell = json!({"type": "shell", "environment": {"type": "container_auto"}});
    [
        (
            Api::Anthropic,
            json!({"mcp_servers": [{"type": "url", "name": "m"}]}),
        ),
        (
            Api::Anthropic,
            json!({"thread": {"type": "continue", "previous_message_id": "m"}}),
        ),
        (Api::Anthropic, json!({"container": "container_1"})),
        (
            Api::Chat,
            json!({"tools": [{"type": "mcp", "server_label": "m"}]}),
        ),
        (
            Api::Responses,
            json!({"tools": [{"type": "mcp", "server_label": "m"}]}),
        ),
        (Api::Responses, json!({"tools": [shell]})),
        (
            Api::Responses,
            json!({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}),
        ),
        (Api::Responses, json!({"conversation": "conv_1"})),
        (Api::Responses, json!({"background": true})),
        (Api::Responses, json!({"prompt": {"id": "pmpt_1"}})),
        (
            Api::Gemini,
            json!({"tools": [{"mcpServers": [{"name": "m"}]}]}),
        ),
    ]
}

/// Whether a request with `fields` is sent again, to any route, after `step`.
async fn is_sent_again(api: Api, fields: &Value, step: Step) -> bool {
    let provider = Provider::new(TEXT).steps([step, Step::error(400, "Enough.")]);
    let layer = MendLayer::new().fallback(|fallback| fallback.to("backup"));
    through(layer, &provider, request_with(api, fields.clone()).await).await;
    provider.request_count() > 1
}

fn failures_in_doubt() -> [Step; 6] {
    let start = At::Events(0);
    let raw = || stream(": wait\n\n");
    [
        Step::error(504, "Timed out."),
        Step::server_error(),
        raw().reset(start),
        raw(),
        raw().stall(start),
        raw().latency(secs(1000)),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_request_with_side_effects_is_sent_again_only_if_it_was_not_processed() {
    for (api, fields) in with_side_effects() {
        for step in failures_in_doubt() {
            assert!(
                !is_sent_again(api, &fields, step.clone()).await,
                "{fields}: {step:?}"
            );
        }
        for step in [
            Step::rate_limited(),
            Step::overloaded(),
            Step::connection_refused(),
        ] {
            assert!(
                is_sent_again(api, &fields, step.clone()).await,
                "{fields}: {step:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_only_looks_like_one_is_sent_again() {
    let requests = [
        (
            Api::Anthropic,
            json!({"mcp_servers": [], "container": null}),
        ),
        (
            Api::Responses,
            json!({"background": false, "tools": [{"type": "shell", "environment": {"type": "local"}}]}),
        ),
        (
            Api::Responses,
            json!({"tools": [{"type": "function", "name": "mcp_read"}, {"type": "web_search"}]}),
        ),
    ];
    for (api, fields) in requests {
        for step in failures_in_doubt() {
            assert!(
                is_sent_again(api, &fields, step.clone()).await,
                "{fields}: {step:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_has_begun_in_a_stored_conversation_is_not_begun_again() {
    let thread = json!({"thread": {"type": "continue", "previous_message_id": "m"}});
    assert!(!is_sent_again(Api::Anthropic, &thread, stream(&message_start("n"))).await);
    let created = stream(&response("created", json!({})));
    assert!(!is_sent_again(Api::Responses, &json!({"conversation": "c"}), created).await);
}

#[tokio::test(start_paused = true)]
async fn a_hosted_shells_commands_are_not_run_again() {
    let shell = json!({"type": "shell_call", "call_id": "c", "action": {"commands": ["rm a"]}, "environment": {"type": "container_reference"}});
    let output = item(
        "added",
        1,
        &json!({"type": "shell_call_output", "call_id": "c"}),
    );
    for cut in [
        item("added", 0, &shell),
        whole_item(0, &shell),
        whole_item(0, &shell) + &output,
    ] {
        let step = stream(&(response("created", json!({})) + &cut));
        assert!(
            !is_sent_again(Api::Responses, &json!({}), step).await,
            "{cut}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_in_doubt_even_where_classify_runs_in_another_task() {
    for (fields, is_retryable) in [(json!({"background": true}), false), (json!({}), true)] {
        let classify = ClassifyLayer::new().layer(after(Step::ok().latency(secs(1000))));
        let spawning = service_fn(move |request: http::Request<_>| {
            let task = tokio::spawn(classify.clone().oneshot(request));
            async { task.await.unwrap() }
        });
        let request = request_with(Api::Responses, fields).await;
        let response = WatchdogLayer::new().layer(spawning).send(request).await;
        assert_eq!(response.unwrap_err().is_retryable(), is_retryable);
    }
}

/// The conversation of each request that a cut in the text leads to.
async fn conversations(api: Api, fields: Value) -> Vec<Value> {
    let provider = after(Step::ok().cut(At::Text(40)));
    through(MendLayer::new(), &provider, request_with(api, fields).await).await;
    let received = provider.received();
    let field = tests::conversation_field(api);
    received
        .iter()
        .map(|sent| sent.json()[field].clone())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn no_hidden_turn_is_left_in_a_thread() {
    let sent = conversations(Api::Anthropic, json!({"thread": {"type": "create"}})).await;
    assert!(sent.iter().all(|turns| *turns == sent[0]), "{sent:?}");
    let sent = conversations(Api::Anthropic, json!({})).await;
    assert_ne!(sent[0], sent[1]);
}

#[tokio::test(start_paused = true)]
async fn geminis_response_format_constrains_as_its_older_settings_do() {
    let continued = |config| conversations(Api::Gemini, json!({"generationConfig": config}));
    let constrained = continued(json!({"responseMimeType": "application/json"})).await;
    let text = json!({"text": {"mimeType": "APPLICATION_JSON", "schema": {"type": "object"}}});
    for format in [json!([text]), text] {
        assert_eq!(
            continued(json!({"responseFormat": format})).await,
            constrained
        );
    }
    let plain = json!({"responseFormat": {"text": {"mimeType": "TEXT_PLAIN"}}});
    assert_eq!(continued(plain).await, continued(json!({})).await);
}
