//! The admin endpoints, over HTTP/1: `/livez`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, Uri, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::prometheus_text;
use tokio_util::sync::CancellationToken;

use super::{Requests, metrics, probes};
use crate::control::{Control, Health};
use crate::server::Listener;

const PLAIN: &str = "text/plain; charset=utf-8";
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub struct Endpoints {
    pub control: Arc<Control>,
    pub health: Arc<Health>,
    pub requests: Arc<Requests>,
}

impl Endpoints {
    pub async fn serve(self, listener: Listener, stopped: CancellationToken) {
        self.health.start_probes();
        let endpoints = Arc::new(self);
        while let Some(accepted) = stopped.run_until_cancelled(listener.next_stream()).await {
            match accepted {
                Ok(stream) => {
                    let endpoints = endpoints.clone();
                    let service = service_fn(move |request: http::Request<_>| {
                        std::future::ready(Ok::<_, Infallible>(endpoints.answer(request.uri())))
                    });
                    let connection =
                        http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
                    tokio::spawn(stopped.clone().run_until_cancelled_owned(connection));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", listener.address);
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
        listener.remove_socket_file();
    }

    fn answer(&self, uri: &Uri) -> Response<String> {
        let plain = |status, text: &str| (status, PLAIN, format!("{text}\n"));
        let (status, content_type, body) = if uri.path() == "/metrics" {
            let mut text = String::new();
            match prometheus_text::encode(&mut text, &metrics::gather(&self.control, &self.health, &self.requests)) {
                Ok(()) => (StatusCode::OK, prometheus_text::CONTENT_TYPE, text),
                Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "the metrics cannot be encoded"),
            }
        } else if let Some((status, text)) = probes::answer(uri, &self.health) {
            plain(status, &text)
        } else {
            plain(StatusCode::NOT_FOUND, "there are /livez, /readyz and /metrics; /readyz?verbose names the checks")
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}
