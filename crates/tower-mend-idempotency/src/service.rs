use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use crate::claim::{Claim, ClaimOutcome, ClaimResult, SaveResult};
use crate::key::Operation;
use crate::layer::Settings;
use crate::record::State;
use crate::{Error, ErrorKind, IdempotencyLayer, Key, UnknownRun};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

type ToolService<Request, Response> = BoxCloneSyncService<Request, Response, BoxError>;

/// A tool service that runs at most once for each key. Made by [`IdempotencyLayer`].
///
/// It is always ready. The tool is readied only by a call that will run it, so a duplicate holds
/// none of its capacity.
pub struct Idempotency<Request, Response> {
    tool: ToolService<Request, Response>,
    layer: IdempotencyLayer<Request>,
}

impl<Request, Response> Idempotency<Request, Response> {
    pub(crate) fn new(
        tool: ToolService<Request, Response>,
        layer: IdempotencyLayer<Request>,
    ) -> Self {
        Self { tool, layer }
    }
}

impl<Request, Response> Service<Request> for Idempotency<Request, Response>
where
    Request: Send + 'static,
    Response: Serialize + DeserializeOwned + Send + 'static,
{
    type Response = Response;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (tool, policy) = (self.tool.clone(), self.layer.policy.clone());
        match (self.layer.key)(&request) {
            Ok(Key(Some(operation))) => Box::pin(guard(policy, operation, tool, request)),
            Ok(Key(None)) => {
                let response = tool.oneshot(request);
                Box::pin(async { response.await.map_err(Error::tool) })
            }
            Err(error) => Box::pin(std::future::ready(Err(invalid_key(error)))),
        }
    }
}

async fn guard<Request, Response: Serialize + DeserializeOwned>(
    policy: Settings,
    operation: Operation,
    tool: ToolService<Request, Response>,
    request: Request,
) -> Result<Response, Error> {
    let began = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        match Claim::attempt(&policy.ledger, &operation).await? {
            ClaimResult::Claimed(mut claim) => {
                // A clone, so that a call that loses its claim waits without a permit.
                let mut ready = tool.clone();
                if let Err(error) = claim.renew_during(ready.ready()).await {
                    claim.finish(ClaimOutcome::NothingHappened).await;
                    return Err(Error::tool(error));
                }
                if claim.start().await? {
                    let response = claim.renew_during(ready.call(request)).await;
                    return conclude(&policy, claim, response).await;
                }
            }
            ClaimResult::Taken(record) if record.fingerprint != operation.fingerprint => {
                let message = "this key was first used with other arguments; the tool was not run";
                return Err(Error::new(ErrorKind::Mismatch, message));
            }
            ClaimResult::Taken(record) => match record.state {
                State::Done { result } => return stored(result),
                State::Unknown => {
                    let run = UnknownRun::new(policy.ledger, operation.name, record.run);
                    return Err(Error::unknown(run));
                }
                State::Running { .. } => {}
            },
        }
        let left = policy.longest_wait.saturating_sub(began.elapsed());
        if left.is_zero() {
            let message = "the first call with this key is still running; ask again later";
            return Err(Error::new(ErrorKind::InProgress, message));
        }
        sleep(pause.min(left)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn conclude<Response: Serialize>(
    policy: &Settings,
    claim: Claim,
    response: Result<Response, BoxError>,
) -> Result<Response, Error> {
    let (outcome, answer) = match response {
        Ok(response) => (
            ClaimOutcome::Done(policy.ledger.storable_json(&response)),
            Ok(response),
        ),
        Err(error) if (policy.nothing_happened)(&*error) => {
            claim.finish(ClaimOutcome::NothingHappened).await;
            return Err(Error::tool(error));
        }
        Err(error) => (
            ClaimOutcome::Unknown,
            Err(Error::unknown(claim.as_unknown()).caused_by(error)),
        ),
    };
    match claim.finish(outcome).await {
        // With the store down the answer is still true, and an error would invite a repeat.
        SaveResult::Saved | SaveResult::StoreDown => answer,
        SaveResult::Superseded => {
            let message = "the tool ran, but its run had been settled in the meantime; check \
                           whether its effect happened twice";
            let superseded = Error::new(ErrorKind::Superseded, message);
            Err(match answer.err().and_then(Error::into_source) {
                Some(cause) => superseded.caused_by(cause),
                None => superseded,
            })
        }
    }
}

fn stored<Response: DeserializeOwned>(result: Option<String>) -> Result<Response, Error> {
    let unavailable = |why| {
        let message = format!("the tool has already run for this key, but its result {why}");
        Error::new(ErrorKind::ResultUnavailable, message)
    };
    let json = result.ok_or_else(|| unavailable("was too large to keep, or not JSON"))?;
    // Serde's message may quote the result, so it is dropped.
    serde_json::from_str(&json).map_err(|_| unavailable("does not fit the response type"))
}

fn invalid_key(error: BoxError) -> Error {
    match error.downcast::<Error>() {
        Ok(ours) => *ours,
        Err(theirs) => {
            let message = "no key could be derived from the request; the tool was not run";
            Error::new(ErrorKind::InvalidKey, message).caused_by(theirs)
        }
    }
}

impl<Request, Response> Clone for Idempotency<Request, Response> {
    fn clone(&self) -> Self {
        Self::new(self.tool.clone(), self.layer.clone())
    }
}

impl<Request, Response> fmt::Debug for Idempotency<Request, Response> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idempotency")
            .field("layer", &self.layer)
            .finish_non_exhaustive()
    }
}
