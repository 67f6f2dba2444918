//! A backend whose calls are counted, timed, and traced as children of the request that makes them.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use opentelemetry::trace::{Span as _, SpanKind, Status, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{SdkTracer, Span};
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::{Backend, BatchWrite, EndpointHealth, Error, KeyRange, Page, Read, Revision, Swap, Watch, Write};

const CANCELED: &str = "canceled";

pub type Latencies<Labels> = Family<Labels, Histogram, fn() -> Histogram>;

/// In seconds.
pub fn latencies<Labels: Clone + Eq + std::hash::Hash>() -> Latencies<Labels> {
    Family::new_with_constructor(|| {
        Histogram::new([
            0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0,
        ])
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByCluster {
    cluster: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByOperation {
    cluster: Arc<str>,
    operation: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByResult {
    cluster: Arc<str>,
    operation: &'static str,
    result: &'static str,
}

/// Those of all clusters. Clones share them.
#[derive(Clone)]
pub struct Meters {
    calls: Family<ByResult, Counter>,
    latencies: Latencies<ByOperation>,
    unknown_outcomes: Family<ByCluster, Counter>,
}

impl Default for Meters {
    fn default() -> Self {
        Self { calls: Family::default(), latencies: latencies(), unknown_outcomes: Family::default() }
    }
}

impl Meters {
    pub fn register(&self, registry: &mut Registry) {
        let Self { calls, latencies, unknown_outcomes } = self.clone();
        registry.register("backend_requests", "Calls to a cluster", calls);
        registry.register("backend_request_duration_seconds", "The latency of calls to a cluster", latencies);
        registry.register("unknown_outcomes", "Writes that may or may not have been applied", unknown_outcomes);
    }

    pub fn observe(&self, cluster: &str, inner: Arc<dyn Backend>) -> Arc<dyn Backend> {
        let cluster: Arc<str> = cluster.into();
        // From zero, or an alert on its increase would miss the first.
        let unknown_outcomes = self.unknown_outcomes.get_or_create_owned(&ByCluster { cluster: cluster.clone() });
        Arc::new(Observed { inner, cluster, meters: self.clone(), unknown_outcomes })
    }
}

struct Observed {
    inner: Arc<dyn Backend>,
    cluster: Arc<str>,
    meters: Meters,
    unknown_outcomes: Counter,
}

/// Recorded on drop, since a caller may leave at any time.
struct Attempt<'a> {
    backend: &'a Observed,
    operation: &'static str,
    result: &'static str,
    start: Instant,
    span: Option<Box<Span>>,
}

impl Observed {
    fn begin(&self, operation: &'static str) -> Attempt<'_> {
        // Only the context of a sampled request holds a tracer.
        let span = Context::map_current(|parent| {
            let tracer = parent.get::<SdkTracer>()?;
            let span = tracer.span_builder(format!("backend {operation}")).with_kind(SpanKind::Client);
            let span = span.with_attributes([KeyValue::new("stowage.cluster", self.cluster.clone())]);
            Some(Box::new(span.start_with_context(tracer, parent)))
        });
        Attempt { backend: self, operation, result: CANCELED, start: Instant::now(), span }
    }
}

impl Attempt<'_> {
    fn end<T>(self, outcome: Result<T, Error>) -> Result<T, Error> {
        self.end_as("ok", outcome)
    }

    fn end_as<T>(mut self, success: &'static str, outcome: Result<T, Error>) -> Result<T, Error> {
        self.result = match &outcome {
            Ok(_) => success,
            Err(Error::Unavailable(_)) => "unavailable",
            Err(Error::OutcomeUnknown(_)) => "unknown",
            Err(Error::Full(_)) => "full",
            Err(Error::TooLarge) => "too_large",
            Err(Error::Compacted) => "compacted",
            Err(Error::FutureRevision) => "future_revision",
            Err(Error::Restored(_)) => "restored",
            Err(Error::Damaged(_)) => "damaged",
            Err(Error::Fenced) => "fenced",
            Err(Error::ReadOnly | Error::Refused(_)) => "read_only",
        };
        if let (Some(span), Err(error)) = (&mut self.span, &outcome) {
            span.set_status(Status::error(error.to_string()));
        }
        outcome
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let (Observed { cluster, meters, unknown_outcomes, .. }, operation, result) =
            (self.backend, self.operation, self.result);
        let seconds = self.start.elapsed().as_secs_f64();
        meters.latencies.get_or_create(&ByOperation { cluster: cluster.clone(), operation }).observe(seconds);
        meters.calls.get_or_create(&ByResult { cluster: cluster.clone(), operation, result }).inc();
        if operation == "write" && matches!(result, "unknown" | "full" | CANCELED) {
            unknown_outcomes.inc();
        }
        if let Some(span) = &mut self.span {
            span.set_attribute(KeyValue::new("stowage.result", result));
        }
    }
}

#[async_trait]
impl Backend for Observed {
    async fn read(&self, read: Read) -> Result<Page, Error> {
        self.begin("read").end(self.inner.read(read).await)
    }

    async fn swap(&self, write: Write) -> Result<Swap, Error> {
        let attempt = self.begin("write");
        let outcome = self.inner.swap(write).await;
        attempt.end_as(if matches!(outcome, Ok(Swap::Lost { .. })) { "conflict" } else { "ok" }, outcome)
    }

    async fn load(&self, load: BatchWrite) -> Result<Revision, Error> {
        self.begin("load").end(self.inner.load(load).await)
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Error> {
        self.begin("watch").end(self.inner.watch(range, after).await)
    }

    async fn compact(&self, revision: Revision) -> Result<(), Error> {
        self.begin("compact").end(self.inner.compact(revision).await)
    }

    async fn compacted(&self) -> Result<Option<Revision>, Error> {
        self.begin("read").end(self.inner.compacted().await)
    }

    fn failed_compactions(&self) -> u64 {
        self.inner.failed_compactions()
    }

    async fn health(&self) -> Vec<EndpointHealth> {
        self.inner.health().await
    }

    async fn denies(&self, key: &[u8]) -> bool {
        self.inner.denies(key).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
