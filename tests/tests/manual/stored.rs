//! A partial answer that the first release stored. The fixture is never written again.

use tests::calls::through;
use tower_mend::{Answer, MendLayer, Resume};
use tower_mend_test::{Api, Provider};

use crate::TEXT;

const VERSION_1: &str = include_str!("fixtures/partial-answer-v1.json");

#[tokio::test(start_paused = true)]
async fn a_version_1_partial_answer_is_continued() {
    let partial: Answer = serde_json::from_str(VERSION_1).unwrap();
    assert_eq!(partial.text(), &TEXT[..40]);

    let provider = Provider::new(TEXT);
    let mut request = Api::Anthropic.streaming_request("Hi");
    request.extensions_mut().insert(Resume::after(partial));
    let seen = through(MendLayer::new(), &provider, request).await;
    assert_eq!(seen.message(Api::Anthropic).text, TEXT[40..]);

    let turn = &provider.received()[0].json()["messages"][1].clone();
    assert_eq!(turn["content"][0]["type"], "server_tool_use");
}

#[test]
fn a_later_version_is_refused_by_name() {
    let later = VERSION_1.replace(r#""version": 1"#, r#""version": 2"#);
    let error = serde_json::from_str::<Answer>(&later).unwrap_err();
    assert!(error.to_string().contains("format version 2"), "{error}");
}
