//! Metrics have their documented names, and no prompt or key.

use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use tests::calls::through;
use tower_mend::MendLayer;
use tower_mend_test::{Api, Provider, Step};

use crate::support::with_uri;
use crate::telemetry::{assert_line, secretive_call};

/// Writes a line for each measurement.
#[derive(Clone, Default)]
struct Meter {
    name: String,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Meter {
    fn named(&self, key: &Key) -> Arc<Self> {
        let labels = key
            .labels()
            .map(|label| format!(" {}={}", label.key(), label.value()));
        let name = key.name().to_owned() + &labels.collect::<String>();
        Arc::new(Self {
            name,
            ..self.clone()
        })
    }
}

impl metrics::HistogramFn for Meter {
    fn record(&self, value: f64) {
        self.lines
            .lock()
            .unwrap()
            .push(format!("{}: {value:?}", self.name));
    }
}

impl metrics::CounterFn for Meter {
    fn increment(&self, value: u64) {
        self.lines
            .lock()
            .unwrap()
            .push(format!("{}: +{value}", self.name));
    }

    fn absolute(&self, _: u64) {}
}

impl metrics::Recorder for Meter {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.named(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.named(key))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}

#[tokio::test(start_paused = true)]
async fn metrics_count_calls_requests_and_recoveries() {
    let meter = Meter::default();
    let _installed = metrics::set_default_local_recorder(&meter);
    secretive_call().await;
    let lines = meter.lines.lock().unwrap();

    for line in [
        "tower_mend.calls outcome=completed: +1",
        "tower_mend.requests tower_mend.route=requested server.address=provider.test gen_ai.request.model=primary gen_ai.response.model= outcome=overloaded: +1",
        "tower_mend.recoveries step=waiting: +1",
        "tower_mend.recoveries step=switched: +1",
        "tower_mend.recoveries step=resumed: +1",
        "tower_mend.wait.duration error.type=rate_limited: 4.0",
        "gen_ai.client.inference.duration tower_mend.route=fallback server.address=provider.test gen_ai.request.model=backup gen_ai.response.model=backup error.type=transport gen_ai.operation.name=chat gen_ai.provider.name=anthropic: 2.0",
    ] {
        assert_line(&lines, &[line]);
    }
    assert_eq!(
        lines
            .iter()
            .filter(|line| line.starts_with("tower_mend.requests"))
            .count(),
        5
    );
    assert!(!lines.concat().contains("secret"));
}

/// The measurements of one call.
async fn measured(provider: &Provider, request: http::Request<String>) -> Vec<String> {
    let meter = Meter::default();
    let _installed = metrics::set_default_local_recorder(&meter);
    through(MendLayer::new(), provider, request).await;
    meter.lines.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn inference_metrics_have_their_present_names_and_required_labels() {
    let provider = Provider::new("Hello.").steps([Step::overloaded()]);
    let lines = measured(&provider, Api::Anthropic.streaming_request("Hi")).await;
    let required = "gen_ai.operation.name=chat gen_ai.provider.name=anthropic:";

    for start in [
        "duration gen_ai.response.model= error.type=overloaded",
        "duration gen_ai.response.model=primary",
        "time_to_first_chunk gen_ai.response.model=primary",
        "usage.input_tokens gen_ai.response.model=primary gen_ai.token.modality=unknown",
        "usage.output_tokens gen_ai.response.model=primary gen_ai.token.modality=unknown",
        "operation.input_tokens gen_ai.response.model=primary",
        "operation.output_tokens gen_ai.response.model=primary",
    ] {
        let (name, labels) = start.split_once(' ').unwrap();
        let name = format!("gen_ai.client.inference.{name} ");
        assert_line(&lines, &[&name, &format!("{labels} {required}")]);
    }
    let mut conventional = lines.iter().filter(|line| line.starts_with("gen_ai."));
    assert!(
        conventional.all(|line| line.contains(required)),
        "{lines:#?}"
    );

    let lines = measured(&provider, Api::Anthropic.request("Hi")).await;
    assert!(!lines.concat().contains("inference.time_to_first_chunk"));
}

#[tokio::test(start_paused = true)]
async fn the_provider_is_told_by_its_host_or_else_by_its_dialect() {
    for (api, host, operation, name) in [
        (Api::Chat, "API.DeepSeek.com", "chat", "deepseek"),
        (Api::Chat, "not-x.ai", "chat", "openai"),
        (
            Api::Responses,
            "mine.openai.azure.com",
            "chat",
            "azure.ai.openai",
        ),
        (
            Api::Anthropic,
            "bedrock-runtime.us-east-1.amazonaws.com",
            "chat",
            "aws.bedrock",
        ),
        (
            Api::Anthropic,
            "us-east5-aiplatform.googleapis.com",
            "chat",
            "gcp.vertex_ai",
        ),
        (
            Api::Gemini,
            "generativelanguage.googleapis.com",
            "generate_content",
            "gcp.gemini",
        ),
        (Api::Gemini, "relay.test", "generate_content", "gcp.gen_ai"),
    ] {
        let request = api.request("Hi");
        let uri = format!("https://{host}{}", request.uri().path());
        let lines = measured(&Provider::new("Hello."), with_uri(request, &uri)).await;

        let labels = format!("gen_ai.operation.name={operation} gen_ai.provider.name={name}:");
        assert_line(&lines, &["gen_ai.client.inference.duration", &labels]);
    }
}

#[tokio::test(start_paused = true)]
async fn embeddings_are_an_operation_but_no_inference() {
    let provider = Provider::new("").steps([Step::raw(200, "{}")]);
    let request = with_uri(
        Api::Chat.request("Hi"),
        "http://provider.test/v1/embeddings",
    );
    let lines = measured(&provider, request).await;

    assert_line(
        &lines,
        &["operation.duration", "gen_ai.operation.name=embeddings"],
    );
    assert!(!lines.concat().contains("inference"));
}
