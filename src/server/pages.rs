//! Plain HTTP beside gRPC on one listener, for the tools that ask an etcd for its version and its health.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::{self, BoxFuture, FutureExt};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use tonic::body::Body;

use crate::object::json::{self, Value};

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
}
