//! Traffic that other projects recorded from real providers.

use std::time::Duration;

use serde_json::Value;
use tests::recordings::{self, Recording};
use tower::Layer;
use tower_mend::FailureKind::{self, Auth, ContextOverflow, InvalidRequest, RateLimited};
use tower_mend::{Answer, Finish, MendLayer, Outcome};
use tower_mend_test::{Api, Provider, Step};

use crate::support::*;

/// Model-labelled, from reading each file.
const KINDS: [(&str, FailureKind); 32] = [
    ("anthropic_400_effort_unsupported", InvalidRequest),
    ("anthropic_400_prompt_too_long", ContextOverflow),
    ("anthropic_401", Auth),
    ("anthropic_404_model", InvalidRequest),
    ("azure_401", Auth),
    ("azure_429_retry_after_ms_zero", RateLimited),
    ("deepseek_400_context_length", ContextOverflow),
    ("deepseek_400_missing_tool_output", InvalidRequest),
    ("gemini_400_bad_key", Auth),
    ("gemini_404_model", InvalidRequest),
    ("gemini_404_streaming", InvalidRequest),
    ("gemini_429_retry_info", RateLimited),
    ("groq_400_tool_use_failed", FailureKind::Server),
    ("groq_404_model", InvalidRequest),
    ("llamacpp_400_context_size", ContextOverflow),
    ("llamacpp_500_permanent_no_jinja", InvalidRequest),
    ("llamacpp_501", InvalidRequest),
    ("mistral_400_invalid_model", InvalidRequest),
    ("mistral_401_detail", Auth),
    ("ollama_cloud_400_context_length", ContextOverflow),
    ("openai_400_context_length", ContextOverflow),
    ("openai_401", Auth),
    ("openai_404_model", InvalidRequest),
    ("openai_responses_400_model_not_found", InvalidRequest),
    ("openai_responses_400_orphan_reasoning", InvalidRequest),
    ("openai_responses_400_previous_response", InvalidRequest),
    ("openrouter_400_context_length", ContextOverflow),
    ("openrouter_401", Auth),
    ("openrouter_429_upstream", RateLimited),
    ("perplexity_400_context_length", ContextOverflow),
    ("vertex_400_context_length", ContextOverflow),
    ("xai_400_bad_key", Auth),
];

fn playing(step: Step) -> Provider {
    always(step).prefill(true)
}

