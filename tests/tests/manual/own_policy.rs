//! The policy that `docs/routes.md` shows, and that it does what the page says.

use std::time::Duration;

use tower::Layer;
use tower_mend::{Call, FailedAttempt, FailureKind, MendLayer, Policy, Retry};
use tower_mend_test::{Api, Provider, Step};

use crate::TEXT;

#[derive(Clone)]
struct Urgent;

struct Ours;

impl Policy for Ours {
    fn retry(&self, attempt: &FailedAttempt<'_>, default: Retry) -> Retry {
        match attempt.failure().code() {
            _ if attempt.extensions().get::<Urgent>().is_some() => Retry::No,
            Some("cold_start") if attempt.number() < 5 => Retry::After(Duration::from_secs(20)),
            _ => default,
        }
    }

    fn fall_back(&self, attempt: &FailedAttempt<'_>, default: bool) -> bool {
        default || attempt.failure().kind() == FailureKind::ContextOverflow
    }
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_cold_start_unless_the_call_is_urgent() {
    let loading = Step::raw(400, r#"{"error":{"code":"cold_start","message":"Soon."}}"#);
    let too_long = Step::error(400, "prompt is too long: 9 tokens > 8 maximum");
    for (step, is_urgent, model, seconds) in [
        (loading, false, "primary", 20),
        (Step::overloaded(), true, "larger-model", 0),
        (too_long, false, "larger-model", 0),
    ] {
        let layer = MendLayer::new().route("larger-model").policy(Ours);
        let mut request = Api::Chat.request("Hi");
        if is_urgent {
            request.extensions_mut().insert(Urgent);
        }
        let client = layer.layer(Provider::new(TEXT).steps([step]));
        let response = client.send(request).await.unwrap();
        let report = Call::of(&response).unwrap().report();
        assert_eq!(
            (report.model(), report.waited.as_secs()),
            (Some(model), seconds)
        );
    }
}

#[test]
fn the_page_shows_this_policy() {
    let here = include_str!("own_policy.rs");
    let policy = &here[here.find("struct Ours").unwrap()..here.find("\n\n#[tokio").unwrap()];
    assert!(include_str!("../../../docs/routes.md").contains(policy));
}
