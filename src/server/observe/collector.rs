//! The connection to an OTLP/gRPC collector, and the standard variables that describe it.

use std::env;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use opentelemetry_otlp::{WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use tonic::transport::Endpoint;

use crate::net::tls::{self, Tls};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// What a timeout of 0 means.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
const DEFAULT_ENDPOINT: &str = "http://localhost:4317";

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The variable for traces beats the one for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// `None` unless the variables ask for traces.
pub fn endpoint_from_environment() -> Result<Option<String>, String> {
    let endpoint = match variable("OTEL_TRACES_EXPORTER") {
        _ if is_true(variable("OTEL_SDK_DISABLED")) => None,
        None => setting("ENDPOINT"),
        Some(exporters) if exporters.split(',').all(|name| !name.trim().eq_ignore_ascii_case("otlp")) => None,
        Some(_) => Some(setting("ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned())),
    };
    let Some(endpoint) = endpoint else { return Ok(None) };
    if let Some(protocol) = setting("PROTOCOL").filter(|protocol| !protocol.eq_ignore_ascii_case("grpc")) {
        return Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL is {protocol}, and stowage speaks only grpc"));
    }
    let scheme = if is_true(setting("INSECURE")) { "http" } else { "https" };
    Ok(Some(if endpoint.contains("://") { endpoint } else { format!("{scheme}://{endpoint}") }))
}

/// Runs on the batch processor's thread. Spans that do not fit its queue meanwhile are dropped.
#[derive(Debug)]
pub struct Collector {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl Collector {
    pub fn at(url: &str) -> Result<Self, String> {
        let timeout = match setting("TIMEOUT").and_then(|it| it.parse().ok()) {
            Some(0) => NO_TIMEOUT,
            millis => millis.map_or(DEFAULT_TIMEOUT, Duration::from_millis),
        };
        let (has_tls, rest) =
            url.split_once("://").map_or((false, url), |(scheme, rest)| (scheme.eq_ignore_ascii_case("https"), rest));
        let endpoint =
            Endpoint::from_shared(format!("http://{rest}")).map_err(|_| "the collector's endpoint is not a URL")?;
        let endpoint = endpoint.timeout(timeout).connect_timeout(timeout);
        let channel = match has_tls {
            true => endpoint.connect_with_connector_lazy(tls::grpc_connector(tls_files().load()?)),
            false => endpoint.connect_lazy(),
        };
        let exporter =
            opentelemetry_otlp::SpanExporter::builder().with_tonic().with_channel(channel).with_timeout(timeout);
        Ok(Self { exporter: exporter.build().map_err(|error| error.to_string())?, is_failing: AtomicBool::new(false) })
    }
}

fn tls_files() -> Tls {
    let [ca_file, cert_file, key_file] =
        ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|name| setting(name).map(Into::into));
    Tls { ca_file, cert_file, key_file }
}

impl SpanExporter for Collector {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;
        match (self.is_failing.swap(result.is_err(), Relaxed), &result) {
            (false, Err(error)) => tracing::warn!("cannot send traces, and drops them until it can: {error}"),
            (true, Ok(())) => tracing::info!("traces are sent again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
