//! The stack gives one event at a time, and hyper makes a chunk of each and a write of every few.
//! Joining the events that are ready at once spares most of that, and delays none of them.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};

/// Larger writes save no more.
const ENOUGH: usize = 32 * 1024;

type NextFrame<E> = Option<Result<Frame<Bytes>, E>>;

pub(super) struct Coalesced<B: Body> {
    body: B,
    /// The trailers, error or end that followed the data which was last joined. It goes out next.
    after: Option<NextFrame<B::Error>>,
}

impl<B: Body> Coalesced<B> {
    pub(super) fn new(body: B) -> Self {
        Self { body, after: None }
    }
}

impl<B: Body<Data = Bytes, Error: Unpin> + Unpin> Coalesced<B> {
    /// The next data, if it is ready.
    fn ready_data(&mut self, cx: &mut Context<'_>) -> Option<Bytes> {
        match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) if frame.is_data() => frame.into_data().ok(),
            Poll::Ready(other) => {
                self.after = Some(other);
                None
            }
            Poll::Pending => None,
        }
    }
}

impl<B: Body<Data = Bytes, Error: Unpin> + Unpin> Body for Coalesced<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame<B::Error>> {
        if let Some(next) = self.after.take() {
            return Poll::Ready(next);
        }
        let Some(first) = self.ready_data(cx) else {
            return self.after.take().map_or(Poll::Pending, Poll::Ready);
        };
        let mut joined = BytesMut::new();
        while first.len().max(joined.len()) < ENOUGH {
            let Some(data) = self.ready_data(cx) else {
                break;
            };
            if joined.is_empty() {
                joined.extend_from_slice(&first);
            }
            joined.extend_from_slice(&data);
        }
        let data = if joined.is_empty() {
            first
        } else {
            joined.freeze()
        };
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        match &self.after {
            Some(next) => next.is_none(),
            None => self.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body_util::StreamBody;

    use super::*;

    /// What each poll gives, for a body whose polls give `steps`: `"…"` waits and `"!"` fails.
    fn polls(steps: Vec<String>) -> Vec<String> {
        let mut steps = steps.into_iter();
        let frames = stream::poll_fn(move |_| match steps.next() {
            Some(step) if step == "…" => Poll::Pending,
            Some(step) if step == "!" => Poll::Ready(Some(Err(()))),
            step => Poll::Ready(step.map(|data| Ok(Frame::data(data.into())))),
        });
        let mut body = Coalesced::new(StreamBody::new(frames));
        let mut cx = Context::from_waker(std::task::Waker::noop());
        let poll = || match Pin::new(&mut body).poll_frame(&mut cx) {
            Poll::Pending => Some("…".into()),
            Poll::Ready(next) => next.map(|frame| match frame {
                Ok(frame) => String::from_utf8(frame.into_data().unwrap().into()).unwrap(),
                Err(()) => "!".into(),
            }),
        };
        std::iter::from_fn(poll).collect()
    }

    #[test]
    fn what_is_ready_is_joined_and_nothing_waits_or_is_lost() {
        let steps = ["…", "a", "…", "b", "c", "d", "…", "e", "f", "!"];
        let polled = polls(steps.map(String::from).into());
        assert_eq!(polled, ["…", "a", "bcd", "ef", "!"]);
    }

    #[test]
    fn an_endless_burst_is_passed_on_in_bounded_pieces() {
        let polled = polls(vec!["x".repeat(1024); 80]);
        let lengths: Vec<_> = polled.iter().map(String::len).collect();
        assert_eq!(lengths, [ENOUGH, ENOUGH, ENOUGH / 2]);
    }
}
