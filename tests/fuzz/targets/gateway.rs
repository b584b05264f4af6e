//! What the gateway reads itself: a `--route`, and the target of a request.
#![no_main]

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use clap::Parser;
use fuzz::{block_on, fields, input, sow};
use http::{Request, Uri};
use percent_encoding::percent_decode_str;
use tower::ServiceExt;
use tower_mend::MendLayer;
use tower_mend_gateway::{Options, router};

const UPSTREAM: &str = "http://127.0.0.1:1/team/v1?key=own";
const SECRET: &str = "sk-0123456789ABCDEFG";

/// Where the last request would have gone.
type Target = Arc<Mutex<Option<Uri>>>;

/// Its calls have no time, so each reaches the queue and none is sent.
static GATEWAY: LazyLock<(Router, Target)> = LazyLock::new(|| {
    let target = Target::default();
    let seen = target.clone();
    let layer = MendLayer::new()
        .limits(|limits| limits.deadline(Duration::ZERO))
        .retry_after(|queue| {
            queue.key(move |request| *seen.lock().expect("no panic") = Some(request.uri().clone()))
        });
    (router(UPSTREAM, layer).expect("a gateway"), target)
});

/// Gives the URL to which a request for `target` is passed on, unless it is refused.
fn forwarded(target: &[u8]) -> Option<Uri> {
    let request = Request::get(target).body(Body::empty()).ok()?;
    block_on(GATEWAY.0.clone().oneshot(request)).expect("a response");
    GATEWAY.1.lock().expect("no panic").take()
}

fn stays_at_the_upstream(url: &Uri) {
    assert_eq!(url.authority().expect("a host"), "127.0.0.1:1");
    let path = percent_decode_str(url.path()).decode_utf8_lossy();
    assert!(path.starts_with("/team/v1/"), "{url}");
    assert!(!path.split(['/', '\\']).any(|it| it == ".."), "{url}");
    let pairs = url.query().expect("its own query").split('&');
    let keys = Vec::from_iter(pairs.filter(|pair| pair.starts_with("key=")));
    assert_eq!(keys, ["key=own"]);
}

fn read_route(text: &str) {
    let flag = format!("--route={text},headers.x-api-key={SECRET}");
    if let Err(error) = Options::try_parse_from(["gateway", "--upstream", UPSTREAM, &flag]) {
        let message = error.to_string();
        assert!(
            text.contains(SECRET) || !message.contains(SECRET),
            "{message}"
        );
    }
}

fn seeds() -> Vec<Vec<u8>> {
    assert!(forwarded(b"/models").is_some());
    let route = br#"url=https://a.test/v1,model=m,dialect=chat,patch={a=[1,2]},output-limit=9"#;
    vec![
        input(0, &[b"/v1/chat/completions?key=theirs&alt=sse"]),
        input(0, &[b"http://other.test/a/%2e%2e/b"]),
        input(1, &[route]),
        input(1, &[br#"key-env=A,key-env=B,allow-dropping=["a","b"]"#]),
    ]
}

libfuzzer_sys::fuzz_target!(init: sow("gateway", seeds()), |data: &[u8]| {
    match fields(data) {
        (choices, [target]) if choices & 1 == 0 => {
            forwarded(target).inspect(stays_at_the_upstream);
        }
        (_, [text]) => read_route(&String::from_utf8_lossy(text)),
    }
});
