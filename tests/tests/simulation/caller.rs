//! The near side of a stack: one caller, who may be slow and may leave.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use rand::{RngExt, SeedableRng};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, ServiceExt};
use tower_mend::{Call, Delta, Failure, Notice, Report, Route};
use tower_mend_test::Api;

use crate::dice::{Dice, Rng};
use crate::settings::Settings;
use crate::stack::Client;
use crate::upstream::Upstream;

pub(crate) const KEY: &str = "sk-simulated-key";
pub(crate) const PROMPT: &str = "A private question";
/// No call may last this long.
pub(crate) const FOR_EVER: Duration = Duration::from_secs(20_000);

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(crate) api: Api,
    pub(crate) streams: bool,
    /// Whether the provider is asked to keep generating after a cut.
    background: bool,
    /// Whether it turns on a search whose citations come last, in a dialect that has one.
    pub(crate) searches: bool,
    /// The dialect of a first route that it chooses, if that is not its own.
    routed_in: Option<Api>,
    /// Its `tower-mend-tenant` and `tower-mend-priority`.
    marks: Option<[&'static str; 2]>,
    /// The wait after each frame.
    pub(crate) dawdle: Duration,
    /// It leaves when the call has been pending this often, or for this long.
    polls: usize,
    patience: Duration,
    seed: u64,
}

#[derive(Debug)]
pub(crate) enum End {
    /// The body came to a clean end.
    Read,
    Failed(BoxError),
    Left,
    Hung,
}

pub(crate) struct Piece {
    pub(crate) time: Instant,
    pub(crate) bytes: Bytes,
    /// The text that the event says it adds. A relay's frames do not say.
    pub(crate) text: String,
}

/// All that a caller saw.
pub(crate) struct Seen {
    pub(crate) end: End,
    pub(crate) status: Option<StatusCode>,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) body: Vec<u8>,
    pub(crate) relayed: bool,
    pub(crate) took: Duration,
    pub(crate) notices: Vec<Notice>,
    pub(crate) report: Report,
}

impl Seen {
    pub(crate) fn failure(&self) -> Option<&Failure> {
        match &self.end {
            End::Failed(error) => error.downcast_ref(),
            _ => None,
        }
    }
}

impl Caller {
    pub(crate) fn patient(api: Api, streams: bool) -> Self {
        let (polls, patience) = (usize::MAX, FOR_EVER);
        Self {
            api,
            streams,
            background: false,
            searches: false,
            routed_in: None,
            marks: None,
            dawdle: Duration::ZERO,
            polls,
            patience,
            seed: 0,
        }
    }

    pub(crate) fn draw(rng: &mut Rng, api: Api) -> Self {
        let mut caller = Self::patient(api, !rng.one_in(5));
        caller.background = api == Api::Responses && caller.streams && rng.one_in(6);
        caller.seed = rng.random::<u64>();
        let mut own = Rng::seed_from_u64(caller.seed);
        caller.routed_in = own
            .one_in(4)
            .then(|| own.pick(Api::ALL))
            .filter(|it| *it != api);
        let tenant = own.pick(&["one", "two", "three"]);
        caller.marks = (!own.one_in(3)).then(|| [tenant, own.pick(&["high", "normal", "low"])]);
        if rng.one_in(6) {
            caller.dawdle = rng.time(40);
        }
        match rng.random_range(0u32..12) {
            0 => caller.polls = rng.random_range(1..24),
            1 => caller.patience = rng.time(30),
            _ => {}
        }
        caller
    }

