//! With room to spare, or with headers that say nothing useful, no call is delayed.

use tests::calls::see;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_mend::{FailureKind, MendLayer, Notice, WaitReason};
use tower_mend_test::{Api, Provider, Refill, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn with_room_to_spare_no_call_is_delayed() {
    for api in [Api::Chat, Api::Anthropic, Api::Gemini] {
        for refill in Refill::ALL {
            let limited = Limited::new(token_limit(refill).requests(1000));
            let stating = MendLayer::new().retry_after(|queue| queue.tokens_per_minute(LIMIT));
            let layer = if api == Api::Gemini {
                stating
            } else {
                MendLayer::new()
            };
            let client = limited.warm_client(layer, api).await;
            // 80% of the limit: at once, and then steadily.
            assert_eq!(batch(&client, 80, sized(api, SIZE)).await.unwrap(), 0.3);
            sleep(secs(61)).await;
            for _ in 0..250 {
                assert!(
                    waited(&client, sized(api, SIZE)).await.is_zero(),
                    "{api:?}, {refill:?}"
                );
                sleep(millis(450)).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn absurd_or_missing_headers_hold_nobody() {
    for [limit, remaining, reset] in [
        ["", "", ""],
        ["-1", "-1", "0"],
        ["0", "0", "60s"],
        ["1", "0", "60s"],
        ["1000", "5000", "1s"],
        ["NaN", "inf", "never"],
        ["1e400", "0", "1s"],
        ["1000000", "0", "60s"],
        ["1000000", "0", ""],
        ["50000", "0", "9999h"],
        ["50000", "0", "1767225600"],
        ["50000", "0", "9999-12-31T23:59:59Z"],
    ] {
        let step = Step::ok()
            .header("x-ratelimit-limit-tokens", limit)
            .header("x-ratelimit-remaining-tokens", remaining)
            .header("x-ratelimit-reset-tokens", reset);
        let client = MendLayer::new().layer(Provider::new("Done.").script(move |_| step.clone()));
        for _ in 0..2 {
            let seconds = batch(&client, 50, sized(Api::Chat, SIZE)).await.unwrap();
            assert_eq!(seconds, 0.0, "{limit}, {remaining}, {reset}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_image_is_not_counted_as_text() {
    let layer = MendLayer::new().retry_after(|queue| queue.tokens_per_minute(LIMIT));
    let client = layer.layer(Provider::new("Done.").script(|_| Step::ok().latency(secs(1))));
    let image = format!("data:image/png;base64,{}", "iVBORw0K+/9A".repeat(25_000));
    assert_eq!(
        batch(&client, 10, Api::Chat.request(&image)).await.unwrap(),
        1.0
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_wait_is_sent_on_our_estimate_but_not_past_a_stated_limit() {
    let limited = Limited::new(token_limit(Refill::SlidingWindow));
    let client = limited
        .warm_client(MendLayer::interactive(), Api::Chat)
        .await;
    waited(&client, sized(Api::Chat, 80_000)).await;
    // The provider is asked once, and after that its word is passed on.
    for _ in 0..2 {
        let seen = see(&client, sized(Api::Chat, 50_000)).await;
        assert!(seen.failed().retry_after().unwrap() > secs(55));
        assert_eq!(limited.refused(), 1);
    }

    let provider = Provider::new("Done.");
    let layer = MendLayer::interactive().retry_after(|queue| queue.requests_per_minute(1));
    let (client, began) = (layer.layer(provider.clone()), Instant::now());
    waited(&client, Api::Chat.request("Hi")).await;
    let seen = see(&client, Api::Chat.request("Hi")).await;
    assert_eq!(seen.failed().kind(), FailureKind::RateLimited);
    assert!(seen.failed().retry_after().unwrap() >= secs(60));
    assert_eq!((provider.request_count(), began.elapsed()), (1, secs(0)));
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_room_is_reported_with_its_estimate() {
    let layer = MendLayer::new().retry_after(|queue| queue.requests_per_minute(1));
    let client = layer.layer(Provider::new("Done."));
    waited(&client, Api::Chat.request("Hi")).await;
    let report = see(&client, Api::Chat.request("Hi")).await.report;
    let [
        Notice::Waiting {
            reason, duration, ..
        },
    ] = report.notices[..]
    else {
        panic!("{:?}", report.notices);
    };
    assert_eq!((reason, duration), (WaitReason::Queue, report.waited));
    assert!((secs(60)..secs(61)).contains(&duration));
}

#[tokio::test(start_paused = true)]
async fn a_reset_time_that_names_only_the_oldest_request_is_distrusted_after_one_mistake() {
    let mut accepted = std::collections::VecDeque::new();
    let provider = Provider::new("Done.").script(move |request| {
        let now = request.time();
        accepted.retain(|time| now < *time + secs(60));
        let has_room = accepted.len() < 100;
        accepted.extend(has_room.then_some(now));
        let reset = accepted[0] + secs(60) - now;
        let step = if has_room {
            Step::ok()
        } else {
            Step::rate_limited().retry_after(reset + secs(1))
        };
        step.latency(millis(300))
            .header("x-ratelimit-limit-requests", "100")
            .header(
                "x-ratelimit-remaining-requests",
                (100 - accepted.len()).to_string(),
            )
            .header(
                "x-ratelimit-reset-requests",
                format!("{}ms", reset.as_millis()),
            )
    });
    let client = MendLayer::batch().layer(provider.clone());
    waited(&client, Api::Chat.request("Hi")).await;
    sleep(secs(30)).await;
    let seconds = batch(&client, 1050, Api::Chat.request("Hi")).await.unwrap();
    let refused = provider.request_count() - 1051;
    println!("{refused} refused, {seconds} s");
    assert!(
        refused < 105 && seconds < 1.15 * 600.0,
        "{refused}, {seconds}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_prompt_and_an_output_limit_cost_the_greater_of_the_two() {
    for refill in Refill::ALL {
        let limited = Limited::new(token_limit(refill));
        let client = limited.warm_client(MendLayer::new(), Api::Chat).await;
        let request = with_member(sized(Api::Chat, SIZE), r#""max_completion_tokens":1000"#);
        assert_eq!(batch(&client, 80, request).await.unwrap(), 0.3);
    }
}

#[tokio::test(start_paused = true)]
async fn an_output_limit_beyond_the_rate_limit_holds_nobody_else() {
    let provider = Provider::new("Done.").script(|request| {
        let is_large = request.json()["max_completion_tokens"].is_number();
        let step = Step::ok().latency(if is_large { secs(10) } else { millis(300) });
        step.header("x-ratelimit-limit-tokens", "60000")
            .header("x-ratelimit-remaining-tokens", "59800")
    });
    let client = MendLayer::new().layer(provider);
    waited(&client, sized(Api::Chat, 100)).await;
    let _large = start(
        &client,
        with_member(sized(Api::Chat, 100), r#""max_completion_tokens":128000"#),
    );
    sleep(secs(1)).await;
    assert!(waited(&client, sized(Api::Chat, 100)).await.is_zero());
}
