//! Stored responses. A Responses caller may name an answer later, by its id or by its items' ids.
//! No provider holds a mended or moved answer as the caller got it, so such an answer is kept here,
//! and written out in the requests that name it.

mod body;

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Method, Response, StatusCode};
use tower_mend_core::api::{EventBody, Failure, FailureKind};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{Next, Reply};
use tower_mend_core::store::{Store, StoreError, StoreKey};
use tower_mend_wire::endpoint::{self, Caller};
use tower_mend_wire::event::{Content, Event, EventQueue, Marks};
use tower_mend_wire::stored::{self, History, KeptItem, KeptResponse};

/// As long as the providers store a response.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// How many items are asked of the store at a time.
const LOOKUPS: usize = 64;

#[derive(Clone)]
pub(crate) struct StoredResponses {
    /// The store that the user has set, if any.
    pub(crate) chosen: Option<Store>,
    pub(crate) memory: Store,
    pub(crate) lifetime: Duration,
}

impl Default for StoredResponses {
    fn default() -> Self {
        Self {
            chosen: None,
            memory: Store::new(),
            lifetime: LIFETIME,
        }
    }
}

impl StoredResponses {
    /// Answers `request` by way of `send`, unless it is for a kept response.
    pub(crate) fn serve<F: Future<Output = Reply>>(
        &self,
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
            if History::may_be_in(&request, request.dialect()) {
                Box::pin(self.of(&request).write_out(&mut request)).await?;
            }
            let response = send(request.clone()).await?;
            Ok(match stored::is_stored(&request, request.dialect()) {
                true => body::keep_if_needed(response, request, self),
                false => response,
            })
        }
    }

    fn of(&self, request: &Outgoing) -> CallersResponses {
        let authority = request.head().uri.authority();
        let store = self.chosen.as_ref().or(request.call.shared_store());
        CallersResponses {
            store: store.unwrap_or(&self.memory).clone(),
            lifetime: self.lifetime,
            caller: endpoint::caller(request.head()),
            origin: authority
                .map(|it| it.as_str().to_ascii_lowercase())
                .unwrap_or_default(),
        }
    }
}

/// The responses that are kept for one credential at one provider.
struct CallersResponses {
    store: Store,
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
        let response = (self.response_key(&kept.id), kept.encode());
        let items = kept
            .items()
            .map(|(id, item)| (self.item_key(&id), item.encode()));
        let put = async |(key, record)| self.store.put(&key, record, self.lifetime).await;
        join_all(items.chain([response]).map(put)).await;
    }

    /// A store that is out of reach fails no request, since most ids are the provider's own, and
    /// the provider refuses the others.
    async fn response(&self, id: &str) -> Result<Option<KeptResponse>, Failure> {
        let record = self.store.get(&self.response_key(id)).await.unwrap_or(None);
        Ok(record.as_deref().map(KeptResponse::decode).transpose()?)
    }

    async fn item(&self, id: &str) -> Result<Option<KeptItem>, Failure> {
        let record = self.store.get(&self.item_key(id)).await.unwrap_or(None);
        Ok(record.as_deref().map(KeptItem::decode).transpose()?)
    }

    async fn write_out(self, request: &mut Outgoing) -> Result<(), Failure> {
        let Some(mut history) = History::of(request, request.call.limits().request_bytes) else {
            return Ok(());
        };
        if let Some(id) = history.previous() {
            if let Some(kept) = self.response(id).await? {
                history.write_previous(kept)?;
            }
        }
        for ids in history.item_ids().chunks(LOOKUPS) {
            let items = try_join_all(ids.iter().map(|(_, id)| self.item(id))).await?;
            for ((place, _), item) in ids.iter().zip(items) {
                item.map_or(Ok(()), |item| history.write_item(*place, &item))?;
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
        if request.head().method == Method::GET {
            if let Some(kept) = self.response(id).await? {
                return Ok(json_response(kept.into_json()));
            }
        } else if let Some(record) = self
            .store
            .get(&self.response_key(id))
            .await
            .map_err(unreachable_store)?
        {
            self.delete(&KeptResponse::decode(&record)?, request, next)
                .await?;
            return Ok(json_response(stored::deleted(id)));
        }
        next.send(request.clone()).await
    }

    /// Our records go last, so that a deletion which fails can be asked for again.
    async fn delete(
        &self,
        kept: &KeptResponse,
        request: &Outgoing,
        next: &Next,
    ) -> Result<(), Failure> {
        for request in kept
            .attempts
            .iter()
            .filter_map(|id| readdressed(request, id))
        {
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

fn readdressed(request: &Outgoing, id: &str) -> Option<Outgoing> {
    let mut request = request.clone();
    stored::readdress(&mut request, id).map(|()| request)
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

fn unreachable_store(error: StoreError) -> Failure {
    let summary = "tower-mend may keep a copy of the response, and its store is out of reach";
    Failure::new(FailureKind::Overloaded, summary).with_source(error)
}
