//! Real streams, with every setting on that mends the model's own faults.

use tests::calls::through;
use tests::recordings;
use tower_mend::{MendLayer, Notice};
use tower_mend_test::{Provider, Step};

#[tokio::test(start_paused = true)]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn a_recorded_stream_is_unchanged_unless_it_is_faulty_or_at_its_limit() {
    let layer = MendLayer::new().watchdog(|watchdog| watchdog.stop_loops(true));
    let layer = layer.continuation(|layer| layer.check_tools(true).max_output(1_000_000));
    let (mut unchanged, mut checked, mut at_limit, mut rejected) = (0, 0, 0, Vec::new());
    for recording in recordings::successes() {
        let (name, message) = (&recording.name, recording.message.as_ref().unwrap());
        let provider = Provider::new("").prefill(true).steps([recording.step()]);
        let provider = provider.script(|_| Step::error(400, "No more."));
        let seen = through(layer.clone(), &provider, recording.request()).await;
        let is_unchecked = |notice: &Notice| matches!(notice, Notice::ToolUnchecked { .. });
        assert!(!seen.report.notices.iter().any(is_unchecked), "{name}");
        let finish = message.finish.to_lowercase();
        if seen.report.notices.contains(&Notice::OutputRejected) {
            // The recording has no request, so its calls are to tools that were not offered.
            assert!(
                recording.request_json["tools"].is_null(),
                "{name}: {:?}",
                seen.failure
            );
            rejected.push(name.clone());
        } else if finish == "length" || finish.starts_with("max_") {
            seen.message(recording.api).same_answer_as(message).unwrap();
            assert_eq!(seen.message(recording.api).finish, message.finish, "{name}");
            at_limit += 1;
        } else {
            assert!(
                seen.body == recording.body && seen.failure.is_none(),
                "{name}: {:?}",
                seen.failure
            );
            assert_eq!(provider.request_count(), 1, "{name}");
            unchanged += 1;
            checked += message.tool_calls.len();
        }
    }
    println!("{unchanged} unchanged, with {checked} calls; {at_limit} at the limit; {rejected:?}");
    assert!(checked > 0);
}
