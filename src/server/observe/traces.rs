//! A span for each sampled call, in its caller's trace.

use std::time::Duration;

use http::HeaderMap;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span, SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, Key, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider};
use tokio_util::sync::CancellationToken;
use tonic::Code;

use super::collector::{Collector, endpoint_from_environment};
use super::requests::{CODES, Subject};
use crate::config::server::Tracing;

/// How long a collector that is down can hold up the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    /// `None` if no collector is named. Does not wait for the network.
    pub fn start(settings: &Tracing) -> Result<Option<Self>, String> {
        let collector = match &settings.endpoint {
            Some(endpoint) => Some(Collector::at(endpoint).map_err(|why| format!("cannot send traces: {why}"))?),
            // Variables are often injected into every container of a pod, and must not stop this one.
            None => endpoint_from_environment()
                .and_then(|endpoint| endpoint.as_deref().map(Collector::at).transpose())
                .inspect_err(|why| tracing::warn!("traces are off: {why}"))
                .unwrap_or_default(),
        };
        let Some(collector) = collector else { return Ok(None) };
        let mut provider = SdkTracerProvider::builder().with_batch_exporter(collector).with_resource(resource());
        if let Some(ratio) = settings.sampling_ratio {
            provider = provider.with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(ratio))));
        }
        let provider = provider.build();
        Ok(Some(Self { tracer: provider.tracer("stowage"), provider }))
    }

    /// `None` if the call is not sampled. The context holds the tracer, for the spans of backend calls.
    pub(super) fn begin(&self, path: &str, headers: &HeaderMap) -> Option<Context> {
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(headers));
        let name = path.trim_start_matches('/');
        let span = self.tracer.span_builder(name.to_owned()).with_kind(SpanKind::Server);
        let mut span = Some(span.start_with_context(&self.tracer, &parent)).filter(Span::is_recording)?;
        let (service, method) = name.split_once('/').unwrap_or_default();
        span.set_attributes([
            KeyValue::new("rpc.system", "grpc"),
            KeyValue::new("rpc.service", service.to_owned()),
            KeyValue::new("rpc.method", method.to_owned()),
        ]);
        Some(parent.with_span(span).with_value(self.tracer.clone()))
    }

    /// Sends the spans that are left then.
    pub async fn flush_after(self, stopped: CancellationToken) {
        stopped.cancelled().await;
        let _ = tokio::task::spawn_blocking(move || self.provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
    }
}

pub(super) fn end(trace: &Context, Subject { resource, cluster }: Subject, code: Code) {
    let span = trace.span();
    span.set_attribute(KeyValue::new("rpc.grpc.status_code", code as i64));
    if !resource.is_empty() {
        span.set_attributes([KeyValue::new("stowage.resource", resource), KeyValue::new("stowage.cluster", cluster)]);
    }
    // The others are the caller's doing.
    if matches!(
        code,
        Code::Unknown
            | Code::DeadlineExceeded
            | Code::Unimplemented
            | Code::Internal
            | Code::Unavailable
            | Code::DataLoss
    ) {
        span.set_status(Status::error(CODES[code as usize]));
    }
    span.end();
}

/// What the `OTEL_` variables say of this service, and else our own name and version.
fn resource() -> Resource {
    let given = Resource::builder().build();
    let is_missing = |key| given.get(&Key::new(key)).is_none_or(|value| value.as_str().starts_with("unknown_service"));
    let ours = [("service.name", "stowage"), ("service.version", env!("CARGO_PKG_VERSION"))];
    let missing = ours.into_iter().filter(|(key, _)| is_missing(*key)).map(|(key, value)| KeyValue::new(key, value));
    Resource::builder().with_attributes(missing).build()
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}
