//! Stacks as users build them: they must compile, spawn and answer.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_mend::*;
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

const BRIEF: Duration = Duration::from_millis(1);

/// Spawns a call through each layer alone on Classify, and through the whole stack built both ways.
macro_rules! spawn_every_stack {
    ($client:expr, $aim:expr) => {
        spawn_every_stack!($client, $aim;
            [] [CallLayer] [ContinuationLayer] [FallbackLayer] [ValidateLayer] [BackoffLayer]
            [RetryAfterLayer] [WatchdogLayer] [RelayLayer]
            [RelayLayer CallLayer ContinuationLayer FallbackLayer ValidateLayer BackoffLayer
             RetryAfterLayer WatchdogLayer]);
        spawn_every_stack!(@spawn MendLayer::new().layer($client.clone()), $aim);
    };
    ($client:expr, $aim:expr; $([$($layer:ident)*])*) => {$(
        let stack = ServiceBuilder::new()$(.layer($layer::new()))*.layer(ClassifyLayer::new());
        spawn_every_stack!(@spawn stack.service($client.clone()), $aim);
    )*};
    (@spawn $service:expr, $aim:expr) => {
        let (mut service, request) = ($service, $aim(Api::Chat.streaming_request("Hi")));
        let body = tokio::spawn(async move {
            let response = service.ready().await.unwrap().call(request).await.unwrap();
            response.into_body().collect().await.unwrap().to_bytes()
        });
        assert_eq!(tests::strict::read(Api::Chat, &body.await.unwrap()).unwrap().text, TEXT);
    };
}

#[tokio::test]
async fn every_stack_spawns_over_hypers_client() {
    let server = Provider::new(TEXT).serve().await.unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    spawn_every_stack!(client, |request| server.aim(request));
}

#[tokio::test(start_paused = true)]
async fn every_stack_spawns_over_a_box_error_service_fn() {
    let client = service_fn(|request: Request<Full<Bytes>>| async move {
        let response = Provider::new(TEXT).oneshot(request).await?;
        Ok::<_, BoxError>(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
    });
    spawn_every_stack!(client, std::convert::identity);
}

#[tokio::test]
async fn the_stack_mounts_in_axum() {
    let provider = after([Step::overloaded(), Step::ok().reset(At::Text(60))]);
    let mend = MendLayer::new().delays(BRIEF, BRIEF);
    let proxy = ServiceBuilder::new()
        .layer(RelayLayer::new())
        .layer(mend)
        .service(provider);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1/messages", listener.local_addr().unwrap());
    let router = axum::Router::new().fallback_service(proxy);
    let server = tokio::spawn(axum::serve(listener, router).into_future());

    let mut request = Api::Anthropic.streaming_request("Hi");
    *request.uri_mut() = url.parse().unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http();
    let body = client
        .request(request)
        .await
        .unwrap()
        .into_body()
        .collect()
        .await
        .unwrap();
    assert_eq!(
        tests::strict::read(Api::Anthropic, &body.to_bytes())
            .unwrap()
            .text,
        TEXT
    );
    server.abort();
}

#[tokio::test(start_paused = true)]
async fn foreign_layers_fit_above_between_and_beneath_and_share_the_call() {
    let stack = |provider: &Provider| {
        ServiceBuilder::new()
            .timeout(secs(1000))
            .layer(CallLayer::new().limits(Limits::new().requests(6)))
            .layer(ContinuationLayer::new())
            .buffer(4)
            .layer(BackoffLayer::new().tries(100))
            .timeout(secs(500))
            .map_response(|response: Response<EventBody>| {
                response.map(|body| body.map_err(BoxError::from).boxed())
            })
            .layer(WatchdogLayer::new())
            .concurrency_limit(1)
            .layer(ClassifyLayer::new())
            .map_request(|mut request: Request<Full<Bytes>>| {
                request.headers_mut().insert("x-signed", 1.into());
                request
            })
            .service(provider.clone())
    };
    let provider = after([Step::overloaded(), Step::ok().cut(At::Text(60))]);
    let response = tokio::spawn(stack(&provider).oneshot(Api::Chat.streaming_request("Hi")));
    let response = response.await.unwrap().unwrap();
    let call = Call::of(&response).unwrap().clone();
    assert_eq!(response.into_body().answer().await.unwrap().text(), TEXT);
    assert_eq!(call.report().attempts.len(), 3);
    assert!(
        provider
            .received()
            .iter()
            .all(|sent| sent.headers().contains_key("x-signed"))
    );

    let provider = always(Step::overloaded());
    let error = stack(&provider)
        .oneshot(Api::Chat.streaming_request("Hi"))
        .await
        .unwrap_err();
    let failure = Failure::from(error);
    assert_eq!(
        (failure.kind(), failure.report().attempts.len()),
        (FailureKind::Overloaded, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_failure_from_a_signer_keeps_its_kind_however_it_is_wrapped() {
    let signer = service_fn(|_: Request<Full<Bytes>>| async {
        let failure = Failure::new(FailureKind::Auth, "the token has expired");
        Err::<Response<Full<Bytes>>, _>(std::io::Error::other(failure))
    });
    let failure = steady()
        .layer(signer)
        .send(Api::Chat.request("Hi"))
        .await
        .unwrap_err();
    assert_eq!(
        (failure.kind(), failure.report().attempts.len()),
        (FailureKind::Auth, 1)
    );
}

const _: () = {
    const fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Mend, Relay, CallService, Continuation, Fallback, Validate)>();
    shareable::<(Backoff, RetryAfter, Watchdog, Classify, MendLayer)>();
    shareable::<(EventBody, RelayBody, Event, Deltas, Failure, Call)>();
};
