//! The admin endpoints, over HTTP/1: `/livez`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::Listener;
use crate::control::{ConfigState, Control};

const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub async fn observe(listener: Listener, control: Arc<Control>, stopping: CancellationToken) {
    while let Some(accepted) = stopping.run_until_cancelled(listener.next_stream()).await {
        match accepted {
            Ok(stream) => {
                let control = control.clone();
                let service = service_fn(move |request: http::Request<_>| {
                    std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &control)))
                });
                let connection =
                    http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
                tokio::spawn(stopping.clone().run_until_cancelled_owned(connection));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection on {}: {error}", listener.address);
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
    }
    listener.remove_socket_file();
}

fn answer(path: &str, control: &Control) -> Response<String> {
    let plain = |status, text: &str| (status, PLAIN, format!("{text}\n"));
    let (status, content_type, body) = match path {
        "/livez" => plain(StatusCode::OK, "ok"),
        "/readyz" if control.config_state().crds_loaded => plain(StatusCode::OK, "ok"),
        "/readyz" => plain(StatusCode::SERVICE_UNAVAILABLE, "the stored CustomResourceDefinitions have not loaded"),
        "/metrics" => match metrics(&control.config_state()) {
            Ok(text) => (StatusCode::OK, OPEN_METRICS, text),
            Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "the metrics cannot be encoded"),
        },
        _ => plain(StatusCode::NOT_FOUND, "there are /livez, /readyz and /metrics"),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn metrics(state: &ConfigState) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("stowage");
    let reloads = Family::<[(&str, &str); 1], Counter>::default();
    for (result, count) in [("success", state.reloads), ("failure", state.failed_reloads)] {
        reloads.get_or_create(&[("result", result)]).inc_by(count);
    }
    registry.register("config_reloads", "Reloads of the configuration", reloads);
    let is_good = ConstGauge::new(i64::from(state.last_error.is_none()));
    registry.register("config_last_reload_successful", "0 while the latest configuration is refused", is_good);
    let unusable = ConstGauge::new(i64::try_from(state.unusable_crds.len()).unwrap_or(i64::MAX));
    registry.register("unusable_crds", "Stored CustomResourceDefinitions that cannot be served", unusable);
    let unusable = ConstGauge::new(i64::try_from(state.unusable_registrations).unwrap_or(i64::MAX));
    registry.register("unusable_registrations", "Registered resources that cannot be served", unusable);
    let mut body = String::new();
    text::encode(&mut body, &registry).map(|()| body)
}
