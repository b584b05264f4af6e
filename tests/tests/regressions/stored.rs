use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::Full;
use serde_json::json;
use tests::calls::{request_with, see};
use tower::{Layer, ServiceExt, service_fn};
use tower_mend::{Mend, MendLayer, Prefill, Route};
use tower_mend_test::{Answer, Api, At, Provider, Step};

const API: Api = Api::Responses;

/// Asks a question, which must be answered, and gives the id of the answer.
async fn ask(client: &Mend, previous: Option<String>) -> Option<String> {
    let fields = previous.map_or(json!({}), |id| json!({"previous_response_id": id}));
    let seen = see(client, request_with(API, fields).await).await;
    Some(seen.message(API).id)
}

#[tokio::test(start_paused = true)]
async fn a_providers_tool_is_written_out_without_the_reasoning_before_it() {
    let answer = Answer::new()
        .reasoning("Tides.")
        .search("tides")
        .text("Ebb.");
    let provider = Provider::new(answer)
        .strict(true)
        .steps([Step::overloaded()]);
    let layer = MendLayer::new().route("backup").backoff(|it| it.tries(1));
    let client = layer.layer(provider.clone());
    ask(&client, ask(&client, None).await).await;
    assert_eq!(provider.received()[2].input()[1]["type"], "web_search_call");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_lacks_the_named_response_does_not_end_the_call() {
    let members = [0, 1].map(|seed| Provider::new("Ebb.").seed(seed));
    let servers = members.clone();
    let network = service_fn(move |request: Request<Full<Bytes>>| {
        let server = &servers[usize::from(request.uri().host() == Some("b.test"))];
        server.clone().oneshot(request)
    });
    let layer = MendLayer::new().fallback(|it| it.replica(Uri::from_static("http://b.test")));
    let client = layer.layer(network);
    let first = ask(&client, None).await;
    members[0].push(Step::overloaded());
    ask(&client, first).await;
    assert_eq!(members.map(|member| member.request_count()), [3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_move_is_sent_although_its_key_refused_another() {
    let provider = Provider::new("Ebb.").steps([Step::ok(), Step::error(402, "Pay up.")]);
    let elsewhere = Route::new().origin(Uri::from_static("http://elsewhere.test"));
    let client = MendLayer::new().route(elsewhere).layer(provider.clone());
    let first = ask(&client, None).await;
    ask(&client, None).await;
    ask(&client, first).await;
    assert_eq!(provider.received()[3].uri().host(), Some("provider.test"));
}

#[tokio::test(start_paused = true)]
async fn a_providers_tool_does_not_name_reasoning_that_the_seam_left_out() {
    let answer = Answer::new()
        .reasoning("Tides.")
        .search("tides")
        .text("Ebb.");
    for events in 8..12 {
        let provider = Provider::new(answer.clone()).strict(true);
        provider.push(Step::ok().reset(At::Events(events)));
        let request = request_with(API, json!({})).await;
        let message = see(&MendLayer::new().layer(provider.clone()), request)
            .await
            .message(API);
        let next = request_with(API, message.follow_up(&json!({"input": "Hi"}))).await;
        assert_eq!(
            provider.oneshot(next).await.unwrap().status(),
            200,
            "{events}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_kept_when_a_prefill_only_confirms_its_end() {
    let provider = Provider::new("The tide is out, and the boats lie in the mud.").prefill(true);
    provider.push(Step::ok().reset(At::EventsLeft(1)));
    let layer = MendLayer::new().continuation(|layer| layer.prefill(Prefill::Plain));
    let client = layer.layer(provider);
    ask(&client, ask(&client, None).await).await;
}
