//! Which dialect a path is in, and what happens when it is in none.

use http::{Method, Request};
use tower::Layer;
use tower_mend::{Dialect, FailureKind};
use tower_mend_test::{Api, At, Step};

use crate::support::*;

const LIST: &str = r#"{"data": [1, 2, 3], "error": "only a field"}"#;

fn to(mut request: Request<String>, path: &str) -> Request<String> {
    *request.uri_mut() = format!("http://provider.test{path}").parse().unwrap();
    request
}

async fn unknown(method: Method, first: Step) -> Run {
    let mut request = to(Api::Chat.request("Hi"), "/v1/files");
    *request.method_mut() = method;
    let provider = always(Step::raw(200, LIST).chunk_size(5)).steps([first]);
    send(with_backup(), Api::Chat, provider, request).await
}

#[tokio::test(start_paused = true)]
async fn an_unknown_endpoint_passes_through_and_is_reported_as_such() {
    let run = unknown(Method::POST, Step::raw(200, LIST).chunk_size(5)).await;
    assert_eq!((run.body().as_str(), run.seen.report.dialect), (LIST, None));
    assert_eq!(run.seen.report.outcome, tower_mend::Outcome::Completed);

    let unchanged = unknown(Method::GET, Step::raw(304, "")).await;
    assert!(unchanged.seen.failure.is_none());
    assert_eq!(unchanged.seen.report.attempts[0].status, Some(304));

    let client = steady().layer(always(Step::raw(200, LIST)));
    let unreadable = answer(client.send(to(Api::Chat.request("Hi"), "/v1"))).await;
    assert!(
        unreadable
            .unwrap_err()
            .to_string()
            .contains("ClassifyLayer::dialect")
    );
}

#[tokio::test(start_paused = true)]
async fn lookalike_paths_are_in_no_dialect() {
    for path in [
        "/v1/messages/count_tokens",
        "/v1/messages/batches",
        "/v1/threads/t1/messages",
        "/v1/responses/r1/cancel",
        "/v1beta/models/primary:countTokens",
        "/v1beta/models/primary:streamGenerateContent",
    ] {
        let request = edited(to(Api::Chat.request("Hi"), path), |body| {
            body["max_tokens"] = 9.into();
            body["contents"] = serde_json::json!([{"parts": [{"text": "Hi"}]}]);
        });
        let run = send(steady(), Api::Chat, always(Step::raw(200, LIST)), request).await;
        assert_eq!(
            (run.body().as_str(), run.seen.report.dialect),
            (LIST, None),
            "{path}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_post_is_sent_again_only_if_it_was_not_processed() {
    for step in [
        Step::rate_limited(),
        Step::overloaded(),
        Step::connection_refused(),
    ] {
        let run = unknown(Method::POST, step).await;
        assert_eq!((run.body().as_str(), run.requests()), (LIST, 2));
    }
    for (step, kind) in [
        (Step::server_error(), FailureKind::Server),
        (Step::ok().latency(secs(1000)), FailureKind::Stalled),
        (
            Step::raw(200, LIST).stall(At::Bytes(5)),
            FailureKind::Stalled,
        ),
        (
            Step::raw(200, LIST).reset(At::Bytes(5)),
            FailureKind::Transport,
        ),
    ] {
        assert!(
            !unknown(Method::POST, step)
                .await
                .assert_failed(kind, 1)
                .is_retryable()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_idempotent_request_is_sent_again_until_its_body_begins() {
    for method in [Method::GET, Method::PUT, Method::DELETE] {
        for step in [Step::server_error(), Step::ok().latency(secs(1000))] {
            let run = unknown(method.clone(), step).await;
            assert_eq!((run.body().as_str(), run.requests()), (LIST, 2));
        }
        let begun = unknown(method, Step::raw(200, LIST).reset(At::Bytes(5))).await;
        begun.assert_failed(FailureKind::Transport, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn vertex_and_azure_paths_have_their_dialects_and_models() {
    let vertex = "/v1/projects/p/locations/l/publishers";
    let paths = [
        (
            Api::Anthropic,
            format!("{vertex}/anthropic/models/primary:streamRawPredict"),
        ),
        (Api::Anthropic, "/anthropic/v1/messages?beta=true".into()),
        (
            Api::Gemini,
            format!("{vertex}/google/models/primary:streamGenerateContent?alt=sse"),
        ),
        (
            Api::Chat,
            "/openai/deployments/primary/chat/completions?api-version=2024-10-21".into(),
        ),
        (
            Api::Responses,
            "/openai/v1/responses?api-version=preview".into(),
        ),
    ];
    for (api, path) in paths {
        let request = to(api.streaming_request("Hi"), &path);
        let provider = failing_primary(Step::overloaded()).steps([Step::ok().cut(At::Text(60))]);
        let run = send(with_backup(), api, provider, request).await;
        assert_eq!(run.message().text, TEXT);
        assert_eq!(
            run.seen.report.attempts[0].model.as_deref(),
            Some("primary")
        );
        let last = run.provider.received().pop().unwrap();
        assert_eq!(last.model(), "backup");
        assert_eq!(
            *last.uri().path_and_query().unwrap(),
            path.replace("primary", "backup")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_dialect_can_be_set_for_the_layer_or_for_one_request() {
    let provider = || {
        let cut = Step::raw_stream([chat_start()]);
        after([cut, Step::raw_stream([chat_stream(TEXT)])])
    };
    let request = || to(Api::Chat.streaming_request("Hi"), "/generate");
    let set = steady().classify(|classify| classify.dialect(Dialect::Chat));
    send(set.clone(), Api::Chat, provider(), request())
        .await
        .assert_whole(2);

    let mut own = request();
    own.extensions_mut().insert(Dialect::Chat);
    send(steady(), Api::Chat, provider(), own)
        .await
        .assert_whole(2);

    // The setting yields to a path that shows another dialect.
    run(set, Api::Anthropic, after([])).await.assert_whole(1);
}
