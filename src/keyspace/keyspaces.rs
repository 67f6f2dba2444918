//! All keyspaces of one process: it follows the placement table, and answers for it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::backup::InstallationBackup;
use super::compaction::Compaction;
use super::contents::Contents;
use super::error::{Blocked, Cause, Error};
use super::handle::{Caller, Keyspace, find_settled};
use super::location::{ActiveLocation, FenceState};
use super::moves::{self, MoveRequest, MoverLease, Reports, Transcoders};
use super::placement::{self, Found, Resolver, Settlement, Shared, Unplaced, find, import, place};
use super::pool::{Access, Pool};
use super::reconcile::{PendingMoves, doubtful, is_plain};
use super::records::Location;
use super::status::{self, OldCopy, PlacementStatus};
use super::table::{KeyspaceSpec, PrefixTable};
use crate::backend::Cluster;
use crate::budget::Memory;

const CONCURRENT_FINDS: usize = 64;

pub struct Keyspaces {
    pub(super) shared: Arc<Shared>,
    /// By each of their names.
    pub(super) open: Mutex<HashMap<String, Vec<Weak<Keyspace>>>>,
    pub(super) pending: watch::Sender<PendingMoves>,
    /// Has the name of each resource whose record changes.
    pub(super) on_change: Box<dyn Fn(&str) + Send + Sync>,
}

impl Keyspaces {
    pub fn new(
        access: Access,
        table: Arc<PrefixTable>,
        memory: Arc<Memory>,
        on_change: Box<dyn Fn(&str) + Send + Sync>,
    ) -> Self {
        let shared = Shared::new(Pool::new(access, table.clone(), memory), table);
        Self { shared, open: Mutex::default(), pending: watch::Sender::default(), on_change }
    }

    pub fn pool(&self) -> &Pool {
        &self.shared.pool
    }

    pub fn table(&self) -> Arc<PrefixTable> {
        self.shared.table.borrow().clone()
    }

    /// After a change of the rules, every cluster is read again.
    pub fn configure(&self, table: Arc<PrefixTable>, has_new_rules: bool) {
        self.shared.pool.kube_apiservers.configure(table.clone());
        if has_new_rules {
            self.shared.inventories.forget();
        }
        self.shared.table.send_replace(table);
    }

    /// Does no I/O.
    pub fn open(&self, spec: Arc<KeyspaceSpec>, caller: Caller) -> Arc<Keyspace> {
        let spec = if matches!(caller, Caller::EtcdApi) { Arc::new(spec.for_etcd_api()) } else { spec };
        let (keyspace, mut open) = (Keyspace::new(self.shared.clone(), spec, caller), self.open.lock());
        for name in &keyspace.spec.names {
            let known = open.entry(name.clone()).or_default();
            known.retain(|it| it.strong_count() > 0);
            known.push(Arc::downgrade(&keyspace));
        }
        keyspace
    }

    /// The keyspace of a key as kube-apiserver spells it, whether or not the catalog has the resource. Its directory is
    /// not the key's if an override says so. A change of the catalog may make a new spec, which is mostly an equal one.
    pub fn spec_of_key(&self, key: &[u8]) -> Option<Arc<KeyspaceSpec>> {
        self.table().spec_of_key(key)
    }

    /// Says that this process serves etcd's API.
    pub fn admit_kube_apiservers(&self) {
        self.pool().kube_apiservers.admit();
    }

    /// Comes before each put through etcd's API, so that a lease which it renews is known to have come that way.
    pub async fn note_write_through_us(&self, key: &[u8], value: &[u8]) {
        let all = &self.pool().kube_apiservers;
        if !all.is_lease(key) || self.pool().check_writable().is_err() {
            return;
        }
        let note = async { all.note(&self.shared.resolver().default_cluster()?, key, value).await };
        if let Err(error) = Box::pin(note).await {
            let key = String::from_utf8_lossy(key);
            tracing::warn!("the holder of {key} may for a while be taken for a direct kube-apiserver: {error}");
        }
    }

    /// As last heard of.
    pub fn recorded(&self, name: &str) -> Option<Location> {
        Some(self.shared.placements.borrow().as_ref()?.get(name)?.assignment.location.clone())
    }

    /// Also of a resource that is no longer defined, and has left a record.
    pub fn spec_of_record(&self, name: &str) -> Option<Arc<KeyspaceSpec>> {
        Some(self.shared.resolver().table.spec_of(name, &self.recorded(name)?))
    }

    /// Of a resource that the catalog lacks, if it has been placed with kube-apiserver's keys.
    pub async fn unlisted_spec(&self, name: &str) -> Result<Option<Arc<KeyspaceSpec>>, Error> {
        let resolver = self.shared.resolver();
        let record = resolver.record(name).await?.content;
        Ok(record.and_then(|it| resolver.table.unlisted_spec(name, &it.assignment.location.directory)))
    }

