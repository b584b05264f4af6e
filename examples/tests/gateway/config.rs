//! The settings file.

use std::fs;

use clap::Parser;
use tower::BoxError;
use tower_mend_gateway::{Gateway, Options};
use tower_mend_test::{Api, Provider, Step};

use crate::support::{Caller, KEY, KEY_VARIABLE, TEXT, asking};

pub(crate) async fn start(file: &str, flags: &str) -> Result<Caller, BoxError> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("gateway.toml");
    fs::write(&path, file)?;
    let base = [
        "gateway",
        "--listen",
        "127.0.0.1:0",
        "--config",
        path.to_str().unwrap(),
    ];
    let options = Options::try_parse_from(base.into_iter().chain(flags.split_whitespace()))?;
    let gateway = Gateway::bind(&options).await?;
    let caller = Caller::new(gateway.address());
    tokio::spawn(gateway.serve());
    Ok(caller)
}

#[tokio::test]
async fn an_upstream_is_chosen_by_prefix_or_model_and_keeps_its_keys_to_itself() {
    let provider = Provider::new(TEXT);
    let server = provider.serve().await.unwrap();
    let url = server.url();
    let file = format!(
        r#"
        key_env = "{KEY_VARIABLE}"
        gateway.upstream = "{url}/rest"
        [[gateway.upstreams]]
        prefix = "/team/"
        url = "{url}/by-prefix"
        [[gateway.upstreams]]
        models = ["small", "gemini-*"]
        url = "{url}/by-model"
        "#
    );
    let caller = start(&file, "").await.unwrap();
    for (api, path, model, reached) in [
        (
            Api::Chat,
            "/team/v1/chat/completions",
            "small",
            "/by-prefix/v1/chat/completions",
        ),
        (
            Api::Chat,
            "/teams/chat/completions",
            "other",
            "/rest/teams/chat/completions",
        ),
        (
            Api::Chat,
            "/v1/chat/completions",
            "small",
            "/by-model/v1/chat/completions",
        ),
        (
            Api::Chat,
            "/v1/chat/completions",
            "smaller",
            "/rest/v1/chat/completions",
        ),
        (
            Api::Gemini,
            "/v1beta/models/gemini-2:generateContent",
            "",
            "/by-model/v1beta/models/gemini-2:generateContent",
        ),
    ] {
        let mut request = asking(api, model);
        *request.uri_mut() = path.parse().unwrap();

        assert_eq!(caller.fetch(request).await.status(), 200);
        let received = provider.received().pop().unwrap();
        assert_eq!(received.uri(), reached);
        assert_eq!(
            format!("{:?}", received.headers()).contains(KEY),
            reached.starts_with("/rest")
        );
    }

    let only_prefixed = format!("gateway.upstreams = [{{ prefix = '/team', url = '{url}' }}]");
    let caller = start(&only_prefixed, "").await.unwrap();
    assert_eq!(caller.fetch(Api::Chat.request("Hi")).await.status(), 404);
}

#[tokio::test]
async fn flags_override_the_file_however_it_was_saved() {
    for (flags, expected) in [
        ("", &["primary", "primary", "filed"][..]),
        ("--tries 1", &["primary", "filed"]),
        ("--fallback flagged", &["primary", "primary", "flagged"]),
    ] {
        let provider = Provider::new(TEXT).script(|request| match request.model() {
            "primary" => Step::overloaded(),
            _ => Step::ok(),
        });
        let server = provider.serve().await.unwrap();
        let file = format!(
            "\u{feff}[gateway]\r\nupstream = '{}'\r\nlisten = 'overridden'\r\n\
             [backoff]\r\ntries = 2\r\nfirst = '1ms'\r\n[[routes]]\r\nmodel = 'filed'",
            server.url()
        );
        start(&file, flags).await.unwrap().message(Api::Chat).await;

        let received = provider.received();
        assert!(
            received
                .iter()
                .map(|request| request.model())
                .eq(expected.iter().copied()),
            "{received:?}"
        );
    }
}

#[tokio::test]
async fn a_mistake_is_placed_and_no_key_is_shown() {
    let upstream = "gateway.upstream = 'http://127.0.0.1'";
    for (file, explanation) in [
        (
            format!("{upstream}\napi_key = 'secret'"),
            "gateway.toml:2:1: unknown field `api_key`",
        ),
        (
            format!("{upstream}\ngateway.lisen = 'secret'"),
            ":2:9: unknown field `lisen`",
        ),
        (
            format!("{upstream}\n[timers]\nidle = 30"),
            ":3:8: invalid type: integer `30`, expected a time",
        ),
        (
            format!("{upstream}\n[timers]\nidle = 'secret'"),
            "in `timers.idle`",
        ),
        (
            format!("{upstream}\nroutes = \"secret\""),
            ":2:10: invalid type: string, expected a sequence",
        ),
        (
            format!("{upstream}\npreset = 'secret'"),
            "expected one of `new`",
        ),
        (format!("{upstream}\nkey_env = secret"), ":2:11: "),
        (format!("{upstream}\nkey_env = 'sk-secret'"), "variable"),
        (
            "[[gateway.upstreams]]\nurl = 'http://127.0.0.1'".into(),
            "number 1 needs a `prefix` or `models`",
        ),
        (
            "[[gateway.upstreams]]\nurl = 'secret'\nprefix = '/a'".into(),
            "number 1: its URL",
        ),
        (
            "key_env = 'A'\n[[gateway.upstreams]]\nurl = 'http://127.0.0.1'\nprefix = '/a'".into(),
            "which is not set",
        ),
        (String::new(), "no upstream"),
    ] {
        let error = start(&file, "").await.err().unwrap().to_string();
        assert!(
            error.contains(explanation) && !error.contains("secret"),
            "{file}\n{error}"
        );
    }
}
