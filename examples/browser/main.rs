//! A chat page that survives a reload and a lost network, and has a stop button.
//!
//! `cargo run --example browser`, then open the address that it prints. Set `LLM_BASE_URL`,
//! `LLM_KEY` and `LLM_MODEL` to use a real server.

#[cfg(test)]
mod chromium;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Path, State};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use examples::Upstream;
use futures_util::{StreamExt, TryFutureExt, stream};
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::net::TcpListener;
use tower::{BoxError, Layer};
use tower_mend::{CallName, Delta, Failure, MendLayer, Owner, Resumable, ResumableLayer, event_id};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let app = app(Upstream::from_env().await?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("open http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

struct App {
    calls: ResumableLayer,
    // One client for all handlers, so that they share pauses, circuits and connections.
    client: Resumable,
    upstream: Upstream,
}

fn app(upstream: Upstream) -> Router {
    let calls = ResumableLayer::new();
    let client = calls.layer(MendLayer::interactive().client());
    let script = (
        [(header::CONTENT_TYPE, "text/javascript")],
        include_str!("page.js"),
    );
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/page.js", get(script))
        .route("/answers/{name}", get(follow).put(ask).delete(stop))
        .with_state(Arc::new(App {
            calls,
            client,
            upstream,
        }))
}

/// Who is asking. The page makes up a session; a real backend has its own login.
struct User(Owner);

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = StatusCode;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let cookies = head
            .headers
            .get(header::COOKIE)
            .and_then(|it| it.to_str().ok());
        let mut cookies = cookies.unwrap_or_default().split(';');
        let session = cookies.find_map(|cookie| cookie.trim().strip_prefix("session="));
        Ok(Self(Owner::new(session.ok_or(StatusCode::UNAUTHORIZED)?)))
    }
}

/// Starts the call. It has a name, so it goes on when the response is dropped.
async fn ask(
    State(app): State<Arc<App>>,
    User(user): User,
    Path(name): Path<String>,
    prompt: String,
) -> StatusCode {
    let Ok(mut request) = app.upstream.request(&prompt) else {
        return StatusCode::INTERNAL_SERVER_ERROR;
    };
    request.extensions_mut().insert(user);
    request.extensions_mut().insert(CallName::new(name));
    status(app.client.send(request).await)
}

async fn stop(
    State(app): State<Arc<App>>,
    User(user): User,
    Path(name): Path<String>,
) -> StatusCode {
    status(app.calls.stop(&user, &name).await)
}

fn status<T>(outcome: Result<T, Failure>) -> StatusCode {
    match outcome {
        Ok(_) => StatusCode::NO_CONTENT,
        Err(failure) => failure.status().unwrap_or(StatusCode::BAD_GATEWAY),
    }
}

/// Streams the answer. An `EventSource` that has lost its connection says where it had got to.
async fn follow(
    State(app): State<Arc<App>>,
    User(user): User,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> impl IntoResponse {
    let response = async move {
        let last = headers.get("last-event-id").and_then(|id| id.to_str().ok());
        app.calls.follow(&user, &name, last).await
    };
    let events = response
        .map_ok(|response| response.into_body().into_data_stream())
        .try_flatten_stream()
        .map(|event| event.map_or_else(failed, |event| piece(&event)))
        .chain(stream::iter([Event::default().event("end").data("null")]));
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new())
}

/// One event for each of the provider's, with its id, so that no part of one can be missed.
fn piece(event: &tower_mend::Event) -> Event {
    let (mut text, mut finish) = (String::new(), None);
    for delta in event.deltas() {
        match delta {
            Delta::Text(more) | Delta::Refusal(more) => text += &more,
            Delta::Finished(reason) => finish = Some(reason),
            _ => {}
        }
    }
    let data = json!({"text": text, "finish": finish}).to_string();
    Event::default()
        .id(event_id(event).unwrap_or_default())
        .data(data)
}

fn failed(failure: Failure) -> Event {
    eprintln!("{failure}");
    let reason = match failure.code() {
        Some("call_stopped") => "stopped",
        _ => failure.kind().as_str(),
    };
    Event::default().event("failed").data(reason)
}
