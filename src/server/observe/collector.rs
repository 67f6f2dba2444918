//! The connection to an OTLP/gRPC collector, and the standard variables that describe it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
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
        Some(exporters) if exporters.split(',').all(|name| name.trim() != "otlp") => None,
        Some(_) => Some(setting("ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned())),
    };
    let Some(endpoint) = endpoint else { return Ok(None) };
    if let Some(protocol) = setting("PROTOCOL").filter(|protocol| protocol != "grpc") {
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
        let timeout = setting("TIMEOUT").and_then(|it| it.parse().ok()).map_or(DEFAULT_TIMEOUT, Duration::from_millis);
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| "the collector's endpoint is not a URL")?;
        let mut endpoint = endpoint.timeout(timeout).connect_timeout(timeout);
        if endpoint.uri().scheme_str() == Some("https") {
            endpoint = endpoint.tls_config(tls()?).map_err(|error| format!("TLS to the collector: {error:?}"))?;
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_tonic().with_channel(endpoint.connect_lazy());
        Ok(Self { exporter: exporter.build().map_err(|error| error.to_string())?, is_failing: AtomicBool::new(false) })
    }
}

fn tls() -> Result<ClientTlsConfig, String> {
    let file = |name| {
        setting(name).map(|path| fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"))).transpose()
    };
    let tls =
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(file("CERTIFICATE")?.unwrap_or_else(system_roots)));
    Ok(match file("CLIENT_CERTIFICATE")?.zip(file("CLIENT_KEY")?) {
        Some((certificate, key)) => tls.identity(Identity::from_pem(certificate, key)),
        None => tls,
    })
}

/// As PEM, which is all that tonic takes.
fn system_roots() -> Vec<u8> {
    let roots = rustls_native_certs::load_native_certs().certs.into_iter().map(|root| BASE64_STANDARD.encode(root));
    roots
        .flat_map(|root| format!("-----BEGIN CERTIFICATE-----\n{root}\n-----END CERTIFICATE-----\n").into_bytes())
        .collect()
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
