//! The other SSE decoders, each calling back with an event's name and data.

use std::convert::Infallible;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::{Stream, stream};

pub(crate) fn sse_core(chunks: impl Iterator<Item = Bytes>, mut each: impl FnMut(&str, &str)) {
    let mut decoder = sse_core::SseDecoder::new();
    for mut chunk in chunks {
        while let Some(event) = decoder.next(&mut chunk) {
            if let sse_core::SseEvent::Message(message) = event.expect("a valid stream") {
                each(&message.event, &message.data);
            }
        }
    }
}

pub(crate) fn sse_stream(chunks: impl Iterator<Item = Bytes>, mut each: impl FnMut(&str, &str)) {
    let chunks = stream::iter(chunks.map(Ok::<_, Infallible>));
    let mut events = pin!(sse_stream::SseByteStream::new(chunks));
    let mut cx = Context::from_waker(Waker::noop());
    while let Poll::Ready(Some(event)) = events.as_mut().poll_next(&mut cx) {
        let event = event.expect("a valid stream");
        if let Some(data) = &event.data {
            each(event.event.as_deref().unwrap_or("message"), data);
        }
    }
}
