//! The near side of a stack: one caller, who may be slow, may leave, and may come back.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderValue, Request, StatusCode};
use http_body_util::Full;
use rand::RngExt;
use tokio::sync::watch;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;
use tower_mend::{Call, Notice, Outcome, Route};

use crate::conversation::Tenant;
use crate::dice::{Dice, Rng};
use crate::question::Question;
use crate::seen::{End, Reading, Seen};
use crate::stack::{Client, Stack};
use crate::upstream::Upstream;

/// No call may last this long.
pub(crate) const FOR_EVER: Duration = Duration::from_secs(20_000);

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(crate) question: Question,
    /// The call's `Idempotency-Key`. Other tenants give their calls the same names.
    pub(crate) name: Option<u64>,
    drops: Vec<Absence>,
    /// The wait after each frame.
    pub(crate) dawdle: Duration,
    /// It leaves when the call has been pending this often, or for this long.
    polls: usize,
    patience: Duration,
    seed: u64,
}

/// A connection to a named call that is lost after so many frames, or so much time.
#[derive(Clone, Copy, Debug)]
struct Absence {
    frames: usize,
    after: Duration,
    lasting: Duration,
    /// Who sends the same request under the same name meanwhile.
    stranger: Tenant,
}

impl Caller {
    pub(crate) fn patient(question: Question) -> Self {
        Self {
            question,
            name: None,
            drops: Vec::new(),
            dawdle: Duration::ZERO,
            polls: usize::MAX,
            patience: FOR_EVER,
            seed: 0,
        }
    }

    pub(crate) fn draw(rng: &mut Rng, question: Question, name: Option<u64>) -> Self {
        let mut caller = Self::patient(question);
        (caller.seed, caller.name) = (rng.random::<u64>(), name);
        for _ in 0..name.map_or(0, |_| rng.random_range(0u32..4)) {
            caller.drops.push(Absence {
                frames: rng.random_range(1..12),
                after: rng.time(30),
                lasting: rng.time(60),
                stranger: rng.pick(&Tenant::ALL),
            });
        }
        if rng.one_in(6) {
            caller.dawdle = rng.time(40);
        }
        match rng.random_range(0u32..16) {
            0 => caller.polls = rng.random_range(1..24),
            1 => caller.patience = rng.time(30),
            _ => {}
        }
        caller
    }

    pub(crate) async fn call(&self, stack: &Stack, upstream: &Upstream) -> Seen {
        let notices = Arc::<Mutex<Vec<Notice>>>::default();
        let ((finish, mut finished), heard) = (watch::channel(None), notices.clone());
        let mut call = Call::new().seed(self.seed).observe(move |notice| {
            heard.lock().unwrap().push(notice.clone());
            if matches!(notice, Notice::Finished { .. }) {
                finish.send_replace(Some(Instant::now()));
            }
        });
        if stack.settings.limits_by_call {
            let limits = stack.settings.limits;
            call = call.limits(move |_| limits);
        }

        let (began, mut reading) = (Instant::now(), Reading::default());
        let follow = self.follow(&stack.client, upstream, &call, &mut reading);
        let end = self.until_leaving(follow).await;
        // A named call runs on without its reader.
        if self.name.is_some() {
            _ = timeout(FOR_EVER, finished.wait_for(Option::is_some)).await;
        }
        let took = finished.borrow().unwrap_or_else(Instant::now) - began;
        let notices = notices.lock().unwrap().clone();
        let pieces = reading.pieces.iter().map(|piece| &piece.bytes[..]);
        Seen {
            end,
            body: pieces.collect::<Vec<_>>().concat(),
            reading,
            relayed: matches!(stack.client, Client::Relayed(_)),
            began,
            took,
            notices,
            report: call.report(),
        }
    }

    async fn until_leaving(&self, read: impl Future<Output = Result<End, BoxError>>) -> End {
        let (mut read, mut polls) = (pin!(timeout(self.patience, read)), 0);
        poll_fn(|cx| {
            polls += 1;
            Poll::Ready(match read.as_mut().poll(cx) {
                Poll::Ready(Ok(end)) => end.unwrap_or_else(End::Failed),
                Poll::Ready(Err(_)) if self.patience == FOR_EVER => End::Hung,
                Poll::Pending if polls < self.polls => return Poll::Pending,
                _ => End::Left,
            })
        })
        .await
    }

    /// Reads the answer, over as many connections as that takes.
    async fn follow(
        &self,
        client: &Client,
        upstream: &Upstream,
        call: &Call,
        reading: &mut Reading,
    ) -> Result<End, BoxError> {
        let own = self.question.conversation.tenant;
        let mut request = self.request(own, upstream, None);
        request.extensions_mut().insert(call.clone());
        for absence in &self.drops {
            let read = self.read(client, request, absence.frames, reading);
            let end = timeout(absence.after, read).await;
            let end = end.unwrap_or(Ok(End::Left))?;
            let last = reading.pieces.last();
            let has_all = last.is_some_and(|it| !self.question.streams || it.is_error());
            if matches!(end, End::Read) || has_all || reading.status > Some(StatusCode::OK) {
                return Ok(end);
            }
            sleep(absence.lasting).await;
            let id = reading.last_event_id.clone();
            if absence.stranger != own && id.is_some() {
                let request = self.request(absence.stranger, upstream, id.clone());
                let status = client.send(request).await.map(|(status, _)| status);
                let is_let_in = status.is_ok_and(|status| status.is_success());
                reading.strangers.push(is_let_in);
            }
            // With no id to go on from, the name of a call that has failed would start another.
            if id.is_none() && matches!(call.report().outcome, Outcome::Failed(_)) {
                return Ok(End::Left);
            }
            reading.returns += 1;
            reading.resumptions += usize::from(id.is_some());
            request = self.request(own, upstream, id);
        }
        self.read(client, request, usize::MAX, reading).await
    }

    fn request(
        &self,
        tenant: Tenant,
        upstream: &Upstream,
        last_event_id: Option<Bytes>,
    ) -> Request<Full<Bytes>> {
        let mut question = self.question.clone();
        question.conversation.tenant = tenant;
        let mut request = question.request().map(Full::from);
        request.extensions_mut().insert(upstream.clone());
        if let Some(api) = question.conversation.routed_in {
            let dialect = format!("{api:?}").parse().expect("a dialect's name");
            let route = Route::new().dialect(dialect);
            request.extensions_mut().insert(route);
        }
        if let Some(name) = self.name {
            let id = HeaderValue::from_maybe_shared(last_event_id.unwrap_or("0".into()));
            request.headers_mut().insert("idempotency-key", name.into());
            request.headers_mut().insert("last-event-id", id.unwrap());
        }
        request
    }

    /// Reads one connection to its end, or leaves it after `frames`.
    async fn read(
        &self,
        client: &Client,
        request: Request<Full<Bytes>>,
        frames: usize,
        reading: &mut Reading,
    ) -> Result<End, BoxError> {
        let (status, mut body) = client.send(request).await?;
        // A 204 says that the answer which the caller has is whole.
        if status != StatusCode::NO_CONTENT {
            reading.status = Some(status);
        }
        for _ in 0..if self.question.streams {
            frames
        } else {
            usize::MAX
        } {
            let Some((bytes, deltas)) = body.next().await.transpose()? else {
                return Ok(End::Read);
            };
            reading.keep(bytes, deltas);
            if !self.dawdle.is_zero() {
                sleep(self.dawdle).await;
            } else if self.polls != usize::MAX {
                yield_now().await;
            }
        }
        Ok(End::Left)
    }
}
