//! Which arguments are the same, what is refused, and what errors keep to themselves.

use std::collections::BTreeMap;

use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_mend_idempotency::{ErrorKind, IdempotencyLayer, Key, Ledger, MemoryStore};

use crate::support::{Shop, Then, kind, printed};

fn ledger() -> Ledger {
    Ledger::new(MemoryStore::new())
}

async fn same(first: &str, second: &str) -> bool {
    let shop = Shop::new(ledger());
    shop.call("k", first, Then::Succeed).await.unwrap();
    match shop
        .call("k", second, Then::Succeed)
        .await
        .map_err(|error| error.kind())
    {
        Ok(1) => true,
        Err(ErrorKind::Mismatch) => false,
        other => panic!("{second}: {other:?}"),
    }
}

#[tokio::test]
async fn spelling_is_no_difference() {
    for (first, second) in [
        (
            r#"{"a":[1,{"x":null,"y":true}],"b":{}}"#,
            "\r\n{\t\"b\" : { } , \"a\":[ 1 ,{\"y\":true\r,\"x\":null} ] }\n",
        ),
        (r#"{"é/":"😀"}"#, r#"{"\u00e9\/":"\ud83d\ude00"}"#),
        ("[2,1500,0.05,0]", "[2.00,1.5E+3,5e-2,-0.0]"),
        ("1e400", "10e399"),
        (
            "123456789012345678901234567890",
            "123456789012345678901234567890.0",
        ),
    ] {
        assert!(same(first, second).await, "{first} and {second}");
    }
}

#[tokio::test]
async fn meaning_is_a_difference() {
    for (first, second) in [
        (
            "123456789012345678901234567890",
            "123456789012345678901234567891",
        ),
        ("0.1", "0.10000000000000000001"),
        ("1e99999999999999999999", "1e99999999999999999998"),
        ("10", "1"),
        ("-1", "1"),
        ("1", r#""1e0""#),
        ("null", r#""null""#),
        ("[1,2]", "[2,1]"),
        ("[[1],2]", "[[1,2]]"),
        ("[]", "{}"),
        (r#"["a","b"]"#, r#"{"a":"b"}"#),
        (r#"["a,b"]"#, r#"["a","b"]"#),
        (r#"" a""#, r#""a""#),
        (r#"{"a":1,"a":2}"#, r#"{"a":2,"a":1}"#),
    ] {
        assert!(!same(first, second).await, "{first} and {second}");
    }
}

#[tokio::test]
async fn limits_are_exact() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(same(&nested(128), &nested(128)).await);
    Key::from_json("k".repeat(1024), "{}").unwrap();
    for (name, arguments, why) in [
        ("k".into(), nested(129), "128 deep"),
        ("k".into(), nested(200_000), "128 deep"),
        ("k".into(), "{\n\"a\":}".into(), "line 2, column 5"),
        ("k".into(), "{} {}".into(), "not JSON"),
        ("k".into(), String::new(), "not JSON"),
        ("k".into(), r#""\ud83d""#.into(), "Unicode"),
        (String::new(), "{}".into(), "has 0"),
        ("k".repeat(1025), "{}".into(), "has 1025"),
    ] {
        let shop = Shop::new(ledger());
        let error = shop
            .call(&name, &arguments, Then::Succeed)
            .await
            .unwrap_err();
        assert_eq!((error.kind(), shop.runs()), (ErrorKind::InvalidKey, 0));
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[tokio::test]
async fn errors_quote_no_name_argument_or_result() {
    let shop = Shop::new(ledger());
    let mut errors = vec![
        shop.call("secret", r#""secret""#, Then::TimeOut)
            .await
            .unwrap_err(),
        shop.call("secret", r#""other secret""#, Then::Succeed)
            .await
            .unwrap_err(),
        shop.call("secret", "secret", Then::Succeed)
            .await
            .unwrap_err(),
    ];
    let run = errors[0].unknown_run().unwrap().clone();
    run.settle_happened("secret").await.unwrap();
    errors.push(
        shop.call("secret", r#""secret""#, Then::Succeed)
            .await
            .unwrap_err(),
    );
    assert_eq!(errors[3].kind(), ErrorKind::ResultUnavailable);

    let key = Key::new("secret", "secret").unwrap();
    for text in errors
        .iter()
        .map(printed)
        .chain([format!("{run:?} {key:?} {:?}", shop.layer)])
    {
        assert!(!text.contains("secret"), "{text}");
    }
}

#[tokio::test]
async fn an_unguarded_call_always_runs_and_a_call_with_no_key_never_does() {
    let full = Ledger::new(MemoryStore::new().capacity(0));
    let key = |name: &&str| match *name {
        "search" => Ok(Key::unguarded()),
        _ => Err("no such tool".into()),
    };
    let tool = IdempotencyLayer::new(full, key).layer(service_fn(|name: &str| {
        std::future::ready(Ok::<_, BoxError>(name.len()))
    }));
    assert_eq!(tool.clone().oneshot("search").await.unwrap(), 6);
    assert_eq!(kind(tool.oneshot("other").await), ErrorKind::InvalidKey);
}

/// What the first call and a duplicate get, from a tool that answers `result`.
async fn twice<T>(ledger: Ledger, result: T) -> [Result<T, ErrorKind>; 2]
where
    T: serde::Serialize + serde::de::DeserializeOwned + Clone + Send + 'static,
{
    let tool = IdempotencyLayer::new(ledger, |_: &T| Ok(Key::new("k", &())?))
        .layer(service_fn(|result: T| async { Ok::<_, BoxError>(result) }));
    let first = tool.clone().oneshot(result.clone()).await;
    [first, tool.oneshot(result).await].map(|answer| answer.map_err(|error| error.kind()))
}

#[tokio::test]
async fn a_duplicate_gets_exactly_the_first_result() {
    let result = (
        u128::MAX,
        2.638344616030823e-256,
        None::<u8>,
        "\"}\0\n".to_owned(),
    );
    assert_eq!(
        twice(ledger(), result.clone()).await,
        [Ok(result.clone()), Ok(result)]
    );
    assert_eq!(twice(ledger(), ()).await, [Ok(()), Ok(())]);
}

#[tokio::test]
async fn a_result_that_cannot_be_kept_still_counts_as_a_run() {
    let text = "12345678".to_owned();
    assert_eq!(
        twice(ledger().result_limit(10), text.clone()).await[1],
        Ok(text.clone())
    );
    let answers = twice(ledger().result_limit(9), text.clone()).await;
    assert_eq!(answers, [Ok(text), Err(ErrorKind::ResultUnavailable)]);

    let not_json = BTreeMap::from([((1, 2), 3)]);
    let answers = twice(ledger(), not_json.clone()).await;
    assert_eq!(answers, [Ok(not_json), Err(ErrorKind::ResultUnavailable)]);
}
