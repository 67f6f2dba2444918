//! Plain HTTP beside gRPC on one listener, for the tools that ask an etcd for its version and its health.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::{self, BoxFuture, FutureExt};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::preface::PATIENCE;
use crate::object::json::{self, Value};

/// How the preface of HTTP/2 starts, and no request of HTTP/1 does.
const PREFACE: &[u8] = b"PRI ";

pub type Page = BoxFuture<'static, (StatusCode, Value)>;

#[derive(Clone)]
pub struct Pages(pub Arc<dyn Fn(&str) -> Page + Send + Sync>);

impl Pages {
    pub fn answer<B>(&self, request: &Request<B>) -> impl Future<Output = Result<Response<Body>, Infallible>> + use<B> {
        let page = if matches!(*request.method(), Method::GET | Method::HEAD) {
            self.0(request.uri().path())
        } else {
            let refusal =
                serde_json::json!({"error": "only GET is served as plain HTTP; all else is gRPC over HTTP/2"});
            future::ready((StatusCode::METHOD_NOT_ALLOWED, refusal)).boxed()
        };
        page.map(|(status, document)| {
            let mut response = Response::new(Body::new(json::to_string(&document)));
            *response.status_mut() = status;
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            Ok(response)
        })
    }

    /// Serves a connection of HTTP/1 to its end, and gives back one of HTTP/2 unread.
    pub async fn serve_unless_http2<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        stopping: &CancellationToken,
    ) -> Option<BufReader<S>> {
        // Larger reads pass this buffer by, once it is empty.
        let mut stream = BufReader::with_capacity(PREFACE.len(), stream);
        let start = stopping.run_until_cancelled(timeout(PATIENCE, stream.fill_buf())).await?.ok()?.ok()?;
        if PREFACE.starts_with(start) {
            return Some(stream);
        }
        let service = service_fn(|request| self.answer(&request));
        let connection = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
        stopping.run_until_cancelled(connection).await;
        None
    }
}
