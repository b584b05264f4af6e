//! What the gateway tells a caller names its flags, and no Rust item.

use std::time::Duration;

use tower_mend_test::{Api, At, Provider, Step};

use crate::config::start;
use crate::support::{TEXT, in_front_of, text_of};

#[tokio::test]
async fn a_failure_names_the_flag_or_key_that_would_help() {
    let silent = Step::ok().latency(Duration::from_secs(3600));
    for (settings, step, advice) in [
        (
            "timers.first_token = '50ms'",
            silent.clone(),
            "`--first-token`",
        ),
        ("limits.deadline = '50ms'", silent, "`limits.deadline`"),
        (
            "limits.event_bytes = 10",
            Step::ok(),
            "`limits.event_bytes`",
        ),
        (
            "continuation.continuations = 0",
            Step::ok().cut(At::Text(60)),
            "`continuation.continuations`",
        ),
    ] {
        let provider = Provider::new(TEXT).script(move |_| step.clone());
        let server = provider.serve().await.unwrap();
        let flags = format!("--upstream {} --tries 1", server.url());
        let caller = start(settings, &flags).await.unwrap();

        let response = caller.fetch(Api::Chat.streaming_request("Hi")).await;
        let told = text_of(&response);
        assert!(told.contains(advice) && !told.contains("::"), "{told}");
    }
}

#[tokio::test]
async fn a_url_that_has_streamed_text_is_not_doubted() {
    let provider = Provider::new(TEXT)
        .steps([Step::ok().cut(At::Text(60))])
        .script(|_| Step::connection_refused());
    let (caller, _server) = in_front_of(&provider, "--tries 2").await;

    let cut = caller.fetch(Api::Chat.streaming_request("Hi")).await;
    assert!(text_of(&cut).contains("error"), "{cut:?}");
    assert!(!text_of(&cut).contains("check the URL"), "{cut:?}");

    let unanswered = caller.fetch(Api::Chat.streaming_request("Hello")).await;
    assert!(text_of(&unanswered).contains("check the URL"));
}
