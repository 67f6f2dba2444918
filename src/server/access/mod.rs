//! The layer that decides who calls and whether they may, and that keeps the audit log.

mod audit;
mod bodies;
mod context;
mod decision;
mod forwarded;
mod peer;
#[cfg(target_os = "linux")]
mod socket_owner;

pub use audit::LostSwap;
pub use context::CallContext;
pub use peer::{OtherUser, Peer};

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::{BoxFuture, Either, FutureExt};
use http::{Request, Response};
use tonic::body::Body;

use super::call::Call;
use super::methods::{self, Api};
use super::target::Target;
use crate::config::Snapshot;
use crate::config::server::Verb;
use crate::control::Control;
use crate::object::{GroupResource, Status};
use audit::Entry;
use context::check_without_policy;

/// For a translation that has to choose what to ask for. The call itself is checked all the same.
pub fn may_list(
    snapshot: &Snapshot,
    request: &http::request::Parts,
    resource: &GroupResource,
    namespace: &str,
) -> bool {
    let (Some(policy), Some(peer)) = (&snapshot.policy, request.extensions.get::<Arc<Peer>>()) else { return true };
    let target = Target { resource: resource.to_string(), namespace: namespace.to_owned(), ..Default::default() };
    let identity = &peer.caller(&request.headers);
    decision::Authorizer { snapshot, policy, identity, sets_ttl: false }.check(Verb::List, &target).is_ok()
}

#[derive(Clone)]
pub struct AccessLayer {
    pub api: &'static Api,
    pub control: Arc<Control>,
}

impl<S> tower::Layer<S> for AccessLayer {
    type Service = Access<S>;

    fn layer(&self, inner: S) -> Access<S> {
        Access { inner, api: self.api, control: self.control.clone() }
    }
}

#[derive(Clone)]
pub struct Access<S> {
    inner: S,
    api: &'static Api,
    control: Arc<Control>,
}

impl<S> tower::Service<Request<Body>> for Access<S>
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

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let peer = request.extensions_mut().remove::<Arc<Peer>>().unwrap_or_default();
        let (snapshot, method) = (self.control.snapshot(), self.api.method(request.uri().path()));
        let has_policy = snapshot.policy.is_some();
        let is_audited = method.is_some_and(|it| it.is_audited) && snapshot.server.audits_writes.unwrap_or(has_policy);
        // A stream may live to see the first policy.
        let is_stream = method.is_some_and(|it| it.is_stream);
        let is_open = !has_policy
            && !peer.needs_identity
            && check_without_policy(&self.control, &peer, method.map(|it| it.verb)).is_ok();
        if (is_open && !is_audited && !is_stream) || methods::is_public(request.uri().path()) {
            return Either::Left(self.inner.call(request));
        }
        let identity = peer.caller(request.headers());
        let Some(call) = Call::of(self.api, &mut request) else {
            audit::unknown_method(request.uri().path(), &identity, &peer);
            return refuse(decision::denial(&identity, "call a method that has no verb in this release"));
        };
        let context = Arc::new(CallContext::new(self.control.clone(), call, identity, peer));
        let mut entry = Entry::new(context.clone(), is_audited);
        if let Some(denial) = context.authorize_by(&snapshot) {
            return refuse(denial.clone());
        }
        // No handler runs for it, so that it takes no part of what is kept for those who have rights.
        if snapshot.policy.as_deref().is_some_and(|policy| context.is_hopeless(policy)) {
            let denied = async move {
                let _entry = entry;
                bodies::glimpse(request.into_body(), &context).await;
                Ok(tonic::Status::from(context.deny(&snapshot).clone()).into_http())
            };
            return Either::Right(denied.boxed());
        }
        if context.call.method().is_audited {
            request.extensions_mut().insert(context.clone());
        }
        let answer = self.inner.call(request.map(|body| bodies::gate(body, context.clone())));
        let authorized = async move {
            let mut response = answer.await?;
            if let Some(denial) = context.denial.get() {
                return Ok(tonic::Status::from(denial.clone()).into_http());
            }
            // An error that comes before any message is in the headers.
            if is_stream && !response.headers().contains_key("grpc-status") {
                return Ok(response.map(|body| bodies::supervise(body, context, entry)));
            }
            // Create says where it has put its object, since the request need not have.
            entry.object_name = response.extensions_mut().remove();
            match response.extensions().get() {
                Some(LostSwap) => entry.end_as_conflict(),
                None => entry.end_with(response.headers()),
            }
            Ok(response)
        };
        Either::Right(authorized.boxed())
    }
}

fn refuse<F>(denial: Status) -> Either<F, BoxFuture<'static, Result<Response<Body>, Infallible>>> {
    Either::Right(std::future::ready(Ok(tonic::Status::from(denial).into_http())).boxed())
}