    pub fn pending_moves(&self) -> watch::Receiver<PendingMoves> {
        self.pending.subscribe()
    }

    pub fn blocked(&self) -> usize {
        self.shared.blocked.lock().len()
    }

    /// The declared clusters in which a keyspace is.
    pub fn holders(&self) -> Vec<Arc<Cluster>> {
        let (table, placements, pending) =
            (self.shared.resolver().table, self.shared.placements.borrow(), self.pending.borrow());
        let places = placements
            .iter()
            .flatten()
            .map(|(_, it)| &it.assignment.location)
            .chain(pending.values().map(|(at, _)| at));
        BTreeMap::from_iter(places.filter_map(|at| table.cluster_of(at)).map(|it| (&it.name, it.clone())))
            .into_values()
            .collect()
    }

    /// Where it is served from, and whether its move is pending.
    pub async fn locate(&self, spec: &KeyspaceSpec) -> Result<(Location, bool), Error> {
        let resolver = self.shared.resolver();
        let (at, configured) =
            (find_settled(&resolver, spec).await?.at().location.clone(), resolver.table.configured(spec));
        Ok(if at.is(&configured) { (configured, false) } else { (at, true) })
    }

    /// Of one that no store serves. Without a record, only its configured place counts.
    pub async fn count(&self, spec: &KeyspaceSpec) -> Result<u64, Error> {
        let resolver = self.shared.resolver();
        let at = if self.recorded(spec.name()).is_some() {
            find(&resolver, spec).await?.at().clone()
        } else {
            resolver.configured(spec)?
        };
        Ok(at.count().await?.count)
    }

