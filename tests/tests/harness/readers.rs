use serde_json::Value;
use tests::strict::{self, Quirk};
use tower_mend_test::{Answer, Api, Finish, Provider};

use crate::{TEXT, prompt, read, request, rich_answer, send};

async fn events(api: Api) -> Vec<String> {
    let response = send(&Provider::new(rich_answer()), request(api, &prompt(api))).await;
    let body = String::from_utf8_lossy(response.body()).replace('\r', "");
    body.split_inclusive("\n\n").map(str::to_owned).collect()
}

#[tokio::test]
async fn every_kind_of_block_is_read_back_and_accepted_as_history() {
    for &api in Api::ALL {
        let provider = Provider::new(rich_answer());
        let message = read(&provider, api, &prompt(api)).await.unwrap();
        assert_eq!(
            message.text,
            format!("I will search for that. As they say in 東京: {TEXT}")
        );
        assert_eq!(message.reasoning, "Let me think about foxes.");
        assert_eq!(&message.text[message.citations[0].span.clone()], TEXT);
        assert_eq!(
            (message.tool_calls.len(), message.model.as_str()),
            (2, "primary")
        );
        assert_eq!(message.provider_tools.is_empty(), api == Api::Chat);
        assert_eq!(message.quirks, [].into());

        let next = read(&provider, api, &message.follow_up(&prompt(api)))
            .await
            .unwrap();
        next.same_answer_as(&message).unwrap();
        assert_ne!(next.id, message.id);
    }
}

#[tokio::test]
async fn the_output_limit_is_reported_in_each_dialect() {
    for &api in Api::ALL {
        let provider = Provider::new(Answer::from(TEXT).finish(Finish::Length));
        assert!(
            read(&provider, api, &prompt(api))
                .await
                .unwrap()
                .hit_limit()
        );
    }
}

#[tokio::test]
async fn a_non_streaming_answer_is_one_json_body() {
    for (api, path) in [
        (Api::Anthropic, "/content/0/text"),
        (Api::Chat, "/choices/0/message/content"),
        (Api::Responses, "/output/0/content/0/text"),
        (Api::Gemini, "/candidates/0/content/parts/0/text"),
    ] {
        let response = send(&Provider::new(TEXT), api.request("Tell me.")).await;
        let json: Value = serde_json::from_slice(response.body()).unwrap();
        assert_eq!(json.pointer(path).unwrap(), TEXT);
    }
}

#[tokio::test]
async fn a_stream_cut_before_its_finish_is_refused() {
    for &api in Api::ALL {
        let events = events(api).await;
        // Chat is whole without its usage and [DONE].
        let whole = events.len() - if api == Api::Chat { 2 } else { 0 };
        for count in 0..=events.len() {
            let read = strict::read(api, events[..count].concat().as_bytes());
            assert_eq!(
                read.is_ok(),
                count >= whole,
                "{api:?} after {count}: {read:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_restart_glued_to_a_partial_stream_is_noticed() {
    for &api in Api::ALL {
        let events = events(api).await;
        let original = strict::read(api, events.concat().as_bytes()).unwrap();
        // Gemini's first events are reasoning, and with one id nothing marks its restart.
        for count in if api == Api::Gemini { 4 } else { 1 }..=events.len() {
            let glued = events[..count].concat() + &events.concat();
            let read = strict::read(api, glued.as_bytes());
            assert!(
                read.and_then(|m| m.same_answer_as(&original)).is_err(),
                "{api:?} {count}"
            );
        }
    }
}

#[tokio::test]
async fn each_lapse_is_named() {
    for (api, from, to, problem) in [
        (
            Api::Anthropic,
            r#""index":1"#,
            r#""index":2"#,
            "the index should be 1",
        ),
        (
            Api::Anthropic,
            "event: message_stop\n",
            "",
            "the event is named None",
        ),
        (
            Api::Anthropic,
            "output_tokens",
            "tokens",
            "`output_tokens` is not a count",
        ),
        (
            Api::Anthropic,
            r#""type":"signature_delta","signature":""#,
            r#""type":"signature_delta","signature":"","x":""#,
            "unsigned",
        ),
        (Api::Chat, r#""index":1,"#, r#""index":2,"#, "after a gap"),
        (
            Api::Chat,
            r#""arguments":"{}""#,
            r#""arguments":"{""#,
            "broken arguments",
        ),
        (
            Api::Chat,
            r#""end_index":"#,
            r#""end_index":9"#,
            "out of range",
        ),
        (
            Api::Responses,
            r#""delta":"I will"#,
            r#""delta":"You will"#,
            "differs from the deltas",
        ),
        (
            Api::Responses,
            r#""sequence_number":5}"#,
            r#""sequence_number":4}"#,
            "sequence number",
        ),
        (
            Api::Responses,
            r#""end_index":"#,
            r#""end_index":9"#,
            "out of range",
        ),
        (
            Api::Gemini,
            r#""startIndex":"#,
            r#""startIndex":1"#,
            "is not the segment",
        ),
        (Api::Gemini, "data: ", ": hello\ndata: ", "a comment"),
    ] {
        let found = strict::read(api, events(api).await.concat().replace(from, to).as_bytes());
        assert!(
            found.as_ref().is_err_and(|found| found.contains(problem)),
            "{problem}: {found:?}"
        );
    }
}

#[tokio::test]
async fn a_lapse_that_real_servers_commit_is_noted() {
    let events = events(Api::Chat).await;
    let body = events[..events.len() - 1].concat();
    assert_eq!(
        strict::read(Api::Chat, body.as_bytes()).unwrap().quirks,
        [Quirk::NoDone].into()
    );
}
