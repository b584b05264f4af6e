//! Requests are kept whole until their calls end, so that they can be sent again. This bounds the
//! memory of all of them together, and the time to read each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, EXPECT};
use http::request::Parts;
use http::{HeaderValue, Request, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::timeout;
use tower_mend_wire::{RawRequest, ScannedBody};

use super::refusal::Refusal;

/// A refused caller that has sent nothing for this long is taken to be waiting for its response.
const PAUSE_IN_UPLOAD: Duration = Duration::from_secs(2);

/// A request's whole body.
pub(super) struct Buffered {
    /// As it came. Its memory is given back when the last clone is dropped.
    pub(super) sent: Bytes,
    /// Decompressed, if it came compressed.
    pub(super) plain: Bytes,
}

pub(super) struct Buffers {
    used: Arc<AtomicUsize>,
    read_timeout: Duration,
}

impl Buffers {
    pub(super) fn new(read_timeout: Duration) -> Self {
        let used = Arc::default();
        Self { used, read_timeout }
    }

    /// Reads a body of up to `limit` bytes, if all open requests then fit in `total`.
    pub(super) async fn read(
        &self,
        head: &mut Parts,
        body: &mut Body,
        limit: usize,
        total: usize,
    ) -> Result<Buffered, Refusal> {
        let read = self.read_whole(head, body, limit.min(total), total);
        timeout(self.read_timeout, read).await.unwrap_or_else(|_| {
            *body = Body::empty();
            let reason = format!(
                "the request did not arrive within {:?}; `--read-timeout` raises the limit",
                self.read_timeout
            );
            Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, reason))
        })
    }

    /// Reads the rest of a refused request. Many clients look for a response only once they have
    /// sent everything, and report a broken pipe if the connection closes before that.
    pub(super) async fn discard(&self, head: &Parts, mut body: Body) {
        // Reading would invite a body that the caller is holding back.
        if head.headers.contains_key(EXPECT) {
            return;
        }
        let discard =
            async { while let Ok(Some(Ok(_))) = timeout(PAUSE_IN_UPLOAD, body.frame()).await {} };
        _ = timeout(self.read_timeout, discard).await;
    }

    async fn read_whole(
        &self,
        head: &mut Parts,
        body: &mut Body,
        limit: usize,
        total: usize,
    ) -> Result<Buffered, Refusal> {
        let too_large = || {
            let setting = match limit == total {
                true => "`--buffer-mib`",
                false => "`limits.request_bytes` in the `--config` file",
            };
            let reason =
                format!("the request body is over {limit} bytes; {setting} raises the limit");
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
        };
        let broken = |_| {
            let reason = "the request body could not be read";
            Refusal::new(StatusCode::BAD_REQUEST, reason)
        };
        let full = || {
            let reason = "the gateway's memory for requests is full; `--buffer-mib` raises it";
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason)
        };
        let longest = match body.size_hint().exact() {
            Some(length) if length > limit as u64 => return Err(too_large()),
            Some(length) => length as usize,
            None => limit,
        };
        let mut buffer = Buffer {
            bytes: Vec::new(),
            charged: 0,
            used: self.used.clone(),
            total,
        };
        // Reading invites the body, so a refusal from here on must discard the rest of it.
        head.headers.remove(EXPECT);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(broken)?.into_data() else {
                continue;
            };
            if buffer.bytes.len() + data.len() > limit {
                return Err(too_large());
            }
            buffer.push(&data, longest).ok_or_else(full)?;
        }
        buffer.bytes.shrink_to_fit();
        let plain = head.headers.get(CONTENT_ENCODING).map(|coding| {
            decompressed(coding, Bytes::copy_from_slice(&buffer.bytes), limit).ok_or_else(too_large)
        });
        let plain = plain.transpose()?;
        // A compressed body is kept in both forms.
        let kept = buffer.bytes.len() + plain.as_ref().map_or(0, Bytes::len);
        buffer.charge_for(kept.min(total)).ok_or_else(full)?;
        let sent = Bytes::from_owner(buffer);
        let plain = plain.unwrap_or_else(|| sent.clone());
        Ok(Buffered { sent, plain })
    }
}

/// `body` as the layers will read it, unless that is over `limit` bytes.
fn decompressed(coding: &HeaderValue, body: Bytes, limit: usize) -> Option<Bytes> {
    let (mut head, ()) = Request::new(()).into_parts();
    head.headers.insert(CONTENT_ENCODING, coding.clone());
    let mut request = RawRequest::new(head, ScannedBody::new(body));
    request.decompress(limit).ok()?;
    Some(request.body().clone())
}

/// A body's bytes, which count in `used` until they are dropped.
struct Buffer {
    bytes: Vec<u8>,
    charged: usize,
    used: Arc<AtomicUsize>,
    total: usize,
}

impl Buffer {
    /// Memory is taken as bytes arrive, so that a length which is only claimed takes none.
    fn push(&mut self, data: &[u8], longest: usize) -> Option<()> {
        let needed = self.bytes.len() + data.len();
        if needed > self.bytes.capacity() {
            let doubled = self.bytes.capacity().saturating_mul(2);
            let capacity = doubled.min(longest).max(needed);
            self.charge_for(capacity)?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Some(())
    }

    /// A body is charged twice, since a fallback or a continuation sends a rewritten copy of it. In
    /// an outage every call makes one at once, and it is then too late to refuse them.
    ///
    /// A body of over half the total is charged once, or it could never be sent. Only one such can
    /// be open, so all bodies and copies together stay under twice the total.
    fn charge_for(&mut self, bytes: usize) -> Option<()> {
        let copies = if bytes <= self.total / 2 { 2 } else { 1 };
        let charge = bytes * copies;
        let recharge = |used: usize| {
            let with_this = (used - self.charged).checked_add(charge)?;
            (with_this <= self.total.max(used)).then_some(with_this)
        };
        self.used.fetch_update(Relaxed, Relaxed, recharge).ok()?;
        self.charged = charge;
        Some(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.used.fetch_sub(self.charged, Relaxed);
    }
}
