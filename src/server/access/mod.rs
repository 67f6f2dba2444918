//! The layer that decides who calls and whether they may, and that keeps the audit log.

mod audit;
mod bodies;
mod decision;
mod forwarded;
mod peer;
#[cfg(target_os = "linux")]
mod socket_owner;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{BoxFuture, Either, FutureExt};
use http::{Request, Response};
use parking_lot::Mutex;
pub use peer::{OtherUser, Peer};
use tonic::body::Body;

use super::call::Call;
use super::methods::{self, Api};
use super::target::Target;
use crate::config::Snapshot;
use crate::config::server::{Identity, Policy, Reach, Verb};
use crate::control::{Control, POLICY_IS_MISSING, PolicyRecord};
use crate::object::{Reason, Status};
use audit::{Deletions, Entry};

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
            entry.end_with(response.headers());
            Ok(response)
        };
        Either::Right(authorized.boxed())
    }
}

/// Who may do everything on a server that has no policy.
fn check_without_policy(control: &Control, peer: &Peer, verb: Option<Verb>) -> Result<(), Status> {
    if let Some(user) = peer.other_user {
        return Err(user.refusal());
    }
    if !peer.is_tcp {
        return Ok(());
    }
    let unknown = |why: &str| {
        Err(Status::unavailable(format_args!(
            "this server has no AuthorizationPolicy, and cannot tell yet whether the installation needs one: {why}"
        )))
    };
    match control.policy_record() {
        PolicyRecord::Absent => Ok(()),
        PolicyRecord::Present => Err(Status::new(Reason::Forbidden, POLICY_IS_MISSING)),
        // These tell what is wrong, and touch no object.
        PolicyRecord::Loading | PolicyRecord::Unreadable(_)
            if matches!(verb, Some(Verb::ListBackends | Verb::Explain | Verb::Discover)) =>
        {
            Ok(())
        }
        PolicyRecord::Loading => {
            unknown(&format!("cluster {} has not answered", control.snapshot().rules.default.cluster.value.name))
        }
        PolicyRecord::Unreadable(why) => unknown(&why),
    }
}

fn refuse<F>(denial: Status) -> Either<F, BoxFuture<'static, Result<Response<Body>, Infallible>>> {
    Either::Right(std::future::ready(Ok(tonic::Status::from(denial).into_http())).boxed())
}

/// One call by one caller. The handler of a write finds it in the request's extensions, and tells it what only it learns.
pub struct CallContext {
    control: Arc<Control>,
    call: Call,
    identity: Arc<Identity>,
    peer: Arc<Peer>,
    /// Final, once it is set.
    denial: OnceLock<Status>,
    proposed_lifetime: Mutex<Option<Duration>>,
    deletions: Mutex<Deletions>,
}

impl CallContext {
    fn new(control: Arc<Control>, call: Call, identity: Arc<Identity>, peer: Arc<Peer>) -> Self {
        Self {
            control,
            call,
            identity,
            peer,
            denial: OnceLock::new(),
            proposed_lifetime: Mutex::default(),
            deletions: Mutex::default(),
        }
    }

    /// `None` if the call is neither authorized nor audited.
    pub fn of<T>(request: &tonic::Request<T>) -> Option<Arc<Self>> {
        request.extensions().get().cloned()
    }

    /// A proposal's TTL comes after the first message, which is all that the gate sees.
    pub fn allow_lifetime(&self, lifetime: Duration) -> Result<(), Status> {
        *self.proposed_lifetime.lock() = Some(lifetime);
        self.authorize().cloned().map_or(Ok(()), Err)
    }

    pub fn count_deletion(&self, is_gone: bool) {
        let Deletions { deleted, terminating } = &mut *self.deletions.lock();
        *(if is_gone { deleted } else { terminating }) += 1;
    }

    fn lifetime(&self) -> Option<Duration> {
        self.proposed_lifetime.lock().or_else(|| self.call.target().and_then(Target::lifetime))
    }

    /// Whether it will be denied whatever its first message says.
    fn is_hopeless(&self, policy: &Policy) -> bool {
        let has = |verb| policy.grants(&self.identity, verb);
        match self.call.method().verb {
            Verb::Update => !has(Verb::Update) && !has(Verb::Patch),
            verb => !has(verb),
        }
    }

    fn deny(&self, snapshot: &Snapshot) -> &Status {
        let unread = || decision::denial(&self.identity, format_args!("{} anything", self.call.verb().as_str()));
        self.authorize_by(snapshot).unwrap_or_else(|| self.denial.get_or_init(unread))
    }

    /// Holds as much of the call as has arrived against the policy of this moment.
    fn authorize(&self) -> Option<&Status> {
        self.authorize_by(&self.control.snapshot())
    }

    fn authorize_by(&self, snapshot: &Snapshot) -> Option<&Status> {
        if let Err(denial) = self.check(snapshot) {
            let _ = self.denial.set(denial);
        }
        self.denial.get()
    }

    fn check(&self, snapshot: &Snapshot) -> Result<(), Status> {
        let Self { call, identity, peer, .. } = self;
        if peer.needs_identity && identity.is_anonymous() {
            let message = "this listener serves only callers whom a certificate or its proxy's header names";
            return Err(Status::new(Reason::Unauthorized, message));
        }
        let Some(policy) = &snapshot.policy else {
            return check_without_policy(&self.control, peer, Some(call.verb()));
        };
        let authorizer = decision::Authorizer { snapshot, policy, identity, sets_ttl: self.lifetime().is_some() };
        match call.target() {
            _ if identity.is_anonymous() && !policy.knows(identity) => Err(decision::denial(identity, "do anything")),
            _ if call.verb().reach() == Reach::Server => authorizer.check_server(call.verb()),
            Some(target) => {
                authorizer.check(call.verb(), target).or_else(|denial| match authorizer.settled(call, target) {
                    Some(settled) => authorizer.check(call.verb(), &settled),
                    None => Err(denial),
                })
            }
            None if call.has_arrived() => {
                Err(Status::bad_request("the request cannot be authorized, since it is compressed or malformed"))
            }
            None => Ok(()),
        }
    }
}
