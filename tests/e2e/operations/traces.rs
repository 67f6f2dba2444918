//! Traces, as a collector of the test's own gets them.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::{Request, Response, Status};

use super::*;

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<ResourceSpans>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.0.lock().unwrap().extend(request.into_inner().resource_spans);
        Ok(ExportTraceServiceResponse::default().into())
    }
}

impl Collector {
    /// With its URL.
    async fn start() -> (Self, String) {
        let (collector, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = tonic::transport::Server::builder().add_service(TraceServiceServer::new(collector.clone()));
        tokio::spawn(router.serve_with_incoming(TcpListenerStream::new(listener)));
        (collector, url)
    }

    fn spans(&self) -> Vec<Span> {
        self.0.lock().unwrap().iter().flat_map(|it| &it.scope_spans).flat_map(|it| it.spans.clone()).collect()
    }
}

async fn create(server: &Server, name: &str, traceparent: Option<String>) {
    let mut request = Request::new(api::CreateRequest {
        resource: WIDGETS.resource(),
        namespace: "default".to_owned(),
        object: Some(document(&WIDGETS.object(name, json!({})))),
        ..Default::default()
    });
    if let Some(traceparent) = traceparent {
        request.metadata_mut().insert("traceparent", traceparent.parse().unwrap());
    }
    server.storage().create(request).await.unwrap();
}

async fn stop(server: Server) -> Finished {
    tokio::task::spawn_blocking(move || server.stop("TERM")).await.unwrap()
}

#[tokio::test]
async fn a_call_continues_its_callers_trace_if_that_is_sampled() {
    let parent = |trace: &str, flags: &str| Some(format!("00-{}-{}-{flags}", trace.repeat(16), "07".repeat(8)));
    for (ratio, roots) in [(0, 0), (1, 2)] {
        let (collector, url) = Collector::start().await;
        let setup = configured(&format!("tracing: {{endpoint: '{url}', samplingRatio: {ratio}}}"));
        // So that only the flush at the end sends anything.
        let server = setup.env("OTEL_BSP_SCHEDULE_DELAY", "3600000").test_kinds().start();
        create(&server, "sampled", parent("01", "01")).await;
        create(&server, "unsampled", parent("02", "00")).await;
        create(&server, "alone", None).await;
        create(&server, "garbled", Some("00-xyz".to_owned())).await;
        stop(server).await.success();

        let spans = collector.spans();
        let in_trace =
            |name: &str| spans.iter().find(|span| span.trace_id == [1; 16] && span.name == name).expect(name);
        let (call, write) = (in_trace("stowage.v1.Storage/Create"), in_trace("backend write"));
        assert_eq!((&call.parent_span_id[..], &write.parent_span_id), (&[7; 8][..], &call.span_id));
        assert!(format!("{:?}", call.attributes).contains("widgets.example.com"), "{call:?}");
        assert!(spans.iter().all(|span| span.trace_id != [2; 16]));
        assert_eq!(spans.iter().filter(|span| span.parent_span_id.is_empty()).count(), roots);
    }
}

#[tokio::test]
async fn the_standard_variables_turn_traces_on_and_off() {
    for (variable, value, service) in [
        ("OTEL_TRACES_EXPORTER", "otlp", Some("stowage")),
        ("OTEL_TRACES_EXPORTER", "OTLP", Some("stowage")),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0", Some("stowage")),
        ("OTEL_SERVICE_NAME", "shop", Some("shop")),
        ("OTEL_TRACES_SAMPLER", "always_off", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("OTEL_SDK_DISABLED", "true", None),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf", None),
    ] {
        let (collector, url) = Collector::start().await;
        let server =
            Setup::default().env("OTEL_EXPORTER_OTLP_ENDPOINT", &url).env(variable, value).test_kinds().start();
        create(&server, "w", None).await;
        stop(server).await.success();
        let batches = collector.0.lock().unwrap();
        let attributes = batches.iter().flat_map(|batch| &batch.resource).flat_map(|resource| &resource.attributes);
        let name = attributes.filter(|it| it.key == "service.name").map(|it| format!("{:?}", it.value)).next();
        assert_eq!(name.is_some(), service.is_some(), "{variable}={value}");
        assert!(name.zip(service).is_none_or(|(name, service)| name.contains(&format!("{service:?}"))), "{variable}");
    }
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_neither_calls_nor_the_exit() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = configured(&format!("tracing: {{endpoint: '{}'}}", silent.local_addr().unwrap()))
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
        .env("OTEL_BSP_MAX_QUEUE_SIZE", "4")
        .env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2")
        .test_kinds()
        .start();
    for index in 0..20 {
        create(&server, &format!("w{index}"), None).await;
    }
    stop(server).await.success();
}
