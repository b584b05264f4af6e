//! A stack as the HTTP client of rig.

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use rig_http::http_client::{
    Error, HttpClientExt, LazyBody, MultipartForm, Result, StreamingResponse,
};

use crate::{EventBody, Failure, Mend};

/// Lets rig-core 0.44 send through the stack: `config.connect(MendLayer::new().client())`.
///
/// An error status reaches rig as the provider's own response. Any other [`Failure`] is inside
/// rig's `Error::Instance`.
impl HttpClientExt for Mend {
    fn send<T, U>(
        &self,
        request: Request<T>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        T: Into<Bytes> + Send,
        U: From<Bytes> + Send + 'static,
    {
        let sent = Mend::send(self, request.map(full));
        async move { Ok(sent.await.map_err(error)?.map(collected)) }
    }

    fn send_multipart<U>(
        &self,
        request: Request<MultipartForm>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        U: From<Bytes> + Send + 'static,
    {
        let stack = self.clone();
        async move { HttpClientExt::send(&stack, encoded(request)?).await }
    }

    async fn send_streaming<T>(&self, request: Request<T>) -> Result<StreamingResponse>
    where
        T: Into<Bytes> + Send,
    {
        let response = Mend::send(self, request.map(full)).await.map_err(error)?;
        Ok(response.map(|body| {
            let events = body.into_data_stream();
            Box::pin(events.map_ok(Bytes::from).map_err(Error::instance)) as _
        }))
    }
}

fn full(body: impl Into<Bytes>) -> Full<Bytes> {
    Full::new(body.into())
}

fn collected<U: From<Bytes> + 'static>(body: EventBody) -> LazyBody<U> {
    Box::pin(async move {
        let whole = body.collect().await.map_err(Error::instance)?;
        Ok(whole.to_bytes().into())
    })
}

fn encoded(request: Request<MultipartForm>) -> Result<Request<Bytes>> {
    let (mut head, form) = request.into_parts();
    // rig writes names as they are, where these characters could forge a part.
    let mut names = form
        .parts()
        .iter()
        .flat_map(|part| [Some(part.name()), part.get_filename()]);
    if names.any(|name| name.is_some_and(|name| name.contains(['"', '\r', '\n']))) {
        let summary = "the name of a form's part or file has a quote or a line break";
        return Err(Error::instance(Failure::invalid(summary)));
    }
    let (boundary, body) = form.encode();
    let media = HeaderValue::try_from(format!("multipart/form-data; boundary={boundary}"))?;
    head.headers.insert(CONTENT_TYPE, media);
    Ok(Request::from_parts(head, body))
}

fn error(failure: Failure) -> Error {
    match failure.status().filter(|_| !failure.details().in_stream) {
        Some(status) => {
            let body = String::from_utf8_lossy(failure.body()).into_owned();
            Error::non_success_with_details(status, failure.headers().clone(), body)
        }
        None => Error::instance(failure),
    }
}
