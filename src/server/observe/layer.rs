//! The layer that measures and traces a call, from its headers to its trailers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures::future::{BoxFuture, Either};
use futures::{FutureExt, TryFutureExt};
use http::{HeaderMap, Request, Response};
use http_body::{Frame, SizeHint};
use opentelemetry::context::FutureExt as _;
use tonic::Code;
use tonic::body::Body;
use tower::{Layer, Service};

use super::requests::{CALLER_TIMEOUT, CODES, Counted};
use super::waiting::Waiting;
use super::{Requests, Traces, traces};
use crate::server::call::Call;
use crate::server::methods::Api;

/// With neither part, calls pass untouched.
#[derive(Clone)]
pub struct Observer(Option<Arc<Parts>>);

struct Parts {
    api: &'static Api,
    requests: Arc<Requests>,
    traces: Option<Traces>,
}

impl Observer {
    pub fn new(api: &'static Api, requests: Arc<Requests>, is_scraped: bool, traces: Option<Traces>) -> Self {
        Self((is_scraped || traces.is_some()).then(|| Arc::new(Parts { api, requests, traces })))
    }
}

impl<S> Layer<S> for Observer {
    type Service = Observed<S>;

    fn layer(&self, inner: S) -> Observed<S> {
        Observed { inner, observer: self.clone() }
    }
}

#[derive(Clone)]
pub struct Observed<S> {
    inner: S,
    observer: Observer,
}

impl<S> Service<Request<Body>> for Observed<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<Response<Body>, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let observed = self.observer.0.as_ref().and_then(|parts| Some((parts, Call::of(parts.api, &mut request)?)));
        let Some((parts, call)) = observed else { return Either::Left(self.inner.call(request)) };
        let method = call.method();
        let trace = parts.traces.as_ref().and_then(|traces| traces.begin(request.uri().path(), request.headers()));
        let observation = Observation {
            requests: parts.requests.clone(),
            call,
            start: Instant::now(),
            waiting: Waiting::on(request.body_mut()),
            counted: (!method.is_endless).then(|| parts.requests.begin(method.metric_verb)),
            trace: trace.clone(),
            code: Code::Cancelled,
        };
        let response = self.inner.call(request).map_ok(|response| observation.follow(response));
        Either::Right(match trace {
            Some(trace) => response.with_context(trace).boxed(),
            None => response.boxed(),
        })
    }
}

/// Recorded on drop, since a caller may leave at any time.
struct Observation {
    requests: Arc<Requests>,
    call: Call,
    start: Instant,
    waiting: Waiting,
    /// As in flight, or as a watcher.
    counted: Option<Counted>,
    trace: Option<opentelemetry::Context>,
    code: Code,
}

fn code_in(headers: &HeaderMap) -> Option<Code> {
    headers.get("grpc-status").map(|code| Code::from_bytes(code.as_bytes()))
}

impl Observation {
    fn resource(&self) -> &str {
        self.call.target().map_or("", |target| &target.resource)
    }

    fn follow(mut self, response: Response<Body>) -> Response<Body> {
        if let Some(code) = code_in(response.headers()) {
            self.code = code;
            return response;
        }
        if self.call.method().metric_verb == "watch" {
            self.counted = Some(self.requests.begin_watch(self.resource()));
        }
        response.map(|inner| Body::new(ObservedBody { inner, observation: Some(self) }))
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        let subject = self.requests.subject(self.resource());
        let is_callers_fault = self.code == Code::DeadlineExceeded && self.waiting.is_unanswered();
        let code = if is_callers_fault { CALLER_TIMEOUT } else { CODES[self.code as usize] };
        self.requests.end(
            self.call.method(),
            &subject,
            code,
            self.start.elapsed().saturating_sub(self.waiting.total()),
        );
        if let Some(trace) = &self.trace {
            traces::end(trace, subject, self.code);
        }
    }
}

struct ObservedBody {
    inner: Body,
    /// `None` once the trailers are out.
    observation: Option<Observation>,
}

impl http_body::Body for ObservedBody {
    type Data = bytes::Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        // A stream does its work here, and not in the call's future.
        let _current = self.observation.as_ref().and_then(|it| it.trace.clone()).map(opentelemetry::Context::attach);
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(cx));
        let code = match &frame {
            Some(Ok(frame)) => frame.trailers_ref().map(|trailers| code_in(trailers).unwrap_or(Code::Unknown)),
            Some(Err(error)) => Some(error.code()),
            None => Some(Code::Unknown),
        };
        if let Some(code) = code
            && let Some(mut observation) = self.observation.take()
        {
            observation.code = code;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
