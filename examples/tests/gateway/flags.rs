//! Each flag has its effect, and a bad one is explained.

use std::time::Duration;

use tower_mend_gateway::Gateway;
use tower_mend_test::{Answer, Api, At, Provider, Received, Step};

use crate::support::{TEXT, in_front_of, options};

fn primary_fails(with: Step) -> Provider {
    Provider::new(TEXT).script(move |request| match request.model() {
        "primary" => with.clone(),
        _ => Step::ok(),
    })
}

#[tokio::test]
async fn overload_switches_to_the_fallback_and_says_so() {
    for &api in Api::ALL {
        let (caller, _server) =
            in_front_of(&primary_fails(Step::overloaded()), "--fallback backup").await;

        let response = caller.fetch(api.streaming_request("Hi")).await;
        assert_eq!(response.headers()["tower-mend-fallback"], "backup");
        assert_eq!(
            tests::strict::read(api, response.body()).unwrap().model,
            "backup"
        );
    }
}

#[tokio::test]
async fn other_kinds_switch_only_if_named() {
    for (flags, status) in [
        ("", 400),
        ("--fallback-on quota", 400),
        ("--fallback-on invalid-request", 200),
        (
            "--fallback-on RateLimited,context-overflow,SERVER,invalid_request",
            200,
        ),
    ] {
        let provider = primary_fails(Step::error(400, "This model takes no images."));
        let (caller, _server) = in_front_of(&provider, &format!("--fallback backup {flags}")).await;

        assert_eq!(
            caller.fetch(Api::Chat.request("Hi")).await.status(),
            status,
            "{flags}"
        );
    }
}

#[tokio::test]
async fn a_healed_model_is_used_again_after_the_cooldown() {
    for (cooldown, model) in [("1h", "backup"), ("1ms", "primary")] {
        let provider = primary_fails(Step::overloaded());
        let (caller, _server) = in_front_of(
            &provider,
            &format!("--fallback backup --cooldown {cooldown}"),
        )
        .await;
        caller.open_circuit().await;

        provider.push(Step::ok());
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert_eq!(caller.message(Api::Chat).await.model, model);
    }
}

fn last_role(request: &Received) -> &str {
    let turns = request.json()["messages"].as_array().unwrap();
    turns.last().unwrap()["role"].as_str().unwrap()
}

#[tokio::test]
async fn prefill_ends_the_continuation_with_the_assistants_turn() {
    for (flags, role) in [("", "user"), ("--prefill", "assistant")] {
        let provider = Provider::new(TEXT)
            .prefill(true)
            .steps([Step::ok().cut(At::Text(60))]);
        let (caller, _server) = in_front_of(&provider, flags).await;

        assert_eq!(caller.message(Api::Anthropic).await.text, TEXT);
        assert_eq!(last_role(&provider.received()[1]), role);
    }
}

#[tokio::test]
async fn prefill_applies_to_the_fallback_too() {
    let mut backup_steps = [Step::ok().cut(At::Text(60))].into_iter();
    let provider = Provider::new(TEXT)
        .prefill(true)
        .script(move |request| match request.model() {
            "primary" => Step::overloaded(),
            _ => backup_steps.next().unwrap_or_default(),
        });
    let (caller, _server) = in_front_of(&provider, "--prefill --fallback backup").await;

    assert_eq!(caller.message(Api::Chat).await.text, TEXT);
    let continuation = provider.received().pop().unwrap();
    assert_eq!(continuation.model(), "backup");
    assert_eq!(last_role(&continuation), "assistant");
}

#[tokio::test]
async fn a_cut_in_signed_reasoning_is_mended_and_goes_unseen_if_it_is_held() {
    for (flags, is_unseen) in [("--mend-cut-reasoning", false), ("--hold-reasoning", true)] {
        let answer = Answer::new().reasoning(TEXT).text("Done.");
        let provider = Provider::new(answer).steps([Step::ok().cut(At::Events(6))]);
        let (caller, _server) = in_front_of(&provider, flags).await;

        let response = caller.fetch(Api::Anthropic.streaming_request("Hi")).await;
        let message = tests::strict::read(Api::Anthropic, response.body()).unwrap();
        assert_eq!(message.text, "Done.");
        assert_eq!(message.reasoning == TEXT, is_unseen);
    }
}

