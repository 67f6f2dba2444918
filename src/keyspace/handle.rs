//! What this process knows of where one keyspace is. That may be out of date, so every call carries a guard.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::cluster::{Observed, OpenCluster};
use super::epoch::{Epoch, Epochs};
use super::error::Error;
use super::location::{ActiveLocation, FenceState};
use super::placement::{Found, Resolver, Shared, Unplaced, find, place};
use super::records::{Assignment, Fence, Location};
use super::table::KeyspaceSpec;
use crate::backend::{self, Expect, Guard, KeyRange, Page, Read, Revision, Swap, Write};

/// A mover gives up sooner, so a fence that is frozen for so long has lost its owner.
pub const THAW_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a call waits for the background task to take an empty keyspace to its configured place.
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(3);

const MAX_LOOKS: usize = 8;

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

/// What the epochs that continue each other share. While it lasts, a revision that has been shown keeps its meaning.
#[derive(Default)]
pub(super) struct History {
    pub(super) ended: CancellationToken,
    /// When the last call was made that found the fence standing.
    pub(super) confirmed: Mutex<Option<Instant>>,
}

/// The proof that an epoch still lasts.
pub(super) struct Proof {
    pub(super) history: Arc<History>,
    pub(super) epochs: Arc<Epochs>,
    /// The cluster's revision at which a move has frozen the fence.
    pub(super) cut: Option<Revision>,
    pub(super) seen: Instant,
    /// Whether the placement table has been seen to lead here.
    is_recorded: bool,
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
        let cluster = &self.epochs.last.at.cluster;
        let page = cluster.backend.read(Read { guard: Some(self.guard.clone()), ..read }).await;
        if let Some((default, guard)) = &self.unplaced {
            default.backend.read(Read { guard: Some(guard.clone()), ..nothing(&guard.key) }).await?;
        }
        // A restore leaves the fence as it was.
        if cluster.connections() == self.connections { page } else { Err(backend::Error::Fenced) }
    }

    async fn is_fenced(&self) -> bool {
        self.read(nothing(&self.guard.key)).await == Err(backend::Error::Fenced)
    }

    pub(super) async fn swap(&self, write: Write) -> Result<Swap, backend::Error> {
        let cluster = &self.epochs.last.at.cluster;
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
            let Err(error) = self.look_again(Some(&proof), Intent::Read).await else { return };
            // Behind a guard that fails, nothing is served until a later look succeeds.
            if matches!(error, Error::Blocked(_)) || !proof.is_fenced().await {
                let _looking = self.looking.lock().await;
                if self.proof.load().as_ref().is_some_and(|it| Arc::ptr_eq(it, &proof)) {
                    self.proof.store(None);
                    proof.history.ended.cancel();
                }
            }
        } else if proof.is_fenced().await {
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
        if let Some(before) = before.filter(|before| !Arc::ptr_eq(&before.history, &proof.history)) {
            before.history.ended.cancel();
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
        for _ in 0..MAX_LOOKS {
            match self.look_once(before, intent).await {
                Err(error) if error.of_backend() == Some(&backend::Error::Fenced) => {}
                outcome => return outcome,
            }
        }
        Err(Error::Unavailable(format!("the fence of {} keeps changing", self.spec.name())))
    }

    async fn look_once(&self, before: Option<&Proof>, intent: Intent) -> Result<Proof, Error> {
        let resolver = self.shared.resolver();
        let (found, is_resolved) = match self.at_same_place(before, intent).await? {
            Some(active) => (Found::Placed(active), false),
            None => (self.resolve(&resolver, intent).await?, true),
        };
        let (mut admits, mut cut) = (intent, None);
        if let Found::Placed(active) = &found
            && active.is_frozen()
        {
            (admits, cut) = (Intent::Read, active.cut());
            if intent > Intent::Read || cut.is_some() {
                match self.thaw_if_forsaken(active).await {
                    Err(error) if intent > Intent::Read || !error.is_refused_write() => return Err(error),
                    _ => {}
                }
            }
        }
        // After the fence was read: the deletion of a CRD rewrites it.
        if let Some(check) = self.write_check().filter(|_| admits == Intent::Write) {
            check().await?;
        }
        let connections = match before.filter(|_| !is_resolved) {
            Some(before) => before.connections,
            None => found.at().cluster.verified_connections().await,
        };
        let same = before.filter(|it| it.epochs.last.is(found.at(), found.assignment()));
        let (history, epochs) = match same {
            Some(same) => (same.history.clone(), same.epochs.clone()),
            None => {
                let epochs = Arc::new(Epochs::new(self.open_epoch(&found).await?, &found.assignment().earlier));
                let continued =
                    before.and_then(|it| Some((it, it.epochs.last.cut_in(found.assignment(), it.is_placed())?)));
                let history = continued.map(|(before, cut)| {
                    before.epochs.last.cut.get_or_init(|| cut);
                    before.history.clone()
                });
                (history.unwrap_or_default(), epochs)
            }
        };
        let is_recorded = admits == Intent::Write || same.is_some_and(|it| it.is_recorded);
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
        let seen = Instant::now();
        Ok(Proof { history, epochs, cut, seen, is_recorded, assignment, guard, unplaced, admits, connections })
    }

    /// Fails as fenced if the caller has to look again.
    async fn open_epoch(&self, found: &Found) -> Result<Epoch, Error> {
        let (Found::Placed(ActiveLocation { guard, .. })
        | Found::Unplaced(Unplaced { fence: Observed { guard, .. }, .. })) = found;
        if let Some(epoch) = Epoch::open(found.at(), found.assignment(), guard).await? {
            return Ok(epoch);
        }
        // The old versions cannot be known, so all keys get new ones, as after a restore.
        let (at, mut assignment) = (found.at(), found.assignment().clone());
        let latest = at.fence().await?.latest;
        assignment.renumber(assignment.offset_beyond(latest), latest.0);
        if at.cluster.put(guard, &Fence::Open { assignment }).await?.is_some() {
            tracing::warn!(
                "{} has lost the versions that its last move kept, so its watchers list again",
                self.spec.name()
            );
        }
        Err(at.cluster.error(backend::Error::Fenced))
    }

    /// Needs only the cluster of the keys.
    async fn at_same_place(&self, before: Option<&Proof>, intent: Intent) -> Result<Option<ActiveLocation>, Error> {
        let Some((proof, ours)) =
            before.filter(|it| !self.is_in_doubt(it)).and_then(|it| Some((it, it.assignment.as_ref()?)))
        else {
            return Ok(None);
        };
        let at = &proof.epochs.last.at;
        if !self.shared.table.borrow().clusters.contains(&at.cluster.settings) {
            return Ok(None);
        }
        let seen = at.fence().await?;
        let state = match &seen.content {
            Some(fence @ Fence::Frozen { .. }) => FenceState::of(fence),
            Some(Fence::Open { .. }) if intent < Intent::Write || proof.is_recorded => FenceState::Open,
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
            Found::Placed(active) if active.is_frozen() => return Ok(Found::Placed(active)),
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
