//! Named calls: in one gateway, and in two processes with a real Redis.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use tests::strict;
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::process::{Program, command};
use crate::replicas::redis;
use crate::support::*;

/// As it goes in a path, this is `a%2Fb%201`.
const NAME: &str = "a/b 1";

/// The whole events with an id that a client has had, over all its connections.
#[derive(Default)]
struct Reader {
    events: String,
    last_id: Option<String>,
    /// What followed those events on the last connection.
    rest: String,
}

impl Reader {
    fn request(&self, api: Api) -> Request<String> {
        let request = with_header(api.streaming_request("Hi"), "idempotency-key", NAME);
        let request = with_header(request, "x-api-key", KEY);
        with_header(
            request,
            "last-event-id",
            self.last_id.as_deref().unwrap_or("0"),
        )
    }

    async fn connect(&mut self, caller: &Caller, api: Api) -> Incoming {
        self.rest.clear();
        let response = in_time(caller.send(self.request(api))).await.unwrap();
        assert_eq!(response.status(), 200);
        response.into_body()
    }

    /// Reads until an event has `words`, or else to the connection's end.
    async fn read(&mut self, body: &mut Incoming, words: Option<&str>) {
        while !words.is_some_and(|words| self.events.contains(words)) {
            let Some(Ok(frame)) = in_time(body.frame()).await else {
                return assert_eq!(words, None, "{}{}", self.events, self.rest);
            };
            self.rest += std::str::from_utf8(frame.data_ref().unwrap()).unwrap();
            while let Some((id, place)) = first_event(&self.rest) {
                self.last_id = Some(id);
                self.events += &self.rest[place.clone()];
                self.rest.drain(..place.end);
            }
        }
    }

    async fn finish(&mut self, caller: &Caller, api: Api) -> String {
        let mut body = self.connect(caller, api).await;
        self.read(&mut body, None).await;
        let message = strict::read(api, self.events.as_bytes());
        message
            .unwrap_or_else(|fault| panic!("{api:?}: {fault}\n{}{}", self.events, self.rest))
            .text
    }
}

/// The id of the first whole event in `text`, and where that event is.
fn first_event(text: &str) -> Option<(String, Range<usize>)> {
    let (id, event) = text.split_once("id: ")?.1.split_once('\n')?;
    let ends = ["\n\n", "\r\n\r\n"].map(|end| Some(event.find(end)? + end.len()));
    let end = ends.into_iter().flatten().min()?;
    Some((
        id.to_owned(),
        text.find("id: ")?..text.len() - event.len() + end,
    ))
}

fn stop(key: &str) -> Request<String> {
    let request = Request::delete("/tower-mend/calls/a%2Fb%201").header("x-api-key", key);
    request.body(String::new()).unwrap()
}

/// Its first answer goes silent for good, a little after `BEFORE_THE_STALL`.
fn stalling() -> Provider {
    Provider::new(Answer::from(TEXT).delta_size(16)).steps([Step::ok().stall(At::Text(80))])
}

const BEFORE_THE_STALL: &str = "mud";

