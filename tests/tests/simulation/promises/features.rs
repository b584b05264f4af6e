//! What a run must have exercised. A stack that avoided all of it would keep the promises too.

use tower_mend::{Notice, WaitReason};

use super::Case;
use crate::conversation::Recall;
use crate::faults::{FUSSY_LIMIT, MENDABLE};
use crate::script::Says;
use crate::settings::HOMES;
use crate::wire::{is_at_home, names_stored, output_limit};

type Feature = (&'static str, fn(&Case<'_>) -> bool);

/// Each of these counts only in a call that ended whole.
const FEATURES: &[Feature] = &[
    ("turn: a later one", is_later_turn),
    ("turn: after a mended one", follows_mended_turn),
    ("turn: with tool results", has_tool_results),
    ("turn: translated with its history", |it| {
        is_later_turn(it) && it.was_translated()
    }),
    ("turn: names a response that we keep", |it| {
        is_written_out(it, Recall::PreviousResponse)
    }),
    ("turn: names items that we keep", |it| {
        is_written_out(it, Recall::ItemReferences)
    }),
    ("turn: names what the provider keeps", |it| {
        it.requests.iter().any(names_stored)
    }),
    ("fitting: a refusal was mended", was_refused),
    ("fitting: a refusal was remembered", |it| {
        !was_refused(it) && (it.requests.iter()).any(|it| output_limit(it) == Some(FUSSY_LIMIT))
    }),
    #[cfg(feature = "json-schema")]
    ("check: bad calls were corrected", |it| {
        answered_with(it, |says| {
            matches!(says, Says::BadArguments | Says::UnknownTool)
        })
    }),
    ("check: a loop was stopped unseen", |it| {
        answered_with(it, |says| says == Says::Loop)
    }),
    ("check: went past the output limit", |it| {
        answered_with(
            it,
            |says| matches!(says, Says::UpTo(bytes) if bytes < it.meant.text.len()),
        )
    }),
    ("named: read on after an event's id", was_resumed),
    ("named: read on across a seam", |it| {
        was_resumed(it) && it.has_seam(true)
    }),
    ("named: attached again from the start", |it| {
        it.seen.reading.returns > it.seen.reading.resumptions
    }),
    ("named: a stranger was turned away", |it| {
        !it.seen.reading.strangers.is_empty()
    }),
    ("limit: waited in the queue", was_queued),
    ("pool: sent to a replica", |it| {
        (it.requests.iter()).any(|it| is_at_home(it) && it.uri().host() != Some(HOMES[0]))
    }),
    ("together: a named later turn, queued or fitted", |it| {
        was_resumed(it) && is_later_turn(it) && (was_queued(it) || was_refused(it))
    }),
];

pub(crate) fn features() -> impl Iterator<Item = &'static str> {
    FEATURES.iter().map(|(name, _)| *name)
}

impl Case<'_> {
    pub(super) fn features_shown(&self, outcome: &str) -> impl Iterator<Item = &'static str> {
        let is_whole = outcome.starts_with("whole");
        let shown = FEATURES.iter().filter(move |(_, is)| is_whole && is(self));
        shown.map(|(name, _)| *name)
    }
}

fn is_later_turn(case: &Case<'_>) -> bool {
    case.question.conversation.asked.len() > 1
}

fn follows_mended_turn(case: &Case<'_>) -> bool {
    case.question.conversation.was_mended
}

fn has_tool_results(case: &Case<'_>) -> bool {
    let results = [
        "tool_result",
        "tool_call_id",
        "function_call_output",
        "functionResponse",
    ];
    let request = case.question.request();
    results.iter().any(|it| request.body().contains(it))
}

fn is_written_out(case: &Case<'_>, recall: Recall) -> bool {
    case.question.conversation.recall == recall
        && is_later_turn(case)
        && !case.requests.iter().any(names_stored)
}

fn was_refused(case: &Case<'_>) -> bool {
    case.exchanges.iter().any(|it| it.met(&[MENDABLE]))
}

/// Whether the first response had no fault but the model's own.
fn answered_with(case: &Case<'_>, is: impl Fn(Says) -> bool) -> bool {
    let first = &case.exchanges[0].plan;
    first.fault.is_none() && is(first.says)
}

fn was_resumed(case: &Case<'_>) -> bool {
    case.seen.reading.resumptions > 0
}

fn was_queued(case: &Case<'_>) -> bool {
    let is_queue = |it: &Notice| {
        matches!(
            it,
            Notice::Waiting {
                reason: WaitReason::Queue,
                ..
            }
        )
    };
    case.seen.count(is_queue) > 0
}
