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
use crate::failure::{Failure, FailureKind};
use crate::request::{BufferError, CallExtension, Outgoing, buffer};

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
pub fn enter<B>(stack: &Next, request: Request<B>) -> ResponseFuture
where
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    // In a box of its own, so that the call does not hold the space while it waits for its answer.
    let admitted = Box::pin(admit(stack.clone(), request));
    ResponseFuture(Box::pin(async move {
        let (stack, request, open) = admitted.await?;
        let call = request.call.clone();
        let mut reply = stack.send(request).await;
        if let (Ok(response), None) = (&mut reply, &open) {
            response.extensions_mut().insert(call.handle().clone());
            response.body_mut().dialect = call.dialect();
        }
        match open {
            Some(open) => open.close_with(reply),
            None => reply,
        }
    }))
}

/// Buffers `request`, and opens its call unless a layer above has.
async fn admit<B>(
    stack: Next,
    request: Request<B>,
) -> Result<(Next, Outgoing, Option<OpenCall>), Failure>
where
    B: Body<Error: Into<BoxError>>,
{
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
    if let Err(failure) = marks {
        return Err(open.fail(failure));
    }
    let body = match read(body, open.call()).await {
        Ok(body) => body,
        Err(failure) => return Err(open.fail(failure)),
    };
    let slot = head.extensions.remove::<RequestSlot>();
    let request = match decompressed(Outgoing::new(head, body, open.call().clone())) {
        Ok(request) => request,
        Err(failure) => return Err(open.fail(failure)),
    };
    slot.inspect(|slot| _ = slot.0.set(request.clone()));
    Ok((stack, request, Some(open)))
}

/// Admits a request to a layer that is above the call, and may answer without one. The request
/// gets the handle that its call will have, and a [`RequestSlot`] is filled at once.
pub fn admit_above(mut head: Parts, body: Bytes) -> Result<Outgoing, Failure> {
    if head.extensions.get::<CallExtension>().is_some() {
        let summary = "`ResumableLayer` is beneath another tower-mend layer; move it above them \
                       all, with only `RelayLayer` higher";
        return Err(Failure::new(FailureKind::InvalidRequest, summary));
    }
    let handle = head.extensions.get_or_insert_default::<Call>().clone();
    let slot = head.extensions.remove::<RequestSlot>();
    let unopened = CallState::new(handle, None, CallMarks::default());
    let request = decompressed(Outgoing::new(head, body, unopened))?;
    slot.inspect(|slot| _ = slot.0.set(request.clone()));
    Ok(request)
}

fn decompressed(mut request: Outgoing) -> Result<Outgoing, Failure> {
    let limit = request.call.limits().request_bytes;
    request.decompress(limit)?;
    Ok(request)
}

async fn read<B>(body: B, call: &CallState) -> Result<Bytes, Failure>
where
    B: Body<Error: Into<BoxError>>,
{
    let limit = call.limits().request_bytes;
    let refusal = || too_large("the request body", limit, "request_bytes").into();
    if body.size_hint().lower() > limit as u64 {
        return Err(refusal());
    }
    let buffered = call.before_deadline(buffer(body, limit)).await?;
    match buffered.shortfall {
        None => Ok(buffered.bytes),
        Some(BufferError::TooLarge) => Err(refusal()),
        Some(BufferError::Broken(error)) => {
            let summary = "the request body could not be read";
            Err(Failure::new(FailureKind::InvalidRequest, summary).with_source(error))
        }
    }
}
