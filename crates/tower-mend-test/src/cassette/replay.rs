//! Playing one exchange back.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::Response;
use http_body::Frame;
use tokio::time::{Duration, Instant, sleep_until};

use super::ResponseBody;
use super::exchange::{End, Exchange, Header};
use crate::transport::BoxError;

pub(super) async fn replay(
    exchange: Arc<Exchange>,
    timed: bool,
) -> Result<Response<ResponseBody>, BoxError> {
    let mut player = Player {
        exchange: exchange.clone(),
        played: 0,
        due: timed.then(Instant::now),
    };
    let Some(answer) = &exchange.response else {
        let error = player.end().await.err();
        return Err(error.unwrap_or_else(|| io::Error::from(io::ErrorKind::UnexpectedEof).into()));
    };
    player.wait(answer.after_ms).await;

    let frames = stream::try_unfold(player, |mut player| async move {
        Ok(player.next().await?.map(|data| (Frame::data(data), player)))
    });
    let mut response = Response::new(ResponseBody::from_frames(frames));
    *response.status_mut() = answer.status.0;
    for Header(name, value) in &answer.headers {
        response.headers_mut().try_append(name, value.clone())?;
    }
    Ok(response)
}

struct Player {
    exchange: Arc<Exchange>,
    played: usize,
    /// When the last step was due, if timing is kept. Delays add up from here and not from the
    /// present, so that neither the timer's rounding nor a slow reader stretches the stream.
    due: Option<Instant>,
}

impl Player {
    async fn next(&mut self) -> Result<Option<Bytes>, BoxError> {
        let answer = self.exchange.response.as_ref();
        let chunk = answer.and_then(|answer| answer.chunks.get(self.played));
        let Some(chunk) = chunk.cloned() else {
            return self.end().await.map(|()| None);
        };
        self.played += 1;
        self.wait(chunk.after_ms).await;
        Ok(Some(chunk.data))
    }

    async fn end(&mut self) -> Result<(), BoxError> {
        match self.exchange.end.clone() {
            End::Complete { after_ms } => {
                self.wait(after_ms).await;
                Ok(())
            }
            End::Error {
                after_ms,
                kind,
                message,
            } => {
                self.wait(after_ms).await;
                Err(io::Error::new(kind.0, message).into())
            }
            End::Stall => std::future::pending().await,
        }
    }

    async fn wait(&mut self, millis: u32) {
        if let Some(due) = self.due.as_mut().filter(|_| millis > 0) {
            *due += Duration::from_millis(millis.into());
            sleep_until(*due).await;
        }
    }
}
