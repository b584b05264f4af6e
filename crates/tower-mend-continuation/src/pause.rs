//! A stream that the provider pauses, and that goes on exactly by a token of its own.

use tower_mend_core::api::{EventBody, Purpose};
use tower_mend_core::request::{Affinity, Outgoing};
use tower_mend_wire::Format;
use tower_mend_wire::event::Marks;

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
pub(crate) fn expect(request: &mut Outgoing) {
    let pauses = request
        .dialect()
        .and_then(|dialect| dialect.format().pauses());
    request.directives.follows_pauses = pauses.is_some();
}

/// Whether the answer to `request` pauses in the part of `body` that has arrived.
pub(crate) fn has_come(request: &Outgoing, body: &EventBody) -> bool {
    request.directives.follows_pauses
        && body
            .unread()
            .any(|event| event.marks().contains(Marks::PAUSED))
}