    pub(crate) fn request(&self) -> Request<String> {
        let mut request = match self.streams {
            true => self.api.streaming_request(PROMPT),
            false => self.api.request(PROMPT),
        };
        if self.background {
            request
                .body_mut()
                .insert_str(1, r#" "background" : true, "#);
        }
        let search = match self.api {
            Api::Chat if self.searches => r#""web_search_options":{},"#,
            Api::Gemini if self.searches => r#""tools":[{"googleSearch":{}}],"#,
            _ => "",
        };
        request.body_mut().insert_str(1, search);
        let names = ["tower-mend-tenant", "tower-mend-priority"];
        for (name, mark) in names.into_iter().zip(self.marks.into_iter().flatten()) {
            let mark = HeaderValue::from_static(mark);
            request.headers_mut().insert(name, mark);
        }
        let length = request.body().len().into();
        request.headers_mut().insert("content-length", length);
        request
            .headers_mut()
            .insert("x-api-key", HeaderValue::from_static(KEY));
        request
    }

    pub(crate) async fn call(
        &self,
        client: &Client,
        settings: &Settings,
        upstream: &Upstream,
    ) -> Seen {
        let notices = Arc::<Mutex<Vec<Notice>>>::default();
        let heard = notices.clone();
        let mut call = Call::new().seed(self.seed);
        call = call.observe(move |notice| heard.lock().unwrap().push(notice.clone()));
        if settings.limits_by_call {
            let limits = settings.limits;
            call = call.limits(move |_| limits);
        }
        let mut request = self.request().map(Full::from);
        request.extensions_mut().insert(call.clone());
        request.extensions_mut().insert(upstream.clone());
        if let Some(api) = self.routed_in.filter(|_| !self.background) {
            let dialect = format!("{api:?}").parse().expect("a dialect's name");
            request
                .extensions_mut()
                .insert(Route::new().dialect(dialect));
        }

        let (started, mut status, mut pieces) = (Instant::now(), None, Vec::new());
        let end = self
            .until_leaving(self.read(client, request, &mut status, &mut pieces))
            .await;
        let notices = notices.lock().unwrap().clone();
        Seen {
            end,
            status,
            body: pieces
                .iter()
                .map(|piece| &piece.bytes[..])
                .collect::<Vec<_>>()
                .concat(),
            pieces,
            relayed: matches!(client, Client::Relayed(_)),
            took: started.elapsed(),
            notices,
            report: call.report(),
        }
    }

    async fn until_leaving(&self, read: impl Future<Output = Result<(), BoxError>>) -> End {
        let (mut read, mut polls) = (pin!(timeout(self.patience, read)), 0);
        poll_fn(|cx| {
            polls += 1;
            Poll::Ready(match read.as_mut().poll(cx) {
                Poll::Ready(Ok(Ok(()))) => End::Read,
                Poll::Ready(Ok(Err(error))) => End::Failed(error),
                Poll::Ready(Err(_)) if self.patience == FOR_EVER => End::Hung,
                Poll::Pending if polls < self.polls => return Poll::Pending,
                _ => End::Left,
            })
        })
        .await
    }

    async fn read(
        &self,
        client: &Client,
        request: Request<Full<Bytes>>,
        status: &mut Option<StatusCode>,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), BoxError> {
        let mut keep = |bytes, text| {
            pieces.push(Piece {
                time: Instant::now(),
                bytes,
                text,
            })
        };
        match client {
            Client::Direct(stack) => {
                let mut response = stack.clone().oneshot(request).boxed().await?;
                *status = Some(response.status());
                while let Some(frame) = response.frame().await {
                    let event = frame?.into_data().expect("there are no trailers");
                    let texts = event.deltas().filter_map(|delta| match delta {
                        Delta::Text(text) => Some(text),
                        _ => None,
                    });
                    keep(event.wire().clone(), texts.collect());
                    self.rest().await;
                }
            }
            Client::Relayed(relay) => {
                let Ok(mut response) = relay.send(request).await;
                *status = Some(response.status());
                while let Some(frame) = response.frame().await {
                    let bytes = frame.expect("a relayed body in a known dialect never fails");
                    keep(
                        bytes.into_data().expect("there are no trailers"),
                        String::new(),
                    );
                    self.rest().await;
                }
            }
        }
        Ok(())
    }

    async fn rest(&self) {
        if !self.dawdle.is_zero() {
            sleep(self.dawdle).await;
        } else if self.polls != usize::MAX {
            yield_now().await;
        }
    }
}
