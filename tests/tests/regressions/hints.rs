use std::time::Duration;

use tests::calls::through;
use tower_mend::MendLayer;
use tower_mend_test::{Api, Provider, Step};

#[tokio::test(start_paused = true)]
async fn a_hint_may_be_finer_than_a_nanosecond() {
    for hint in [
        "31.9809999999999999s",
        "31.9809999999 seconds",
        "31980.9999999ms",
        "0m31.9809999999s",
    ] {
        let refusal = Step::error(429, format!("Please try again in {hint}."));
        let provider = Provider::new("Hello.").steps([refusal]);
        let seen = through(
            MendLayer::new(),
            &provider,
            Api::Chat.streaming_request("Hi"),
        )
        .await;
        seen.message(Api::Chat);
        let waited = provider.received()[1].time();
        assert!(
            waited.abs_diff(Duration::from_millis(31_981)) <= Duration::from_millis(1),
            "{hint}: {waited:?}"
        );
    }
}
