//! A route that is down stops costing every call its tries.

use std::time::Duration;

use serde_json::json;
use tests::calls::see;
use tokio::time::sleep;
use tower::Layer;
use tower_mend::{FailureKind, Mend, MendLayer, Notice, Route, Tenant};
use tower_mend_test::{Answer, Api, At, Provider, Step};

use crate::support::*;

/// A client whose circuit for `primary` has just opened. The primary then takes `steps`.
async fn opened(steps: impl IntoIterator<Item = Step>) -> (Mend, Provider) {
    let down = std::iter::repeat_n(Step::overloaded(), 3 * 4);
    let mut steps = down.chain(steps).collect::<Vec<_>>().into_iter();
    let provider = primary(move |_| steps.next().unwrap_or_default());
    let client = client(with_backup(), &provider);
    for _ in 0..3 {
        assert!(see(&client, distinct()).await.report.fell_back());
    }
    (client, provider)
}

/// The models that one more call asks.
async fn asked(client: &Mend) -> Vec<String> {
    let seen = see(client, distinct()).await;
    assert_eq!(seen.message(Api::Anthropic).text, TEXT);
    let attempts = seen.report.attempts.into_iter();
    attempts.map(|attempt| attempt.model.unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn one_callers_failures_reroute_only_that_caller() {
    let marks: [fn(&mut http::Extensions, &str); 2] = [
        |extensions, name| _ = extensions.insert(Tenant::new(name)),
        |extensions, name| _ = extensions.insert(Route::new().key(name)),
    ];
    for mark in marks {
        let provider = primary(|_| Step::overloaded());
        let client = client(with_backup(), &provider);
        let requests_of = async |name| {
            let mut request = distinct();
            mark(request.extensions_mut(), name);
            see(&client, request).await.report.attempts.len()
        };
        let mut counts = Vec::new();
        for name in ["ann", "ann", "ann", "ann", "bob", "eve"] {
            counts.push(requests_of(name).await);
        }
        // Once a second caller has met the outage, it is everyone's.
        assert_eq!(counts, [5, 5, 5, 1, 5, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_primary_down_for_a_minute_gets_only_probes_and_is_back_within_a_cooldown() {
    let (down, healed, cooldown) = (secs(5), secs(65), secs(30));
    for seed in 1..=3 {
        let provider = primary(
            move |request| match (down..healed).contains(&request.time()) {
                true => Step::overloaded().latency(millis(50)),
                false => Step::ok().latency(millis(50)),
            },
        );
        let client = with_backup().seed(seed).layer(provider.clone());
        for seen in crowd(&client, 550, millis(200), distinct).await {
            assert_eq!(seen.message(Api::Anthropic).text, TEXT);
        }

        let times = |model: &str| -> Vec<_> {
            let received = provider.received().into_iter();
            received
                .filter(|r| r.model() == model)
                .map(|r| r.time())
                .collect()
        };
        let backup = times("backup");
        let (open, closed) = (backup[0], backup[backup.len() - 1]);
        assert!(open < down + secs(8), "{open:?}");
        assert!(closed <= healed + cooldown + millis(250), "{closed:?}");
        let mut probes = times("primary");
        // The calls that were already retrying finish their tries, which take 7 s at most.
        probes.retain(|time| *time > open + secs(8) && *time <= closed);
        assert!((1..=3).contains(&probes.len()), "{probes:?}");
        probes.insert(0, open);
        assert!(
            probes.windows(2).all(|pair| pair[1] - pair[0] >= cooldown),
            "{probes:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_streams_cut_by_an_outage_finish_exactly() {
    let provider = Provider::new(Answer::new().text(TEXT).delta_size(40))
        .keep_requests(false)
        .script(|request| match request.time() {
            Duration::ZERO => {
                let at = At::Text(1 + request.number() % (TEXT.len() - 2));
                Step::ok().pause(at, secs(1)).reset(at)
            }
            time if time < secs(21) => Step::connection_refused(),
            _ => Step::ok(),
        });
    let client = client(MendLayer::new(), &provider);
    let mut seen = crowd(&client, 1000, Duration::ZERO, streaming).await;
    seen.retain(|seen| seen.failure.is_none());
    println!(
        "{} finished, with {} requests",
        seen.len(),
        provider.request_count()
    );
    assert!(seen.len() >= 990, "{}", seen.len());
    for seen in seen {
        assert_eq!(seen.message(Api::Anthropic).text, TEXT);
        assert!(seen.report.attempts.len() > 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_is_passed_over_at_once_and_the_report_says_so() {
    let (client, _) = opened([]).await;
    let report = see(&client, streaming()).await.report;
    assert_eq!((report.attempts.len(), report.waited), (1, Duration::ZERO));
    assert!(matches!(
        report.notices[..],
        [Notice::Switched {
            cause: FailureKind::Overloaded,
            circuit_open: true,
            ..
        }]
    ));
}

#[tokio::test(start_paused = true)]
async fn streams_that_die_midway_open_the_circuit() {
    let provider = primary(|_| Step::ok().error_event(At::Text(60), 529));
    let client = client(
        with_backup().continuation(|c| c.continuations(0)),
        &provider,
    );
    for _ in 0..3 {
        assert_eq!(
            see(&client, distinct()).await.failed().kind(),
            FailureKind::Overloaded
        );
    }
    assert_eq!(asked(&client).await, ["backup"]);
}

#[tokio::test(start_paused = true)]
async fn cancelling_opens_no_circuit() {
    let slow = [Step::ok().latency(secs(9)), Step::ok().stall(At::Text(60))];
    let provider = Provider::new(TEXT).steps(slow.iter().cycle().take(10).cloned());
    let client = client(with_backup(), &provider);
    for _ in 0..10 {
        let call = start(&client, distinct());
        sleep(secs(1)).await;
        call.abort();
    }
    assert_eq!(asked(&client).await, ["primary"]);
}

#[tokio::test(start_paused = true)]
async fn kinds_that_may_not_switch_open_no_circuit() {
    for step in [Step::rate_limited(), Step::error(400, "No.")] {
        let provider = primary(move |_| step.clone());
        crowd(&client(with_backup(), &provider), 5, secs(10), distinct).await;
        assert!(models(&provider).iter().all(|model| model == "primary"));
    }
}

#[tokio::test(start_paused = true)]
async fn one_unlucky_call_among_successes_opens_no_circuit() {
    let provider = primary(
        |request| match request.headers().contains_key("x-unlucky") {
            true => Step::overloaded().latency(secs(1)),
            false => Step::ok(),
        },
    );
    let client = client(with_backup(), &provider);
    let unlucky = start(&client, with_header(plain(), "x-unlucky", "yes"));
    let others = crowd(&client, 40, millis(400), plain).await;
    assert!(unlucky.await.unwrap().report.fell_back());
    assert!(others.iter().all(|seen| !seen.report.fell_back()));
}

#[tokio::test(start_paused = true)]
async fn one_call_probes_until_its_stream_ends() {
    let (client, _) = opened([Step::ok().pause(At::Text(60), secs(25))]).await;
    sleep(secs(30)).await;
    let probe = start(&client, streaming());
    sleep(secs(20)).await;
    assert_eq!(asked(&client).await, ["backup"]);
    assert!(!probe.await.unwrap().report.fell_back());
    assert_eq!(asked(&client).await, ["primary"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_probe_is_one_request_and_its_caller_is_still_answered() {
    for step in [
        Step::overloaded(),
        Step::server_error(),
        Step::connection_refused(),
        Step::ok().reset(At::Text(60)),
    ] {
        let (client, _) = opened([step]).await;
        sleep(secs(30)).await;
        assert_eq!(asked(&client).await, ["primary", "backup"]);
        sleep(secs(28)).await;
        assert_eq!(asked(&client).await, ["backup"]);
        sleep(secs(2)).await;
        assert_eq!(asked(&client).await, ["primary"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_probe_frees_the_slot() {
    for slow in [Step::ok().latency(secs(9)), Step::ok().stall(At::Text(60))] {
        let (client, _) = opened([slow]).await;
        sleep(secs(30)).await;
        let probe = start(&client, streaming());
        sleep(secs(1)).await;
        assert_eq!(asked(&client).await, ["backup"]);
        probe.abort();
        assert!(probe.await.is_err());
        assert_eq!(asked(&client).await, ["primary"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_answer_closes_the_circuit_even_if_it_is_never_read() {
    let (client, _) = opened([]).await;
    sleep(secs(30)).await;
    let _unread = client.send(plain()).await.unwrap();
    assert_eq!(asked(&client).await, ["primary"]);
}

#[tokio::test(start_paused = true)]
async fn routes_that_differ_only_by_a_patch_have_circuits_of_their_own() {
    let provider = primary(|request| match request.json()["service_tier"].is_null() {
        true => Step::overloaded(),
        false => Step::ok(),
    });
    let priority = Route::new().patch(json!({"service_tier": "priority"}));
    let layer = MendLayer::new().fallback(|fallback| fallback.to(priority).to("backup"));
    let client = client(layer, &provider);
    for _ in 0..3 {
        assert_eq!(asked(&client).await, ["primary"; 5]);
    }
    assert_eq!(asked(&client).await, ["primary"]);
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_on_an_overloaded_primary_sends_later_calls_to_the_backup() {
    let provider = primary(|_| Step::overloaded().retry_after(secs(600)));
    let client = client(with_backup(), &provider);
    assert_eq!(asked(&client).await, ["primary", "backup"]);
    assert_eq!(asked(&client).await, ["backup"]);
}

#[tokio::test(start_paused = true)]
async fn calls_in_a_shared_pause_leave_for_the_backup_within_three_seconds() {
    let provider = primary(|_| Step::overloaded().retry_after(secs(2)));
    let client = client(with_backup().limits(|l| l.waiting(secs(15))), &provider);
    let mut seen = crowd(&client, 150, millis(200), distinct).await;
    assert!(seen.iter().all(|seen| seen.failure.is_none()));
    // Only the few calls that were let out to try the primary take longer.
    seen.retain(|seen| seen.report.waited > millis(3005));
    assert!(seen.iter().all(|seen| seen.report.attempts.len() > 1));
    let one_for_each_pause = 16;
    assert!(provider.request_count() <= 150 + one_for_each_pause);
}
