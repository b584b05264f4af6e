//! The stack over hyper-util's client with rustls, printing text as it streams.
//!
//! `cargo run --example with-hyper`. Set `LLM_BASE_URL`, `LLM_KEY` and `LLM_MODEL` to use a real
//! server.

use std::io::{self, Write};

use examples::{Upstream, https_client};
use tower::{BoxError, ServiceBuilder};
use tower_mend::MendLayer;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    ask(&Upstream::from_env().await?, &mut io::stdout()).await
}

async fn ask(upstream: &Upstream, out: &mut impl Write) -> Result<(), BoxError> {
    let client = ServiceBuilder::new()
        .layer(MendLayer::interactive().observe(|notice| eprintln!("[{notice}]")))
        .service(https_client()?);

    let request = upstream.request("Why are there tides?")?;
    let mut body = client.send(request).await?.into_body();
    while let Some(text) = body.next_text().await? {
        write!(out, "{text}")?;
        out.flush()?;
    }
    Ok(writeln!(out)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn prints_one_answer_through_an_overload_and_a_cut() -> Result<(), BoxError> {
        let (provider, mut out) = (Upstream::troubled(), Vec::new());
        ask(&Upstream::serving(&provider).await?, &mut out).await?;
        assert_eq!(String::from_utf8(out)?.trim_end(), Upstream::ANSWER);
        assert!(provider.received()[2].is_continuation());
        Ok(())
    }
}
