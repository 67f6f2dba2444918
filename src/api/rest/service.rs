//! Takes a request through its call, and answers by itself only what needs none.

use std::convert::Infallible;
use std::sync::Arc;

use futures::{FutureExt, TryFutureExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::body::Incoming;
use tonic::body::Body;
use tower::ServiceExt;

use super::answers::{Answer, Shape};
use super::body::Unread;
use super::calls::{self, Call, OfObjects};
use super::media::Media;
use super::query::Query;
use super::url::Url;
use super::{browsers, responses};
use crate::api::objects;
use crate::control::{Control, Health};
use crate::object::{Reason, Status};
use crate::offload;
use crate::server::access::{self, Peer};
use crate::server::{self, Layered, Services, Stack, Telemetry, probes};

/// `grpc-timeout` has room for eight digits.
const MAX_TIMEOUT_MILLIS: u128 = 99_999_999;

struct Translator {
    control: Arc<Control>,
    health: Arc<Health>,
    layered: Layered<Body>,
}

/// `services` are those of `stowage.v1`.
pub fn stack(services: impl Services, control: &Arc<Control>, telemetry: &Telemetry) -> Stack {
    let answering = tower::service_fn(move |mut call: Request<Body>| {
        let answer = call.extensions_mut().remove::<Answer>();
        services.clone().oneshot(call).and_then(async |response| match answer {
            Some(answer) => Ok(answer.render(response).await),
            None => Ok(response),
        })
    });
    let layered = server::layers(&objects::API, answering, control, telemetry);
    let translator = Arc::new(Translator { control: control.clone(), health: telemetry.health.clone(), layered });
    let service = tower::service_fn(move |request| translator.clone().serve(request).map(Ok::<_, Infallible>));
    Stack::of_http(service, |refusal| responses::failure(&refusal, Media::Json), control)
}

impl Translator {
    async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        // In HTTP/1, this is the task of the connection, which an earlier request may have taken to another thread.
        offload::come_back();
        let (parts, body) = request.into_parts();
        let answered = self.answer(parts, Unread(Some(body))).await;
        let mut response = answered.unwrap_or_else(|refusal| responses::failure(&refusal.into(), Media::Json));
        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache, private"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    async fn answer(&self, mut request: Parts, body: Unread) -> Result<Response<Body>, Status> {
        browsers::check(&request, request.extensions.get::<Arc<Peer>>().map(Arc::as_ref))?;
        if let Some(response) = self.public(&request) {
            return Ok(response);
        }
        let query = Query::of(&request.uri);
        let (Call { method, message, answer }, timeout) = (self.call_of(&request, &query)?, query.timeout()?);
        (request.method, request.uri) = (Method::POST, Uri::from_static(method));
        for name in ["grpc-timeout", "grpc-encoding", "grpc-accept-encoding"] {
            request.headers.remove(name);
        }
        if let Some(timeout) = timeout.filter(|_| !matches!(answer.shape, Shape::Watch { .. })) {
            let text = format!("{}m", timeout.as_millis().min(MAX_TIMEOUT_MILLIS));
            request
                .headers
                .extend(HeaderValue::try_from(text).map(|it| (http::HeaderName::from_static("grpc-timeout"), it)));
        }
        request.extensions.insert(answer.clone());
        let message = body.read(self.control.clone()).map(|body| match body.and_then(message) {
            Ok(framed) => Ok(Frame::data(framed)),
            Err(refusal) => Err(tonic::Status::from(refusal)),
        });
        let call = Request::from_parts(request, Body::new(StreamBody::new(stream::once(message))));
        let Ok(response) = self.layered.clone().oneshot(call).await;
        Ok(responses::finish(response, &answer).await)
    }

    fn call_of(&self, request: &Parts, query: &Query) -> Result<Call, Status> {
        // To pass over them would give the request more rights than its sender meant.
        if request.headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
            return Err(Status::new(Reason::Forbidden, "stowage has no impersonation; call as that user"));
        }
        let Some(url) = Url::parse(request.uri.path())? else { return calls::discovery(request, query) };
        let snapshot = self.control.snapshot();
        let resource = snapshot.catalog.get(&url.resource).map(Arc::as_ref);
        let may_list = |url: &Url| access::may_list(&snapshot, request, &url.resource, &url.namespace);
        OfObjects { request, query, url, resource }.call(may_list)
    }

    /// What anyone may ask, as of kube-apiserver.
    fn public(&self, request: &Parts) -> Option<Response<Body>> {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return None;
        }
        if request.uri.path().trim_end_matches('/') == "/version" {
            return Some(responses::whole(StatusCode::OK, Media::Json.encode(&objects::version())));
        }
        let (code, text) = probes::answer(&request.uri, &self.health)?;
        let mut response = responses::whole(code, (Media::Json, text.into()));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        Some(response)
    }
}
