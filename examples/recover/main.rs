//! One call meets a 429, a 529, a stall and a cut, and its answer still comes out whole.
//!
//! ```text
//! cargo run -p example-recover --example recover
//! ANTHROPIC_API_KEY=... cargo run --example recover -- \
//!     --url https://api.anthropic.com/v1/messages --model claude-sonnet-5
//! ```
//!
//! The answer goes to stdout and each recovery to stderr.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Uri};
use lexopt::prelude::*;
use serde_json::json;
use tower::BoxError;
use tower_mend::{Call, MendLayer, Notice, Report};
use tower_mend_test::{Answer, Api, At, Provider, Step};

const PROMPT: &str = "Why does a lighthouse flash? Answer in one paragraph.";
const ANSWER: &str = "A steady light could be a farmhouse, a ship or a star, so a lighthouse \
    flashes in a rhythm of its own. A sailor counts the seconds between the flashes, finds that \
    rhythm on the chart, and knows which headland lies ahead. The lamp itself never goes out: \
    lenses turn around it, and each one sweeps a beam across the water.";

const USAGE: &str = "\
Streams one answer through the stack, and shows each recovery as it happens.
With no flags it calls a scripted provider on loopback.

Usage: recover [--url URL --model MODEL [--prompt PROMPT]]

  --url     A real provider's endpoint, ending in /messages, /chat/completions, /responses or, for
            Gemini, /models. The key is read from ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY
  --model   The model to ask
  --prompt  What to ask it";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run().await {
        Ok(report) => {
            let (requests, waited) = (report.attempts.len(), report.waited.as_secs_f64());
            aside(&format!(
                "one whole answer; requests: {requests}, waiting: {waited:.1} s"
            ));
            ExitCode::SUCCESS
        }
        Err(error) => {
            aside(&format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<Report, BoxError> {
    let (mut url, mut model, mut prompt) = (None, None, None);
    let mut flags = lexopt::Parser::from_env();
    while let Some(flag) = flags.next()? {
        match flag {
            Long("url") => url = Some(flags.value()?.parse()?),
            Long("model") => model = Some(flags.value()?.string()?),
            Long("prompt") => prompt = Some(flags.value()?.string()?),
            Long("help") | Short('h') => {
                println!("{USAGE}");
                process::exit(0);
            }
            _ => return Err(flag.unexpected().into()),
        }
    }
    match (url, model, prompt.as_deref()) {
        (None, None, None) => call_scripted(&mut io::stdout()).await,
        (Some(url), Some(model), prompt) => call_real(&url, &model, prompt.unwrap_or(PROMPT)).await,
        _ => Err("a real provider needs both --url and --model".into()),
    }
}

async fn call_scripted(out: &mut impl Write) -> Result<Report, BoxError> {
    let answer = Answer::from(ANSWER)
        .delta_size(4)
        .pace(Duration::from_millis(20));
    let provider = Provider::new(answer).steps([
        Step::rate_limited().retry_after(Duration::from_millis(500)),
        Step::overloaded(),
        Step::ok().stall(At::Text(104)),
        Step::ok().cut(At::Text(150)),
    ]);
    let server = provider.serve().await?;
    aside("the scripted provider will answer 429, then 529, then stall, then cut the stream");

    // The defaults wait for minutes, as real models need.
    let layer = MendLayer::new()
        .delays(Duration::from_millis(200), Duration::from_millis(500))
        .watchdog(|watchdog| watchdog.idle(Duration::from_secs(1)));
    stream(
        layer,
        server.aim(Api::Anthropic.streaming_request(PROMPT)),
        out,
    )
    .await
}

async fn call_real(url: &Uri, model: &str, prompt: &str) -> Result<Report, BoxError> {
    let request = real_request(url, model, prompt, |variable| env::var(variable).ok())?;
    stream(MendLayer::interactive(), request, &mut io::stdout()).await
}

async fn stream(
    layer: MendLayer,
    mut request: Request<String>,
    out: &mut impl Write,
) -> Result<Report, BoxError> {
    let client = layer.client();

    let started = Instant::now();
    let call = Call::new().observe(move |notice| show(notice, started));
    request.extensions_mut().insert(call.clone());

    let mut body = client.send(request).await?.into_body();
    while let Some(text) = body.next_text().await? {
        write!(out, "{text}")?;
        out.flush()?;
        MID_LINE.store(!text.ends_with('\n'), Ordering::Relaxed);
    }
    writeln!(out)?;
    MID_LINE.store(false, Ordering::Relaxed);
    Ok(call.report())
}

/// A streaming request in the dialect that the URL names. A local server may need no key.
fn real_request(
    url: &Uri,
    model: &str,
    prompt: &str,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<Request<String>, BoxError> {
    let turns = json!([{"role": "user", "content": prompt}]);
    let request = Request::post(url).header(CONTENT_TYPE, "application/json");
    let bearer = ("OPENAI_API_KEY", "authorization", "Bearer ");
    let (mut request, (variable, header, scheme), body) = match url.path().rsplit('/').next() {
        Some("messages") => (
            request.header("anthropic-version", "2023-06-01"),
            ("ANTHROPIC_API_KEY", "x-api-key", ""),
            json!({"model": model, "max_tokens": 1024, "messages": turns, "stream": true}),
        ),
        Some("completions") => (
            request,
            bearer,
            json!({"model": model, "messages": turns, "stream": true}),
        ),
        Some("responses") => (
            request,
            bearer,
            json!({"model": model, "input": turns, "stream": true}),
        ),
        Some("models") => (
            request.uri(format!("{url}/{model}:streamGenerateContent?alt=sse")),
            ("GEMINI_API_KEY", "x-goog-api-key", ""),
            json!({"contents": [{"role": "user", "parts": [{"text": prompt}]}]}),
        ),
        _ => {
            return Err(
                "--url must end in /messages, /chat/completions, /responses or /models".into(),
            );
        }
    };
    match lookup(variable) {
        Some(key) => {
            let mut value = HeaderValue::try_from(format!("{scheme}{}", key.trim()))
                .map_err(|_| format!("{variable} holds characters that a header cannot"))?;
            value.set_sensitive(true);
            request = request.header(header, value);
        }
        None => aside(&format!("{variable} is not set, so no key is sent")),
    }
    Ok(request.body(body.to_string())?)
}

/// Whether the answer has left the cursor in the middle of a line.
static MID_LINE: AtomicBool = AtomicBool::new(false);

fn show(notice: &Notice, started: Instant) {
    if !matches!(
        notice,
        Notice::Sending { .. } | Notice::Provisional { .. } | Notice::Finished { .. }
    ) {
        aside(&format!(
            "{:4.1} s  {notice}",
            started.elapsed().as_secs_f64()
        ));
    }
}

/// Prints a line that is no part of the answer: dimmed, on a terminal.
fn aside(line: &str) {
    if MID_LINE.swap(false, Ordering::Relaxed) {
        eprintln!();
    }
    if io::stderr().is_terminal() {
        eprintln!("\x1b[2m  | {line}\x1b[0m");
    } else {
        eprintln!("  | {line}");
    }
}

#[cfg(test)]
mod tests {
    use tower_mend::{FailureKind, Outcome};

    use super::*;

    #[tokio::test]
    async fn four_failures_leave_the_answer_whole() {
        let mut out = Vec::new();
        let report = call_scripted(&mut out).await.unwrap();

        assert_eq!(String::from_utf8(out).unwrap(), format!("{ANSWER}\n"));
        let outcomes: Vec<_> = report
            .attempts
            .iter()
            .map(|attempt| attempt.outcome)
            .collect();
        let kinds = [
            FailureKind::RateLimited,
            FailureKind::Overloaded,
            FailureKind::Stalled,
            FailureKind::Truncated,
        ];
        assert_eq!(outcomes[..4], kinds.map(Outcome::Failed));
    }

    #[tokio::test]
    async fn each_kind_of_url_gets_its_own_dialect_and_key() {
        for (path, header, key) in [
            ("/v1/messages", "x-api-key", "ANTHROPIC_API_KEY"),
            (
                "/v1/chat/completions",
                "authorization",
                "Bearer OPENAI_API_KEY",
            ),
            ("/v1/responses", "authorization", "Bearer OPENAI_API_KEY"),
            ("/v1beta/models", "x-goog-api-key", "GEMINI_API_KEY"),
        ] {
            let provider = Provider::new("Hello.");
            let server = provider.serve().await.unwrap();
            let url = (server.url() + path).parse().unwrap();
            let request = real_request(&url, "small", "Hi", |name| Some(name.to_owned())).unwrap();
            let mut out = Vec::new();
            stream(MendLayer::new(), request, &mut out).await.unwrap();

            assert_eq!(out, b"Hello.\n");
            let received = &provider.received()[0];
            assert_eq!(received.model(), "small");
            assert_eq!(received.headers()[header], key);
        }
    }
}