#[tokio::test]
async fn a_reader_that_hangs_up_gets_the_rest_and_nothing_is_sent_again() {
    for &api in Api::ALL {
        let pause = Step::ok().pause(At::Text(80), Duration::from_millis(300));
        let provider = Provider::new(Answer::from(TEXT).delta_size(16)).steps([pause]);
        let (caller, _server) = in_front_of(&provider, "--resumable --keep-alive 20ms").await;
        let mut reader = Reader::default();
        let mut body = reader.connect(&caller, api).await;
        reader.read(&mut body, Some("tide")).await;
        drop(body);

        assert_eq!(reader.finish(&caller, api).await, TEXT);
        assert_eq!(caller.fetch(reader.request(api)).await.status(), 204);
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test]
async fn without_the_flag_a_name_means_nothing() {
    let provider = Provider::new(TEXT);
    let (caller, _server) = in_front_of(&provider, "").await;
    for _ in 0..2 {
        let response = caller.fetch(Reader::default().request(Api::Chat)).await;
        assert!(!text_of(&response).contains("id: "));
    }
    assert_eq!(provider.request_count(), 2);
}

#[tokio::test]
async fn only_its_caller_stops_a_call() {
    // With a key of its own, the gateway sends the same one upstream for every caller.
    let keyed = format!("--key-env {KEY_VARIABLE}");
    let guarded = format!("{keyed} --token-env {KEY_VARIABLE}");
    for (flags, refusal) in [("", 404), (&*keyed, 404), (&*guarded, 401)] {
        let provider = stalling();
        let (caller, _server) = in_front_of(&provider, &format!("--resumable {flags}")).await;
        let mut reader = Reader::default();
        let mut body = reader.connect(&caller, Api::Anthropic).await;
        reader.read(&mut body, Some(BEFORE_THE_STALL)).await;

        let stranger = with_header(reader.request(Api::Anthropic), "x-api-key", "other");
        let neighbour = with_header(stop(KEY), "tower-mend-tenant", "other");
        assert_eq!(caller.fetch(stranger).await.status(), refusal);
        assert_eq!(caller.fetch(stop("other")).await.status(), refusal);
        assert_eq!(caller.fetch(neighbour).await.status(), 404);
        assert_eq!(provider.open_responses(), 1);

        assert_eq!(caller.fetch(stop(KEY)).await.status(), 204);
        reader.read(&mut body, None).await;
        assert!(
            reader.rest.contains("the call was stopped"),
            "{}",
            reader.rest
        );
        until(|| provider.open_responses() == 0).await;
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test]
async fn the_limits_have_flags() {
    let provider = stalling();
    let (caller, _server) =
        in_front_of(&provider, "--resumable --unread-for 1s --keep-for 1s").await;
    let mut reader = Reader::default();
    let mut body = reader.connect(&caller, Api::Chat).await;
    reader.read(&mut body, Some(BEFORE_THE_STALL)).await;
    drop(body);
    until(|| provider.open_responses() == 0).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!(caller.fetch(reader.request(Api::Chat)).await.status(), 404);

    for (flag, status) in [("--call-mib", 413), ("--store-mib", 503)] {
        let (caller, _server) = in_front_of(&provider, &format!("--resumable {flag} 1")).await;
        let large = Api::Chat.request(&"tide ".repeat(300_000));
        let response = caller
            .fetch(with_header(large, "idempotency-key", NAME))
            .await;
        assert_eq!(response.status(), status);
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_named_call_outlives_a_reload_and_has_one_full_line_in_the_log() {
    let provider = Provider::new(TEXT);
    let server = provider.serve().await.unwrap();
    let gateway = Program::start(&server.url(), "--resumable").await;
    assert_eq!(
        Reader::default().finish(&gateway.caller, Api::Chat).await,
        TEXT
    );
    gateway.signal("HUP").await;
    until(|| gateway.log().contains("reloaded")).await;
    assert_eq!(
        Reader::default().finish(&gateway.caller, Api::Chat).await,
        TEXT
    );
    let other = with_header(Reader::default().request(Api::Responses), "x-api-key", KEY);
    assert_eq!(gateway.caller.fetch(other).await.status(), 422);

    let log = gateway.stop().await;
    let count = |parts: [&str; 2]| {
        log.lines()
            .filter(|line| parts.iter().all(|it| line.contains(it)))
            .count()
    };
    assert_eq!(count(["completed", "asked_for=\"primary\""]), 1, "{log}");
    assert_eq!(count(["served", "status=200"]), 1, "{log}");
    assert_eq!(count(["status=422", "a different request"]), 1, "{log}");
    assert!(
        !log.contains(NAME) && provider.request_count() == 1,
        "{log}"
    );
}

/// Cuts the provider, then ends the replica with `signal`, and reads on at another.
async fn move_after(signal: &str, api: Api) {
    let (_redis, url) = redis().await;
    let steps = [
        Step::ok().reset(At::Text(40)),
        Step::ok().stall(At::Text(600)),
    ];
    // The mark is in the text that the first replica gets by continuing.
    let text = (0..120).map(|count| format!("wave {count} "));
    let text = text.collect::<String>().replace("wave 50", "~");
    let provider = Provider::new(Answer::from(&*text).delta_size(24)).steps(steps);
    let server = provider.serve().await.unwrap();
    // If it waited for the call, the first replica would outlast the test's patience.
    let flags = format!("--resumable --redis {url} --backoff 1ms --drain 1h");
    let first = Program::start(&server.url(), &flags).await;
    let second = Program::start(&server.url(), &flags).await;
    let mut reader = Reader::default();
    let mut body = reader.connect(&first.caller, api).await;
    reader.read(&mut body, Some("~")).await;

    first.signal(signal).await;
    reader.read(&mut body, None).await;
    if signal == "TERM" {
        assert!(
            reader.rest.contains("this replica is stopping"),
            "{}",
            reader.rest
        );
        first.finish().await;
    }
    assert_eq!(reader.finish(&second.caller, api).await, text);
    assert_eq!(provider.request_count(), 3);
    let mut latecomer = Reader::default();
    latecomer.finish(&second.caller, api).await;
    assert_eq!(latecomer.events, reader.events);

    // No provider holds this answer whole, and the next turn can still name it.
    if api == Api::Responses {
        let start = reader.events.find("\"resp_").unwrap() + 1;
        let id = reader.events[start..].split('"').next().unwrap();
        let body = json!({"model": "primary", "input": "More", "previous_response_id": id});
        let next = Request::post("/v1/responses").header("x-api-key", KEY);
        let response = second
            .caller
            .fetch(next.body(body.to_string()).unwrap())
            .await;
        assert_eq!(response.status(), 200, "{response:?}");
        let sent = provider.received().pop().unwrap().json().to_string();
        assert!(sent.contains(&text), "{sent}");
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY and redis-server"]
async fn after_sigkill_another_process_continues_the_answer() {
    join_all(Api::ALL.iter().map(|&api| move_after("KILL", api))).await;
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY and redis-server"]
async fn on_sigterm_a_process_hands_its_calls_over_and_exits() {
    join_all(Api::ALL.iter().map(|&api| move_after("TERM", api))).await;
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY and redis-server"]
async fn on_sigterm_an_unstreamed_call_with_no_reader_is_finished_and_stored() {
    let (_redis, url) = redis().await;
    let provider = Provider::new(TEXT).steps([Step::ok().latency(Duration::from_secs(2))]);
    let server = provider.serve().await.unwrap();
    let flags = format!("--resumable --redis {url}");
    let first = Program::start(&server.url(), &flags).await;
    let second = Program::start(&server.url(), &flags).await;
    let request = || with_header(Api::Chat.request("Hi"), "idempotency-key", NAME);
    tokio::select! {
        _ = first.caller.fetch(request()) => {}
        () = until(|| provider.request_count() == 1) => {}
    }
    first.stop().await;

    assert!(text_of(&second.caller.fetch(request()).await).contains(TEXT));
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY and redis-server"]
async fn a_call_that_outlasts_the_drain_is_continued_elsewhere_unless_it_has_side_effects() {
    let (_redis, url) = redis().await;
    let thinking = Answer::new().unsigned_reasoning("The tide, then the mud, and then the boats.");
    let provider = Provider::new(thinking.text(TEXT).delta_size(8)).steps([
        Step::ok().stall(At::Events(3)),
        Step::raw(200, "{}").latency(Duration::from_secs(3600)),
    ]);
    let server = provider.serve().await.unwrap();
    let flags = format!("--resumable --redis {url} --drain 1s");
    let first = Program::start(&server.url(), &flags).await;
    let second = Program::start(&server.url(), &flags).await;
    let mut reader = Reader::default();
    let mut body = reader.connect(&first.caller, Api::Chat).await;
    reader.read(&mut body, Some("The tide")).await;
    let batch = Request::post("/v1/batches").header("idempotency-key", "batch");
    let batch = batch.body("{}".to_owned()).unwrap();
    let stop = async {
        until(|| provider.request_count() == 2).await;
        first.signal("TERM").await;
    };
    tokio::join!(
        first.caller.fetch(batch.clone()),
        stop,
        reader.read(&mut body, None)
    );
    first.finish().await;

    assert_eq!(second.caller.fetch(batch).await.status(), 502);
    assert_eq!(provider.request_count(), 2);
    assert_eq!(reader.finish(&second.caller, Api::Chat).await, TEXT);
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_GATEWAY"]
async fn a_named_call_is_still_found_when_a_reload_has_changed_the_upstream() {
    let providers = [Provider::new(TEXT), Provider::new("Another answer.")];
    let (old, new) = (providers[0].serve().await, providers[1].serve().await);
    let file = tempfile::NamedTempFile::new().unwrap();
    let point_at = |url| std::fs::write(&file, format!("gateway.upstream = '{url}'")).unwrap();
    point_at(old.as_ref().unwrap().url());
    let flags = format!("--resumable --config {}", file.path().display());
    let mut gateway = Program::unread(command(), &flags).await;
    gateway.read_log();
    Reader::default().finish(&gateway.caller, Api::Chat).await;

    point_at(new.as_ref().unwrap().url());
    gateway.signal("HUP").await;
    until(|| gateway.log().contains("reloaded")).await;
    assert_eq!(
        Reader::default().finish(&gateway.caller, Api::Chat).await,
        TEXT
    );
}
