//! A `Config` builds the layer that the same calls in code would.
#![cfg(feature = "config")]

use std::time::Duration;

use tower::Layer;
use tower_mend::{Call, Config, Dialect, FailureKind, MendLayer, Prefill, Route};
use tower_mend_test::{Api, Provider, Step};

fn layer(text: &str) -> MendLayer {
    toml::from_str::<Config>(text).unwrap().layer().unwrap()
}

#[track_caller]
fn assert_same(from_file: MendLayer, from_code: MendLayer) {
    assert_eq!(format!("{from_file:#?}"), format!("{from_code:#?}"));
}

#[test]
fn what_is_not_set_stays_as_the_preset_has_it() {
    assert_same(layer(""), MendLayer::new());
    assert_same(layer("preset = 'Interactive'"), MendLayer::interactive());
    assert_same(
        layer("preset = 'batch'\n[timers]\n[continuation]"),
        MendLayer::batch(),
    );
}

#[test]
fn each_key_reaches_its_setting() {
    let text = "
        limits = { requests = 5, waiting = '1s', longest_hint = '2s', deadline = '1m 3s', request_bytes = 1, event_bytes = 2, output_bytes = 3, error_bytes = 4 }
        backoff = { tries = 7, first = '1.5s', longest = '5s' }
        timers = { first_token = '6s', idle = '7s', progress = '8s', tool_progress = '9s', non_streaming = '10s' }
        continuation = { continuations = 0, hold_reasoning = true, hold_tool_calls = false, mend_cut_reasoning = false, accept_early_stop = false, prefill = 'vllm' }
        fallback = { on = ['rate_limited', 'Quota'], open_after = 9, hedge = '11s', cooldown = '12s' }
        routes = [{ url = 'http://other.test/v1', model = 'm', dialect = 'Chat', allow_dropping = 'stop', output_limit = 99, effort = 'low', prefill = 'off' }]
    ";
    let s = Duration::from_secs;
    let route = Route::new()
        .base_url("http://other.test/v1")
        .model("m")
        .dialect(Dialect::Chat);
    let route = route
        .allow_dropping("stop")
        .output_limit(99)
        .effort("low")
        .prefill(None);
    let from_code = MendLayer::new()
        .limits(|l| {
            l.requests(5)
                .waiting(s(1))
                .longest_hint(s(2))
                .deadline(s(63))
        })
        .limits(|l| {
            l.request_bytes(1)
                .event_bytes(2)
                .output_bytes(3)
                .error_bytes(4)
        })
        .backoff(|b| b.tries(7))
        .delays(Duration::from_millis(1500), s(5))
        .watchdog(|w| w.first_token(s(6)).idle(s(7)).progress(s(8)))
        .watchdog(|w| w.tool_progress(s(9)).non_streaming(s(10)))
        .continuation(|c| {
            c.continuations(0)
                .hold_reasoning(true)
                .hold_tool_calls(false)
        })
        .continuation(|c| {
            c.mend_cut_reasoning(false)
                .accept_early_stop(false)
                .prefill(Prefill::Vllm)
        })
        .fallback(|f| f.on(FailureKind::RateLimited).on(FailureKind::Quota))
        .fallback(|f| f.open_after(9).hedge(s(11)).to(route))
        .cooldown(s(12));
    assert_same(layer(text), from_code);
}

#[test]
fn the_keys_of_the_queue_reach_their_settings() {
    let text = "
        limits.low_priority_waiting = '5s'
        queue = { tokens_per_minute = 1, requests_per_minute = 2, open_streams = 3 }
    ";
    let from_code = MendLayer::new()
        .limits(|l| l.low_priority_waiting(Duration::from_secs(5)))
        .retry_after(|q| {
            q.tokens_per_minute(1)
                .requests_per_minute(2)
                .open_streams(3)
        });
    assert_same(layer(text), from_code);
}

#[tokio::test(start_paused = true)]
async fn routes_keys_and_prices_take_effect() {
    // A test cannot set a variable, but cargo sets these.
    let config: Config = serde_json::from_str(
        r#"{
            "key_env": "CARGO_PKG_NAME",
            "backoff": {"tries": 1},
            "routes": [{"url": "http://other.test/v1", "model": "backup", "key_env": ["CARGO_PKG_VERSION"], "patch": {"seed": 7}}],
            "prices": {"backup": {"input": 0, "output": 1000000}}
        }"#,
    )
    .unwrap();
    let provider = Provider::new("Hello.").steps([Step::overloaded()]);
    let client = config.layer().unwrap().layer(provider.clone());

    let response = client.send(Api::Anthropic.request("Hi")).await.unwrap();

    let [first, second] = &provider.received()[..] else {
        panic!("{:?}", provider.received());
    };
    assert_eq!(first.headers()["x-api-key"], env!("CARGO_PKG_NAME"));
    assert_eq!(second.headers()["x-api-key"], env!("CARGO_PKG_VERSION"));
    assert_eq!(
        (second.uri().host(), second.model()),
        (Some("other.test"), "backup")
    );
    assert_eq!(second.json()["seed"], 7);
    let report = Call::of(&response).unwrap().report();
    assert_eq!(
        report.cost(&config.prices()).amount,
        report.usage.output_tokens.unwrap() as f64
    );
}

#[test]
fn a_bad_file_names_its_place() {
    for (text, problem) in [
        ("\nprest = 'new'", "unknown field `prest`"),
        ("[timers]\nidel = '3s'", "unknown field `idel`"),
        ("[timers]\nidle = '3'", "a time with its unit"),
        ("[timers]\nidle = 3", "a time with its unit"),
        ("[timers]\nidle = '0s'", "more than zero"),
        ("[backoff]\ntries = 0", "nonzero"),
        ("[fallback]\non = ['busy']", "rate_limited"),
        ("[[routes]]\ndialect = 'klingon'", "gemini"),
        ("[[routes]]\nkey = 'k'", "`key_env`"),
        ("[prices.m]\ninput = -1.0\noutput = 1", "zero or more"),
        ("[prices.m]\ninput = nan\noutput = 1", "zero or more"),
    ] {
        let error = toml::from_str::<Config>(text).unwrap_err().to_string();
        assert!(
            error.contains("line 2") && error.contains(problem),
            "{error}"
        );
    }
}

#[test]
fn what_cannot_be_built_is_named_and_no_key_is_shown() {
    for (text, problem) in [
        ("key_env = 'NO_SUCH_VARIABLE'", "NO_SUCH_VARIABLE"),
        ("key_env = 'sk-secret'", "variable"),
        (
            "routes = [{ model = 'a' }, { url = 'ftp://h/?key=secret' }]",
            "route 2",
        ),
        ("routes = [{ key_env = 'gsk_secret' }]", "route 1"),
        ("backoff.longest = '3s'", "`backoff.first`"),
    ] {
        let config: Config = toml::from_str(text).unwrap();
        let error = config.layer().unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
        assert!(!format!("{error} {error:?} {config:?}").contains("secret"));
    }
}
