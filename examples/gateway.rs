//! A reverse proxy that mends LLM API calls for clients in any language.
//!
//! ```text
//! cargo run --release --example gateway -- --upstream https://api.anthropic.com
//! ```
//!
//! The proxy is in `src/gateway`, and `docs/gateway.md` describes its flags.

use std::process::ExitCode;

use clap::Parser;
use examples::gateway::{Gateway, Options};
use tower::BoxError;

#[tokio::main]
async fn main() -> ExitCode {
    match run(&Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: &Options) -> Result<(), BoxError> {
    let gateway = Gateway::bind(options).await?;
    println!("listening on http://{}", gateway.address());
    Ok(gateway.serve().await?)
}
