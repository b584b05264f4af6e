//! A request whose body the caller has compressed.

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use tests::calls::{see, through};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_mend::{FailureKind, MendLayer};
use tower_mend_test::{Api, At, Provider, Step};

use crate::support::*;

/// [`plain`] as Node's `zlib` compresses it, in hexadecimal.
const BODIES: [(&str, &str); 4] = [
    (
        "gzip",
        "1f8b0800000000000003edcab10980401044d1566462b1804b4cedc0400c0e1d34b8f560778dc4debd36\
         840d5ef2f90fa4ee2c4810f43057664172bdd94368960f1ad2f2406b61bb6ea3b671ab97f3f21666663f\
         a96337c910420821847fc3bbbe1fb9fccc521d080000",
    ),
    (
        "deflate",
        "789cedcab10980401044d1566462b1804b4cedc0400c0e1d34b8f560778dc4debd36840d5ef2f90fa4ee\
         2c4810f43057664172bdd94368960f1ad2f2406b61bb6ea3b671ab97f3f21666663fa96337c910420821\
         847fc3bbbe1f008f1406",
    ),
    (
        "br",
        "1b1c08e09c07b673e48dfc53287c7a221ab516d9dbfa99202e48d9d6d5572c3a6e70c09c64255938ce93\
         f29ec3e77013f4af9608ae20441cde7aae4fdfca122cbea923d786def0591837",
    ),
    (
        "ZSTD",
        "28b52ffd601d076d020012c5101780a9e9926afb3b42e7100a9a68c94756ce22a88428ea2347e1186082\
         22704d64e9e03a4ff320c3e42ba6eb1a741b841a8b2888b549d3656da59738d9ae4d0fc8360201004df2\
         ff2e0a",
    ),
];

fn plain() -> String {
    let text = format!("Weather?{}", " Hm.".repeat(500));
    format!(r#"{{"model":"m","stream":true,"messages":[{{"role":"user","content":"{text}"}}]}}"#)
}

fn bytes(hex: &str) -> Bytes {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(byte).collect()
}

fn compressed(coding: &str, body: Bytes) -> Request<Full<Bytes>> {
    Request::post("http://provider.test/v1/chat/completions")
        .header("content-encoding", coding)
        .header("content-length", body.len())
        .body(Full::new(body))
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn it_goes_out_as_it_came_and_is_continued_in_plain_text() {
    const TEXT: &str = "It is sunny in the north, and it rains in the south.";
    for (coding, hex) in BODIES {
        let provider = strict(TEXT).steps([Step::ok().cut(At::Text(40))]);
        let inner = provider.clone();
        let decompressing = service_fn(move |sent: Request<Full<Bytes>>| {
            let provider = inner.clone();
            async move {
                let (mut head, body) = sent.into_parts();
                let mut body = body.collect().await?.to_bytes();
                let is_compressed = head.headers.contains_key("content-encoding");
                assert_eq!(is_compressed, provider.request_count() == 0);
                if is_compressed {
                    assert_eq!(body, bytes(hex));
                    body = plain().into();
                    head.headers.remove("content-length");
                }
                let request = Request::from_parts(head, Full::new(body));
                Ok::<_, BoxError>(provider.oneshot(request).await?)
            }
        });
        let stack = MendLayer::new().layer(decompressing);
        let seen = see(&stack, compressed(coding, bytes(hex))).await;
        assert_eq!(seen.message(Api::Chat).text, TEXT, "{coding}");
        assert!(provider.received()[1].is_continuation());
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_translated() {
    for (coding, hex) in BODIES {
        let (provider, mut request) = (strict("Sunny."), compressed(coding, bytes(hex)));
        request.extensions_mut().insert(route(Api::Anthropic));
        let seen = through(MendLayer::new(), &provider, request).await;
        assert_eq!(seen.message(Api::Chat).text, "Sunny.", "{coding}");
        assert!(
            !provider.received()[0]
                .headers()
                .contains_key("content-encoding")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_a_request_holds_for_what_it_unpacks_to() {
    for (coding, hex) in BODIES {
        let provider = Provider::new("");
        let layer = MendLayer::new().limits(|limits| limits.request_bytes(1000));
        let seen = through(layer, &provider, compressed(coding, bytes(hex))).await;
        assert_eq!(seen.failed().kind(), FailureKind::LimitExceeded);
        assert_eq!(provider.request_count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_unpacked_is_left_to_the_provider() {
    let unknown = [("snappy", BODIES[0].1)];
    for (coding, hex) in BODIES
        .map(|(coding, hex)| (coding, &hex[..40]))
        .into_iter()
        .chain(unknown)
    {
        let provider = Provider::new("");
        let seen = through(MendLayer::new(), &provider, compressed(coding, bytes(hex))).await;
        assert_eq!(seen.failed().status().unwrap(), 400);
        assert_eq!(provider.received()[0].body(), &bytes(hex));
    }
}
