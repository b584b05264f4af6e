use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use serde_json::json;
use tower::{Layer, service_fn};
use tower_mend::{ClassifyLayer, Failure, FailureKind, Hold, MendLayer, RelayLayer};
use tower_mend_test::{Api, At, Step};

use crate::support::*;

const KEY: &str = "sk-secret-4821";
const PROMPT: &str = "my private question";

#[tokio::test(start_paused = true)]
async fn a_request_that_is_not_json_gets_the_providers_verdict() {
    for api in apis() {
        for body in [
            &b""[..],
            b"model=x",
            b"[1]",
            b"{\"stream\": tru",
            b"\xff\xfe{\0}\0",
        ] {
            let mut request = api
                .streaming_request("")
                .map(|_| Full::new(Bytes::from(body)));
            request.headers_mut().remove("content-length");
            let provider = after([]);
            let seen = tests::calls::through(with_backup(), &provider, request).await;
            assert_eq!(seen.failed().kind(), FailureKind::InvalidRequest);
            assert!(seen.failed().message().unwrap().contains("not valid JSON"));
            assert_eq!(provider.received()[0].body(), body);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_is_not_json_is_never_skipped() {
    for api in apis() {
        let garbled = Step::ok().garble(At::Text(60));
        assert_eq!(
            failure_of(api, garbled.clone()).await.kind(),
            FailureKind::Malformed
        );
        run(steady(), api, after([garbled])).await.assert_whole(2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_mid_stream_carries_all_the_text_received() {
    let at = At::Text(77);
    let steps = [
        Step::ok().cut(at),
        Step::ok().reset(at),
        Step::ok().garble(at),
        Step::ok().error_event(at, 500),
        Step::ok().error_event(at, 400),
        Step::ok().insert(at, &b"data: \xff\n\n"[..]),
    ];
    for api in apis() {
        for step in steps
            .iter()
            .flat_map(|step| [step.clone(), step.clone().chunk_size(1 << 20)])
        {
            let request = || api.streaming_request("Hi");
            let provider = || always(Step::server_error()).steps([step.clone()]);
            let whole = once().backoff(|backoff| backoff.hold(Hold::Whole));
            for call in [
                ClassifyLayer::new().layer(provider()).send(request()),
                steady().layer(provider()).send(request()),
                whole.layer(provider()).send(request()),
            ] {
                let failure = answer(call).await.unwrap_err();
                assert_eq!(
                    failure.partial().unwrap().text(),
                    &TEXT[..77],
                    "{api:?}: {failure}"
                );
            }
        }
    }
}

fn every_time(time: Duration) -> Vec<MendLayer> {
    vec![
        steady().delays(time, time),
        MendLayer::new()
            .delays(time, time)
            .limits(|limits| limits.waiting(time)),
        MendLayer::new().delays(Duration::MAX, time),
        steady().limits(|limits| limits.waiting(time).longest_hint(time)),
        steady().limits(|limits| limits.deadline(time)),
        steady().watchdog(|w| {
            w.first_token(time)
                .idle(time)
                .progress(time)
                .tool_progress(time)
        }),
        with_backup().fallback(|fallback| fallback.cooldown(time).open_after(0).capacity(0)),
    ]
}

#[tokio::test(start_paused = true)]
async fn nonsense_settings_give_the_answer_or_a_failure_and_never_a_panic() {
    let mut layers = [every_time(Duration::ZERO), every_time(Duration::MAX)].concat();
    for (count, bytes) in [(0, 0), (u32::MAX, usize::MAX)] {
        layers.extend([
            steady().backoff(|backoff| backoff.tries(count).hold(Hold::Bytes(bytes))),
            steady().continuation(|layer| {
                layer
                    .continuations(count)
                    .store(tower_mend::Store::with_capacity(bytes))
            }),
            steady().limits(|limits| limits.requests(count)),
            steady().limits(|limits| limits.request_bytes(bytes)),
            steady().limits(|limits| limits.event_bytes(bytes)),
            steady().limits(|limits| limits.output_bytes(bytes).error_bytes(bytes)),
        ]);
    }
    for (index, layer) in layers.into_iter().enumerate() {
        let cut = Step::ok().pause(At::Text(12), secs(1)).reset(At::Text(60));
        let steps = [Step::overloaded().retry_after(secs(1)), cut];
        let run = run(layer, Api::Anthropic, after(steps)).await;
        match &run.seen.failure {
            None => assert_eq!(run.message().text, TEXT, "{index}"),
            Some(failure) => assert!(failure.to_string().contains(';'), "{index}: {failure}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nonsense_relay_times_still_give_the_answer() {
    for time in [Duration::ZERO, Duration::MAX] {
        let step = Step::ok().latency(secs(1)).pause(At::Text(60), secs(1));
        let relay = RelayLayer::new().commit_after(time).keep_alive(time);
        let client = once().layer(relay.layer(steady().layer(after([step]))));
        let answer = answer(client.send(Api::Chat.streaming_request("Hi"))).await;
        assert_eq!(answer.unwrap().text(), TEXT);
    }
}

fn secret_request(api: Api) -> Request<String> {
    let mut request = api.streaming_request(PROMPT);
    let separator = if request.uri().query().is_some() {
        '&'
    } else {
        '?'
    };
    *request.uri_mut() = format!("{}{separator}key={KEY}", request.uri())
        .parse()
        .unwrap();
    request
        .headers_mut()
        .insert("x-api-key", KEY.parse().unwrap());
    request
}

#[track_caller]
fn assert_discreet(failure: &Failure) {
    let shown = format!("{failure} {failure:?} {failure:#?} {:?}", failure.report());
    assert!(!shown.contains(KEY) && !shown.contains(PROMPT), "{shown}");
    assert!(!failure.to_string().contains(['\r', '\n']));
}

#[tokio::test(start_paused = true)]
async fn a_failure_never_shows_a_key_or_a_prompt_that_the_provider_quotes() {
    let quoting = format!("{KEY} may not ask\n{PROMPT}");
    let error = |code: &str| json!({"error": {"message": quoting, "code": code}});
    let steps = [
        Step::raw(401, error(KEY).to_string()).header("x-echo", KEY),
        Step::raw(400, error(PROMPT).to_string()),
        Step::raw(502, quoting.clone()),
        Step::raw(200, format!("<p>{quoting}</p>")),
        Step::raw_stream([data(error(KEY))]),
        Step::raw_stream([format!("data: {quoting}\n\n")]),
        Step::answer(quoting.repeat(9)).cut(At::Text(60)),
    ];
    for api in apis() {
        for step in steps.clone() {
            assert_discreet(
                send(once(), api, always(step), secret_request(api))
                    .await
                    .seen
                    .failed(),
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_never_shows_a_key_that_the_clients_error_quotes() {
    for kind in [io::ErrorKind::Other, io::ErrorKind::InvalidInput] {
        let client = service_fn(move |request: Request<Full<Bytes>>| async move {
            let error = io::Error::new(kind, format!("could not reach {}", request.uri()));
            Err::<Response<Full<Bytes>>, _>(error)
        });
        let failure = once()
            .layer(client)
            .send(secret_request(Api::Gemini))
            .await
            .unwrap_err();
        assert_discreet(&failure);
        assert!(
            std::error::Error::source(&failure)
                .unwrap()
                .to_string()
                .contains(KEY)
        );
    }
}
