//! A stored record opens or is refused, and a tool's arguments have a key if they are JSON.
#![no_main]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use fuzz::{DIALECTS, answers, block_on, fields, input, is_json, request, sow};
use http_body_util::BodyExt;
use serde_json::Value;
use tower::Layer;
use tower_mend_classify::ClassifyLayer;
use tower_mend_core::store::{
    Appended, Changes, Lease, LeaseState, LogTail, SharedStore, StoreFuture, StoreKey,
};
use tower_mend_idempotency::Key;
use tower_mend_resumable::{CallName, Owner, ResumableLayer, Store};
use tower_mend_test::{Api, Provider, Step};
use tower_mend_wire::stored::{History, KeptItem, KeptResponse};

const KEPT_RESPONSE: &[u8] = br#"{"version":1,"id":"resp_1","attempts":["resp_1"],"previous":null,
"input":[{"role":"user","content":"u"}],"response":{"id":"resp_1","output":[
{"type":"reasoning","id":"rs_1"},{"type":"message","id":"msg_1","content":[]}]}}"#;
const NEXT_TURN: &[u8] = br#"{"previous_response_id":"resp_1",
"input":[{"type":"item_reference","id":"msg_1"},{"role":"user","content":"u"}]}"#;

/// A shared store that holds one journal under every key, and nothing else.
#[derive(Default)]
struct OneLog(Mutex<Vec<Bytes>>);

fn done<'a, T: Send + 'a>(value: T) -> StoreFuture<'a, T> {
    Box::pin(std::future::ready(Ok(value)))
}

impl SharedStore for OneLog {
    fn get(&self, _: &StoreKey) -> StoreFuture<'_, Option<Bytes>> {
        done(None)
    }

    fn put(&self, _: &StoreKey, _: Bytes, _: Duration) -> StoreFuture<'_, ()> {
        done(())
    }

    fn delete(&self, _: &StoreKey) -> StoreFuture<'_, ()> {
        done(())
    }

    fn create(
        &self,
        _: &StoreKey,
        _: Lease,
        _: Option<u64>,
        first: Bytes,
    ) -> StoreFuture<'_, bool> {
        self.0.lock().expect("no panic").push(first);
        done(true)
    }

    fn claim(&self, _: &StoreKey, _: Lease, _: Option<u64>) -> StoreFuture<'_, Option<u64>> {
        done(None)
    }

    fn append(&self, _: &StoreKey, _: Lease, _: u64, entry: Bytes) -> StoreFuture<'_, Appended> {
        self.0.lock().expect("no panic").push(entry);
        done(Appended::Done { is_followed: false })
    }

    fn read(&self, _: &StoreKey, from: u64) -> StoreFuture<'_, Option<LogTail>> {
        let entries = self.0.lock().expect("no panic");
        done((!entries.is_empty()).then(|| LogTail {
            log: 0,
            writer: 0,
            entries: entries[from as usize..].to_vec(),
            length: entries.len() as u64,
            lease: LeaseState::Released,
        }))
    }

    fn watch(&self, _: &StoreKey) -> Changes {
        Box::pin(futures_util::stream::pending())
    }
}

fn calls_in(log: Arc<OneLog>) -> ResumableLayer {
    ResumableLayer::new().store(Store::new().backed_by(log))
}

/// The journal that a named call leaves.
async fn journal(api: Api, step: Step) -> Vec<u8> {
    let log = Arc::new(OneLog::default());
    let provider = ClassifyLayer::new().layer(Provider::new("Hi").steps([step]));
    let mut request = api.streaming_request("Hi");
    request.extensions_mut().insert(CallName::new("name"));
    if let Ok(response) = calls_in(log.clone()).layer(provider).send(request).await {
        response.collect().await.expect("a whole answer");
    }
    log.0.lock().expect("no panic").concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![
        input(1, &[KEPT_RESPONSE, NEXT_TURN]),
        input(2, &[br#"{"a": [-1.50e+3, "\u00e9", null], "a": {}}"#]),
    ];
    for (api, _) in DIALECTS {
        let steps = answers().into_iter().map(Step::answer);
        for step in steps.chain([Step::overloaded()]) {
            seeds.push(input(0, &[&block_on(journal(api, step))]));
        }
    }
    seeds
}

/// A reader of any journal comes to an end, since its writer is gone.
fn follow(journal: &[u8]) {
    let log = OneLog(Mutex::new(vec![Bytes::copy_from_slice(journal)]));
    let read = async {
        let (calls, owner) = (calls_in(log.into()), Owner::new("owner"));
        let response = calls.follow(&owner, "name", None).await?;
        response.into_body().whole_answer().await
    };
    let ended = block_on(async { tokio::time::timeout(Duration::from_secs(60), read).await });
    if let Err(failure) = ended.expect("an end") {
        failure.explain();
    }
}

fn write_out(record: &[u8], body: &[u8]) -> Option<String> {
    let kept = KeptResponse::decode(record).ok()?;
    let again = KeptResponse::decode(&kept.encode()).expect("our own record");
    assert_eq!(again.encode(), kept.encode());
    let item = kept.items().last().map(|(_, item)| item.encode());
    let item = item.map(|item| KeptItem::decode(&item).expect("our own record"));
    let request = request(Api::Responses, body);
    let mut history = History::of(&request, 1 << 20)?;
    history.write_previous(kept).ok()?;
    for (place, _) in history.item_ids() {
        history.write_item(place, item.as_ref()).ok()?;
    }
    history.into_body()
}

fn check(data: &[u8]) {
    let (choices, [whole]) = fields(data);
    match choices % 3 {
        0 => follow(whole),
        1 => {
            let (_, [record, body]) = fields(data);
            let written = write_out(record, body);
            assert!(written.is_none_or(|it| is_json(it.as_bytes()) || !is_json(body)));
        }
        _ => {
            let text = String::from_utf8_lossy(whole);
            match Key::from_json("name", &text) {
                Ok(_) => assert!(is_json(text.as_bytes())),
                Err(_) => assert!(serde_json::from_str::<Value>(&text).is_err()),
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(init: sow("records", seeds()), |data: &[u8]| check(data));
