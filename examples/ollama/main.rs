//! A wire format of your own needs no fork: an adapter beneath Classify turns it into a dialect.
//!
//! This one is for Ollama's NDJSON. With no arguments it asks a stand-in on loopback, whose first
//! stream is cut. For a real server, give its address and a model:
//! `cargo run --example ollama -- http://127.0.0.1:11434 smollm2`.

mod adapter;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::routing::post;
use serde_json::json;
use tokio::net::TcpListener;
use tower::{BoxError, Layer, service_fn};
use tower_mend::{Call, HttpClient, MendLayer, Report, Route};

const TEXT: &str = "Ice floats because water spreads out as it freezes: each molecule holds its \
    neighbours at arm's length, in a lattice with more room in it than the liquid has.";

async fn ask(origin: &str, model: &str) -> Result<(String, Report), BoxError> {
    let http = HttpClient::new();
    let ollama = service_fn(move |request| adapter::send(http.clone(), request));
    let client = MendLayer::new().layer(ollama);

    let messages = json!([{"role": "user", "content": "Why does ice float?"}]);
    let route = Route::compatible(format!("{origin}/api"), model);
    let response = client
        .send(route.request(json!({"messages": messages, "stream": true})))
        .await?;
    let call = Call::of(&response).ok_or("no call")?.clone();
    let answer = response.into_body().whole_answer().await?;
    Ok((answer.text().to_owned(), call.report()))
}

/// Serves [`TEXT`] in Ollama's format, and stops the first stream after twelve words.
async fn stand_in() -> Result<String, BoxError> {
    let was_cut = Arc::new(AtomicBool::new(false));
    let chat = move || {
        let line = |word| json!({"message": {"role": "assistant", "content": word}, "done": false});
        let last = json!({"message": {"content": ""}, "done": true, "done_reason": "stop", "eval_count": 36});
        let count = if was_cut.swap(true, Ordering::Relaxed) {
            usize::MAX
        } else {
            12
        };
        let lines = TEXT
            .split_inclusive(' ')
            .map(line)
            .chain([last])
            .take(count);
        std::future::ready(lines.map(|line| format!("{line}\n")).collect::<String>())
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let origin = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/api/chat", post(chat))).into_future());
    Ok(origin)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (text, report) = match &std::env::args().collect::<Vec<_>>()[..] {
        [_, origin, model] => ask(origin, model).await?,
        _ => ask(&stand_in().await?, "stand-in").await?,
    };
    println!("{text}\n");
    report
        .notices
        .iter()
        .for_each(|notice| println!("  {notice}"));
    Ok(())
}

#[tokio::test]
async fn a_cut_stream_is_continued() {
    let (text, report) = ask(&stand_in().await.unwrap(), "stand-in").await.unwrap();
    assert_eq!((&*text, report.attempts.len()), (TEXT, 2));
    assert_eq!(report.usage.output_tokens, Some(36));
}
