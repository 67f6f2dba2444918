//! What this process knows of where one keyspace is. That may be out of date, so every call carries a guard.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::cluster::OpenCluster;
use super::error::Error;
use super::location::{ActiveLocation, FenceState, OpenLocation};
use super::placement::{Found, Resolver, Shared, Unplaced, find, place};
use super::records::{Assignment, Fence, Location};
use super::table::KeyspaceSpec;
use crate::backend::{self, Expect, Guard, KeyRange, Page, Read, Revision, Swap, Write};

/// A mover gives up sooner, so a fence that is frozen for so long has lost its owner.
pub const THAW_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a call waits for the background task to take an empty keyspace to its configured place.
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs before writes are admitted, and again whenever the fence has changed.
pub type WriteCheck = Box<dyn Fn() -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

/// Each needs more than the one before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Intent {
    Read,
    /// Needs no record, so that it works on a cluster that is full.
    Delete,
    Write,
}

/// The time for which the keyspace is in one place, with one offset.
pub(super) struct Epoch {
    pub(super) at: OpenLocation,
    pub(super) offset: i64,
    /// The cluster's revisions before this one are of a copy that was being made, or of another history.
    pub(super) first: Revision,
    pub(super) moved: CancellationToken,
    /// When the last call was made that found the fence standing.
    pub(super) confirmed: Mutex<Option<Instant>>,
    /// Whether the placement table has been seen to lead here.
    is_recorded: AtomicBool,
}

/// The proof that an epoch still lasts.
pub(super) struct Proof {
    pub(super) epoch: Arc<Epoch>,
    /// `None` while the keyspace has no place.
    assignment: Option<Assignment>,
    pub(super) guard: Guard,
    /// For one without a place: a guard in the default cluster, which fails once it has one.
    unplaced: Option<(OpenCluster, Guard)>,
    pub(super) admits: Intent,
    /// Of the cluster, when its history was last looked at.
    connections: u64,
}

impl Proof {
    pub(super) fn is_placed(&self) -> bool {
        self.assignment.is_some()
    }

    pub(super) async fn read(&self, read: Read) -> Result<Page, backend::Error> {
        let cluster = &self.epoch.at.cluster;
        let page = cluster.backend.read(Read { guard: Some(self.guard.clone()), ..read }).await;
        if let Some((default, guard)) = &self.unplaced {
            default.backend.read(Read { guard: Some(guard.clone()), ..nothing(&guard.key) }).await?;
        }
        // A restore leaves the fence as it was.
        if cluster.connections() == self.connections { page } else { Err(backend::Error::Fenced) }
    }

    pub(super) async fn swap(&self, write: Write) -> Result<Swap, backend::Error> {
        let cluster = &self.epoch.at.cluster;
        if let Some(etcd) = cluster.etcd() {
            etcd.connect().await?;
        }
        if cluster.connections() == self.connections {
            cluster.backend.swap(write).await
        } else {
            Err(backend::Error::Fenced)
        }
    }
}

/// The cheapest read that a user of the key may make.
pub(super) fn nothing(key: &[u8]) -> Read {
    Read { limit: Some(0), ..Read::of(KeyRange::single(key)) }
}

/// Whose calls an open keyspace serves.
pub enum Caller {
    OwnApi(Option<WriteCheck>),
    /// A kube-apiserver, or whoever else comes through etcd's API.
    EtcdApi,
}

pub struct Keyspace {
    pub(super) shared: Arc<Shared>,
    pub(super) spec: Arc<KeyspaceSpec>,
    pub(super) caller: Caller,
    pub(super) proof: ArcSwapOption<Proof>,
    /// Held during a look. It has the last failure, so that those who waited for that look need not repeat it.
    looking: tokio::sync::Mutex<Option<(Instant, Intent, Error)>>,
    frozen_since: Mutex<Option<(Guard, Instant)>>,
}

impl Keyspace {
    pub(super) fn new(shared: Arc<Shared>, spec: Arc<KeyspaceSpec>, caller: Caller) -> Arc<Self> {
        let (proof, looking, frozen_since) = Default::default();
        Arc::new(Self { shared, spec, caller, proof, looking, frozen_since })
    }

    fn write_check(&self) -> Option<&WriteCheck> {
        if let Caller::OwnApi(check) = &self.caller { check.as_ref() } else { None }
    }

