//! Output limits: the one that a request has, and the one that a refusal allows.

use super::Adjustment::{self, OutputLimit, RoomInWindow};
use crate::Dialect;
use crate::json::{Patch, Value};

/// A lower number in a refusal is a status, a lower bound or the like. It is also the least
/// reasoning budget that Anthropic accepts.
const LEAST: u64 = 1024;

fn tokens(limit: Value<'_>) -> Option<u64> {
    u64::try_from(limit.number()?).ok()
}

/// Compatible servers take one another's names for the limit, so every dialect's are looked for.
fn limits(body: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let paths = Dialect::all().flat_map(|dialect| dialect.format().output_limit_paths());
    paths.flat_map(move |path| body.find(path))
}

/// Lowers the limit to `most`, if it is higher.
pub(super) fn lower<'a>(body: Value<'a>, most: u64, patch: &mut Patch<'a>) {
    for limit in limits(body).filter(|limit| tokens(*limit) > Some(most)) {
        patch.replace(limit, most);
    }
    // The budget must stay below the limit.
    let Some(thinking) = body.get("thinking") else {
        return;
    };
    match thinking
        .get("budget_tokens")
        .filter(|it| tokens(*it) >= Some(most))
    {
        Some(_) if most <= LEAST => patch.remove(thinking),
        Some(budget) => patch.replace(budget, LEAST.max(most / 2)),
        None => {}
    }
}

/// What a refusal allows of the limit in `body`. Servers word this in many ways, so only the numbers
/// in the lowercase `message` are read.
pub(super) fn allowed(message: &str, body: Value<'_>) -> Option<Adjustment> {
    let asked = limits(body).filter_map(tokens).max()?;
    let all = numbers(message);
    let names = "max_tokens|completion_tokens|output_tokens|outputtokens|output tokens";
    if !all.contains(&asked) && !names.split('|').any(|name| message.contains(name)) {
        return None;
    }
    // A server may repeat the limit, and its sum with the prompt's length.
    let is_echo = |it: u64| it == asked || (it > asked && all.contains(&(it - asked)));
    let mut others: Vec<_> = all.iter().copied().filter(|it| !is_echo(*it)).collect();
    others.sort_unstable();
    others.dedup();
    let is_about_window = ["context", "input", "prompt"]
        .iter()
        .any(|it| message.contains(it));
    let (most, allowed): (_, fn(u64) -> Adjustment) = match others[..] {
        [.., prompt, window] if is_about_window => (window - prompt, RoomInWindow),
        [.., bound] if message.contains("exclusive") => (bound.saturating_sub(1), OutputLimit),
        _ => (others.into_iter().rfind(|it| *it < asked)?, OutputLimit),
    };
    (LEAST..asked).contains(&most).then(|| allowed(most))
}

/// The whole numbers that stand alone in `text`, and not within a name such as `model-2024`.
fn numbers(text: &str) -> Vec<u64> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"_-,.".contains(it));
    let mut numbers = Vec::new();
    for word in words.map(|word| word.trim_matches([',', '.'])) {
        let is_grouped = word.split(',').skip(1).all(|group| group.len() == 3);
        match is_grouped {
            true => numbers.extend(word.replace(',', "").parse::<u64>()),
            false => numbers.extend(word.split(',').flat_map(str::parse::<u64>)),
        }
    }
    numbers
}
