//! Callers cannot take the gateway's memory, or hold it by sending slowly.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::{TEXT, in_front_of, in_time, text_of, until};

pub(crate) async fn read_to_close(mut socket: TcpStream) -> String {
    let mut response = String::new();
    in_time(socket.read_to_string(&mut response)).await.unwrap();
    response
}

pub(crate) fn head(length: usize) -> String {
    format!("POST /v1/messages HTTP/1.1\r\nhost: g\r\ncontent-length: {length}\r\n\r\n")
}

#[tokio::test]
async fn open_requests_share_one_limit_and_give_it_back_when_they_end() {
    let provider = Provider::new(TEXT).steps([Step::ok().stall(At::Text(60))]);
    let (caller, _server) = in_front_of(&provider, "--buffer-mib 1").await;
    let request = |kib: usize| Api::Chat.streaming_request(&"x".repeat(kib * 1024));
    let open = caller.send(request(1000)).await.unwrap();

    let refused = caller.fetch(request(30)).await;
    assert_eq!(refused.status(), 503);
    assert_eq!(refused.headers()["retry-after"], "1");
    assert!(!refused.headers().contains_key("x-should-retry"));
    assert!(text_of(&refused).contains("--buffer-mib"));
    assert_eq!(caller.fetch(request(1)).await.status(), 200);

    drop(open);
    until(|| provider.open_responses() == 0).await;
    for _ in 0..3 {
        assert_eq!(caller.fetch(request(400)).await.status(), 200);
    }
}

#[tokio::test]
async fn a_length_that_is_only_claimed_takes_no_memory() {
    let (caller, _server) = in_front_of(&Provider::new(TEXT), "--buffer-mib 1").await;
    let _claim = caller.write(&format!("{}{{", head(1024 * 1024))).await;

    for _ in 0..3 {
        assert_eq!(caller.message(Api::Chat).await.text, TEXT);
    }
}

#[tokio::test]
async fn a_request_that_can_never_fit_is_refused_unread() {
    for (flags, length, setting) in [
        ("--buffer-mib 1", 2 << 20, "--buffer-mib"),
        ("", 200 << 20, "request_bytes"),
    ] {
        let (caller, _server) = in_front_of(&Provider::new(TEXT), flags).await;

        let response = read_to_close(caller.write(&head(length)).await).await;
        assert!(
            response.starts_with("HTTP/1.1 413") && response.contains(setting),
            "{response}"
        );
    }
}

#[tokio::test]
async fn a_slow_request_is_given_up_but_a_slow_answer_is_not() {
    let pause = Step::ok().pause(At::Text(60), std::time::Duration::from_secs(3));
    let provider = Provider::new(TEXT).steps([pause]);
    let (caller, _server) = in_front_of(&provider, "--read-timeout 1s").await;

    let stuck = async |sent: &str| read_to_close(caller.write(sent).await).await;
    let in_body = format!("{}{{", head(100));
    let (message, silent, _, _, in_body) = tokio::join!(
        caller.message(Api::Chat),
        stuck(""),
        stuck("PRI * HTTP/2"),
        stuck("POST /v1/messages HTTP/1.1\r\nhost"),
        stuck(&in_body),
    );

    assert_eq!((&*message.text, &*silent), (TEXT, ""));
    assert!(in_body.starts_with("HTTP/1.1 408"), "{in_body}");
    assert_eq!(provider.request_count(), 1);
}
