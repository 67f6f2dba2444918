//! The configuration in service and its stores, and how those pass to the next configuration.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::active_config::{ActiveConfig, Opened};
use super::local_crds;
use super::rerouting::{CHECK_TIMEOUT, can_stay, keeps_records, keeps_store, silent};
use super::stored_crds::ORIGIN;
use crate::backend::{ClusterKind, PAGE_CACHE_BYTES, Revision};
use crate::budget::Pool;
use crate::config::Snapshot;
use crate::keyspace::{self, Access, Binding, Caller, KeyspaceSpec, Keyspaces, PrefixTable, Records, WriteCheck};
use crate::object::{CRDS, Freshness, GroupResource, Limits, Status};
use crate::registry::{Registry, Standalone, WriteHook};
use crate::routing::{Cluster, Route, Rules};
use crate::store::{ClusterQuota, ObjectName, Segment, Store, WriteGate, WritePause};

/// If the CRDs cannot be read so soon, their resources go on.
const CRD_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Stores {
    this: Weak<Self>,
    pub keyspaces: Keyspaces,
    pub active: ArcSwap<ActiveConfig>,
    /// Marked after a snapshot is published, and when something else has changed that a frontend may ask about.
    pub changes: watch::Sender<()>,
    /// Marked when an open stream may have lost its rights. An independent CRD can end only its own watches.
    pub access_changes: watch::Sender<()>,
    /// What the watch caches may hold. `None` if there are none.
    pub budget: Option<Arc<Pool>>,
    /// Those of the configuration that the server started with.
    pub limits: Limits,
    /// By the name of the cluster.
    quotas: Mutex<HashMap<String, Arc<ClusterQuota>>>,
    /// What a write of a CRD has to pass.
    pub crd_hook: OnceLock<Arc<dyn WriteHook>>,
    pub standalone: OnceLock<Arc<dyn Standalone>>,
}

/// An empty place that a resource is about to leave. It stays empty while this lives.
pub struct EmptyGuard {
    pub write_gate: WriteGate,
    pub hold: WritePause,
}

impl EmptyGuard {
    pub fn vacate(self) {
        self.write_gate.vacate();
    }
}

impl Stores {
    pub fn new(snapshot: Snapshot, access: Access) -> Arc<Self> {
        let (limits, active) =
            (snapshot.server.limits, ActiveConfig::new(snapshot, Arc::default(), Vec::new(), Vec::new(), None));
        Arc::new_cyclic(|this: &Weak<Self>| {
            let stores = this.clone();
            // A cohabitant may have come apart from the others, or have joined them.
            let on_change =
                move |name: &str| drop(stores.upgrade().map(|it| it.active.load().registries.write().remove(name)));
            Self {
                this: this.clone(),
                keyspaces: Keyspaces::new(
                    access,
                    active.layout.table(&[]),
                    limits.memory().into(),
                    Box::new(on_change),
                ),
                active: ArcSwap::from_pointee(active),
                changes: watch::Sender::new(()),
                access_changes: watch::Sender::new(()),
                budget: (limits.watch_cache_bytes > 0)
                    .then(|| Pool::new("the watch caches are full", "watchCacheBytes", limits.watch_cache_bytes)),
                limits,
                quotas: Mutex::default(),
                crd_hook: OnceLock::new(),
                standalone: OnceLock::new(),
            }
        })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.active.load().snapshot.clone()
    }

    pub fn check_writable(&self) -> Result<(), Status> {
        Ok(self.keyspaces.pool().check_writable()?)
    }

    /// Those that a rule names and those that hold a resource, sorted by name.
    pub fn clusters_in_use(&self) -> Vec<Arc<Cluster>> {
        let mut clusters = [self.snapshot().rules.clusters_in_use(), self.keyspaces.holders()].concat();
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
        clusters.dedup_by(|a, b| a.name == b.name);
        clusters
    }

    /// Asks the clusters only if the cohabitants' records disagree.
    pub async fn spec(&self, active: &ActiveConfig, route: &Route) -> Result<Arc<KeyspaceSpec>, Status> {
        let (shared, name) = (active.layout.spec(route, false), route.requested.name.to_string());
        if !self.keyspaces.is_apart(&shared, &name).await? {
            return Ok(shared);
        }
        tracing::warn!(
            "{name} has objects of its own, so it does not share those of {} until it is empty",
            shared.name()
        );
        Ok(active.layout.spec(route, true))
    }

