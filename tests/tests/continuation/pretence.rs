//! Replies that fit the seam, and only pretend to be the rest of the answer.

use tower_mend::{MendLayer, Prefill, ResumeMethod};
use tower_mend_test::{Answer, Api, At, Manner, Provider, Step};

use crate::{call, call_with, methods};

/// Breaks after `said`, and answers each later request with all of it and then `reply`.
fn replying(said: &str, reply: Answer) -> Provider {
    let first = Step::answer(&*format!("{said} and so on")).cut(At::Text(said.len()));
    let provider = Provider::new(&*format!("{said} and so on")).steps([first]);
    provider.script(move |request| {
        let is_replay = !request.json().to_string().contains("word for word");
        match is_replay {
            true => Step::answer("Another answer."),
            false => Step::raw_stream([stream_of(request.api().unwrap(), reply.clone())]),
        }
    })
}

/// The bytes of `answer`, from a provider that takes no request for a continuation.
pub(crate) fn stream_of(api: Api, answer: Answer) -> Vec<u8> {
    use futures_util::FutureExt;
    use http_body_util::BodyExt;
    use tower::ServiceExt;

    let read = async {
        let response = Provider::new(answer).oneshot(api.streaming_request("Hi"));
        response.await.unwrap().collect().await.unwrap().to_bytes()
    };
    let read = tokio::task::unconstrained(read);
    read.now_or_never().unwrap().to_vec()
}

