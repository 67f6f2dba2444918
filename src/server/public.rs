//! Bounds what health checks and reflection hold, since anyone who can connect may call them.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::{self, BoxFuture, Either, FutureExt, TryFutureExt};
use http::{Request, Response};
use tonic::body::Body;

use super::access::Peer;
use super::public_calls::pool;
use super::{limits, methods};
use crate::budget::{Full, Pool, Share};
use crate::object::Limits;

/// A request holds no more than the name of a service, a symbol or a file.
pub const MESSAGE_BYTES: usize = 4 << 10;

#[derive(Clone)]
pub struct PublicLayer(Arc<Pool>);

impl PublicLayer {
    pub fn new(limits: &Limits) -> Self {
        Self(pool(limits.public_calls))
    }
}

impl<S> tower::Layer<S> for PublicLayer {
    type Service = Public<S>;

    fn layer(&self, inner: S) -> Public<S> {
        Public { inner, shared_calls: self.0.clone() }
    }
}

#[derive(Clone)]
pub struct Public<S> {
    inner: S,
    shared_calls: Arc<Pool>,
}

impl<S> Public<S> {
    fn admit(&self, peer: Option<&Arc<Peer>>) -> Result<Share, Full> {
        let own = peer.and_then(|peer| peer.public_calls.0.take(1).ok());
        own.map_or_else(|| self.shared_calls.take(1), Ok)
    }
}

impl<S> tower::Service<Request<Body>> for Public<S>
where
    S: tower::Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Either<S::Future, BoxFuture<'static, Result<Response<Body>, Infallible>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        if !methods::is_public(request.uri().path()) {
            return Either::Left(self.inner.call(request));
        }
        Either::Right(match self.admit(request.extensions().get()) {
            Ok(share) => self.inner.call(request).map_ok(|response| limits::hold(response, share.into())).boxed(),
            Err(refusal) => future::ok(tonic::Status::from(refusal).into_http()).boxed(),
        })
    }
}
