//! Whatever a model replies to a continuation, the caller gets a failure, or what it had already
//! and then the end of that reply.
#![no_main]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fuzz::{block_on, dialect, fields, input, sow};
use tower::ServiceBuilder;
use tower_mend_classify::ClassifyLayer;
use tower_mend_continuation::{ContinuationLayer, Prefill};
use tower_mend_test::{Answer, Api, At, Provider, Step};

const PREFILL: u8 = 4;
const UNPROVEN: u8 = 8;

/// What may close a decorated echo.
const CLOSERS: [&str; 8] = ["", "\"", "'", "»", "」", "**", "*", "`"];

/// Follows the cut, so that the provider takes the delivered text for an unfinished one.
const LOST: &str = "lost";

/// The text that the caller read, and whether the answer was whole.
async fn continued(choices: u8, delivered: &str, reply: &str) -> (String, bool) {
    let api = dialect(choices).0;
    let first = Answer::new()
        .text([delivered, LOST].concat())
        .delta_size(delivered.len());
    // Sent raw, or the scripted model would go on in its own way.
    let second = Answer::new().text(reply).delta_size(1 << (choices >> 5));
    let second = Provider::new(second);
    let second = tower::ServiceExt::oneshot(second, api.streaming_request("Hi")).await;
    let second = http_body_util::BodyExt::collect(second.expect("a response")).await;
    let second = Step::raw_stream([second.expect("a body").to_bytes()]);
    // The reply answers for one seam only.
    let has_joined = Arc::new(AtomicBool::new(false));
    let is_used = Arc::clone(&has_joined);
    let provider = Provider::new(first)
        .prefill(true)
        .steps([Step::ok().reset(At::Text(delivered.len()))])
        .script(move |_| match is_used.load(Relaxed) {
            true => Step::error(400, "no more"),
            false => second.clone(),
        });
    let prefills = choices & PREFILL != 0 && matches!(api, Api::Anthropic | Api::Chat);
    let layer = ContinuationLayer::new()
        .continuations(2)
        .prefill(prefills.then_some(Prefill::Plain))
        .accept_unproven(choices & UNPROVEN != 0);
    let client = ServiceBuilder::new()
        .layer(layer)
        .layer(ClassifyLayer::new())
        .service(provider);

    let response = client.send(api.streaming_request("Hi")).await;
    let (mut body, mut text) = (
        response.expect("the head is healthy").into_body(),
        String::new(),
    );
    loop {
        match body.next_text().await {
            Ok(Some(more)) => {
                text.push_str(&more);
                has_joined.store(text.len() > delivered.len(), Relaxed);
            }
            Ok(None) => return (text, true),
            Err(failure) => {
                assert_eq!(
                    failure.partial().map(|partial| partial.text()),
                    Some(&*text)
                );
                return (text, false);
            }
        }
    }
}

fn squeezed(text: &str) -> String {
    let straight = text.replace(['‘', '’'], "'").replace(['“', '”'], "\"");
    straight.split_whitespace().collect()
}

fn seeds() -> Vec<Vec<u8>> {
    let pairs = [
        (
            "It was a “bright” cold day, and the clocks ",
            "a \"bright\" cold day, and the clocks struck.",
        ),
        (
            "连接断了，你的回答没有传完，请",
            "好的：\n……你的回答没有传完，请接着写。",
        ),
        (
            "```\nlet total = first + second + third;\n  ",
            "```\nlet total = first + second + third;\n  x\n```",
        ),
        ("| 0 | 0 |\n| 0 | 0 |\n", "| 0 | 0 |\n| 0 | 0 |\n| 0 | 1 |"),
        ("The ", "The end."),
    ];
    let seed =
        |choices| pairs.map(|(had, reply)| input(choices, &[had.as_bytes(), reply.as_bytes()]));
    [0x60, 0x61, 0x62, 0x63, 0x64, 0x69]
        .into_iter()
        .flat_map(seed)
        .collect()
}

libfuzzer_sys::fuzz_target!(init: sow("seam", seeds()), |data: &[u8]| {
    let (choices, fields) = fields(data);
    let [Ok(delivered), Ok(reply)] = fields.map(std::str::from_utf8) else {
        return;
    };
    // Blank text may be held back, and so never delivered.
    if delivered.trim().is_empty() {
        return;
    }
    let (text, is_whole) = block_on(continued(choices, delivered, reply));
    let rest = text.strip_prefix(delivered).expect("what was delivered stays");
    let is_joined = is_whole || !rest.is_empty();
    // A reply that fits but stops inside the thinking leaves the answer unfinished.
    let is_thinking = text.trim_start().starts_with("<think>") && !text.contains("</think>");
    assert!(is_whole || rest.is_empty() || is_thinking, "a misfit leaked {rest:?}");
    let repeated = reply.strip_suffix(rest).expect("the rest is the end of the reply");
    // After a cut in thinking, a replay's own thinking follows, and all of its answer.
    let thinks_again = delivered.trim_start().starts_with("<think>")
        && !delivered.contains("</think>")
        && repeated.trim_start() == "<think>";
    if is_joined && !thinks_again && choices & (PREFILL | UNPROVEN) == 0 {
        let had = squeezed(delivered);
        let anchor = &had.as_bytes()[had.len().saturating_sub(16)..];
        let echo = squeezed(repeated);
        let mut echoes = CLOSERS.iter().filter_map(|mark| echo.strip_suffix(mark));
        let is_proven = echoes.any(|echo| echo.as_bytes().ends_with(anchor));
        assert!(is_proven, "no proof in {repeated:?}");
    }
});
