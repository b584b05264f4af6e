//! Answers that are cut after every sentence and line, with default settings.

use tower::BoxError;
use tower_mend::{MendLayer, Notice};

use crate::joins::{Verdict, judge, tally};
use crate::model::{Model, View, asking, batched};

pub(crate) const PROMPTS: [&str; 6] = [
    "Explain in four sentences why the seasons change.",
    "List five things to pack for a day hike, one short line each.",
    "Write a Python function that sums the even numbers in a list with a loop. Code only.",
    "Write a SQL query for the three customers with the highest total of orders. Code only.",
    "Make a Markdown table of four European countries with their capital and currency.",
    "Give a JSON object for a person with a name, an age and a city.",
];

pub(crate) async fn measure(model: &Model, view: View) -> Result<(), BoxError> {
    let answers = PROMPTS.map(|prompt| async move {
        let pieces = model.pieces(&asking(prompt)).await?;
        Ok((prompt, pieces))
    });
    let answers = batched(answers).await?;

    let cuts = answers.iter().flat_map(|(prompt, pieces)| {
        places(pieces).map(move |events| cut(model, prompt, pieces, view, events))
    });
    let verdicts = batched(cuts).await?;
    for (is_last, place) in [(false, "before the last word"), (true, "after it")] {
        let there = verdicts.iter().filter(|row| row.0 == is_last);
        let counts = tally(there.map(|row| row.1));
        println!("{view:?}, cuts {place}: {counts:?}");
    }
    Ok(())
}

/// After how many events to cut: where each sentence and line ends, and once in the middle.
fn places(pieces: &[String]) -> impl Iterator<Item = usize> {
    (1..pieces.len()).filter(|at| {
        let ends_sentence = pieces[at - 1].ends_with(['.', '!', '?'])
            && !pieces[*at].starts_with(|c: char| c.is_alphanumeric() || c == '\n')
            && !pieces[at.saturating_sub(2)].ends_with(|c: char| c.is_ascii_digit());
        let ends_line = pieces[at - 1].contains('\n') && !pieces[*at].starts_with('\n');
        ends_sentence || ends_line || *at == pieces.len() / 2
    })
}

/// Prints the join. Gives whether the cut came after the answer's last word, and the verdict.
async fn cut(
    model: &Model,
    prompt: &str,
    pieces: &[String],
    view: View,
    events: usize,
) -> Result<(bool, Verdict), BoxError> {
    let (unbroken, before) = (pieces.concat(), pieces[..events].concat());
    let is_last = !unbroken[before.len()..].contains(char::is_alphanumeric);
    let body = asking(prompt);
    let (answer, report) = model.call(MendLayer::new(), &body, view, events).await?;
    let method = report.notices.iter().find_map(|notice| match notice {
        Notice::Resumed { method, .. } => Some(method),
        _ => None,
    });
    let (verdict, after) = match &answer {
        Ok(answer) => (
            judge(&unbroken, answer.text(), before.len()),
            &answer.text()[before.len()..],
        ),
        Err(_) => (Verdict::TypedFailure, ""),
    };
    let requests = report.attempts.len();
    println!("{view:?} {verdict:?}, {requests} requests, {method:?}: {before:?} + {after:?}");
    Ok((is_last, verdict))
}
