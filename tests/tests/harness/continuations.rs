use serde_json::json;
use tower_mend_test::{Answer, Api, Manner, Provider};

use crate::{TEXT, continuation, prompt, read};

const SAID: &str = "The quick brown fox 🦊 jumps ";
const ANCHOR: &str = "brown fox 🦊 jumps";
const REST: &str = " over the lazy dog, 然后跑进了森林。 The end.";

#[tokio::test]
async fn each_manner_replies_as_it_says() {
    for &api in Api::ALL {
        let ask = continuation(api, &prompt(api), SAID, Some(ANCHOR));
        for (manner, expected) in [
            (Manner::Obeys, format!("{ANCHOR}{REST}")),
            (Manner::ThinksFirst, format!("{ANCHOR}{REST}")),
            (
                Manner::LeadIn,
                format!("Picking up where I left off:\n\n{ANCHOR}{REST}"),
            ),
            (Manner::Echoes, TEXT.into()),
            (Manner::Restarts, TEXT.into()),
            (Manner::EchoesAndStops, ANCHOR.into()),
            (
                Manner::Diverges,
                "The quick bro⁂ or rather, let me put that quite differently.".into(),
            ),
            (Manner::Refuses, String::new()),
        ] {
            let message = read(&Provider::new(TEXT).manner(manner), api, &ask)
                .await
                .unwrap();
            assert_eq!(message.text, expected, "{api:?} {manner:?}");
            assert_eq!(message.reasoning.is_empty(), manner != Manner::ThinksFirst);
        }
    }
}

#[tokio::test]
async fn a_prefill_gets_only_the_rest() {
    for &api in Api::ALL {
        let provider = Provider::new(TEXT).prefill(true);
        let prefill = continuation(api, &prompt(api), SAID.trim_end(), None);
        assert_eq!(read(&provider, api, &prefill).await.unwrap().text, REST);
        assert!(provider.received()[0].is_continuation());
    }
}

#[tokio::test]
async fn an_ordinary_next_turn_is_no_continuation() {
    let provider = Provider::new(TEXT);
    let next = continuation(Api::Chat, &prompt(Api::Chat), TEXT, Some("Thanks."));
    assert_eq!(read(&provider, Api::Chat, &next).await.unwrap().text, TEXT);
    assert!(!provider.received()[0].is_continuation());
}

#[tokio::test]
async fn a_search_at_the_seam_runs_again_unless_the_turn_holds_it() {
    let api = Api::Anthropic;
    let provider = Provider::new(
        Answer::new()
            .text("Let me search.")
            .search("x")
            .text(" Found."),
    );
    let first = read(&provider, api, &prompt(api)).await.unwrap();
    let mut ask = continuation(api, &prompt(api), "Let me search.", Some("Let me search."));
    assert_eq!(
        read(&provider, api, &ask)
            .await
            .unwrap()
            .provider_tools
            .len(),
        2
    );

    ask["messages"][1]["content"] = json!(first.history[0]["content"].as_array().unwrap()[..3]);
    let reply = read(&provider, api, &ask).await.unwrap();
    assert_eq!(
        (reply.text.as_str(), reply.provider_tools.len()),
        ("Let me search. Found.", 0)
    );
}