    /// `None` if another snapshot has been published meanwhile.
    pub async fn open(&self, active: &ActiveConfig, route: &Route) -> Result<Option<Opened>, Status> {
        let spec = self.spec(active, route).await?;
        let (name, mut stores) = (GroupResource::parse(spec.name()), active.stores.lock());
        let Some(stores) = stores.as_mut() else { return Ok(None) };
        if !stores.contains_key(&name) {
            stores.insert(name.clone(), self.new_store(spec, route.clone().into(), WriteGate::default())?);
        }
        Ok(stores.get(&name).cloned())
    }

    /// `None` if another snapshot has been published meanwhile.
    pub async fn registry(&self, active: &ActiveConfig, route: Route) -> Result<Option<Arc<Registry>>, Status> {
        let Some(opened) = self.open(active, &route).await? else { return Ok(None) };
        // The store's own copy, whose schemas its codec knows to be the same.
        let mut known = [&opened.route.stored_as.value].into_iter().chain(&opened.route.cohabitants);
        let resource = known.find(|known| known.name == route.requested.name).unwrap_or(&route.requested).clone();
        let write_hook = self.crd_hook.get().filter(|_| resource.name.is_crds()).cloned();
        let standalone = self.standalone.get().cloned();
        Ok(Some(Arc::new(Registry { resource, store: opened.store, write_hook, standalone, configs: route.configs })))
    }

    fn new_store(&self, spec: Arc<KeyspaceSpec>, route: Arc<Route>, write_gate: WriteGate) -> Result<Opened, Status> {
        // The catalog has what matters of each CRD, and their text is large.
        let budget = self.budget.clone().filter(|_| !route.stored_as.value.name.is_crds());
        let write_check = (spec.names.len() == 1 && route.requested.origin == ORIGIN)
            .then(|| self.while_defined(&route.requested.name));
        let (this, configured) = (self.this.clone(), route.clone());
        let route_of = move |binding: &Binding| {
            let this = this.upgrade().ok_or_else(|| Status::unavailable("the server is stopping"))?;
            let route = this.active.load().layout.route_at(&configured, binding.cluster(), binding.location());
            let quota = this.quota(&route.cluster.value);
            Ok((route, quota))
        };
        let (keyspace, quota) =
            (self.keyspaces.open(spec, Caller::OwnApi(write_check)), self.quota(&route.cluster.value));
        Ok(Opened {
            store: Store::open(route.clone(), keyspace, Box::new(route_of), write_gate, budget, quota)?.into(),
            route,
        })
    }

    pub fn quota(&self, cluster: &Cluster) -> Arc<ClusterQuota> {
        let memory = &self.keyspaces.pool().memory;
        let own_bytes = if matches!(cluster.kind, ClusterKind::Embedded { .. }) { PAGE_CACHE_BYTES } else { 0 };
        let new = || ClusterQuota::new(&cluster.name, self.limits, memory.clone(), own_bytes);
        self.quotas.lock().entry(cluster.name.clone()).or_insert_with(new).clone()
    }

    /// A replica learns of the deletion of a CRD by a watch, which may lag.
    fn while_defined(&self, name: &GroupResource) -> WriteCheck {
        let (this, name) = (self.this.clone(), name.clone());
        Box::new(move || {
            let (this, name) = (this.upgrade(), name.clone());
            let check = async move {
                let Some(this) = this else { return Ok(()) };
                match timeout(CRD_TIMEOUT, this.has_stored_crd(&name)).await {
                    Ok(Ok(false)) => Err(keyspace::Error::Undefined(format!("the CRD of {name} has been deleted"))),
                    _ => Ok(()),
                }
            };
            check.boxed()
        })
    }

    pub async fn has_stored_crd(&self, name: &GroupResource) -> Result<bool, Status> {
        loop {
            let active = self.active.load_full();
            let route = active.snapshot.route(&GroupResource::parse(CRDS)).map_err(Status::unknown_resource)?;
            let Some(crds) = self.registry(&active, route).await? else { continue };
            let name = ObjectName { namespace: None, name: Segment::new("name", &name.to_string())? };
            return Ok(crds.store.get(&name, Freshness::Latest, crds.endpoint_in("v1")?.form()).await?.is_some());
        }
    }

    pub async fn hold_and_count(&self, now: &ActiveConfig, route: &Route) -> Result<(u64, EmptyGuard), String> {
        let count = async {
            let opened = self.open(now, route).await.map_err(|error| error.to_string())?;
            let store = opened.ok_or("the configuration has just changed")?.store;
            let guard =
                EmptyGuard { write_gate: store.write_gate().clone(), hold: store.write_gate().hold_writes().await };
            Ok((store.count().await.map_err(|error| error.to_string())?, guard))
        };
        timeout(CHECK_TIMEOUT, count).await.map_err(|_| silent(route))?
    }