    /// Notices a move without waiting for a call, so that watches end. A failure is left for the next call to report.
    pub(super) async fn check(&self) {
        let Some(proof) = self.proof.load_full() else { return };
        if self.is_in_doubt(&proof) {
            if self.look_again(Some(&proof), Intent::Read).await.is_err() {
                let _looking = self.looking.lock().await;
                self.proof.compare_and_swap(&Some(proof.clone()), None);
                proof.epoch.moved.cancel();
            }
        } else if proof.read(nothing(&proof.guard.key)).await == Err(backend::Error::Fenced) {
            let _ = self.look_again(Some(&proof), Intent::Read).await;
        }
    }

    /// Whether the place may have been given up without a word in its own cluster, so that its guard still holds.
    fn is_in_doubt(&self, proof: &Proof) -> bool {
        let (name, placements) = (self.spec.name(), self.shared.placements.borrow());
        let recorded = placements.as_ref().and_then(|all| all.get(name)).zip(proof.assignment.as_ref());
        recorded.is_some_and(|(record, ours)| !ours.is_at_least(&record.assignment))
            || self.shared.blocked.lock().contains_key(name)
    }

    /// Gives something newer than `seen`. Callers who have seen the same share one look.
    pub(super) async fn look_again(&self, seen: Option<&Arc<Proof>>, intent: Intent) -> Result<Arc<Proof>, Error> {
        let newer = || self.proof.load_full().filter(|proof| seen.is_none_or(|seen| !Arc::ptr_eq(seen, proof)));
        if let Some(proof) = newer() {
            return Ok(proof);
        }
        let came = Instant::now();
        let mut failure = self.looking.lock().await;
        if let Some(proof) = newer() {
            return Ok(proof);
        }
        if let Some((_, _, error)) = failure.as_ref().filter(|(when, of, _)| *when > came && *of == intent) {
            return Err(error.clone());
        }
        let before = self.proof.load_full();
        let proof = self.look(before.as_deref(), intent).boxed().await.map_err(|error| self.unsent(error));
        let proof = Arc::new(proof.inspect_err(|error| *failure = Some((Instant::now(), intent, error.clone())))?);
        self.proof.store(Some(proof.clone()));
        if let Some(before) = before.filter(|before| !Arc::ptr_eq(&before.epoch, &proof.epoch)) {
            before.epoch.moved.cancel();
        }
        Ok(proof)
    }

    /// Whatever has become of a record, the caller's own write has not been sent.
    fn unsent(&self, error: Error) -> Error {
        let why = format!("the place of {} cannot be settled, so nothing was written: {error}", self.spec.name());
        match error.of_backend() {
            Some(backend::Error::OutcomeUnknown(_)) => Error::Unavailable(why),
            Some(backend::Error::Full(_)) => Error::NoRoom(why),
            _ => error,
        }
    }

    async fn look(&self, before: Option<&Proof>, intent: Intent) -> Result<Proof, Error> {
        let resolver = self.shared.resolver();
        let (mut found, is_resolved) = match self.at_same_place(before, intent).await? {
            Some(active) => (Found::Placed(active), false),
            None => (self.resolve(&resolver, intent).await?, true),
        };
        let mut admits = intent;
        if let Found::Placed(active) = &mut found
            && intent > Intent::Read
            && active.state == FenceState::Frozen
        {
            self.thaw_if_forsaken(active).await?;
            admits = Intent::Read;
        }
        // After the fence was read: the deletion of a CRD rewrites it.
        if let Some(check) = self.write_check().filter(|_| admits == Intent::Write) {
            check().await?;
        }
        let (at, Assignment { offset, first_revision, .. }) = (found.at().clone(), found.assignment().clone());
        let connections =
            if is_resolved { at.cluster.verified_connections().await } else { before.map_or(0, |it| it.connections) };
        // Versions below the offset are of an earlier epoch.
        let first = Revision(first_revision.max(offset.signum()));
        let is_same = |it: &&Arc<Epoch>| {
            (it.offset, it.first, it.at.range()) == (offset, first, at.range())
                && it.at.cluster.settings.has_backend_of(&at.cluster.settings)
        };
        let epoch = before.map(|it| &it.epoch).filter(is_same).cloned().unwrap_or_else(|| {
            let (moved, confirmed, is_recorded) = Default::default();
            Arc::new(Epoch { at, offset, first, moved, confirmed, is_recorded })
        });
        epoch.is_recorded.fetch_or(admits == Intent::Write, Relaxed);
        let (assignment, guard, unplaced) = match found {
            Found::Placed(ActiveLocation { assignment, guard, .. }) => (Some(assignment), guard, None),
            // Whoever claims a keyspace that has keys claims their place. An empty one may be put anywhere.
            Found::Unplaced(Unplaced { fence, has_keys: true, .. }) => (None, fence.guard, None),
            Found::Unplaced(Unplaced { at, fence, .. }) => {
                let record = Guard {
                    key: (resolver.table.placements() + self.spec.first_claimed()).into(),
                    expect: Expect::Absent,
                };
                match at.location.is_default_cluster {
                    true => (None, record, None),
                    false => (None, fence.guard, Some((resolver.default_cluster()?, record))),
                }
            }
        };
        Ok(Proof { epoch, assignment, guard, unplaced, admits, connections })
    }

