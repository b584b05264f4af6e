//! What a reply may begin with, and what is made of it.

use tower_mend::MendLayer;
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::call_with;

const SAID: &str = "First boil the water, and then add the “loose” leaves to the po";
const ANCHOR: &str = "then add the “loose” leaves to the po";
const INSTRUCTION: &str = "Your answer was cut off. Go on from these words:\n";

/// What follows `delivered` when the one continuation says `reply`, or `None` if that is rejected.
async fn rest(delivered: &str, reply: &str) -> Option<String> {
    let mut results = Vec::new();
    for delta_size in [1, 7, 10_000] {
        let first = Step::answer(&*format!("{delivered}and so on")).cut(At::Text(delivered.len()));
        let provider = Provider::new("").steps([
            first,
            Step::answer(Answer::new().text(reply).delta_size(delta_size)),
        ]);
        let layer = MendLayer::new().continuation(|layer| {
            layer
                .continuations(1)
                .wording(|anchor| format!("{INSTRUCTION}{anchor}"))
        });
        let seen = call_with(layer, Api::Chat, &provider).await;
        results.push(
            seen.failure
                .is_none()
                .then(|| seen.message(Api::Chat).text[delivered.len()..].to_owned()),
        );
    }
    assert!(
        results.iter().all(|result| *result == results[0]),
        "{results:?}"
    );
    results.remove(0)
}

#[tokio::test(start_paused = true)]
async fn whitespace_and_quote_style_are_ignored() {
    let reply = "then add the\n\"loose\"  leaves to the pot.";
    assert_eq!(rest(SAID, reply).await.as_deref(), Some("t."));
}

#[tokio::test(start_paused = true)]
async fn a_longer_tail_or_the_whole_text_fits_too() {
    for start in [0, 6, 11] {
        assert_eq!(
            rest(SAID, &format!("{}t.", &SAID[start..]))
                .await
                .as_deref(),
            Some("t.")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_lead_in_line_and_an_ellipsis_are_skipped() {
    for preamble in [
        "Here is the rest:\n\n",
        "继续：\r\n",
        "...",
        "… ",
        "Going on:\n…",
    ] {
        assert_eq!(
            rest(SAID, &format!("{preamble}{ANCHOR}t."))
                .await
                .as_deref(),
            Some("t."),
            "{preamble}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_anchor_is_never_searched_for() {
    for preamble in [
        "Sure! ",
        "One:\nTwo:\n",
        "Sure.\n",
        "```\n",
        "First warm the pot, and ",
    ] {
        assert_eq!(
            rest(SAID, &format!("{preamble}{ANCHOR}t.")).await,
            None,
            "{preamble}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_tail_an_unclosed_quote_and_our_own_words_do_not_fit() {
    for reply in [
        "to the pot.".to_owned(),
        format!("\"{ANCHOR}t.\""),
        format!("{INSTRUCTION}{ANCHOR}t."),
        format!("{ANCHOR}\n\n{INSTRUCTION}"),
    ] {
        assert_eq!(rest(SAID, &reply).await, None, "{reply}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_echo_and_then_the_whole_anchor_is_a_repeat() {
    let said = format!("Tea is quick to make. {SAID}");
    assert_eq!(rest(&said, &format!("{ANCHOR}t.")).await.unwrap(), "t.");
    assert_eq!(rest(&said, &format!("{ANCHOR} {SAID}t.")).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_fence_opener_is_skipped_inside_a_fence() {
    let code = "```rust\nfn main() {\n    let total = prices.iter().sum();\n    ";
    let reply = "```rust\n    let total = prices.iter().sum();\n    dbg!(total);\n}\n```";
    assert_eq!(
        rest(code, reply).await.as_deref(),
        Some("dbg!(total);\n}\n```")
    );
}

#[tokio::test(start_paused = true)]
async fn delivered_whitespace_is_dropped_once() {
    for (delivered, replied, new) in [
        (" ", " ", ""),
        ("\n", "\n\n", "\n"),
        ("\n\n", "\n    ", "    "),
        ("\n        ", "\n    ", "\n    "),
        (" ", "\n", "\n"),
        ("\n  ", "\n    ", "  "),
        ("\r\n", "\n", ""),
    ] {
        let rest = rest(
            &format!("{SAID}t.{delivered}"),
            &format!("{ANCHOR}t.{replied}Add water."),
        )
        .await;
        assert_eq!(
            rest,
            Some(format!("{new}Add water.")),
            "{delivered:?} {replied:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn whitespace_that_the_model_did_not_write_is_a_misfit() {
    for (delivered, replied) in [(" ", ""), ("\n\n", " "), ("\n", ""), ("  ", " ")] {
        let rest = rest(
            &format!("{SAID}t 12{delivered}"),
            &format!("{ANCHOR}t 12{replied}50 g."),
        )
        .await;
        assert_eq!(rest, None, "{delivered:?} {replied:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_echo_that_stops_is_no_finish() {
    for ending in ["t.", "t!”\n", "t"] {
        assert_eq!(
            rest(&format!("{SAID}{ending}"), &format!("{ANCHOR}{ending}")).await,
            None
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_tail_that_occurs_twice_proves_nothing() {
    let row = "| north | 12 | 40 | calm and clear |\n";
    let table = format!("Log:\n{row}{row}");
    assert_eq!(
        rest(&table, &format!("{row}{row}{row}")).await.as_deref(),
        Some(row)
    );
    assert_eq!(rest(&table, &format!("{row}| south |")).await, None);
}
