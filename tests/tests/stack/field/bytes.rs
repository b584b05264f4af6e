//! Bytes as they really arrive.

use std::time::Duration;

use serde_json::json;
use tower::Layer;
use tower_mend::FailureKind;
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

/// `data: {}\n\n`, compressed.
const GZIP: &[u8] =
    b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x4b\x49\x2c\x49\xb4\x52\xa8\xae\xe5\xe2\x02\x00";

async fn assert_reads_as(api: Api, chunks: Vec<Vec<u8>>, text: &str) {
    let provider = always(Step::raw_stream(chunks.clone()));
    let client = once().layer(provider.clone());
    let answer = answer(client.send(api.streaming_request("Hi"))).await;
    assert_eq!(answer.unwrap().text(), text, "{api:?}");
    let passed = run(once(), api, provider).await;
    assert_eq!(passed.body(), String::from_utf8(chunks.concat()).unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_character_split_across_chunks_is_read_whole() {
    let text = "那里 naïve 🦀";
    for api in apis() {
        let stream = healthy(api, text).await;
        for split in (0..stream.len()).filter(|at| !stream.is_char_boundary(*at)) {
            let (first, second) = stream.as_bytes().split_at(split);
            assert_reads_as(api, vec![first.into(), second.into()], text).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_cr_lf_and_crlf_end_a_line_even_between_chunks() {
    let text = "one\u{2028}two\u{2029}three\u{85}four";
    for api in apis() {
        let stream = healthy(api, text).await.replace("\r\n", "\n");
        for end in ["\n", "\r", "\r\n"] {
            let stream = stream.replace('\n', end);
            let chunks = stream.split_inclusive(['\r', '\n']).map(Vec::from);
            assert_reads_as(api, chunks.collect(), text).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_crlf_event_is_delivered_when_it_arrives() {
    let event = chat_text("Now.").replace('\n', "\r\n");
    let client = once().layer(after([Step::raw_stream([event]).stall(At::Events(1))]));
    let started = tokio::time::Instant::now();
    let mut response = client
        .send(Api::Chat.streaming_request("Hi"))
        .await
        .unwrap();
    assert_eq!(
        response.body_mut().next_text().await.unwrap().unwrap(),
        "Now."
    );
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_missing_space_comments_and_empty_data_change_nothing() {
    for api in apis() {
        let stream = healthy(api, TEXT).await.replace("\r\n", "\n");
        let stream = stream
            .replace("data: ", "data:")
            .replace("event: ", "event:");
        let stream = stream.replace("\n\n", "\n\n: working\n\ndata:\n\n");
        assert_reads_as(api, vec![stream.into()], TEXT).await;
    }
}

#[tokio::test(start_paused = true)]
async fn identity_is_requested_and_undecoded_gzip_is_named() {
    for api in apis() {
        for mut request in both_requests(api) {
            request
                .headers_mut()
                .insert("accept-encoding", "gzip".parse().unwrap());
            let labelled = Step::raw(200, GZIP).header("content-encoding", "gzip");
            let run = send(steady(), api, always(labelled), request).await;
            let failure = run.assert_failed(FailureKind::Malformed, 1);
            assert!(failure.to_string().contains("compressed"));
            assert_eq!(
                run.provider.received()[0].headers()["accept-encoding"],
                "identity"
            );
        }
        let unlabelled = failure_of(api, Step::raw_stream([GZIP])).await;
        assert_eq!(unlabelled.kind(), FailureKind::Malformed);
        assert!(unlabelled.to_string().contains("compressed"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_no_stream_is_judged_by_its_status_and_then_by_what_it_holds() {
    let page = "<html>\n<body>Service Unavailable</body>\n</html>\n";
    let html = |status| Step::raw(status, page).header("content-type", "text/html");
    let error = json!({"error": {"type": "invalid_request_error", "message": "No such tool."}});
    for api in apis() {
        let unavailable = failure_of(api, html(503)).await;
        assert_eq!(unavailable.kind(), FailureKind::Overloaded);
        assert_eq!(unavailable.body(), page);
        assert_eq!(
            failure_of(api, html(200)).await.kind(),
            FailureKind::Malformed
        );
        run(steady(), api, after([html(503), html(200)]))
            .await
            .assert_whole(3);

        for status in [400, 200] {
            let run = run(steady(), api, always(Step::raw(status, error.to_string()))).await;
            let failure = run.assert_failed(FailureKind::InvalidRequest, 1);
            assert_eq!(failure.message(), Some("No such tool."));
        }
        let mislabelled = Step::ok().header("content-type", "application/json");
        run(steady(), api, after([mislabelled]))
            .await
            .assert_whole(1);
    }
}

#[tokio::test(start_paused = true)]
async fn chunks_with_no_choices_or_no_delta_are_passed_on_and_mean_nothing() {
    let filter = data(json!({"id": "", "model": "", "choices": [], "prompt_filter_results": []}));
    let no_delta = chat_choice(json!({"index": 0, "content_filter_results": {}}));
    let opening = filter.clone() + &chat_start() + &no_delta;
    let stream = opening.clone() + &chat_text(TEXT) + &no_delta + &chat_stop() + DONE;

    let steps = [opening, stream.clone()].map(|stream| Step::raw_stream([stream]));
    let run = run(steady(), Api::Chat, Provider::new("").steps(steps)).await;
    assert_eq!((run.body(), run.requests()), (stream, 2));
    assert_eq!(run.seen.report.response_id(), Some("c1"));
    assert_eq!(run.seen.report.model(), Some("primary"));
}