    /// Needs only the cluster of the keys.
    async fn at_same_place(&self, before: Option<&Proof>, intent: Intent) -> Result<Option<ActiveLocation>, Error> {
        let Some((proof, ours)) =
            before.filter(|it| !self.is_in_doubt(it)).and_then(|it| Some((it, it.assignment.as_ref()?)))
        else {
            return Ok(None);
        };
        let at = &proof.epoch.at;
        if !self.shared.table.borrow().clusters.contains(&at.cluster.settings) {
            return Ok(None);
        }
        let seen = at.fence().await?;
        let state = match &seen.content {
            Some(Fence::Frozen { .. }) => FenceState::Frozen,
            Some(Fence::Open { .. }) if intent < Intent::Write || proof.epoch.is_recorded.load(Relaxed) => {
                FenceState::Open
            }
            _ => return Ok(None),
        };
        let is_same = |it: &Assignment| it.is_at_least(ours) && (it.epoch, it.offset) == (ours.epoch, ours.offset);
        let is_same = seen.content.is_some_and(|fence| is_same(fence.assignment()))
            && at.cluster.connections() == proof.connections;
        Ok(is_same.then(|| ActiveLocation { at: at.clone(), assignment: ours.clone(), guard: seen.guard, state }))
    }

    async fn resolve(&self, resolver: &Resolver, intent: Intent) -> Result<Found, Error> {
        let spec = &*self.spec;
        if intent < Intent::Write {
            return find_settled(resolver, spec).await;
        }
        if let Some(check) = self.write_check() {
            check().await?;
        }
        match find_settled(resolver, spec).await? {
            Found::Placed(active) if active.state == FenceState::Frozen => return Ok(Found::Placed(active)),
            Found::Unplaced(unplaced) if !unplaced.has_keys && matches!(self.caller, Caller::OwnApi(_)) => {
                check_first_write(resolver, spec, &unplaced.at.location).await?
            }
            _ => {}
        }
        place(resolver, spec).await.map(Found::Placed)
    }

    async fn thaw_if_forsaken(&self, active: &ActiveLocation) -> Result<(), Error> {
        let since = {
            let mut frozen_since = self.frozen_since.lock();
            frozen_since.take_if(|(guard, _)| *guard != active.guard);
            frozen_since.get_or_insert_with(|| (active.guard.clone(), Instant::now())).1
        };
        if since.elapsed() >= THAW_TIMEOUT && active.reopen().await?.is_some() {
            tracing::warn!("lifted the fence of {}, which a move had left frozen", self.spec.name());
        }
        Ok(())
    }
}

/// As `find`, but an empty keyspace gets a moment to follow a new configuration.
pub(super) async fn find_settled(resolver: &Resolver, spec: &KeyspaceSpec) -> Result<Found, Error> {
    let mut reconciled = resolver.shared.reconciled.subscribe();
    let is_through =
        |it: &Option<_>| it.as_ref().is_some_and(|table| Arc::ptr_eq(table, &resolver.shared.table.borrow()));
    let was_through = is_through(&reconciled.borrow());
    let found = find(resolver, spec).await?;
    if was_through
        || found.at().location.is(&resolver.table.configured(spec))
        || !resolver.is_writable()
        || found.at().has_keys().await?
    {
        return Ok(found);
    }
    drop(timeout(FOLLOW_TIMEOUT, reconciled.wait_for(is_through)).await);
    find(resolver, spec).await
}

/// Whether a kube-apiserver has the same override for a built-in resource shows only once that has an object.
async fn check_first_write(resolver: &Resolver, spec: &KeyspaceSpec, ours: &Location) -> Result<(), Error> {
    let Some(theirs) = resolver.kube_apiservers_place(spec).await?.filter(|it| !it.is(ours)) else { return Ok(()) };
    Err(Error::NotAllowed(format!(
        "{name} has no objects yet, and a kube-apiserver that has been running may keep it at {theirs}, not at {ours}. Create \
         the first object through kube-apiserver, or if it has the same override or is gone for good, run `stowage move \
         {name} --despite-kube-apiserver`; beside a live one, the server needs --share-with-kube-apiserver",
        name = spec.name()
    )))
}
