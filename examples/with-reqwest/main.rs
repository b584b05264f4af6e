//! The stack over reqwest, with a request from reqwest's own builder.
//!
//! `cargo run --example with-reqwest --features adapters`. Set `LLM_BASE_URL`, `LLM_KEY` and
//! `LLM_MODEL` to use a real server.

#[cfg(test)]
mod tests;

use std::io::{self, Write};

use examples::{Upstream, reqwest_client};
use serde_json::json;
use tower::{BoxError, ServiceBuilder};
use tower_mend::{MendLayer, ReqwestClient};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    ask(&Upstream::from_env().await?, &mut io::stdout()).await
}

async fn ask(upstream: &Upstream, out: &mut impl Write) -> Result<(), BoxError> {
    let http = reqwest_client()?;
    let client = ServiceBuilder::new()
        .layer(MendLayer::interactive().observe(|notice| eprintln!("[{notice}]")))
        .service(ReqwestClient::new(http.clone()));

    let messages = json!([{"role": "user", "content": "Why are there tides?"}]);
    let request = http
        .post(format!("{}/chat/completions", upstream.base))
        .bearer_auth(&upstream.key)
        .json(&json!({"model": upstream.model, "messages": messages, "stream": true}))
        .build()?;

    // Code that already reads a `reqwest::Response` calls `client.execute(request)` instead.
    let mut body = client.send(request.try_into()?).await?.into_body();
    while let Some(text) = body.next_text().await? {
        write!(out, "{text}")?;
        out.flush()?;
    }
    Ok(writeln!(out)?)
}