    /// Needs no store and no hold, since this process writes nothing there.
    pub async fn count_unserved(&self, outline: &Route) -> Result<u64, String> {
        let spec = self.active.load().layout.spec(outline, false);
        timeout(CHECK_TIMEOUT, self.keyspaces.count(&spec))
            .await
            .map_err(|_| silent(outline))?
            .map_err(|error| error.to_string())
    }

    pub async fn read_registrations(&self, rules: &Rules) -> Result<(Revision, Records), Status> {
        Ok(self.keyspaces.pool().open(&rules.default.cluster.value)?.list(&registrations_folder(rules)).await?)
    }

    /// Only for the holder of the definitions.
    pub fn publish(&self, next: ActiveConfig) {
        let now = self.active.load_full();
        for (name, why) in next.unusable.iter().filter(|fault| !now.unusable.contains(fault)) {
            tracing::warn!("the stored CRD {name} cannot be used: {why}");
        }
        for (name, why) in next.unusable_registrations.iter().filter(|it| !now.unusable_registrations.contains(it)) {
            tracing::warn!("the registration of {:?} cannot be used: {why}", name.to_string());
        }
        let table = next.layout.table(&[]);
        self.pass_on(&now, next, table, |stores| Vec::from_iter(stores.keys().cloned()));
        self.access_changes.send_replace(());
    }

    /// As `publish`, where `next` differs only in these CRDs, and no other resource depends on them.
    pub fn publish_changed(&self, next: ActiveConfig, changed: &[GroupResource]) {
        let table = next.layout.table_after(&self.keyspaces.table(), changed);
        self.pass_on(&self.active.load_full(), next, table, |_| changed.to_vec());
    }

    /// The stores that are not `affected` go on as they are.
    fn pass_on(
        &self,
        now: &ActiveConfig,
        next: ActiveConfig,
        table: Arc<PrefixTable>,
        affected: impl FnOnce(&HashMap<GroupResource, Opened>) -> Vec<GroupResource>,
    ) {
        // No store can be opened on the old one meanwhile, so none is left behind.
        let mut stores = now.stores.lock();
        self.keyspaces.configure(table, now.snapshot.rules != next.snapshot.rules);
        let mut inherited = stores.take().unwrap_or_default();
        for name in affected(&inherited) {
            let successor = inherited.remove(&name).and_then(|it| self.successor(it, &name, &now.snapshot, &next));
            inherited.extend(successor.map(|opened| (name, opened)));
        }
        *next.stores.lock() = Some(inherited);
        self.active.store(Arc::new(next));
        drop(stores);
        self.changes.send_replace(());
    }

    /// `None` if the next store has nothing to take over.
    fn successor(&self, opened: Opened, name: &GroupResource, now: &Snapshot, active: &ActiveConfig) -> Option<Opened> {
        let (write_gate, before, next) = (opened.store.write_gate(), &opened.route, &*active.snapshot);
        if local_crds::is_outdated(before, next, &active.unusable) {
            write_gate.end_writes();
        }
        if local_crds::in_the_way(&active.unusable, before).is_some() {
            write_gate.renewed();
            return None;
        }
        let route = next.catalog.get(name).and_then(|_| next.route(name).ok());
        let Some(route) = route.filter(|route| route.requested.scope == before.requested.scope) else {
            write_gate.vacate();
            return None;
        };
        let (actual, stored) =
            (opened.store.actual_route().unwrap_or_else(|| before.clone()), &route.stored_as.value.name);
        let is_declared = next.rules.clusters.iter().any(|it| it.has_backend_of(&actual.cluster.value));
        let reads_alike = route.reads_as(before)
            && (actual.stored_as.value.name == *stored || now.rules.encryption == next.rules.encryption);
        let is_rerouted = !keeps_store(before, &route);
        if !is_declared
            || !keeps_records(&now.rules, &next.rules)
            || *stored != before.stored_as.value.name
            || (is_rerouted && !can_stay([now, next], before, &route))
        {
            write_gate.renewed();
            return None;
        }
        let write_gate = if !reads_alike {
            write_gate.renewed()
        } else if is_rerouted || !route.writes_as(before) {
            write_gate.clone()
        } else {
            return Some(opened);
        };
        self.new_store(active.layout.spec(&route, stored != name), route.into(), write_gate).ok()
    }
}

pub fn registrations_folder(rules: &Rules) -> String {
    rules.reserved_directory() + "resources/"
}
