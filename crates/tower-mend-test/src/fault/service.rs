use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::stream;
use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full};

use super::FaultLayer;
use super::injection::{Effect, Plan};
use super::point::{PointFinder, Position};
use crate::transport::{BoxError, Client, ResponseBody, buffer};

/// An HTTP client whose responses are broken on purpose. Made by [`FaultLayer`].
///
/// It is always ready; the client beneath is readied for each request that reaches it.
#[derive(Clone)]
pub struct Fault {
    layer: Arc<FaultLayer>,
    client: Client,
}

impl Fault {
    pub(super) fn new(layer: FaultLayer, client: Client) -> Self {
        Self {
            layer: Arc::new(layer),
            client,
        }
    }

    async fn answer(
        self,
        plan: Plan,
        request: Request<Bytes>,
    ) -> Result<Response<ResponseBody>, BoxError> {
        let (point, effect) = match plan {
            Plan::Pass => return (self.client)(request).await,
            Plan::Refuse => {
                self.layer.count_injection();
                return Err(injected(io::ErrorKind::ConnectionRefused));
            }
            Plan::Respond(response) => {
                self.layer.count_injection();
                return Ok(response.map(|body| ResponseBody::new(Full::new(body))));
            }
            Plan::Strike(point, effect) => (point, effect),
        };
        let mut response = (self.client)(request).await?;
        let Position::Body(mut finder) = point.0 else {
            let goes_on = strike(&self.layer, effect).await?;
            return goes_on
                .then_some(response)
                .ok_or_else(|| injected(io::ErrorKind::UnexpectedEof));
        };
        if matches!(effect, Effect::Cut) {
            // With a length, a short body would be an error and not a clean end.
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        let stage = match finder.find(&[]) {
            Some(_) => Stage::Due(Bytes::new()),
            None => Stage::Seeking(finder),
        };
        Ok(response.map(|body| {
            let faulty = FaultyBody {
                body,
                stage,
                effect,
                layer: self.layer,
            };
            ResponseBody::from_frames(stream::try_unfold(faulty, |mut faulty| async move {
                Ok(faulty.next().await?.map(|frame| (frame, faulty)))
            }))
        }))
    }
}

/// Returns whether the response goes on.
async fn strike(layer: &FaultLayer, effect: Effect) -> Result<bool, BoxError> {
    layer.count_injection();
    match effect {
        Effect::Cut => Ok(false),
        Effect::Fail(kind) => Err(injected(kind)),
        Effect::Stall => std::future::pending().await,
        Effect::Pause(lasting) => {
            tokio::time::sleep(lasting).await;
            Ok(true)
        }
    }
}

fn injected(kind: io::ErrorKind) -> BoxError {
    io::Error::new(kind, format!("{kind} (injected)")).into()
}

struct FaultyBody {
    body: ResponseBody,
    stage: Stage,
    effect: Effect,
    layer: Arc<FaultLayer>,
}

enum Stage {
    Seeking(PointFinder),
    /// All before the point has been given out. This is the rest of its chunk.
    Due(Bytes),
    Past,
}

impl FaultyBody {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        if let Stage::Due(rest) = &mut self.stage {
            let rest = std::mem::take(rest);
            self.stage = Stage::Past;
            if !strike(&self.layer, self.effect).await? {
                return Ok(None);
            }
            if !rest.is_empty() {
                return Ok(Some(Frame::data(rest)));
            }
        }
        let mut frame = self.body.frame().await.transpose()?;
        if let (Stage::Seeking(finder), Some(data)) =
            (&mut self.stage, frame.as_mut().and_then(Frame::data_mut))
        {
            if let Some(at) = finder.find(data) {
                self.stage = Stage::Due(data.split_off(at));
            }
        }
        Ok(frame)
    }
}

impl<B> tower_service::Service<Request<B>> for Fault
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (this, plan, request) = (self.clone(), self.layer.next_injection().0, buffer(request));
        Box::pin(async move { this.answer(plan, request.await?).await })
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fault")
            .field("layer", &self.layer)
            .finish_non_exhaustive()
    }
}
