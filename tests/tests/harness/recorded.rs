use http::Request;
use tests::{recordings, strict};
use tower_mend_test::{Api, Manner, Provider};

use crate::{continuation, send};

#[test]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
fn the_strict_readers_refuse_only_the_failures_and_the_resumed_tail() {
    let refused: Vec<_> = recordings::streams()
        .into_iter()
        .filter_map(|recording| Some((recording.name, recording.message.err()?)))
        .collect();
    let names: Vec<_> = refused.iter().map(|(name, _)| name).collect();
    let expected = [
        "openai-chat/groq_error_midstream",
        "openai-chat/openrouter_error_after_finish",
        "openai-responses/background_resumed_starting_after",
    ];
    assert_eq!(names, expected, "{refused:#?}");
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn a_model_answers_its_own_request_with_the_recording() {
    for recording in recordings::streams() {
        let response = send(&recording.model(Manner::Obeys), recording.request()).await;
        assert_eq!(response.body(), &recording.body, "{}", recording.name);
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn a_model_takes_its_own_turn_back_as_history() {
    for recording in recordings::successes() {
        let next = recording
            .message
            .as_ref()
            .unwrap()
            .follow_up(&recording.request_json);
        let response = send(
            &recording.model(Manner::Obeys),
            recording.request_with(&next),
        )
        .await;
        // That one stops inside its reasoning, which leaves an orphan.
        let valid = recording.name != "openai-responses/incomplete_max_output_tokens";
        assert_eq!(
            response.status() == 200,
            valid,
            "{}: {:?}",
            recording.name,
            response.body()
        );
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn a_model_continues_from_anywhere_in_each_manner() {
    for recording in recordings::successes() {
        let (api, name) = (recording.api, &recording.name);
        let original = recording.message.as_ref().unwrap();
        let text = &original.text;
        let ends = text
            .char_indices()
            .map(|(at, c)| at + c.len_utf8())
            .skip(12);
        for end in ends.step_by(text.len() / 5 + 1) {
            let said = text[..end].trim_end();
            let start = said.char_indices().rev().take(24).last().unwrap().0;
            let mut json = (*recording.request_json).clone();
            if let Some(input) = json.get_mut("input").filter(|input| input.is_string()) {
                *input = serde_json::json!([{"role": "user", "content": input}]);
            }
            let ask = continuation(api, &json, said, Some(&said[start..]));
            for manner in [
                Manner::Obeys,
                Manner::LeadIn,
                Manner::Restarts,
                Manner::Diverges,
                Manner::OffTopic,
            ] {
                let response = send(&recording.model(manner), recording.request_with(&ask)).await;
                let reply = strict::read(api, response.body());
                let mut reply =
                    reply.unwrap_or_else(|problem| panic!("{name} {manner:?}: {problem}"));
                match manner {
                    Manner::Obeys => {
                        assert_eq!(reply.text, text[start..], "{name}");
                        assert_eq!(reply.tool_calls.len(), original.tool_calls.len(), "{name}");
                        assert_eq!(reply.finish, original.finish, "{name}");
                    }
                    Manner::LeadIn => {
                        assert!(reply.text.ends_with(&format!(":\n\n{}", &text[start..])))
                    }
                    Manner::Restarts => {
                        assert!(reply.text.ends_with(text), "{name}");
                        assert_eq!(reply.citations.len(), original.citations.len(), "{name}");
                        // A recorded prefill is said again, and only the first choice is scripted.
                        reply.text.clone_from(text);
                        reply.other_choices.clone_from(&original.other_choices);
                        assert_eq!(reply.same_answer_as(original), Ok(()), "{name}");
                    }
                    _ => assert!(!reply.text.contains(said), "{name}"),
                }
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn a_background_model_resumes_with_the_later_events() {
    let recording = recordings::stream("openai-responses/background_full");
    let resume =
        Request::get("http://provider.test/v1/responses/resp_1?stream=true&starting_after=4");
    let rest = send(
        &recording.model(Manner::Obeys),
        resume.body(String::new()).unwrap(),
    )
    .await;
    assert_eq!(rest.body(), &recording.body[recording.boundaries()[4]..]);
    assert_eq!(recording.api, Api::Responses);
}

#[tokio::test]
#[ignore = "needs TOWER_MEND_RECORDINGS"]
async fn recorded_errors_are_played_as_they_were() {
    for error in recordings::errors() {
        let response = send(&Provider::new("").steps([error.step()]), error.request()).await;
        assert_eq!(
            (response.status().as_u16(), &response.body()[..]),
            (error.status, error.body.as_bytes())
        );
        for (name, value) in &error.headers {
            assert_eq!(response.headers()[name], value);
        }
    }
}