async fn answer_of(recording: &Recording, step: Step) -> Answer {
    let answer = answer(once().layer(playing(step)).send(recording.request())).await;
    answer.unwrap_or_else(|failure| panic!("{}: {failure}", recording.name))
}

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn each_error_gets_its_kind_and_hint() {
    let errors = recordings::errors();
    assert_eq!(errors.len(), KINDS.len());
    for (error, (name, kind)) in errors.iter().zip(KINDS) {
        assert_eq!(error.name, name);
        let hint = match name {
            "azure_429_retry_after_ms_zero" => Some(secs(1)),
            "gemini_429_retry_info" => Some(Duration::new(48, 939_935_699)),
            _ => None,
        };
        let failure = failure_of(error.api(), error.step()).await;
        assert_eq!(
            (failure.kind(), failure.retry_after()),
            (kind, hint),
            "{name}"
        );
        assert_eq!(failure.status().unwrap(), error.status, "{name}");
        assert_eq!(failure.body(), &error.body, "{name}");
        let message = failure.message().expect(name);
        assert!(
            !message.starts_with('{') && !failure.to_string().contains(message),
            "{name}"
        );

        let run = run(steady(), error.api(), after([error.step()])).await;
        assert_eq!(
            run.requests(),
            if kind.is_transient() { 2 } else { 1 },
            "{name}"
        );
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn every_success_passes_byte_for_byte_under_any_chunking() {
    let successes = recordings::successes();
    assert_eq!(successes.len(), 62);
    for recording in successes {
        let sized = [1, 2, 7, 4096, usize::MAX].map(|size| recording.step().chunk_size(size));
        let seeded = (0..6).map(|seed| recording.step().chunk_seed(seed));
        let steps = sized.into_iter().chain(seeded);
        let mut runs: Vec<_> = steps.map(|step| (steady(), step)).collect();
        let held = steady().continuation(|continuation| continuation.hold_reasoning(true));
        runs.extend([steady(), held, MendLayer::batch()].map(|layer| (layer, recording.step())));
        for (index, (layer, step)) in runs.into_iter().enumerate() {
            let run = send(layer, recording.api, playing(step), recording.request()).await;
            let (name, seen) = (&recording.name, &run.seen);
            assert!(seen.failure.is_none(), "{name} {index}: {:?}", seen.failure);
            assert!(
                seen.body == recording.body,
                "{name} {index}: the bytes differ"
            );
            assert_eq!(
                (run.requests(), seen.report.outcome),
                (1, Outcome::Completed)
            );
            assert_eq!(
                run.provider.received()[0].body(),
                recording.request().body()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn the_collected_answer_agrees_with_the_strict_reader() {
    for recording in recordings::successes() {
        let (name, strict) = (&recording.name, recording.message.clone().unwrap());
        let answer = answer_of(&recording, recording.step()).await;
        assert_eq!(answer.text(), strict.text, "{name}");
        assert_eq!(answer.reasoning(), strict.reasoning, "{name}");
        assert_eq!(
            answer.refusal().unwrap_or_default(),
            strict.refusal,
            "{name}"
        );

        let meaning = |json: &str| serde_json::from_str(json).unwrap_or(Value::from(json));
        let ours = answer
            .tool_calls()
            .iter()
            .chain(answer.unfinished_tool_calls());
        let ours: Vec<_> = ours
            .map(|c| (&c.id, &c.name, meaning(&c.arguments)))
            .collect();
        let theirs = strict.tool_calls.iter();
        let theirs: Vec<_> = theirs
            .map(|c| (&c.id, &c.name, meaning(&c.arguments)))
            .collect();
        assert_eq!(ours, theirs, "{name}");
        assert!(
            strict.hit_limit() || answer.unfinished_tool_calls().is_empty(),
            "{name}"
        );

        let finish = match () {
            () if strict.hit_limit() => Finish::Length,
            () if !strict.refusal.is_empty() => Finish::Refused,
            () if !strict.tool_calls.is_empty() => Finish::ToolUse,
            () => Finish::Stop,
        };
        assert_eq!(answer.finish(), Some(finish), "{name}: {}", strict.finish);
    }
}

/// The input and output tokens in the last event that has any.
fn last_usage(recording: &Recording) -> (Option<u64>, Option<u64>) {
    let (holders, input, output): (&[&str], &[&str], &[&str]) = match recording.api {
        Api::Anthropic => (
            &["/usage", "/message/usage"],
            &[
                "input_tokens",
                "cache_read_input_tokens",
                "cache_creation_input_tokens",
            ],
            &["output_tokens"],
        ),
        Api::Chat => (
            &["/usage", "/x_groq/usage"],
            &["prompt_tokens"],
            &["completion_tokens"],
        ),
        Api::Responses => (&["/response/usage"], &["input_tokens"], &["output_tokens"]),
        _ => (
            &["/usageMetadata"],
            &["promptTokenCount", "toolUsePromptTokenCount"],
            &["candidatesTokenCount", "thoughtsTokenCount"],
        ),
    };
    let lines = std::str::from_utf8(&recording.body).unwrap().lines();
    let events = lines.filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok());
    let events: Vec<Value> = events.collect();
    let last = |fields: &[&str]| {
        events.iter().rev().find_map(|event| {
            let usage = holders.iter().find_map(|holder| event.pointer(holder))?;
            let iterations = usage["iterations"].as_array();
            let parts = iterations.map_or(std::slice::from_ref(usage), Vec::as_slice);
            let counts = |field| parts.iter().filter_map(move |part| part[field].as_u64());
            let counts = fields.iter().flat_map(counts);
            counts.reduce(|sum, count| sum + count)
        })
    };
    (last(input), last(output))
}

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn the_report_has_the_last_usage_that_each_stream_gave() {
    let mut known = 0;
    for recording in recordings::streams() {
        let run = send(
            once(),
            recording.api,
            playing(recording.step()),
            recording.request(),
        )
        .await;
        let usage = run.seen.report.usage;
        let usage = (usage.input_tokens, usage.output_tokens);
        assert_eq!(usage, last_usage(&recording), "{}", recording.name);
        known += usize::from(usage.1.is_some());
    }
    assert!(known > 50);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn the_two_errors_inside_a_200_fail_with_the_providers_message() {
    for (name, message, outcome) in [
        (
            "openai-chat/groq_error_midstream",
            "Tool call validation failed",
            (FailureKind::Server, 6),
        ),
        (
            "openai-chat/openrouter_error_after_finish",
            "Token limit reached",
            (InvalidRequest, 1),
        ),
    ] {
        let recording = recordings::stream(name);
        let run = send(
            steady(),
            Api::Chat,
            playing(recording.step()),
            recording.request(),
        )
        .await;
        let failure = run.assert_failed(outcome.0, outcome.1);
        assert!(failure.message().unwrap().starts_with(message));
        assert!(!failure.partial().unwrap().reasoning().is_empty());
        assert!(!run.body().contains("[DONE]"));
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn other_line_ends_a_bom_and_no_space_give_the_same_answer() {
    for recording in recordings::successes() {
        let expected = answer_of(&recording, recording.step()).await;
        let lf = std::str::from_utf8(&recording.body)
            .unwrap()
            .replace("\r\n", "\n");
        let tight = format!("\n{lf}")
            .replace("\ndata: ", "\ndata:")
            .replace("\nevent: ", "\nevent:");
        let (cr, crlf) = (lf.replace('\n', "\r"), lf.replace('\n', "\r\n"));
        let (bom, unended) = (format!("\u{feff}{lf}"), lf.trim_end().to_owned());
        for (seed, variant) in (0..).zip([lf, cr, crlf, bom, tight, unended]) {
            let answer = answer_of(&recording, Step::raw_stream([variant]).chunk_seed(seed)).await;
            assert_eq!(answer, expected, "{} {seed}", recording.name);
        }
    }
}
