//! Whatever the text and wherever the cuts, nothing is lost and nothing doubled.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tower_mend::{MendLayer, Prefill};
use tower_mend_test::{Answer, Api, At, Manner, Provider, Step};

use crate::call_with;

fn joined(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 8..most).prop_map(|pieces| pieces.concat())
}

fn text() -> impl Strategy<Value = String> {
    let body = prop_oneof![
        joined(
            &[
                "the ",
                "keeper ",
                "said, “no” ",
                "it's ",
                "late. ",
                "\n\n",
                "again ",
                "and "
            ],
            80
        ),
        joined(
            &["灯塔", "看守人", "的", "日志", "。", "，", "天气", "很好"],
            80
        ),
        joined(&["👩‍👩‍👧", "🌊", "🇳🇴", "❤️", " ", "e\u{301}", "ok"], 60),
        joined(
            &[
                "    if x {\n",
                "        y += 1;\n",
                "    }\n",
                "\n",
                "\treturn \"\\\";\r\n",
                "```\n"
            ],
            40
        ),
        joined(
            &["| a | 1 |\n", "| a | 1 |\n", "| a | 1 |\n", "| b | 2 |\n"],
            60
        ),
        joined(
            &[
                "- buy more lamp oil today\n",
                "- buy more lamp oil today\n",
                "  - and wicks\n"
            ],
            40
        ),
        joined(&["0 "], 600),
    ];
    (select(&["", "Here it is:\n"][..]), body)
        .prop_map(|(opening, body)| format!("{opening}{body}End"))
}

#[derive(Clone, Debug)]
struct Case {
    text: String,
    api: Api,
    delta_size: usize,
    cuts: Vec<Index>,
}

fn case() -> impl Strategy<Value = Case> {
    (
        text(),
        select(Api::ALL),
        5..40_usize,
        vec(any::<Index>(), 1..=3),
    )
        .prop_map(|(text, api, delta_size, cuts)| Case {
            text,
            api,
            delta_size,
            cuts,
        })
}

/// The text that the caller read, or else the partial answer's.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run(case: &Case, manner: Manner, prefill: Option<Prefill>) -> Result<String, String> {
    let cut = |index: &Index| Step::ok().reset(At::Text(index.index(case.text.len())));
    let provider = Provider::new(Answer::new().text(&case.text).delta_size(case.delta_size));
    let provider = provider
        .manner(manner)
        .prefill(true)
        .steps(case.cuts.iter().map(cut));
    // A reply that is ambiguous costs a continuation too.
    let layer = MendLayer::new().continuation(|layer| layer.prefill(prefill).continuations(5));
    let seen = call_with(layer, case.api, &provider).await;
    match &seen.failure {
        None => Ok(seen.message(case.api).text),
        Some(failure) => Err(failure.partial().unwrap().text().to_owned()),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_model_that_repeats_its_words_gives_the_exact_text(
        case in case(),
        manner in select(&[Manner::Obeys, Manner::Echoes, Manner::Restarts][..]),
    ) {
        prop_assert_eq!(run(&case, manner, None), Ok(case.text));
    }

    #[test]
    fn a_prefill_gives_the_exact_text(case in case()) {
        prop_assert_eq!(run(&case, Manner::Obeys, Some(Prefill::Plain)), Ok(case.text));
    }

    #[test]
    fn a_wayward_model_gives_the_exact_text_or_a_true_partial(
        case in case(),
        manner in select(&[Manner::LeadIn, Manner::Diverges, Manner::OffTopic][..]),
    ) {
        match run(&case, manner, None) {
            Ok(text) => prop_assert_eq!(text, case.text),
            Err(partial) => prop_assert!(case.text.starts_with(&partial)),
        }
    }
}
