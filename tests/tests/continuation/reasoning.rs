//! Cuts in and after reasoning.

use tower_mend::MendLayer;
use tower_mend_test::{Answer, Api, At, Manner, Provider, Step};

use crate::{PROSE, call, call_with};

const THOUGHT: &str =
    "They want a story, so it should have a keeper, a lamp and some weather in it.";

fn cut_in_reasoning(answer: Answer) -> Provider {
    Provider::new(answer.text(PROSE)).steps([Step::ok().cut(At::Events(6))])
}

#[tokio::test(start_paused = true)]
async fn a_cut_in_live_signed_reasoning_fails_and_names_the_setting() {
    for api in [Api::Anthropic, Api::Chat, Api::Responses] {
        let provider = cut_in_reasoning(Answer::new().reasoning(THOUGHT));
        let seen = call(api, &provider).await;
        assert!(
            seen.failed().to_string().contains("hold_reasoning"),
            "{api:?}"
        );
        assert!(THOUGHT.starts_with(seen.failed().partial().unwrap().reasoning()));
        assert_eq!(provider.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn held_reasoning_is_dropped_unseen() {
    for &api in Api::ALL {
        let layer = MendLayer::new().continuation(|layer| layer.hold_reasoning(true));
        let message = call_with(
            layer,
            api,
            &cut_in_reasoning(Answer::new().reasoning(THOUGHT)),
        )
        .await
        .message(api);
        assert_eq!(
            (&*message.reasoning, &*message.text),
            (THOUGHT, PROSE),
            "{api:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn unsigned_reasoning_stays_and_the_new_follows_it() {
    for api in [Api::Chat, Api::Responses, Api::Gemini] {
        let message = call(
            api,
            &cut_in_reasoning(Answer::new().unsigned_reasoning(THOUGHT)),
        )
        .await
        .message(api);
        let first = message.reasoning.strip_suffix(THOUGHT).unwrap();
        assert!(!first.is_empty() && THOUGHT.starts_with(first), "{api:?}");
        assert_eq!(message.text, PROSE);
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_about_the_hidden_turn_is_not_passed_on() {
    for &api in Api::ALL {
        let provider =
            Provider::new(Answer::new().reasoning(THOUGHT).text(PROSE)).manner(Manner::ThinksFirst);
        let message = call(api, &provider.steps([Step::ok().cut(At::Text(50))]))
            .await
            .message(api);
        assert_eq!(
            (&*message.reasoning, &*message.text),
            (THOUGHT, PROSE),
            "{api:?}"
        );
    }
}
