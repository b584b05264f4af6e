//! Output that repeats itself without end, under `stop_loops`.

use tests::calls::through;
use tower_mend::{FailureKind, MendLayer};
use tower_mend_test::{Answer, Api, Provider, Step};

use crate::{PROSE, call, call_with};

fn stopping() -> MendLayer {
    MendLayer::new().watchdog(|watchdog| watchdog.stop_loops(true))
}

fn endless(span: &str) -> String {
    format!("{PROSE} {}", span.repeat(16_000 / span.len()))
}

fn paragraph(sentences: usize) -> String {
    let sentence = |hour| format!("At hour {hour} the sea was \"calm\".\n");
    (0..sentences).map(sentence).collect()
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_has_gone_out_fails_with_the_partial_answer() {
    let refrain = format!("{}and so on. ", "La la la la. ".repeat(20));
    for span in ["a", "\n", "潮", "It is so. ", &refrain, &paragraph(36)] {
        for (&api, size) in Api::ALL.iter().zip([7, 64, 33, 300]) {
            let provider = Provider::new(Answer::new().text(endless(span)).delta_size(size));
            let seen = call_with(stopping(), api, &provider).await;
            assert_eq!(seen.failed().kind(), FailureKind::InvalidOutput);
            let delivered = seen.failed().partial().unwrap().text();
            assert!(delivered.starts_with(PROSE) && endless(span).starts_with(delivered));
            assert!(delivered.len() < PROSE.len() + 4700, "{api:?} {span:?}");
            assert_eq!(provider.request_count(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_paragraph_is_a_loop_once_it_has_come_three_times() {
    let span = paragraph(100);
    let provider = Provider::new(Answer::new().text(span.repeat(9)).delta_size(100));
    let seen = call_with(stopping(), Api::Chat, &provider).await;
    assert!(seen.failed().partial().unwrap().text().len() < span.len() * 4);
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_was_held_is_sampled_again() {
    let arguments = format!(r#"{{"text":"{}"}}"#, endless("It is so. "));
    let in_call = Answer::new().tool_call("write", arguments).delta_size(50);
    let in_thought = Answer::new().reasoning(endless("Wait. ")).delta_size(50);
    let in_text = Answer::new().text(endless("It is so. ")).delta_size(50);
    let batch = MendLayer::batch().watchdog(|watchdog| watchdog.stop_loops(true));
    let holding = stopping().continuation(|layer| layer.hold_reasoning(true));
    for &api in Api::ALL {
        for (layer, looping) in [
            (&stopping(), &in_call),
            (&holding, &in_thought),
            (&batch, &in_text),
        ] {
            let provider = Provider::new(PROSE).steps([Step::answer(looping.clone())]);
            let message = call_with(layer.clone(), api, &provider).await.message(api);
            assert_eq!(
                (&*message.text, &*message.reasoning),
                (PROSE, ""),
                "{api:?}"
            );
            assert!(message.tool_calls.is_empty());
        }
        let provider = Provider::new(PROSE).steps([Step::answer(in_text.clone())]);
        let seen = through(stopping(), &provider, api.request("Hi")).await;
        assert!(seen.failure.is_none() && seen.body.len() < 2000, "{api:?}");

        let seen = call_with(stopping(), api, &Provider::new(in_thought.clone())).await;
        assert_eq!(seen.failed().kind(), FailureKind::InvalidOutput, "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn tables_rulers_matrices_and_refrains_pass() {
    let identity =
        (0..50).map(|row| format!("[{}1{}],\n", "0, ".repeat(row), ", 0".repeat(49 - row)));
    let verses =
        (0..60).map(|verse| format!("Verse {verse}.\n{}", "Row, row, row your boat\n".repeat(4)));
    for text in [
        format!(
            "| a | b |\n|---|---|\n{}Done.",
            "| n/a | not measured |\n".repeat(100)
        ),
        format!("{0}\nTitle\n{0}\n", "=".repeat(200)),
        format!("[{}]", format!("[{}0],\n", "0, ".repeat(29)).repeat(30)),
        identity.collect(),
        verses.collect(),
        paragraph(400),
    ] {
        let provider = Provider::new(Answer::new().text(&text).delta_size(40));
        let seen = call_with(stopping(), Api::Chat, &provider).await;
        assert_eq!(seen.message(Api::Chat).text, text);
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_off_by_default_and_the_threshold_is_a_setting() {
    let provider = Provider::new(Answer::new().text(endless("It is so. ")).delta_size(100));
    assert!(call(Api::Chat, &provider).await.failure.is_none());
    let after = |bytes| stopping().watchdog(|watchdog| watchdog.loop_bytes(bytes));
    assert!(
        call_with(after(20_000), Api::Chat, &provider)
            .await
            .failure
            .is_none()
    );
    let seen = call_with(after(500), Api::Chat, &provider).await;
    assert!(seen.failed().partial().unwrap().text().len() < 800);
}
