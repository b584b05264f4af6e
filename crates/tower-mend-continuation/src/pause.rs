//! A generation that the provider pauses, and that goes on exactly by a token of its own.

use http::header::CONTENT_LENGTH;
use tower_mend_core::api::{Event, EventBody, Purpose, ResumeMethod};
use tower_mend_core::request::{Affinity, Outgoing};
use tower_mend_core::service::{Next, Reply};
use tower_mend_wire::event::Marks;
use tower_mend_wire::read::{ReaderOptions, ResponseInfo, read_whole};
use tower_mend_wire::{Dialect, Format, data_of};

/// Where a stream paused.
pub(crate) struct Pause {
    /// As JSON.
    pub(crate) token: String,
    /// The token counts of the whole answer so far, as JSON.
    pub(crate) usage: Option<String>,
}

impl Pause {
    /// The pause in the event with this `data`.
    pub(crate) fn of(format: &dyn Format, data: &str) -> Option<Self> {
        Some(Self {
            token: format.pauses()?.token(data)?,
            usage: format.usage_fields().find(data).map(str::to_owned),
        })
    }

    /// Turns the request that was paused into the one for what follows.
    pub(crate) fn write(&self, request: &mut Outgoing, format: &dyn Format) -> Option<()> {
        request.directives.purpose = Purpose::Continuation;
        request.directives.affinity = Affinity::Call;
        request.rewrite(|body| Some(format.pauses()?.with_token(body, &self.token)))
    }
}

/// Tells the layers beneath that a pause in the answer to `request` is no cut.
pub(crate) fn expect(request: &mut Outgoing) -> Option<Dialect> {
    let dialect = request.dialect()?;
    dialect.format().pauses()?;
    request.directives.follows_pauses = true;
    Some(dialect)
}

/// The event at which the answer to `request` pauses, among those that have arrived.
pub(crate) fn find(request: &Outgoing, body: &EventBody) -> Option<Event> {
    if !request.directives.follows_pauses {
        return None;
    }
    body.unread()
        .find(|event| event.marks().contains(Marks::PAUSED))
}

/// Sends a request that does not stream, and puts its answer together across any pauses. If one
/// cannot be resumed, the answer ends there with its token, as the provider sent it.
pub(crate) async fn send_whole(mut request: Outgoing, next: &Next) -> Reply {
    let Some(dialect) = expect(&mut request) else {
        return next.send(request).await;
    };
    let (format, mut response) = (dialect.format(), next.send(request.clone()).await?);
    loop {
        let paused = find(&request, response.body());
        let Some((paused, pauses)) = paused.zip(format.pauses()) else {
            return Ok(response);
        };
        let (data, before) = (data_of(&paused), request.body().clone());
        let written = Pause::of(format, &data).and_then(|it| it.write(&mut request, format));
        let is_full = data.len() > request.call.limits().output_bytes;
        if written.is_none() || *request.body() == before || is_full {
            return Ok(response);
        }
        let Ok(mut later) = next.send(request.clone()).await else {
            return Ok(response);
        };
        let Some(Ok(rest)) = later.body_mut().next_event().await else {
            return Ok(response);
        };
        let joined = pauses.join_answers(&data, &data_of(&rest));
        let options = ReaderOptions {
            follows_pauses: true,
            ..ReaderOptions::of(&request, dialect, usize::MAX)
        };
        let joined = read_whole(
            dialect,
            joined.into(),
            &options,
            &mut ResponseInfo::default(),
        )?;
        request
            .call
            .resumed(ResumeMethod::Native, paused.text().len(), true);
        later.body_mut().put_back([joined].into());
        later.headers_mut().remove(CONTENT_LENGTH);
        response = later;
    }
}
