//! A name belongs to its caller, and to one request.

use tokio::time::sleep;
use tower::Layer;
use tower::ServiceBuilder;
use tower_mend::{ClassifyLayer, ContinuationLayer, Route, Tenant};
use tower_mend_resumable::{CallName, Owner, ResumableLayer};
use tower_mend_test::Api;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn another_key_tenant_or_owner_neither_reaches_a_call_nor_learns_of_it() {
    let mine = || {
        with(
            with(named(Api::Chat), "x-api-key", "mine"),
            "tower-mend-tenant",
            "acme",
        )
    };
    let others: [fn(&mut http::Request<String>); 6] = [
        |request| {
            _ = request
                .headers_mut()
                .insert("x-api-key", "theirs".parse().unwrap())
        },
        |request| _ = request.headers_mut().remove("x-api-key"),
        |request| _ = request.headers_mut().remove("tower-mend-tenant"),
        |request| _ = request.extensions_mut().insert(Tenant::new("umbrella")),
        |request| _ = request.extensions_mut().insert(Owner::new("user-2")),
        |request| _ = request.extensions_mut().insert(Route::new().key("theirs")),
    ];
    for change in others {
        let theirs = || {
            let mut request = mine();
            change(&mut request);
            request
        };
        let (provider, layer) = (provider(), ResumableLayer::new());
        let (client, them) = (
            client(&layer, &provider),
            Owner::of(&theirs().into_parts().0),
        );
        let unknown = layer
            .follow(&them, NAME, None)
            .await
            .unwrap_err()
            .to_string();
        let mut reader = Reader::default();
        drop(reader.begin(&client, mine(), 3).await);

        for refused in [
            layer.follow(&them, NAME, None).await.unwrap_err(),
            layer.stop(&them, NAME).await.unwrap_err(),
            failure(&client, reader.resuming(theirs())).await,
        ] {
            assert_eq!(refused.to_string(), unknown);
        }
        whole(&client, adding(r#""seed":1"#, theirs())).await;
        reader.finish(&client, mine()).await.unwrap();
        assert_eq!(reader.message(Api::Chat).text, TEXT);
        assert_eq!(provider.request_count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn another_request_under_the_same_name_gets_a_422() {
    let provider = provider();
    let client = client(&ResumableLayer::new(), &provider);
    drop(client.send(named(Api::Gemini)).await.unwrap());
    for _while_running_and_after in 0..2 {
        let mut other_model = named(Api::Gemini);
        let uri = other_model.uri().to_string().replace("primary", "other");
        *other_model.uri_mut() = uri.parse().unwrap();
        for other in [adding(r#""labels":{}"#, named(Api::Gemini)), other_model] {
            assert_refusal(&failure(&client, other).await, 422, "call_name_reused");
        }
        sleep(seconds(10)).await;
    }
    assert_eq!(provider.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_same_request_and_name_are_known_however_they_are_written() {
    let provider = provider();
    let client = client(&ResumableLayer::new(), &provider);
    let first = whole(&client, adding(r#""seed":1,"user":"é""#, named(Api::Chat))).await;
    let respelled = || adding("\n \"user\" : \"\\u00e9\", \"seed\":1", named(Api::Chat));
    let mut by_extension = with(respelled(), "idempotency-key", "ignored");
    by_extension.extensions_mut().insert(CallName::new(NAME));
    let quoted = with(respelled(), "Idempotency-Key", &format!(" \"{NAME}\" "));
    for request in [by_extension, quoted] {
        assert_eq!(whole(&client, request).await.bytes, first.bytes);
    }
    let [sent] = &provider.received()[..] else {
        panic!("the request was sent again");
    };
    assert!(!sent.headers().contains_key("idempotency-key"));
    assert!(!sent.headers().contains_key("last-event-id"));
}

#[tokio::test(start_paused = true)]
async fn an_id_that_cannot_be_served_never_gets_a_fresh_answer() {
    let provider = provider();
    let client = client(&ResumableLayer::new().keep_for(seconds(60)), &provider);
    let after = |id: &str| with(named(Api::Chat), "last-event-id", id);
    assert_refusal(&failure(&client, after("7")).await, 404, "no_such_call");
    assert_eq!(provider.request_count(), 0);

    let mut reader = Reader::default();
    drop(reader.begin(&client, named(Api::Chat), 3).await);
    for _while_running_and_after in 0..2 {
        for id in ["3", "what", &format!("{}99", reader.ids[0])] {
            assert_refusal(&failure(&client, after(id)).await, 410, "no_such_event");
        }
        sleep(seconds(10)).await;
    }
    sleep(seconds(60)).await;
    assert_refusal(
        &failure(&client, after(&reader.ids[2])).await,
        404,
        "no_such_call",
    );
    assert_eq!(provider.request_count(), 1);

    // The name is free again, and its new call has a third event too.
    whole(&client, named(Api::Chat)).await;
    assert_refusal(
        &failure(&client, after(&reader.ids[2])).await,
        410,
        "no_such_event",
    );
}

#[tokio::test(start_paused = true)]
async fn a_name_that_is_empty_or_too_long_is_refused() {
    let client = client(&ResumableLayer::new(), &provider());
    for name in ["", "\"\"", &"n".repeat(256)] {
        let request = with(named(Api::Chat), "idempotency-key", name);
        assert_refusal(&failure(&client, request).await, 400, "bad_call_name");
    }
}

#[tokio::test(start_paused = true)]
async fn beneath_another_layer_it_says_where_it_belongs() {
    let misplaced = ServiceBuilder::new()
        .layer(ContinuationLayer::new())
        .layer(ResumableLayer::new())
        .layer(ClassifyLayer::new())
        .service(provider());
    let failure = misplaced.send(named(Api::Chat)).await.unwrap_err();
    assert!(failure.to_string().contains("move it above"), "{failure}");
}

#[tokio::test(start_paused = true)]
async fn a_form_is_the_same_request_with_any_boundary() {
    let upload = |parameter: &str, boundary: &str, file: &str| {
        let request = http::Request::post("http://provider.test/v1/files")
            .header("content-type", format!("multipart/form-data; {parameter}"))
            .header("idempotency-key", NAME);
        let body = format!("--{boundary}\r\n\r\n{file}\r\n--{boundary}--\r\n");
        request.body(body).unwrap()
    };
    let server = tower::service_fn(|_| async {
        Ok::<_, std::convert::Infallible>(http::Response::new("stored".to_owned()))
    });
    let client = ResumableLayer::new().layer(tower_mend::MendLayer::new().layer(server));
    whole(&client, upload("boundary=one", "one", "tides")).await;
    let again = whole(&client, upload("Boundary=\"other\"", "other", "tides")).await;
    assert_eq!(again.bytes, b"stored");
    let other = failure(&client, upload("boundary=one", "one", "waves")).await;
    assert_refusal(&other, 422, "call_name_reused");
}
