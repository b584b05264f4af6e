//! The translated response.

use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Response};
use tokio::time::Instant;
use tower_mend_core::api::{Event, EventBody, Failure};
use tower_mend_core::service::Reply;
use tower_mend_core::stream::{Polled, Source};
use tower_mend_wire::endpoint;
use tower_mend_wire::event::{HeldEvents, Marks};
use tower_mend_wire::translate::{ReturnPath, StreamTranslator};

/// The least time between the keep-alives that stand for events with nothing to show.
const KEEP_ALIVE_GAP: Duration = Duration::from_secs(1);

/// `response` in the caller's dialect, with at most `limit` bytes of content.
pub(super) async fn translated_response(
    back: ReturnPath,
    response: Response<EventBody>,
    limit: usize,
) -> Reply {
    let (mut head, mut source) = response.into_parts();
    endpoint::strip_provider_headers(&mut head.headers);
    head.headers.remove(CONTENT_LENGTH);
    let media = match back.is_streaming() {
        true => "text/event-stream",
        false => "application/json",
    };
    head.headers
        .insert(CONTENT_TYPE, HeaderValue::from_static(media));
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let body = match back.is_streaming() {
        true => EventBody::from_source(Translating {
            source,
            translator: StreamTranslator::new(back, limit, now),
            last_keep_alive: None,
            is_quiet: false,
            end: None,
        }),
        false => {
            let mut events = HeldEvents::default();
            while let Some(event) = source.next_event().await {
                events.push(event?, limit)?;
            }
            let mut body = EventBody::default();
            body.put_back([back.whole(events.take().drain(), limit, now)?].into());
            body
        }
    };
    Ok(Response::from_parts(head, body))
}

struct Translating {
    source: EventBody,
    translator: StreamTranslator,
    last_keep_alive: Option<Instant>,
    /// Whether the target's last event has given the caller nothing yet.
    is_quiet: bool,
    /// How the source ended, once it has.
    end: Option<End>,
}

enum End {
    Clean,
    Broken(Failure),
}

impl Translating {
    /// The next event, if it needs no more of the source's.
    #[inline]
    fn ready_event(&mut self) -> Result<Option<Event>, Failure> {
        if let Some(event) = self.translator.next_event()? {
            self.is_quiet = false;
            return Ok(Some(event));
        }
        Ok(match &mut self.end {
            Some(End::Broken(failure)) => return Err(failure.clone()),
            None if std::mem::take(&mut self.is_quiet) => self.keep_alive(),
            _ => None,
        })
    }

    fn keep_alive(&mut self) -> Option<Event> {
        let now = Instant::now();
        let is_due = |last| now.saturating_duration_since(last) >= KEEP_ALIVE_GAP;
        // The first quiet event only starts the clock: most are a stream's opening.
        let last = *self.last_keep_alive.get_or_insert(now);
        is_due(last).then_some(())?;
        self.last_keep_alive = Some(now);
        self.translator.keep_alive()
    }
}

impl Source for Translating {
    fn held(&mut self) -> Marks {
        let unwritten = self.translator.unwritten_call();
        unwritten.map_or(Marks::empty(), |_| Marks::CLIENT_TOOL)
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Polled {
        loop {
            match self.ready_event().transpose() {
                None if self.end.is_none() => {}
                next => return Poll::Ready(next),
            }
            let outcome = match ready!(self.source.poll_event(cx)) {
                Some(Ok(event)) => self.translator.push(event).map_err(Failure::from),
                Some(Err(failure)) if !self.translator.has_stopped() => Err(failure),
                _ => {
                    self.end = Some(End::Clean);
                    self.translator.end().map_err(Failure::from)
                }
            };
            self.is_quiet = true;
            if let Err(mut failure) = outcome {
                self.source = EventBody::default();
                failure.details_mut().unwritten_call = self.translator.unwritten_call();
                self.end = Some(End::Broken(failure));
            }
        }
    }
}