#[tokio::test]
async fn a_missing_first_token_is_retried() {
    let provider = Provider::new(TEXT).steps([Step::ok().latency(Duration::from_secs(3600))]);
    let (caller, _server) = in_front_of(&provider, "--first-token 1s").await;

    assert_eq!(caller.message(Api::Chat).await.text, TEXT);
}

#[tokio::test]
async fn progress_also_bounds_an_open_tool_call() {
    let arguments = format!(r#"{{"text":"{TEXT}"}}"#);
    let pings = Step::ok().ping(At::Events(6), Duration::from_millis(20));
    let provider = Provider::new(Answer::new().tool_call("note", &arguments)).steps([pings]);
    let (caller, _server) = in_front_of(&provider, "--progress 300ms").await;

    assert_eq!(
        caller.message(Api::Anthropic).await.tool_calls[0].arguments,
        arguments
    );
}

#[tokio::test]
async fn the_longest_times_do_not_overflow() {
    let times = [
        "backoff",
        "first-token",
        "idle",
        "progress",
        "cooldown",
        "commit-after",
        "keep-alive",
    ];
    let flags = times
        .map(|flag| format!("--{flag} {}s", u64::MAX))
        .join(" ");
    let provider = Provider::new(Answer::from(TEXT).pace(Duration::from_millis(1)));
    let (caller, _server) = in_front_of(&provider, &flags).await;

    assert_eq!(caller.message(Api::Chat).await.text, TEXT);
}

#[test]
fn a_bad_flag_is_explained() {
    for (flags, explanation) in [
        ("--backoff 20", "unit"),
        ("--cooldown soon", "--cooldown"),
        ("--idle 0s", "more than zero"),
        ("--fallback-on server,busy", "expected one of rate_limited"),
        ("--fallback=", "--fallback"),
    ] {
        let error = options("http://127.0.0.1", flags).unwrap_err().to_string();
        assert!(error.contains(explanation), "{flags}: {error}");
    }
}

#[tokio::test]
async fn a_bad_address_is_explained_without_its_secrets() {
    for (upstream, flags, explanation) in [
        ("127.0.0.1:8000", "", "http or https"),
        ("ftp://127.0.0.1/?key=secret", "", "http or https"),
        ("http://me:secret@127.0.0.1", "", "password"),
        ("http://127.0.0.1:99999", "", "port"),
        ("http://127.0.0.1", "--listen 8080", "cannot listen on 8080"),
    ] {
        let error = Gateway::bind(&options(upstream, flags).unwrap())
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(explanation) && !error.contains("secret"),
            "{upstream}: {error}"
        );
    }
}

#[tokio::test]
async fn a_loop_is_stopped_and_the_output_limit_passed_only_if_asked() {
    let looping = Answer::new()
        .text("It is so. ".repeat(1000))
        .delta_size(100);
    for (flags, ends_well) in [("", true), ("--stop-loops", false)] {
        let (caller, _server) = in_front_of(&Provider::new(looping.clone()), flags).await;
        let response = caller.fetch(Api::Anthropic.streaming_request("Hi")).await;
        let message = tests::strict::read(Api::Anthropic, response.body());
        assert_eq!(message.is_ok(), ends_well, "{flags}");
    }
    let short = Answer::new()
        .text(&TEXT[..30])
        .finish(tower_mend_test::Finish::Length);
    for (flags, text) in [("", &TEXT[..30]), ("--max-output 100000", TEXT)] {
        let provider = Provider::new(TEXT).steps([Step::answer(short.clone())]);
        let (caller, _server) = in_front_of(&provider, flags).await;
        assert_eq!(caller.message(Api::Anthropic).await.text, text);
    }
}

#[tokio::test]
async fn a_call_to_a_tool_that_was_not_offered_fails_only_if_tools_are_checked() {
    let provider = Provider::new(Answer::new().tool_call("erase", "{}"));
    for (flags, passes) in [("", true), ("--check-tools", false)] {
        let (caller, _server) = in_front_of(&provider, flags).await;
        let response = caller.fetch(Api::Chat.request("Hi")).await;
        assert_eq!(response.status().is_success(), passes, "{flags}");
    }
}
