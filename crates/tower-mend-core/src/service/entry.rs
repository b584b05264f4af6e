//! The way in from Tower: open the call, buffer the body, and close the call at its end.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::Request;
use http::request::Parts;
use http_body::Body;
use tower_mend_wire::errors::too_large;

use super::order::misplaced_settings;
use super::{Next, Reply};
use crate::BoxError;
use crate::call::{Call, CallMarks, CallState, OpenCall};
use crate::failure::Failure;
use crate::request::{CallExtension, Outgoing, buffer};

/// Any HTTP body that can move between threads. It exists to give a clear compile error.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an HTTP body",
    note = "use a `String`, or `http_body_util::Full<Bytes>` for bytes"
)]
pub trait RequestBody: Body<Error: Into<BoxError>> + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<B: Body<Error: Into<BoxError>> + Send + 'static> RequestBody for B {}

crate::opaque_future! {
    /// The future of a tower-mend service. Dropping it ends the call.
    ResponseFuture -> Reply
}

/// An extension by which a layer above the call sees its request once that is buffered.
#[derive(Clone, Debug, Default)]
pub struct RequestSlot(pub Arc<OnceLock<Outgoing>>);

/// Starts `request` on its way through `stack`.
pub fn enter<B: RequestBody>(stack: &Next, request: Request<B>) -> ResponseFuture {
    // In a box of its own, so that the call does not hold the space while it waits for its answer.
    let admitted = Box::pin(admit(stack.clone(), request));
    ResponseFuture(Box::pin(async move {
        let (stack, request, open) = admitted.await?;
        let call = request.call.clone();
        let mut reply = stack.send(request).await;
        if let Ok(response) = &mut reply {
            response.extensions_mut().insert(call.handle().clone());
            response.body_mut().dialect = call.dialect();
        }
        if let Some(open) = open {
            open.close_with(reply.as_mut());
        }
        reply
    }))
}

/// Buffers `request`, and opens its call unless a layer above has.
async fn admit(
    stack: Next,
    request: Request<impl RequestBody>,
) -> Result<(Next, Outgoing, Option<OpenCall>), Failure> {
    let (mut head, body) = request.into_parts();
    // Beneath another of our layers it was there for a foreign one, and is not the client's business.
    let handle = head.extensions.remove::<Call>();
    if let Some(carried) = head.extensions.remove::<CallExtension>() {
        if stack.0.call_settings().is_some() {
            return Err(misplaced_settings());
        }
        let body = read(body, &carried.call).await?;
        let request = decompressed(Outgoing::carried_on(head, body, carried))?;
        return Ok((stack, request, None));
    }
    let (marks, settings) = (CallMarks::of(&head), stack.0.call_settings());
    let open = OpenCall::new(handle, settings, marks.clone().unwrap_or_default());
    let body = match marks {
        Ok(_) => read(body, open.call()).await,
        Err(failure) => Err(failure),
    };
    match body.and_then(|body| outgoing(head, body, open.call().clone())) {
        Ok(request) => Ok((stack, request, Some(open))),
        Err(mut failure) => {
            open.close_with(Err(&mut failure));
            Err(failure)
        }
    }
}

/// Admits a request to a layer that is above the call, and may answer without one. The request
/// gets the handle that its call will have, and a [`RequestSlot`] is filled at once.
pub fn admit_above(mut head: Parts, body: Bytes) -> Result<Outgoing, Failure> {
    if head.extensions.get::<CallExtension>().is_some() {
        let summary = "`ResumableLayer` is beneath another tower-mend layer; move it above them \
                       all, with only `RelayLayer` higher";
        return Err(Failure::invalid(summary));
    }
    let handle = head.extensions.get_or_insert_default::<Call>().clone();
    let unopened = CallState::new(handle, None, CallMarks::default());
    outgoing(head, body, unopened)
}

/// The caller's request as the layers see it, which also fills its [`RequestSlot`].
fn outgoing(mut head: Parts, body: Bytes, call: CallState) -> Result<Outgoing, Failure> {
    let slot = head.extensions.remove::<RequestSlot>();
    let request = decompressed(Outgoing::new(head, body, call))?;
    slot.inspect(|slot| _ = slot.0.set(request.clone()));
    Ok(request)
}

fn decompressed(mut request: Outgoing) -> Result<Outgoing, Failure> {
    let limit = request.call.limits().request_bytes;
    request.decompress(limit)?;
    Ok(request)
}

async fn read(body: impl RequestBody, call: &CallState) -> Result<Bytes, Failure> {
    let limit = call.limits().request_bytes;
    let refusal = || too_large("the request body", limit, "request_bytes").into();
    call.before_deadline(buffer(body, limit, refusal)).await?
}
