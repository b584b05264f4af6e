//! Answers that are asked for with a quarter of the tokens that they need, under `max_output`.

use serde_json::json;
use tower::BoxError;
use tower_mend::{Finish, MendLayer, Notice};

use crate::cuts::PROMPTS;
use crate::joins::{Verdict, judge, tally};
use crate::model::{Model, View, asking, batched};

const TOTAL: u64 = 400;

pub(crate) async fn measure(model: &Model, view: View) -> Result<(), BoxError> {
    let verdicts = batched(PROMPTS.map(|prompt| extend(model, prompt, view))).await?;
    println!("{view:?}, a quarter of the limit: {:?}", tally(verdicts));
    Ok(())
}

/// Prints the answer with its seams, and gives the worst verdict on any of them.
async fn extend(model: &Model, prompt: &str, view: View) -> Result<Verdict, BoxError> {
    let mut body = asking(prompt);
    let pieces = model.pieces(&body).await?;
    let limit = pieces
        .iter()
        .filter(|piece| !piece.is_empty())
        .count()
        .div_ceil(4);
    body["max_tokens"] = json!(limit);
    let layer = MendLayer::new().continuation(|layer| layer.max_output(TOTAL));
    let (answer, report) = model.call(layer, &body, view, usize::MAX).await?;
    let Ok(answer) = answer else {
        return Ok(Verdict::TypedFailure);
    };
    let seams = report.notices.iter().filter_map(|notice| match notice {
        Notice::Resumed { offset, .. } => Some(*offset),
        _ => None,
    });
    let (seams, unbroken): (Vec<_>, _) = (seams.collect(), pieces.concat());
    let verdicts = seams
        .iter()
        .map(|seam| judge(&unbroken, answer.text(), *seam));
    let verdict = match answer.finish() {
        Some(Finish::Length) => Verdict::Length,
        _ => verdicts.max().unwrap_or(Verdict::Whole),
    };
    let mut marked = answer.text().to_owned();
    seams
        .iter()
        .rev()
        .for_each(|seam| marked.insert(*seam, '¦'));
    let requests = report.attempts.len();
    println!("{view:?} {verdict:?}, {limit} tokens, {requests} requests: {marked:?}");
    Ok(verdict)
}
