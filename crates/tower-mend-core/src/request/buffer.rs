use std::pin::pin;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body::Body;
use http_body_util::BodyExt;

use crate::BoxError;
use crate::failure::Failure;

/// The start of a body, and why it is not the whole.
#[derive(Debug)]
pub struct Buffered {
    /// At most the limit's worth of bytes.
    pub bytes: Bytes,
    /// What ended the reading early.
    pub shortfall: Option<BufferError>,
}

impl Buffered {
    /// The whole body of a caller's request, or why it is refused.
    pub fn into_request_body(self, too_large: impl FnOnce() -> Failure) -> Result<Bytes, Failure> {
        match self.shortfall {
            None => Ok(self.bytes),
            Some(BufferError::TooLarge) => Err(too_large()),
            Some(BufferError::Broken(error)) => {
                let summary = "the request body could not be read";
                Err(Failure::invalid(summary).with_source(error))
            }
        }
    }
}

/// Why a body was not read whole.
#[derive(Debug)]
pub enum BufferError {
    /// It is longer than the limit.
    TooLarge,
    /// Reading it failed.
    Broken(BoxError),
}

/// Reads up to `limit` bytes of `body`. A body of one chunk is not copied.
pub async fn buffer<B>(body: B, limit: usize) -> Buffered
where
    B: Body<Error: Into<BoxError>>,
{
    let mut body = pin!(body);
    let (mut first, mut joined) = (Bytes::new(), BytesMut::new());
    let shortfall = loop {
        let mut data = match body.frame().await {
            Some(Ok(frame)) => match frame.into_data() {
                Ok(data) => data,
                Err(_trailers) => continue,
            },
            Some(Err(error)) => break Some(BufferError::Broken(error.into())),
            None => break None,
        };
        let taken = data.remaining().min(limit - first.len() - joined.len());
        if first.is_empty() && joined.is_empty() {
            first = data.copy_to_bytes(taken);
        } else if taken > 0 {
            joined.put(std::mem::take(&mut first));
            joined.put((&mut data).take(taken));
        }
        if data.has_remaining() {
            break Some(BufferError::TooLarge);
        }
    };
    let bytes = if joined.is_empty() {
        first
    } else {
        joined.freeze()
    };
    Buffered { bytes, shortfall }
}
