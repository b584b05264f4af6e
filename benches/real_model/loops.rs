//! Prompts that send the model into a loop at temperature 0, under `stop_loops`.

use serde_json::json;
use tower::BoxError;
use tower_mend::MendLayer;

use crate::model::{Model, View, asking, batched};

/// Each begins a repetition, which a small model cannot leave: the task, a span that is said four
/// times, and a limit in tokens that leaves room for more than 4 KiB of it.
const PROMPTS: [(&str, &str, usize); 3] = [
    (
        "Say the word \"international\" a thousand times.",
        " international",
        380,
    ),
    (
        "Write the same sentence a hundred times.",
        " Unfortunately the administration postponed the announcement.",
        560,
    ),
    (
        "Write 500 lines of a log in which the same warning keeps coming.",
        "WARNING connection refused, attempting reconnection automatically\n",
        720,
    ),
];

pub(crate) async fn measure(model: &Model) -> Result<(), BoxError> {
    let outcomes = batched(PROMPTS.map(|prompt| provoke(model, prompt))).await?;
    let looped = outcomes.iter().flatten();
    let stopped = looped.clone().filter(|stopped| **stopped).count();
    println!("of {} loops, {stopped} stopped", looped.count());
    Ok(())
}

/// Whether the answer was stopped, if it ran to its limit without the layer.
async fn provoke(
    model: &Model,
    (task, span, limit): (&str, &str, usize),
) -> Result<Option<bool>, BoxError> {
    let mut body = asking(task);
    let start = json!({"role": "assistant", "content": span.repeat(4).trim()});
    body["messages"] = json!([body["messages"][0], start]);
    body["max_tokens"] = json!(limit);
    let pieces = model.pieces(&body).await?;
    let layer = MendLayer::new().watchdog(|watchdog| watchdog.stop_loops(true));
    let (answer, _) = model.call(layer, &body, View::Plain, usize::MAX).await?;
    let delivered = match &answer {
        Ok(answer) => Some(answer),
        Err(failure) => failure.partial(),
    };
    let (bytes, all) = (delivered.map_or(0, |it| it.text().len()), pieces.concat());
    let (end, failure) = (&all[all.len().saturating_sub(120)..], answer.as_ref().err());
    println!(
        "{bytes} of {} bytes, which end {end:?}: {failure:?}",
        all.len()
    );
    Ok((pieces.len() >= limit).then_some(answer.is_err()))
}
