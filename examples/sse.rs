//! Server-sent events alone: following a build log, and picking it up after the server hangs up.
//!
//! `cargo run --example sse`. Only `tower-mend-sse` is used, here as `tower_mend::sse`.

use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::get;
use examples::https_client;
use http::{HeaderMap, Request, StatusCode, header};
use http_body_util::Full;
use tokio::net::TcpListener;
use tower::{BoxError, Layer, ServiceExt};
use tower_mend::sse::{Event, SseLayer};

const LOG: [&str; 5] = [
    "fetching",
    "compiling",
    "warning: unused import\n  --> src/main.rs:1",
    "linking",
    "finished",
];

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    follow(&serve().await?, |line| println!("{line}")).await
}

/// Reads events, and reconnects until the server answers 204.
async fn follow(url: &str, mut show: impl FnMut(String)) -> Result<(), BoxError> {
    let client = SseLayer::new().layer(https_client()?);
    let (mut last_id, mut delay) = (None, Duration::from_secs(1));
    loop {
        let mut request = Request::get(url);
        if let Some(id) = &last_id {
            request = request.header("last-event-id", id);
        }
        let request = request.body(Full::default())?;
        let response = client.clone().oneshot(request).await?;
        if response.status() == StatusCode::NO_CONTENT {
            return Ok(());
        }
        let mut body = response.into_body();
        while let Some(event) = body.next_event().await? {
            show(event.into_data());
        }
        last_id = body.last_event_id().map(str::to_owned).or(last_id);
        delay = body.retry().unwrap_or(delay);
        tokio::time::sleep(delay).await;
    }
}

async fn serve() -> Result<String, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/log", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/log", get(log))).into_future());
    Ok(url)
}

/// Sends the next two lines, then hangs up.
async fn log(headers: HeaderMap) -> Result<impl IntoResponse, StatusCode> {
    let last_id = headers.get("last-event-id");
    let seen = last_id.and_then(|id| id.to_str().ok()?.parse().ok());
    let mut wire = Vec::new();
    for (id, line) in (1..).zip(LOG).skip(seen.unwrap_or(0)).take(2) {
        let event = Event::new(line).id(id.to_string());
        let event = event.retry(Duration::from_millis(50)).encode();
        wire.extend(event.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?);
    }
    if wire.is_empty() {
        return Err(StatusCode::NO_CONTENT);
    }
    Ok(([(header::CONTENT_TYPE, "text/event-stream")], wire))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_line_arrives_once_across_reconnections() -> Result<(), BoxError> {
        let mut lines = Vec::new();
        follow(&serve().await?, |line| lines.push(line)).await?;
        assert_eq!(lines, LOG);
        Ok(())
    }
}
