use std::pin::pin;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body::Body;
use http_body_util::BodyExt;

use crate::BoxError;
use crate::failure::Failure;

/// Reads the whole `body` of a caller's request, or fails with `too_large` once that is known to
/// have more than `limit` bytes. A body of one chunk is not copied.
pub async fn buffer(
    body: impl Body<Error: Into<BoxError>>,
    limit: usize,
    too_large: impl FnOnce() -> Failure,
) -> Result<Bytes, Failure> {
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let mut body = pin!(body);
    let (mut first, mut joined) = (Bytes::new(), BytesMut::new());
    while let Some(frame) = body.frame().await {
        let summary = "the request body could not be read";
        let frame = frame.map_err(|error| Failure::invalid(summary).with_source(error.into()))?;
        let Ok(mut data) = frame.into_data() else {
            continue;
        };
        if data.remaining() > limit - first.len() - joined.len() {
            return Err(too_large());
        } else if first.is_empty() && joined.is_empty() {
            first = data.copy_to_bytes(data.remaining());
        } else if data.has_remaining() {
            joined.put(std::mem::take(&mut first));
            joined.put(data);
        }
    }
    Ok(match joined.is_empty() {
        true => first,
        false => joined.freeze(),
    })
}
