//! Request bodies that the caller has compressed.

use std::io::Read;
use std::sync::{Arc, OnceLock};

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;

use super::{RawRequest, ScannedBody};
use crate::errors::{WireError, too_large};

impl RawRequest {
    /// Makes a compressed body readable, if it holds at most `limit` bytes. It is still sent as it
    /// came, unless it is rewritten.
    #[inline]
    pub fn decompress(&mut self, limit: usize) -> Result<(), WireError> {
        let coding = self.head.headers.get(CONTENT_ENCODING);
        let Some(coding) = coding.filter(|_| self.body.compressed.is_none()) else {
            return Ok(());
        };
        let coding = coding.to_str().unwrap_or_default();
        if let Some(plain) = decode(coding, &self.body.bytes, limit)? {
            self.body = Arc::new(ScannedBody {
                compressed: Some(Box::new(self.body.bytes.clone())),
                bytes: plain.into(),
                fields: OnceLock::new(),
            });
        }
        Ok(())
    }
}

/// What `body` holds, unless its `coding` is unknown or it is damaged. The provider is then the one
/// to say so.
fn decode(coding: &str, body: &[u8], limit: usize) -> Result<Option<Vec<u8>>, WireError> {
    let decoder: Box<dyn Read> = match &*coding.trim().to_ascii_lowercase() {
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(body)),
        "deflate" => Box::new(ZlibDecoder::new(body)),
        "br" => Box::new(brotli_decompressor::Decompressor::new(body, 4096)),
        "zstd" => match ruzstd::decoding::StreamingDecoder::new(body) {
            Ok(decoder) => Box::new(decoder),
            Err(_) => return Ok(None),
        },
        _ => return Ok(None),
    };
    let mut plain = Vec::new();
    let read = decoder
        .take((limit as u64).saturating_add(1))
        .read_to_end(&mut plain);
    match plain.len() > limit {
        true => Err(too_large(
            "the decompressed request body",
            limit,
            "request_bytes",
        )),
        false => Ok(read.ok().map(|_| plain)),
    }
}
