//! Bodies in no known dialect: a response shows no key, and a form is known whatever its boundary.
#![no_main]

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use fuzz::{block_on, chunks, fields, input, sow};
use http::{HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tower::{Layer, service_fn};
use tower_mend_classify::{Classify, ClassifyLayer};
use tower_mend_resumable::ResumableLayer;

const URL: &str = "http://provider.test/v1/files";
/// Makes any key long enough to be a real one, and keeps it from overlapping itself.
const KEY_START: &[u8] = b"sk-0123456789ABCDEFG";
const BOUNDARIES: [&str; 2] = ["first-boundary", "a-second-boundary"];

fn answering(chunks: Vec<Bytes>) -> Classify {
    ClassifyLayer::new().layer(service_fn(move |_| {
        let frames = chunks.clone().into_iter().map(Frame::data);
        let body = StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>)));
        std::future::ready(Ok::<_, Infallible>(Response::new(body)))
    }))
}

fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window == part)
}

fn mask(key_end: &[u8], body: &[u8], seed: u8) {
    let key = [KEY_START, key_end.trim_ascii()].concat();
    let Ok(mut header) = HeaderValue::from_bytes(&key) else {
        return;
    };
    header.set_sensitive(true);
    let read = |chunks| {
        let request = Request::get(URL).header("x-api-key", &header);
        let request = request.body(String::new()).expect("a request");
        block_on(async {
            let response = answering(chunks).send(request).await.expect("a response");
            response.collect().await.expect("a body").to_bytes()
        })
    };
    let (whole, split) = (
        read(vec![Bytes::copy_from_slice(body)]),
        read(chunks(body, seed)),
    );
    assert_eq!((whole.len(), split.len()), (body.len(), body.len()));
    assert!(!contains(&whole, &key) && !contains(&split, &key));
    assert!(whole == body || contains(body, KEY_START));
    if !contains(&key[1..], &KEY_START[..1]) {
        assert_eq!(whole, split);
    }
}

fn attach(parameter: &[u8], part: &[u8]) {
    let client = ResumableLayer::new().layer(answering(Vec::new()));
    let send = async |boundary: &str, content_type: &[u8]| {
        let line = format!("\r\n--{boundary}");
        let body = [line.as_bytes(), b"\r\n", part, line.as_bytes(), b"--"].concat();
        let request = Request::post(URL).header("idempotency-key", "name");
        let request = request.header("content-type", content_type);
        Some(
            client
                .send(request.body(Full::<Bytes>::from(body)).ok()?)
                .await,
        )
    };
    block_on(async {
        for boundary in BOUNDARIES {
            let content_type = format!("multipart/form-data; boundary={boundary}");
            let reply = send(boundary, content_type.as_bytes()).await;
            let is_ambiguous = BOUNDARIES.iter().any(|it| contains(part, it.as_bytes()));
            assert!(reply.expect("a request").is_ok() || is_ambiguous);
        }
        send("", &[b"multipart/form-data;", parameter].concat()).await;
    });
}

fn seeds() -> Vec<Vec<u8>> {
    let quoted = [KEY_START, br"a\/b%2Bc\u003d and ", KEY_START, b"a/b+c="].concat();
    vec![
        input(0, &[b"a/b+c=", &quoted]),
        input(1, &[b" Boundary=\"x\"; a=b", b"name: value\r\n\r\n--x"]),
    ]
}

libfuzzer_sys::fuzz_target!(init: sow("passthrough", seeds()), |data: &[u8]| {
    let (choices, [header, body]) = fields(data);
    match choices & 1 {
        0 => mask(header, body, choices),
        _ => attach(header, body),
    }
});
