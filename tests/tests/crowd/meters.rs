//! Metrics have their documented names, and no prompt or key.

use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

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
        "tower_mend.requests gen_ai.response.model= outcome=overloaded: +1",
        "tower_mend.recoveries step=waiting: +1",
        "tower_mend.recoveries step=switched: +1",
        "tower_mend.recoveries step=resumed: +1",
        "tower_mend.wait.duration error.type=rate_limited: 4.0",
        "gen_ai.client.operation.duration gen_ai.response.model=backup outcome=transport: 2.0",
        "gen_ai.client.operation.time_to_first_chunk gen_ai.response.model=backup outcome=transport: 2.0",
        "gen_ai.client.token.usage gen_ai.response.model=backup gen_ai.token.type=input",
        "gen_ai.client.token.usage gen_ai.response.model=backup gen_ai.token.type=output",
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
