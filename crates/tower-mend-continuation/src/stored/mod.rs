//! Stored responses. A Responses caller may name an answer later, by its id or by its items' ids.
//! No provider holds a mended or moved answer as the caller got it, so such an answer is kept here,
//! and written out in the requests that name it.

mod body;
mod lookup;
mod withdraw;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Method, Response, StatusCode};
use tower_mend_core::api::{EventBody, Failure};
use tower_mend_core::call::CallState;
use tower_mend_core::request::{Outgoing, Sender};
use tower_mend_core::service::{Next, Reply};
use tower_mend_core::store::{Store, StoreKey};
use tower_mend_wire::endpoint::Caller;
use tower_mend_wire::event::{Content, Event, EventQueue, Marks};
use tower_mend_wire::stored::{self, History, KeptItem, KeptResponse};

pub(crate) use self::body::Spliced;
use self::lookup::{Found, unreachable_store};
use self::withdraw::Withdrawals;

/// As long as the providers store a response.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// How many items are asked of the store at a time.
const LOOKUPS: usize = 64;
/// The memory for the marks of kept ids.
const MARK_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(crate) struct StoredResponses {
    /// The store that the user has set, if any.
    pub(crate) chosen: Option<Store>,
    pub(crate) lifetime: Duration,
    pub(crate) memory: Arc<LocalRecords>,
}

/// What the layer itself remembers.
pub(crate) struct LocalRecords {
    records: Store,
    marks: Store,
    has_kept_any: AtomicBool,
    withdrawals: Withdrawals,
}

impl Default for StoredResponses {
    fn default() -> Self {
        Self {
            chosen: None,
            lifetime: LIFETIME,
            memory: Arc::new(LocalRecords {
                records: Store::new(),
                marks: Store::with_capacity(MARK_BYTES),
                has_kept_any: AtomicBool::new(false),
                withdrawals: Withdrawals::new(),
            }),
        }
    }
}

impl StoredResponses {
    /// Answers `request` by way of `send`, unless it is for a kept response.
    pub(crate) fn serve<F: Future<Output = Reply>>(
        self: &Arc<Self>,
        mut request: Outgoing,
        next: &Next,
        send: impl FnOnce(Outgoing) -> F,
    ) -> impl Future<Output = Reply> {
        // This is no `async fn`, whose future would hold the request twice.
        let addressed = stored::addressed(request.head()).map(str::to_owned);
        async move {
            // Boxed, so that other calls hold none of this.
            if let Some(id) = addressed {
                return Box::pin(self.of(&request).fetch_or_delete(&id, &request, next)).await;
            }
            if self.may_hold_any(&request) && History::may_be_in(&request, request.dialect()) {
                Box::pin(self.of(&request).write_out(&mut request)).await?;
            }
            let response = send(request.clone()).await?;
            Ok(match stored::is_stored(&request, request.dialect()) {
                true => body::keep_if_needed(response, request, self, next),
                false => response,
            })
        }
    }

    /// Until an answer has been kept, no request needs to be searched for ids.
    fn may_hold_any(&self, request: &Outgoing) -> bool {
        self.memory.has_kept_any.load(Ordering::Acquire)
            || self.chosen.is_some()
            || request.call.shared_store().is_some()
    }

    async fn keep(&self, request: &Outgoing, kept: &KeptResponse) {
        self.memory.has_kept_any.store(true, Ordering::Release);
        self.of(request).keep(kept).await;
    }

    fn of(&self, request: &Outgoing) -> CallersResponses {
        let Sender { caller, server } = Sender::of(request.head());
        let store = self.chosen.as_ref().or(request.call.shared_store());
        let owner = StoreKey::new("stored responses", [caller.as_ref()]);
        CallersResponses {
            store: store.unwrap_or(&self.memory.records).owned_by(owner),
            marks: self.memory.marks.owned_by(owner),
            call: request.call.clone(),
            lifetime: self.lifetime,
            caller,
            origin: server.map_or_else(String::new, |it| it.as_str().to_ascii_lowercase()),
        }
    }
}

/// The responses that are kept for one credential at one provider.
struct CallersResponses {
    store: Store,
    marks: Store,
    call: CallState,
    lifetime: Duration,
    caller: Caller,
    origin: String,
}

