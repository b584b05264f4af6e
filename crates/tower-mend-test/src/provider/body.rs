//! The provider's response body.

use std::{
    collections::VecDeque,
    fmt, io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::{Sleep, sleep};

use super::plan::Action;

/// The body of a [`Provider`](super::Provider)'s response.
pub struct ProviderBody {
    actions: VecDeque<Action>,
    sleep: Option<Pin<Box<Sleep>>>,
    /// The provider counts the clones of this.
    open: Option<Arc<()>>,
}

impl ProviderBody {
    pub(super) fn new(actions: VecDeque<Action>, open: Arc<()>) -> Self {
        Self {
            actions,
            sleep: None,
            open: Some(open),
        }
    }
}

impl Body for ProviderBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        loop {
            if let Some(sleep) = &mut self.sleep {
                ready!(sleep.as_mut().poll(cx));
                self.sleep = None;
            }
            match self.actions.pop_front() {
                Some(Action::Send(bytes)) => return Poll::Ready(Some(Ok(Frame::data(bytes)))),
                Some(Action::Wait(wait)) => {
                    self.sleep = (!wait.is_zero()).then(|| Box::pin(sleep(wait)));
                }
                Some(Action::Ping { bytes, every, left }) => match left {
                    Some(left) if left < every => self.actions.push_front(Action::Wait(left)),
                    _ => {
                        let (ping, left) = (bytes.clone(), left.map(|left| left - every));
                        self.actions.push_front(Action::Ping { bytes, every, left });
                        self.actions.push_front(Action::Send(ping));
                        self.actions.push_front(Action::Wait(every));
                    }
                },
                Some(Action::Stall) => {
                    self.actions.push_front(Action::Stall);
                    return Poll::Pending;
                }
                Some(Action::Reset) => {
                    self.open = None;
                    return Poll::Ready(Some(Err(io::ErrorKind::ConnectionReset.into())));
                }
                None => {
                    self.open = None;
                    return Poll::Ready(None);
                }
            }
        }
    }
}

impl fmt::Debug for ProviderBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProviderBody")
            .field("open", &self.open.is_some())
            .finish_non_exhaustive()
    }
}
