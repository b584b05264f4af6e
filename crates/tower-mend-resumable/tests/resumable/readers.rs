//! Readers come and go, in one process.

use http_body_util::BodyExt;
use tests::calls::through;
use tokio::time::{Instant, sleep, timeout};
use tower_mend::{Call, FailureKind, MendLayer, Outcome};
use tower_mend_resumable::ResumableLayer;
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_reader_that_leaves_after_any_event_gets_the_rest_and_nothing_is_paid_for_twice() {
    for &api in Api::ALL {
        let events = whole(&client(&ResumableLayer::new(), &provider()), named(api))
            .await
            .ids
            .len();
        for count in 0..=events {
            let provider = provider();
            let client = client(&ResumableLayer::new(), &provider);
            let mut reader = Reader::default();
            drop(reader.begin(&client, named(api), count).await);
            sleep(PACE * 3).await;
            reader.finish(&client, named(api)).await.unwrap();
            assert_eq!(reader.message(api).text, TEXT);
            assert_eq!(reader.ids.len(), events);
            assert_eq!(reader.bytes, whole(&client, named(api)).await.bytes);
            assert_eq!(provider.request_count(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_events_are_the_providers_with_an_id_line_each() {
    for &api in Api::ALL {
        let plain = through(MendLayer::new(), &provider(), api.streaming_request("Hi")).await;
        let reader = whole(&client(&ResumableLayer::new(), &provider()), named(api)).await;
        let mut expected = String::from_utf8(plain.body).unwrap();
        // Keep-alives are left out.
        expected = expected.replace("event: ping\ndata: {\"type\": \"ping\"}\n\n", "");
        let mut shown = String::from_utf8(reader.bytes).unwrap();
        for id in &reader.ids {
            shown = shown.replacen(&format!("id: {id}\n"), "", 1);
        }
        assert_eq!(shown, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_name_is_untouched_and_ends_with_its_reader() {
    for &api in Api::ALL {
        let request = || api.streaming_request("Hi");
        let plain = through(MendLayer::new(), &provider(), request()).await;
        let provider = provider();
        let client = client(&ResumableLayer::new(), &provider);
        assert_eq!(whole(&client, request()).await.bytes, plain.body);
        drop(client.send(request()).await.unwrap());
        assert_eq!(
            (provider.request_count(), provider.open_responses()),
            (2, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn gemini_gets_ids_only_when_it_asks_since_its_sdks_raise_on_them() {
    let client = client(&ResumableLayer::new(), &provider());
    let mut request = named(Api::Gemini);
    request.headers_mut().remove("last-event-id");
    let reader = whole(&client, request).await;
    assert_eq!(reader.message(Api::Gemini).text, TEXT);
    assert!(!String::from_utf8(reader.bytes).unwrap().contains("id: "));
    assert!(!whole(&client, named(Api::Gemini)).await.ids.is_empty());
}

#[tokio::test(start_paused = true)]
async fn odd_framing_gives_clean_events_with_only_our_ids() {
    let chunk = |delta: &str| {
        format!(
            r#"data: {{"id":"c","object":"chat.completion.chunk","model":"m","choices":[{{"index":0,{delta}}}]}}"#
        )
    };
    let wire = format!(
        "\u{feff}{}\r\n\r\n\n: comment\n\nid:7\r{}\r\r{}\nid: 9\n\ndata: [DONE]\n",
        chunk(r#""delta":{"role":"assistant","content":"An id: "}"#),
        chunk(r#""delta":{"content":"one."}"#),
        chunk(r#""delta":{},"finish_reason":"stop""#),
    );
    for size in [1, 2, 7, 1000] {
        let chunks = wire.as_bytes().chunks(size).map(<[u8]>::to_vec);
        let provider = Provider::new("").steps([Step::raw_stream(chunks.collect::<Vec<_>>())]);
        let reader = whole(&client(&ResumableLayer::new(), &provider), named(Api::Chat)).await;
        assert_eq!(reader.message(Api::Chat).text, "An id: one.");
        let shown = String::from_utf8(reader.bytes)
            .unwrap()
            .replace("\r\n", "\n");
        let events: Vec<_> = shown.split_terminator("\n\n").collect();
        assert_eq!((events.len(), reader.ids.len()), (4, 4), "{shown:?}");
        for (event, id) in events.iter().zip(&reader.ids) {
            assert!(event.starts_with(&format!("id: {id}\ndata: ")), "{event:?}");
            assert_eq!(event.lines().count(), 2, "{event:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn several_readers_follow_at_once_and_a_slow_one_holds_up_nobody() {
    let start = Instant::now();
    whole(
        &client(&ResumableLayer::new(), &provider()),
        named(Api::Chat),
    )
    .await;
    let alone = start.elapsed();

    let (provider, layer, start) = (provider(), ResumableLayer::new(), Instant::now());
    let client = client(&layer, &provider);
    let mut slow = Reader::default();
    let mut stalled = slow.begin(&client, named(Api::Chat), 1).await;
    let mut follower = Reader::default();
    let followed = async {
        follower
            .take(layer.follow(&nobody(), NAME, None).await)
            .await
    };
    let (first, followed) = tokio::join!(whole(&client, named(Api::Chat)), followed);
    followed.unwrap();
    assert_eq!(start.elapsed(), alone);

    sleep(seconds(3600)).await;
    slow.read(&mut stalled, usize::MAX).await.unwrap();
    assert_eq!(first.message(Api::Chat).text, TEXT);
    assert!(slow.bytes == first.bytes && follower.bytes == first.bytes);
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_replay_can_be_read_for_its_meaning() {
    let answer = Answer::new()
        .reasoning("Hm.")
        .text(TEXT)
        .tool_call("log", r#"{"ships":11}"#);
    for &api in Api::ALL {
        let plain = tower::Layer::layer(&MendLayer::new(), Provider::new(answer.clone()));
        let expected = plain.send(named(api)).await.unwrap().into_body();
        let expected = expected.whole_answer().await.unwrap();
        let client = client(&ResumableLayer::new(), &Provider::new(answer.clone()));
        for _ in 0..2 {
            let body = client.send(named(api)).await.unwrap().into_body();
            let found = body.whole_answer().await.unwrap();
            assert_eq!((found.text(), found.finish()), (TEXT, expected.finish()));
            assert_eq!(found.tool_calls(), expected.tool_calls());
            assert_eq!(found.turn(), expected.turn());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_rest_of_an_answer_is_never_taken_for_the_whole() {
    let client = client(&ResumableLayer::new(), &provider());
    let mut reader = Reader::default();
    drop(reader.begin(&client, named(Api::Chat), 5).await);
    let rest = client
        .send(reader.resuming(named(Api::Chat)))
        .await
        .unwrap();
    rest.into_body().whole_answer().await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_has_everything_gets_a_204() {
    let client = client(&ResumableLayer::new(), &provider());
    let reader = whole(&client, named(Api::Anthropic)).await;
    let response = client
        .send(reader.resuming(named(Api::Anthropic)))
        .await
        .unwrap();
    assert_eq!(response.status(), 204);
    assert!(response.into_body().frame().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn an_unstreamed_call_that_times_out_and_is_sent_again_is_paid_for_once() {
    for &api in Api::ALL {
        let provider = Provider::new(TEXT).steps([Step::ok().latency(seconds(20))]);
        let client = client(&ResumableLayer::new(), &provider);
        let request = || with(api.request("Hi"), "idempotency-key", NAME);
        timeout(seconds(15), client.send(request()))
            .await
            .unwrap_err();
        let body = client.send(request()).await.unwrap().into_body();
        assert_eq!(body.whole_answer().await.unwrap().text(), TEXT);
        let plain = through(MendLayer::new(), &Provider::new(TEXT), api.request("Hi")).await;
        assert_eq!(whole(&client, request()).await.bytes, plain.body);
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_to_an_unknown_endpoint_is_replayed_as_its_bytes() {
    let provider = Provider::new("").steps([Step::raw(200, r#"{"data":[0.5]}"#)]);
    let client = client(&ResumableLayer::new(), &provider);
    for _ in 0..2 {
        let mut request = named(Api::Chat);
        *request.uri_mut() = "http://provider.test/v1/embeddings".parse().unwrap();
        assert_eq!(whole(&client, request).await.bytes, br#"{"data":[0.5]}"#);
    }
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_failed_after_content_is_replayed_with_its_failure() {
    let steps = [Step::ok().cut(At::Text(64)), Step::error(401, "Revoked")];
    let provider = provider().steps(steps);
    let client = client(&ResumableLayer::new(), &provider);
    let mut first = Reader::default();
    let live = first.finish(&client, named(Api::Chat)).await.unwrap_err();
    assert_eq!(live.report().attempts.len(), 2);
    let replayed = failure(&client, named(Api::Chat)).await;
    let at_the_end = client
        .send(first.resuming(named(Api::Chat)))
        .await
        .unwrap_err();
    for failure in [live, replayed, at_the_end] {
        assert_eq!(
            (failure.kind(), failure.message()),
            (FailureKind::Auth, Some("Revoked"))
        );
        assert_eq!(failure.partial().unwrap().text(), &TEXT[..64]);
    }
    assert_eq!(provider.request_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_failed_before_any_content_may_be_tried_again() {
    let (provider, layer) = (
        provider().steps([Step::error(401, "Not yet")]),
        ResumableLayer::new(),
    );
    let client = client(&layer, &provider);
    assert_eq!(
        failure(&client, named(Api::Chat)).await.kind(),
        FailureKind::Auth
    );
    let followed = layer.follow(&nobody(), NAME, None).await;
    assert_eq!(followed.unwrap_err().kind(), FailureKind::Auth);
    assert_eq!(
        whole(&client, named(Api::Chat))
            .await
            .message(Api::Chat)
            .text,
        TEXT
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_that_may_have_had_side_effects_is_not_tried_again() {
    let order = Answer::new().mcp_call("order", "{}", "done").text(TEXT);
    let provider = Provider::new(order).steps([Step::ok().reset(At::Events(4))]);
    let client = client(&ResumableLayer::new(), &provider);
    for _ in 0..2 {
        assert!(!failure(&client, with_side_effects()).await.is_retryable());
    }
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_callers_handle_has_the_report_of_a_call_that_its_reader_left() {
    let client = client(
        &ResumableLayer::new(),
        &provider().steps([Step::ok().cut(At::Text(64))]),
    );
    let (call, mut request) = (Call::new(), named(Api::Chat));
    request.extensions_mut().insert(call.clone());
    let response = client.send(request).await.unwrap();
    assert_eq!(Call::of(&response).unwrap().report().attempts.len(), 1);
    drop(response);
    sleep(seconds(30)).await;
    assert_eq!(
        (call.report().outcome, call.report().attempts.len()),
        (Outcome::Completed, 2)
    );
}

#[tokio::test]
async fn a_panic_beneath_leaves_no_reader_waiting() {
    let provider = provider().script(|_| panic!("as planned"));
    let failure = failure(&client(&ResumableLayer::new(), &provider), named(Api::Chat)).await;
    assert_refusal(&failure, 502, "call_lost");
}

#[tokio::test(start_paused = true)]
async fn an_event_that_has_to_be_parsed_again_is_read_with_those_before_it() {
    // The provider's own id is taken out, so the last event does not keep its first reading.
    let request = Api::Responses.streaming_request("Hi");
    let wire = through(MendLayer::new(), &provider(), request).await.body;
    let wire = String::from_utf8(wire).unwrap();
    let wire = wire.replace(
        "event: response.completed",
        "id: 7\nevent: response.completed",
    );
    let provider = provider().steps([Step::raw_stream([wire])]);
    let response = client(&ResumableLayer::new(), &provider).send(named(Api::Responses));
    let answer = response.await.unwrap().into_body().answer().await;
    assert_eq!(answer.unwrap().text(), TEXT);
}