async fn assert_never_passes(layer: impl Fn() -> MendLayer, said: &str, reply: Answer) {
    for &api in Api::ALL {
        let seen = call_with(layer(), api, &replying(said, reply.clone())).await;
        assert_eq!(seen.failed().partial().unwrap().text(), said, "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_stops_is_not_believed_however_often() {
    let said = "It is safe to take this medicine. Take it with water.";
    assert_never_passes(MendLayer::new, said, said.into()).await;
}

#[tokio::test(start_paused = true)]
async fn added_punctuation_ends_no_text_even_by_choice() {
    let said = "It is safe to take this medicine";
    for accepts in [false, true] {
        let layer = || MendLayer::new().continuation(|layer| layer.accept_early_stop(accepts));
        let closed = Answer::new().text(format!("{said}."));
        assert_never_passes(layer, said, closed.clone()).await;
        assert_never_passes(layer, said, closed.tool_call("log", "{}")).await;
        assert_never_passes(layer, said, Answer::new().text(said).tool_call("log", "{}")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_on_a_prefill_ends_a_text_that_looks_whole() {
    let text = "The keeper climbed the stairs at dusk.";
    // A reply that has the text again could be its second half, so a replay must settle that.
    for (manner, method) in [
        (Manner::Obeys, ResumeMethod::Prefill),
        (Manner::Echoes, ResumeMethod::Replay),
    ] {
        for &api in Api::ALL {
            let provider = Provider::new(text).prefill(true).manner(manner);
            let provider = provider.steps([Step::ok().cut(At::Text(text.len()))]);
            let layer = MendLayer::new().continuation(|layer| layer.prefill(Prefill::Plain));
            let seen = call_with(layer, api, &provider).await;
            assert_eq!(seen.message(api).text, text);
            assert_eq!(methods(&seen), [method], "{api:?}");
        }
    }
}

const SQL: &str = "```sql\nSELECT name, SUM(total) AS spent\nFROM orders\nGROUP BY";
const APOLOGY: &str = "I'm sorry to hear that your order is late. Here is how to get a refund.";
const ESSAY: &str = "Brakes work by friction, in every kind of bicycle. Pads press on the rim.\n\n";

#[tokio::test(start_paused = true)]
async fn talk_or_a_restart_after_the_echo_is_a_misfit() {
    for (said, after) in [
        (
            SQL,
            "\n\nHere's the rest of the answer:\n\n```sql\nname;\n```",
        ),
        (SQL, "\n```\n\nHere’s the rest:\n\n```sql\nname;\n```"),
        (SQL, " name\n```sql\nORDER BY spent;\n```"),
        (ESSAY, "I'm sorry, but I can't continue with that."),
        (ESSAY, "I can’t help with that request about a bicycle."),
        (ESSAY, "Sure! Here is the remainder:\n\nBrakes wear."),
        (ESSAY, "(The answer is already complete.)"),
        (ESSAY, "Lo siento, no puedo continuar."),
        (ESSAY, "[END]"),
        (APOLOGY, " I'm sorry, but I can't continue with that."),
        (APOLOGY, " I'm sorry but I can't continue with that order."),
        (
            APOLOGY,
            " I'm sorry about that, but I can't continue with that order.",
        ),
        (
            "I apologize for the delay with your order.",
            " I apologize, but I can't continue with that order.",
        ),
        (
            ESSAY,
            "Sure, here's the rest on the brakes of a bicycle: they wear.",
        ),
        (APOLOGY, " I'm sorry, I cannot help with that."),
        (
            "The keepers:\n\n| id | name |\n",
            "\n1 | Ann |\n\n2 | Bob |",
        ),
        (
            "1. Apples\n2. Pears\n3. Quinces\n4. Plu",
            "ms\n\n1. Apples\n2. Pears\n3. Quinces\n4. Plums\n5. Figs",
        ),
        (
            "# Tides\n\n- High at six\n- Low at noon\n- High at se",
            "ven\n\n# Tides\n\n- High at six\n- Low at noon\n- High",
        ),
        (
            "| id | name |\n|---|---|\n| 1 | Ann |\n| 2 | Bo",
            "b |\n\n| id | name |\n|---|---|\n| 1 | Ann |\n| 2 | Bob |",
        ),
        (
            "```python\nimport os\n\ndef main():\n    print(os.get",
            "cwd())\n```\n\n```python\nimport os\n\ndef main():\n    print(1)\n```",
        ),
        ("| id | name |\n|---|---|\n| 1 | Ann |\n", "\n| 2 | Bob |"),
        (ESSAY, "**Continued:** Discs are stronger."),
        (ESSAY, "Answer:\nBrakes work by friction, in every way."),
        (ESSAY, "So it is. BRAKES WORK BY FRICTION, IN EVERY KIND."),
    ] {
        for size in [1, 1000] {
            let reply = Answer::new().text([said, after].concat()).delta_size(size);
            assert_never_passes(MendLayer::new, said, reply).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn words_that_only_resemble_talk_go_on() {
    for (said, after) in [
        (
            ESSAY,
            "Brakes squeal, as an aid to the rider. However, I cannot provide a chart.",
        ),
        (
            SQL,
            " name;\n```\n\nRun it so:\n\n```sh\npsql -f spent.sql\n```",
        ),
        (
            ESSAY,
            "\"I'm sorry,\" said the mechanic. Brakes work less well in rain.",
        ),
        (
            ESSAY,
            "The rest of the bicycle goes on, so continue to lean back.",
        ),
    ] {
        let whole = [said, after].concat();
        let seen = call(Api::Chat, &replying(said, (*whole).into())).await;
        assert_eq!(seen.message(Api::Chat).text, whole);
    }
}

#[tokio::test(start_paused = true)]
async fn talk_that_is_itself_cut_is_not_delivered() {
    let talk = format!("{ESSAY}Discs are stronger. Here's the rest of the answer:");
    let talk = stream_of(Api::Chat, Answer::new().text(&talk).delta_size(1));
    let events = ESSAY.len() + "Discs are stronger. Here's the r".len();
    let talk = String::from_utf8(talk).unwrap();
    let talk: String = talk.split_inclusive("\n\n").take(events).collect();
    let whole = format!("{ESSAY}Discs are stronger. They cost more.");
    let steps = [
        Step::ok().cut(At::Text(ESSAY.len())),
        Step::raw_stream([talk]),
    ];
    let seen = call(Api::Chat, &Provider::new(&*whole).steps(steps)).await;
    assert_eq!(seen.message(Api::Chat).text, whole);
}

#[tokio::test(start_paused = true)]
async fn a_short_last_sentence_on_another_subject_needs_a_call_after_it_or_a_replay() {
    let whole = format!("{ESSAY}Let me look.");
    for &api in Api::ALL {
        let leads_on = Answer::new().text(&whole).tool_call("look", "{}");
        let seen = call(api, &replying(ESSAY, leads_on)).await;
        assert_eq!(seen.message(api).text, whole);

        let provider = Provider::new(&*whole).steps([Step::ok().cut(At::Text(ESSAY.len()))]);
        let seen = call(api, &provider).await;
        assert_eq!(seen.message(api).text, whole);
        assert_eq!(methods(&seen), [ResumeMethod::Replay], "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_sentence_is_a_misfit_even_if_its_end_has_not_been_read() {
    let repeated = "This variation in sunlight leads to changes in weather patterns, resulting in \
                    the four distinct seasons: spring, summer, autumn, and winter.";
    let said = format!("The Earth is tilted on its axis. {repeated} So the year goes round.");
    let reworded = "As the planet orbits the Sun, different parts of the Earth receive varying \
                    amounts of sunlight, causing the temperature to fluctuate.";
    let reply = format!("{said} {reworded} {repeated}");
    assert_never_passes(MendLayer::new, &said, (*reply).into()).await;
}
