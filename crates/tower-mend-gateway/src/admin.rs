//! The operator's port: health, metrics, and what is down.

use std::sync::OnceLock;
use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::reload::CurrentProxy;
use crate::server::Server;

/// The exporter keeps each sample until it is next tidied or scraped.
const UPKEEP: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Admin {
    proxy: CurrentProxy,
    metrics: PrometheusHandle,
}

impl Admin {
    pub(crate) fn new(proxy: CurrentProxy) -> Result<Self, String> {
        // A process has one recorder, however many gateways it runs.
        static METRICS: OnceLock<Result<PrometheusHandle, String>> = OnceLock::new();
        let install = || install_recorder().map_err(|error| format!("--admin: {error}"));
        let metrics = METRICS.get_or_init(install).clone()?;
        Ok(Self { proxy, metrics })
    }

    /// Frees the port for a replacement once the gateway is `stopping`, and tells the connections
    /// that are already open. It never ends.
    pub(crate) async fn serve(self, server: Server, stopping: CancellationToken) {
        let metrics = self.metrics.clone();
        let upkeep = async {
            loop {
                sleep(UPKEEP).await;
                metrics.run_upkeep();
            }
        };
        let (unbind, never) = (stopping.clone(), CancellationToken::new());
        let answer = move |request| std::future::ready(self.answer(&request, &stopping));
        tokio::join!(server.serve(&unbind, &never, answer), upkeep);
    }

    fn answer(&self, request: &Request, stopping: &CancellationToken) -> Response {
        match request.uri().path() {
            "/healthz" if stopping.is_cancelled() => {
                (StatusCode::SERVICE_UNAVAILABLE, "stopping\n").into_response()
            }
            "/healthz" => "ok\n".into_response(),
            "/metrics" => {
                let media = [(CONTENT_TYPE, "text/plain; version=0.0.4")];
                (media, self.metrics.render()).into_response()
            }
            "/status" => {
                let media = [(CONTENT_TYPE, "application/json")];
                (media, self.proxy.get().status().to_string()).into_response()
            }
            _ => (StatusCode::NOT_FOUND, "try /healthz, /metrics or /status\n").into_response(),
        }
    }
}

/// With buckets, histograms can be added up over replicas. These are OpenTelemetry's, with the
/// seconds carried on to 22 minutes.
fn install_recorder() -> Result<PrometheusHandle, BuildError> {
    let seconds: Vec<_> = (0..18).map(|n| 0.01 * 2_f64.powi(n)).collect();
    let tokens: Vec<_> = (0..14).map(|n| 4_f64.powi(n)).collect();
    PrometheusBuilder::new()
        .set_buckets(&seconds)?
        .set_buckets_for_metric(Matcher::Suffix("tokens".into()), &tokens)?
        .set_buckets_for_metric(Matcher::Suffix("usage".into()), &tokens)?
        .install_recorder()
}
