//! Builds the response that a step describes.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, header};
use serde_json::{Value, json};

use super::{
    Answer, Api, Manner, ProviderBody, Received, Step,
    answer::Block,
    api::Endpoint,
    format::{Event, Format, Rejection, Writer},
    ids::Ids,
    plan::{ends_early, plan},
    resume::Resumption,
    step::StepKind,
    stored::{Stored, StoredResponse},
};
use crate::lock;

/// One request, and everything that decides its response.
pub(super) struct Exchange<'a> {
    pub(super) request: &'a Received,
    pub(super) step: &'a Step,
    pub(super) answer: &'a Answer,
    pub(super) manner: Manner,
    pub(super) stored: &'a Mutex<Stored>,
}

enum Content {
    Whole(u16, Bytes),
    Stream(Vec<Event>),
}

impl Exchange<'_> {
    pub(super) fn respond(&self, open: Arc<()>) -> io::Result<Response<ProviderBody>> {
        let (step, format) = (self.step, self.format());
        let mut head = Response::builder();
        let events = match self.content()? {
            Content::Whole(status, body) => {
                head = head
                    .status(status)
                    .header(header::CONTENT_TYPE, "application/json");
                if step.faults.is_empty() {
                    head = head.header(header::CONTENT_LENGTH, body.len());
                }
                vec![Event::raw(Duration::ZERO, body)]
            }
            Content::Stream(events) => {
                head = head
                    .header(header::CONTENT_TYPE, "text/event-stream; charset=utf-8")
                    .header(header::CACHE_CONTROL, "no-cache");
                events
            }
        };
        if let Some(name) = format.request_id_header() {
            let mut ids = Ids::new(("request", self.request.number, self.request.model()));
            head = head.header(name, ids.id("req_"));
        }
        let hint_is_in_body = self.request.api() == Some(Api::Gemini)
            && matches!(step.outcome, StepKind::Error(..) | StepKind::Overloaded);
        if let Some(delay) = step.retry_after.filter(|_| !hint_is_in_body) {
            head = head.header(header::RETRY_AFTER, delay.as_secs_f64().to_string());
        }
        let body = ProviderBody::new(plan(events, step, format), open);
        let mut response = head.body(body).map_err(invalid_step)?;
        for (name, value) in &step.headers {
            let name = HeaderName::try_from(name).map_err(invalid_step)?;
            let value = HeaderValue::try_from(value).map_err(invalid_step)?;
            response.headers_mut().insert(name, value);
        }
        Ok(response)
    }

    /// An unknown path gets its errors and keep-alives in the commonest form.
    fn format(&self) -> &'static dyn Format {
        self.request.api().unwrap_or(Api::Chat).format()
    }

    fn content(&self) -> io::Result<Content> {
        if let Some(rejection) = &self.request.rejection {
            return Ok(self.error(rejection.status, rejection.clone()));
        }
        Ok(match &self.step.outcome {
            StepKind::Healthy => self.serve(self.answer),
            StepKind::Answer(answer) => self.serve(answer),
            StepKind::Overloaded => self.error(self.format().overloaded(), "Overloaded".into()),
            StepKind::Error(status, message) => self.error(*status, message.as_str().into()),
            StepKind::Body(status, body) => Content::Whole(*status, body.clone()),
            StepKind::Stream(chunks) => Content::Stream(
                chunks
                    .iter()
                    .map(|(wait, bytes)| Event::raw(*wait, bytes.clone()))
                    .collect(),
            ),
            StepKind::Refused => return Err(io::ErrorKind::ConnectionRefused.into()),
        })
    }

    fn error(&self, status: u16, rejection: Rejection) -> Content {
        let hint = self.step.retry_after;
        json(status, &self.format().error(status, &rejection, hint))
    }

    fn serve(&self, answer: &Answer) -> Content {
        match &self.request.endpoint {
            Endpoint::Generate(_) => self.generate(answer),
            Endpoint::Retrieve(id) | Endpoint::Cancel(id) => self.retrieve(id),
            Endpoint::Delete(id) => match lock(self.stored).remove(id) {
                Some(_) => json(
                    200,
                    &json!({"id": id, "object": "response.deleted", "deleted": true}),
                ),
                None => self.not_found(id),
            },
            Endpoint::Unknown => self.error(404, "Unknown request URL".into()),
        }
    }

    fn generate(&self, answer: &Answer) -> Content {
        let (request, format) = (self.request, self.format());
        let mut reply = Resumption::find(&request.entries(), answer)
            .map(|resumption| resumption.reply(answer, self.manner, format));
        if let Some(reply) = reply.as_mut().filter(|_| request.forbids_calls()) {
            reply
                .blocks
                .retain(|block| !matches!(block, Block::Call { .. }));
        }
        let reply = reply.as_ref().unwrap_or(answer);
        let mut writer = Writer::new(request, reply, self.step);
        let whole = format.write(reply, &mut writer);
        let events = writer.into_events();
        if whole["store"] == true || whole["background"] == true {
            self.store(whole.clone(), &events);
        }
        if request.is_streaming() {
            Content::Stream(events)
        } else {
            json(200, &whole)
        }
    }

    fn store(&self, mut response: Value, mut events: &[Event]) {
        // Only a background response outlives its connection.
        if response["background"] != true {
            if self.request.is_streaming() && ends_early(events, self.step) {
                response["status"] = "cancelled".into();
                response["output"] = json!([]);
            }
            events = &[];
        }
        lock(self.stored).insert(StoredResponse {
            response,
            input: self.request.input().to_vec(),
            events: events.to_vec(),
        });
    }

    fn not_found(&self, id: &str) -> Content {
        self.error(404, format!("Response with id '{id}' not found.").into())
    }

    fn retrieve(&self, id: &str) -> Content {
        let Some(mut stored) = lock(self.stored).get(id).cloned() else {
            return self.not_found(id);
        };
        if matches!(self.request.endpoint, Endpoint::Cancel(_)) {
            stored.response["status"] = "cancelled".into();
        }
        if !self.request.is_streaming() {
            return json(200, &stored.response);
        }
        if stored.events.is_empty() {
            return self.error(
                400,
                "Only a background response can be streamed again.".into(),
            );
        }
        let after = self.request.query("starting_after");
        let skip = match after.map(|number| number.parse::<usize>()) {
            None => 0,
            Some(Ok(last)) => last.saturating_add(1),
            Some(Err(_)) => return self.error(400, "starting_after must be an integer".into()),
        };
        Content::Stream(stored.events.into_iter().skip(skip).collect())
    }
}

fn json(status: u16, body: &Value) -> Content {
    Content::Whole(status, body.to_string().into())
}

fn invalid_step(error: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidInput,
        format!("the scripted step is not valid HTTP: {error}"),
    )
}
