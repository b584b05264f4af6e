//! Which requests match, and what a miss says.

use std::io;

use tower::ServiceExt;
use tower_mend_test::cassette::{Cassette, Miss};

use crate::support::{Sent, Shelf, ask, kind, ok, post, watch};

async fn miss(player: &Cassette, request: Sent) -> Miss {
    let error = player.clone().oneshot(request).await.unwrap_err();
    assert_eq!(kind(&*error), io::ErrorKind::InvalidInput);
    // The source gives the same reason, unless that has a path, which a `Failure` would not show.
    let (whole, brief) = (error.to_string(), error.source().unwrap().to_string());
    assert!(!brief.contains(['/', '?', '=', '@']), "{brief}");
    match brief.strip_prefix("the cassette has no answer: ") {
        Some(why) => assert!(whole.ends_with(why), "{brief}"),
        None => assert!(whole.contains("the request is POST /"), "{whole}"),
    }
    *error.downcast().unwrap()
}

#[tokio::test(start_paused = true)]
async fn spelling_host_and_query_do_not_matter() {
    let recorded =
        r#"{"a":[1.0,0.30000000000000004,1e3],"b":"é","id":123456789012345678901234567890}"#;
    let shelf = Shelf::recorded([(post("http://a.test/v1?key=1", recorded), ok("hi"))]).await;
    let sent = "{ \"id\": 123456789012345678901234567890,\r\n \"b\": \"\\u00e9\", \"a\": [1, 3.0000000000000004e-1, 1000] }";
    let player = shelf.player().await;
    miss(&player, post("/v1", recorded.replace("890}", "891}"))).await;
    assert_eq!(
        watch(&player, post("http://b.test/v1?key=2", sent)).await,
        ok("hi")
    );
}

#[tokio::test(start_paused = true)]
async fn other_bodies_match_by_their_bytes() {
    let nested = |depth| ("[".repeat(depth) + &"]".repeat(depth)).into_bytes();
    let bodies = [
        vec![],
        b"null".into(),
        b"a=1".into(),
        b"\"a=1\"".into(),
        vec![255],
        vec![254],
        nested(127),
        nested(128),
        nested(200_000),
    ];
    let exchanges = || {
        bodies
            .iter()
            .zip(0..)
            .map(|(body, n)| (post("/", body), ok(&format!("{n}"))))
    };
    let player = Shelf::recorded(exchanges()).await.player().await;
    for (request, answer) in exchanges().collect::<Vec<_>>().into_iter().rev() {
        assert_eq!(watch(&player, request).await, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn a_miss_says_how_the_nearest_request_differs_without_quoting_the_prompt() {
    let chat = |prompt: &str, rest: &str| {
        ask(&format!(
            r#"{{"messages":[{{"content":"{prompt}"}}],{rest}}}"#
        ))
    };
    let recorded = [
        chat("Tell a joke", r#""n":1,"stream":true"#),
        chat("法国 Paris", r#""n":1,"stream":true"#),
    ];
    let player = Shelf::recorded(recorded.map(|request| (request, ok("hi"))))
        .await
        .player()
        .await;

    let miss = miss(&player, chat("法国 Lyon", r#""n":2,"top_k":5"#)).await;
    let expected = "has no answer to POST /v1/messages: the nearest is exchange 2, where \
        body.messages[0].content differs from character 4; body.n is 1, not 2; \
        body.stream is recorded but was not sent; body.top_k was sent but is not recorded";
    assert!(miss.to_string().ends_with(expected), "{miss}");
    assert!(!format!("{miss:?}").contains("Lyon"));
    assert_eq!(
        miss.excerpts(),
        r#"body.messages[0].content: recorded "法国 Paris", sent "法国 Lyon""#
    );
}

#[tokio::test(start_paused = true)]
async fn a_miss_names_another_path_a_spent_recording_or_an_empty_file() {
    let player = Shelf::recorded([(ask("[]"), ok("hi"))])
        .await
        .player()
        .await;
    let mut put = ask("[]");
    *put.method_mut() = http::Method::PUT;
    for request in [post("/v2", "[]"), put] {
        assert!(
            miss(&player, request)
                .await
                .to_string()
                .ends_with("the request is POST /v1/messages")
        );
    }
    assert!(
        miss(&player, ask("[1,2,3,4,5,6,7]"))
            .await
            .to_string()
            .ends_with("and 2 more")
    );
    watch(&player, ask("[]")).await;
    assert!(
        miss(&player, ask("[]"))
            .await
            .to_string()
            .ends_with("has been played")
    );

    let empty = Shelf::recorded([]).await.player().await;
    assert!(
        miss(&empty, ask("[]"))
            .await
            .to_string()
            .ends_with("it is empty")
    );
}

#[tokio::test(start_paused = true)]
async fn the_largest_and_smallest_numbers_are_saved_and_matched() {
    let numbers = format!("[{:e},{:e},5e-324,1e999]", f64::MAX, f64::MIN);
    let shelf = Shelf::recorded([(ask(&numbers), ok("hi"))]).await;
    let respaced = ask(&numbers.replace(',', " , "));
    assert_eq!(watch(&shelf.player().await, respaced).await, ok("hi"));
}
