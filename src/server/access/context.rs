//! One call by one caller, and whether it is allowed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::decision;
use super::peer::Peer;
use crate::config::Snapshot;
use crate::config::server::{Identity, Policy, Reach, Verb};
use crate::control::{Control, POLICY_IS_MISSING, PolicyRecord};
use crate::object::{Reason, Status};
use crate::server::call::Call;
use crate::server::target::Target;

/// Who may do everything on a server that has no policy.
pub(super) fn check_without_policy(control: &Control, peer: &Peer, verb: Option<Verb>) -> Result<(), Status> {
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

/// One call by one caller. The handler of a write finds it in the request's extensions, and tells it what only it learns.
pub struct CallContext {
    pub(super) control: Arc<Control>,
    pub(super) call: Call,
    pub(super) identity: Arc<Identity>,
    pub(super) peer: Arc<Peer>,
    /// Final, once it is set.
    pub(super) denial: OnceLock<Status>,
    proposed_lifetime: Mutex<Option<Duration>>,
    pub(super) deletions: Mutex<Deletions>,
    pub(super) is_dry_run: AtomicBool,
}

impl CallContext {
    pub(super) fn new(control: Arc<Control>, call: Call, identity: Arc<Identity>, peer: Arc<Peer>) -> Self {
        Self {
            control,
            call,
            identity,
            peer,
            denial: OnceLock::new(),
            proposed_lifetime: Mutex::default(),
            deletions: Mutex::default(),
            is_dry_run: false.into(),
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

    /// Whether this update may create its object, although it has not asked to.
    pub fn may_create(&self) -> bool {
        let snapshot = self.control.snapshot();
        let Some(policy) = &snapshot.policy else { return true };
        let authorizer =
            decision::Authorizer { snapshot: &snapshot, policy, identity: &self.identity, sets_ttl: false };
        self.call.target().is_some_and(|target| authorizer.check(Verb::Create, target).is_ok())
    }

    pub fn note_dry_run(&self) {
        self.is_dry_run.store(true, Relaxed);
    }

    pub fn count_deletion(&self, is_gone: bool) {
        let Deletions { deleted, terminating } = &mut *self.deletions.lock();
        *(if is_gone { deleted } else { terminating }) += 1;
    }

    pub(super) fn lifetime(&self) -> Option<Duration> {
        self.proposed_lifetime.lock().or_else(|| self.call.target().and_then(Target::lifetime))
    }

    /// Whether it will be denied whatever its first message says.
    pub(super) fn is_hopeless(&self, policy: &Policy) -> bool {
        let has = |verb| policy.grants(&self.identity, verb);
        match self.call.method().verb {
            Verb::Update => !has(Verb::Update) && !has(Verb::Patch),
            verb => !has(verb),
        }
    }

    pub(super) fn deny(&self, snapshot: &Snapshot) -> &Status {
        let unread = || decision::denial(&self.identity, format_args!("{} anything", self.call.verb().as_str()));
        self.authorize_by(snapshot).unwrap_or_else(|| self.denial.get_or_init(unread))
    }

    /// Holds as much of the call as has arrived against the policy of this moment.
    pub(super) fn authorize(&self) -> Option<&Status> {
        self.authorize_by(&self.control.snapshot())
    }

    pub(super) fn authorize_by(&self, snapshot: &Snapshot) -> Option<&Status> {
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

/// What a DeleteCollection has done so far, which counts also if it fails.
#[derive(Clone, Copy, Default)]
pub struct Deletions {
    pub deleted: u64,
    pub terminating: u64,
}