impl CallersResponses {
    fn key(&self, kind: &str, id: &str) -> StoreKey {
        StoreKey::new(
            kind,
            [self.origin.as_bytes(), self.caller.as_ref(), id.as_bytes()],
        )
    }

    fn response_key(&self, id: &str) -> StoreKey {
        self.key("response", id)
    }

    fn item_key(&self, id: &str) -> StoreKey {
        self.key("response item", id)
    }

    async fn keep(&self, kept: &KeptResponse) {
        let ids: Vec<_> = kept.items().map(|(id, _)| id).collect();
        for id in ids.iter().chain([&kept.id]) {
            self.mark(id).await;
        }
        let response = (self.response_key(&kept.id), kept.encode());
        let items = kept
            .items()
            .map(|(id, item)| (self.item_key(&id), item.encode()));
        let put = async |(key, record)| self.store.put(&key, record, self.lifetime).await;
        join_all(items.chain([response]).map(put)).await;
    }

    async fn response(&self, id: &str) -> Result<Found<KeptResponse>, Failure> {
        self.find(id, self.response_key(id), KeptResponse::decode)
            .await
    }

    async fn item(&self, id: &str) -> Result<Found<KeptItem>, Failure> {
        self.find(id, self.item_key(id), KeptItem::decode).await
    }

    async fn write_out(self, request: &mut Outgoing) -> Result<(), Failure> {
        let Some(mut history) = History::of(request, request.call.limits().request_bytes) else {
            return Ok(());
        };
        if let Some(id) = history.previous() {
            if let Some(kept) = self
                .response(id)
                .await?
                .required(stored::previous_is_gone())?
            {
                history.write_previous(kept)?;
            }
        }
        for ids in history.item_ids().chunks(LOOKUPS) {
            let items = try_join_all(ids.iter().map(|(_, id)| self.item(id))).await?;
            for ((place, _), item) in ids.iter().zip(items) {
                if matches!(item, Found::NotOurs) {
                    continue;
                }
                // An item that the caller has sent whole needs no record.
                let kept = match history.is_reference(*place) {
                    true => item.required(stored::is_gone())?,
                    false => None,
                };
                history.write_item(*place, kept.as_ref())?;
            }
        }
        if history.has_dropped_reasoning() {
            request.call.dropped(vec!["reasoning".to_owned()]);
        }
        if let Some(body) = history.into_body() {
            request.replace_body(body.into());
        }
        Ok(())
    }

    async fn fetch_or_delete(self, id: &str, request: &Outgoing, next: &Next) -> Reply {
        let is_fetch = request.head().method == Method::GET;
        let kept = match self.response(id).await? {
            // The provider may still have the cut response to delete.
            Found::Gone if !is_fetch => None,
            found => found.required(stored::is_gone())?,
        };
        match kept {
            Some(kept) if is_fetch => Ok(json_response(kept.into_json())),
            Some(kept) => {
                self.delete(&kept, request, next).await?;
                Ok(json_response(stored::deleted(id)))
            }
            None => next.send(request.clone()).await,
        }
    }

    /// Our records go last, so that a deletion which fails can be asked for again.
    async fn delete(
        &self,
        kept: &KeptResponse,
        request: &Outgoing,
        next: &Next,
    ) -> Result<(), Failure> {
        for head in kept
            .attempts
            .iter()
            .filter_map(|id| stored::deletion(request.head(), id))
        {
            let mut request = request.clone();
            *request.head_mut() = head;
            match next.send(request).await {
                Ok(mut response) => while response.body_mut().next_event().await.is_some() {},
                Err(failure) if failure.status() == Some(StatusCode::NOT_FOUND) => {}
                Err(failure) => return Err(failure),
            }
        }
        let items = kept.items().map(|(id, _)| self.item_key(&id));
        let keys: Vec<_> = items.chain([self.response_key(&kept.id)]).collect();
        for key in &keys {
            self.store.delete(key).await.map_err(unreachable_store)?;
        }
        Ok(())
    }
}

fn json_response(json: String) -> Response<EventBody> {
    let mut response = Response::new(EventBody::default());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(CONTENT_LENGTH, json.len().into());
    let marks = Marks::OPAQUE | Marks::CONTENT | Marks::LAST;
    let mut events = EventQueue::default();
    events.push_as_it_is(Event::from_parts(json.into(), Content::None, marks));
    response.body_mut().put_back(events);
    response
}
