//! Sending a request through a stack, and keeping all that came of it.

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tower::{BoxError, Layer};
use tower_mend::{Call, Failure, Mend, MendLayer, Report};
use tower_mend_test::{Api, Provider};

use crate::strict::{self, Message};

/// What the caller of a stack saw.
#[derive(Debug)]
pub struct Seen {
    /// The response's headers; empty if there was no response.
    pub headers: HeaderMap,
    /// The body, as far as it came.
    pub body: Vec<u8>,
    /// The failure, before the head or after it.
    pub failure: Option<Failure>,
    /// The call's final report.
    pub report: Report,
}

impl Seen {
    /// The message of a call that must have succeeded, by the strict reader.
    #[track_caller]
    pub fn message(&self, api: Api) -> Message {
        let body = String::from_utf8_lossy(&self.body);
        assert!(
            self.failure.is_none(),
            "{api:?}: {:?}\n{body}",
            self.failure
        );
        match strict::read(api, &self.body) {
            Ok(message) => message,
            Err(fault) => panic!("{api:?}: {fault}\n{body}"),
        }
    }

    /// The failure of a call that must have failed.
    #[track_caller]
    pub fn failed(&self) -> &Failure {
        match &self.failure {
            Some(failure) => failure,
            None => panic!("succeeded:\n{}", String::from_utf8_lossy(&self.body)),
        }
    }
}

/// Sends `request` to `provider` through `layer`, seeded, and reads the response to its end.
pub async fn through<B>(layer: MendLayer, provider: &Provider, request: Request<B>) -> Seen
where
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    see(&layer.seed(1).layer(provider.clone()), request).await
}

/// Sends `request` through `client`, and reads the response to its end.
pub async fn see<B>(client: &Mend, mut request: Request<B>) -> Seen
where
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    let call = request
        .extensions_mut()
        .get_or_insert_default::<Call>()
        .clone();
    let (mut headers, mut body) = (HeaderMap::new(), Vec::new());
    let read = async {
        let (head, mut events) = client.send(request).await?.into_parts();
        headers = head.headers;
        while let Some(frame) = events.frame().await {
            body.extend(frame?.data_ref().into_iter().flat_map(|event| event.wire()));
        }
        Ok(())
    };
    let failure = read.await.err();
    Seen {
        headers,
        body,
        failure,
        report: call.report(),
    }
}

/// A streaming request with `fields` added to its body.
pub async fn request_with(api: Api, fields: Value) -> Request<Full<Bytes>> {
    let (mut head, body) = api.streaming_request("Hi").into_parts();
    let Ok(body) = body.collect().await;
    let mut json: Value = serde_json::from_slice(&body.to_bytes()).expect("the body is JSON");
    for (name, value) in fields.as_object().expect("the fields are an object") {
        json[name] = value.clone();
    }
    head.headers.remove(http::header::CONTENT_LENGTH);
    Request::from_parts(head, Full::from(json.to_string()))
}