    /// Records where it is while the configuration still tells. An empty one too if its revisions have been shown, so
    /// that they do not go backwards.
    pub async fn pin(&self, spec: &KeyspaceSpec, has_been_shown: bool) -> Result<(), Error> {
        let resolver = self.shared.resolver();
        if self.recorded(spec.name()).is_none()
            && let Found::Unplaced(Unplaced { has_keys, .. }) = find(&resolver, spec).await?
            && (has_keys || (has_been_shown && resolver.is_writable()))
        {
            match place(&resolver, spec).await {
                Err(error) if has_keys || !error.is_refused_write() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether this cohabitant has keys of its own, beside those of the others. Asks only if their records disagree.
    pub async fn is_apart(&self, spec: &KeyspaceSpec, name: &str) -> Result<bool, Error> {
        let ids = self.shared.placements.borrow().as_ref().map_or(0, |all| {
            BTreeSet::from_iter(spec.names.iter().filter_map(|name| Some(&all.get(name)?.assignment.keyspace_id))).len()
        });
        if ids < 2 || name == spec.name() {
            return Ok(false);
        }
        // First, since it has those join that can.
        let resolver = self.shared.resolver();
        let shared = find(&resolver, spec).await?;
        let own = resolver.record(name).await?.content;
        let Some(own) = own.filter(|it| it.assignment.keyspace_id != shared.assignment().keyspace_id) else {
            return Ok(false);
        };
        let alone =
            KeyspaceSpec { names: vec![name.to_owned()], directory: own.assignment.location.directory, ..spec.clone() };
        let own = find(&resolver, &alone).await?;
        Ok(own.assignment().keyspace_id != shared.assignment().keyspace_id && own.at().has_keys().await?)
    }

    /// Why a live kube-apiserver is taken to use the default cluster, if one is.
    pub async fn kube_apiserver_sign(&self) -> Result<Option<String>, Error> {
        let default = self.shared.resolver().default_cluster()?;
        self.shared.pool.kube_apiservers.sign(&default.settings, b"").await
    }

    /// Once this returns, no write can commit behind a fence that was seen before it was called.
    pub async fn renew_fence(&self, keyspace: &Keyspace) -> Result<(), Error> {
        let (resolver, spec) = (self.shared.resolver(), &*keyspace.spec);
        match find(&resolver, spec).await? {
            // If it is written meanwhile, that serves as well.
            Found::Placed(active) if active.state == FenceState::Open => {
                // A move would have to start again.
                MoverLease::check_free(&resolver, spec, &active.assignment.keyspace_id).await?;
                active.reopen().await.map(drop)
            }
            Found::Placed(_) | Found::Unplaced(_) => Ok(()),
        }
    }

    /// Gives how many keys there are, now that no replica can add one.
    pub async fn freeze(&self, spec: Arc<KeyspaceSpec>) -> Result<(u64, FreezeGuard), Error> {
        let resolver = self.shared.resolver();
        loop {
            let Some(frozen) = place(&resolver, &spec).await?.freeze(false).await? else { continue };
            return Ok((frozen.at.count().await?.count, FreezeGuard { resolver, spec, frozen }));
        }
    }

    pub async fn old_copies(&self, spec: &KeyspaceSpec) -> Result<Vec<OldCopy>, Error> {
        status::old_copies(&self.shared.resolver(), spec).await
    }

    /// Of every resource that has a record or keys or is blocked, or of one.
    pub async fn statuses(&self, only: Option<Arc<KeyspaceSpec>>) -> Result<Vec<PlacementStatus>, Error> {
        let resolver = self.shared.resolver();
        resolver.shared.inventories.forget();
        let specs = match only {
            Some(spec) => vec![spec],
            None => self.in_use(&resolver).await?.0,
        };
        let statuses = Vec::from_iter(specs.iter().map(|spec| status::of(&resolver, spec)));
        Ok(stream::iter(statuses).buffered(16).collect().await)
    }

    /// Those that have a record or keys or are blocked, and why there may be more.
    async fn in_use(&self, resolver: &Resolver) -> Result<(Vec<Arc<KeyspaceSpec>>, Result<(), Error>), Error> {
        import(resolver).await?;
        let placements = resolver.all_records().await?.1;
        let blocked = Vec::from_iter(
            self.shared.blocked.lock().keys().filter_map(|name| resolver.table.specs.get(name).cloned()),
        );
        let recorded = placements.iter().map(|(name, it)| resolver.table.spec_of(name, &it.assignment.location));
        let (unrecorded, doubt) = doubtful(resolver, &placements).await;
        let by_name = recorded.chain(blocked).chain(unrecorded).map(|spec| (spec.name().to_owned(), spec));
        Ok((BTreeMap::from_iter(by_name).into_values().collect(), doubt))
    }

    pub async fn backup(&self) -> Result<InstallationBackup, Error> {
        let resolver = self.shared.resolver();
        resolver.shared.inventories.forget();
        let (specs, doubt) = self.in_use(&resolver).await?;
        doubt?;
        InstallationBackup::start(&resolver, &Vec::from_iter(specs.iter().map(|it| &**it))).await
    }

    pub async fn contents(&self, cluster: &Arc<Cluster>) -> Result<Contents, Error> {
        Contents::of(&self.shared.resolver(), self.pool().open(cluster)?).await
    }

    pub async fn plan_compaction(&self, cluster: &Arc<Cluster>) -> Result<Compaction, Error> {
        Compaction::plan(self.shared.resolver(), self.pool().open(cluster)?).await
    }

    /// The old copies in clusters that are no longer declared, each with its resource.
    pub async fn copies_out_of_reach(&self) -> Result<Vec<(String, Location)>, Error> {
        let resolver = self.shared.resolver();
        let placements = resolver.all_records().await?.1.into_values();
        let copies =
            placements.flat_map(|it| it.old_copies).filter(|copy| matches!(resolver.open_old_copy(copy), Ok(None)));
        Ok(copies.map(|copy| (copy.directory.stored_as.clone(), copy)).collect())
    }

    pub async fn settle(&self, spec: &KeyspaceSpec, how: Settlement) -> Result<(Location, u64), Error> {
        let resolver = self.shared.resolver();
        self.pool().check_writable()?;
        if self.pool().access != Access::SharedWithKubeApiserver {
            self.pool().kube_apiservers.check_no_direct(&resolver.table.default, b"").await?;
        }
        let _alone = MoverLease::take(&resolver, spec, spec.first_claimed()).await?;
        placement::settle(&resolver, spec, how).await
    }

    /// Takes over the records of a former default cluster, if one answers.
    pub async fn import(&self) -> Result<(), Error> {
        import(&self.shared.resolver()).await.map(drop)
    }

    /// False if no placement table was missing.
    pub async fn accept_table(&self) -> Result<bool, Error> {
        self.pool().check_writable()?;
        placement::accept_table(&self.shared.resolver()).await
    }

    /// `None` is every keyspace that needs it. Dropping the reports cancels the work, but never while it holds writes.
    pub async fn relocate(
        &self,
        only: Option<Arc<KeyspaceSpec>>,
        request: MoveRequest,
        transcoders: Transcoders,
        stopping: CancellationToken,
    ) -> Result<Reports, Error> {
        let (resolver, mut doubt) = (self.shared.resolver(), Ok(()));
        let (is_many, mut specs) = (only.is_none(), Vec::from_iter(only));
        if is_many {
            resolver.shared.inventories.forget();
            import(&resolver).await?;
            let placements = resolver.all_records().await?.1;
            if request.cleanup {
                let is_in_reach = |copy: &Location| !matches!(resolver.open_old_copy(copy), Ok(None));
                let with_copies = placements.iter().filter(|(_, it)| it.old_copies.iter().any(is_in_reach));
                let by_name = with_copies.map(|(name, it)| resolver.table.spec_of(name, &it.assignment.location));
                specs = BTreeMap::from_iter(by_name.map(|spec| (spec.name().to_owned(), spec))).into_values().collect();
            } else {
                let candidates;
                (candidates, doubt) = doubtful(&resolver, &placements).await;
                for spec in candidates {
                    if !find(&resolver, &spec)
                        .await
                        .is_ok_and(|it| it.at().location.is(&resolver.table.configured(&spec)))
                    {
                        specs.push(spec);
                    }
                }
            }
        }
        let doubt = doubt
            .err()
            .map(|why| Error::Unavailable(format!("{why}, so more resources may be in need; run this again")));
        Ok(moves::start(resolver, specs, is_many, doubt, request, transcoders, stopping))
    }

    /// The keyspaces whose cluster is not declared, and those of `named` that share the keys of a former cohabitant.
    pub async fn lost(&self, named: &[String]) -> Result<Vec<Blocked>, Error> {
        let resolver = self.shared.resolver();
        import(&resolver).await?;
        let (placements, inventories, mut lost) =
            (resolver.all_records().await?.1, resolver.inventories().await, Vec::new());
        self.shared.placements.send_if_modified(|known| known.is_none() && known.replace(placements.clone()).is_none());
        let mut doubtful = Vec::new();
        for (name, record) in &placements {
            let (assignment, holder) = (&record.assignment, resolver.table.cluster_of(&record.assignment.location));
            let spec = || resolver.table.spec_of(name, &assignment.location);
            if named.iter().any(|it| it.split('@').next() == Some(name))
                && resolver.table.is_anothers(&spec(), assignment.stored_as())
            {
                let cause = Cause::Taken(assignment.stored_as().to_owned());
                lost.push(Blocked { name: name.clone(), assignment: assignment.clone(), cause });
            } else if !is_plain(&resolver, &inventories, record)
                && !inventories.iter().any(|(it, inventory)| Some(it) == holder && inventory.is_err())
            {
                doubtful.push((name, spec(), holder.is_some()));
            }
        }
        // Together, since each that is blocked takes a moment, and a start does not wait long.
        let finds = Vec::from_iter(doubtful.iter().map(|(_, spec, _)| find(&resolver, spec).boxed()));
        let outcomes: Vec<_> = stream::iter(finds).buffered(CONCURRENT_FINDS).collect().await;
        for ((name, _, is_declared), outcome) in doubtful.into_iter().zip(outcomes) {
            match outcome {
                Err(Error::Blocked(it)) if it.cause == Cause::NoCluster => {
                    lost.push(Blocked { name: name.clone(), ..*it })
                }
                Err(error @ Error::Unavailable(_)) if !is_declared => return Err(error),
                _ => {}
            }
        }
        Ok(lost)
    }

    /// Gives the faults of those that no flag gives up.
    pub async fn abandon(&self, lost: Vec<Blocked>, flags: &[String]) -> Result<Vec<String>, Error> {
        placement::abandon(&self.shared.resolver(), lost, flags).await
    }

    /// Takes the empty keyspaces out of the clusters that `next` lacks. Fails, and moves none, if one is not empty.
    pub async fn vacate(&self, next: impl Fn(&[Arc<Cluster>]) -> Arc<PrefixTable>) -> Result<(), Error> {
        let (now, then) = (self.shared.resolver(), Resolver { shared: self.shared.clone(), table: next(&[]) });
        let is_removed = |it: &&Arc<Cluster>| then.table.clusters.iter().all(|kept| !kept.has_any_of(&it.endpoints()));
        let removed = Vec::from_iter(now.table.clusters.iter().filter(is_removed).cloned());
        if removed.is_empty() {
            return Ok(());
        }
        moves::vacate(&now, &Resolver { shared: self.shared.clone(), table: next(&removed) }, &then, &removed).await
    }
}

/// The fence stays frozen until this is released, or for as long as a dead mover's would.
pub struct FreezeGuard {
    resolver: Resolver,
    spec: Arc<KeyspaceSpec>,
    frozen: ActiveLocation,
}

impl FreezeGuard {
    /// A keyspace that `is_gone` leaves no records, unless a later one of its name has to know of its moves.
    pub async fn release(self, is_gone: bool) -> Result<(), Error> {
        let Self { resolver, spec, frozen } = self;
        if is_gone && spec.names.len() == 1 && frozen.assignment.offset == 0 {
            let seen = resolver.record(spec.name()).await?;
            if seen.content.is_some_and(|it| it.old_copies.is_empty())
                && resolver.default_cluster()?.swap(&seen.guard, None).await?.is_some()
            {
                return frozen.at.cluster.swap(&frozen.guard, None).await.map(drop);
            }
        }
        frozen.reopen().await.map(drop)
    }
}
