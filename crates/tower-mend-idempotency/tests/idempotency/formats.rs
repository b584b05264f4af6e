//! What version 1 wrote, which every later release must read. Never regenerate these fixtures.
//! Their write times were set far back, and none has an expiry, so the date does not matter.

use tower_mend_idempotency::{ErrorKind, Ledger, Store};

use crate::support::{Shop, Then, kind, printed};

/// Touches every rule of the fingerprint, in another spelling than the fixtures were made with.
const ARGUMENTS: &str =
    r#"{"tags":[true,null,"\u00e9"],"price":1.950e1,"account":123456789012345678901234567890}"#;

async fn holds_the_version_1_records(store: impl Store + Clone) {
    let shop = Shop::new(Ledger::new(store.clone()));
    let call = |name| shop.call(name, ARGUMENTS, Then::Succeed);
    assert_eq!(call("done").await.unwrap(), 1);
    assert_eq!(
        kind(shop.call("done", "{}", Then::Succeed).await),
        ErrorKind::Mismatch
    );
    assert_eq!(kind(call("too-large").await), ErrorKind::ResultUnavailable);
    for name in ["failed", "lost"] {
        let error = call(name).await.unwrap_err();
        error
            .unknown_run()
            .unwrap()
            .settle_happened(&77)
            .await
            .unwrap();
        assert_eq!(call(name).await.unwrap(), 77);
    }

    for (name, record, why) in [
        ("later", r#"{"version":2,"secret":[]}"#, "format version 2"),
        ("damaged", r#"{"version":1,"state":"secret"}"#, "damaged"),
    ] {
        assert!(store.swap(name, None, Some(record), None).await.unwrap());
        let error = call(name).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Format);
        assert!(
            printed(&error).contains(why) && !printed(&error).contains("secret"),
            "{error}"
        );
    }
    assert_eq!(shop.runs(), 0);
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use std::fs;

    use tower_mend_idempotency::SqliteStore;

    use super::*;

    const LEDGER: &[u8] = include_bytes!("fixtures/ledger-v1.sqlite");

    #[tokio::test]
    async fn a_version_1_ledger_opens() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("db");
        fs::write(&path, LEDGER).unwrap();
        holds_the_version_1_records(SqliteStore::open(path).await.unwrap()).await;
    }

    #[tokio::test]
    async fn any_other_file_is_refused_and_left_alone() {
        // In SQLite's header, the user version ends at byte 63 and the application id at 71.
        let with = |at: usize| [&LEDGER[..at], &[2], &LEDGER[at + 1..]].concat();
        for (bytes, why) in [
            (with(63), "format version 2"),
            (with(71), "not a ledger"),
            (b"a shopping list\n".repeat(100), "not a ledger"),
        ] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("db");
            fs::write(&path, &bytes).unwrap();
            let error = SqliteStore::open(&path).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Format);
            assert!(error.to_string().contains(why), "{error}");
            assert!(fs::read(path).unwrap() == bytes);
        }
        assert_eq!(kind(SqliteStore::open("").await), ErrorKind::Store);
    }
}

#[cfg(feature = "redis")]
#[tokio::test]
#[ignore = "needs Redis"]
async fn version_1_redis_records_open() {
    use std::collections::BTreeMap;

    use crate::support::redis::{fresh_prefix, store, url};

    let hashes: BTreeMap<String, BTreeMap<String, String>> =
        serde_json::from_str(include_str!("fixtures/redis-v1.json")).unwrap();
    let mut server = redis::Client::open(url())
        .unwrap()
        .get_connection()
        .unwrap();
    let prefix = fresh_prefix();
    for (name, fields) in hashes {
        redis::cmd("HSET")
            .arg(format!("{prefix}{name}"))
            .arg(fields)
            .exec(&mut server)
            .unwrap();
    }
    holds_the_version_1_records(store(&prefix).await).await;
}
