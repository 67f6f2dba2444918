//! What lives while the server runs: the published snapshot, and the stores and connections that serve it.

mod active_config;
mod backup;
mod clusters;
mod config_maps;
mod crd_writes;
mod discovery;
mod encryption;
mod files;
mod health;
mod kube_apiserver;
mod moves;
mod old_copies;
mod placement;
mod policy_record;
mod records;
mod registrations;
mod reload;
mod reload_checks;
mod rewrite;
mod stored;
mod stored_crds;
mod unserved;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::backend::Meters;
use crate::config::{Inputs, Snapshot};
use crate::object::{GroupResource, Limits, Reason, Status};
use crate::registry::{Registry, WriteHook};
use crate::routing::Route;
use active_config::ActiveConfig;
pub use backup::embedded_cluster;
pub use clusters::Access;
use clusters::Clusters;
pub use config_maps::ConfigMapMode;
use crd_writes::CrdWriteHook;
pub use health::{Health, Verdict};
pub use moves::{Consent, Order, Report, Step};
pub use placement::Location;
pub use policy_record::{POLICY_IS_MISSING, PolicyRecord, forget_policy};
pub use reload::ConfigState;
use reload::Sources;
pub use rewrite::{Next, Pass, Progress};
use stored_crds::CRDS;

/// How long a request waits for the stored definitions to load, or for its own CRD to take effect.
const LOAD_PATIENCE: Duration = Duration::from_secs(3);

pub struct Control {
    this: Weak<Self>,
    inputs: Arc<Inputs>,
    active: ArcSwap<ActiveConfig>,
    clusters: Clusters,
    sources: tokio::sync::Mutex<Sources>,
    /// Held from the check of a CRD or a reload until it has taken effect. Taken before `sources`.
    turn: Arc<tokio::sync::Mutex<()>>,
    changes: watch::Sender<()>,
    reloads: Mutex<ConfigState>,
    crds: watch::Sender<stored_crds::Progress>,
    crds_unfollowed: CancellationToken,
    /// Where the published snapshot has our own records.
    home: watch::Sender<records::Home>,
    registrations: records::Folder,
    placements: placement::State,
    policy_record: watch::Sender<PolicyRecord>,
}

pub struct Options {
    pub inputs: Inputs,
    pub access: Access,
    /// `None` if no configuration is taken from ConfigMaps.
    pub from_cluster: Option<ConfigMapMode>,
    /// `None` turns the watch cache off.
    pub cache_bytes: Option<usize>,
    /// Clusters and resources whose placements may be given up.
    pub abandoned: Vec<String>,
}

pub struct BackendReport {
    pub endpoint: String,
    pub clusters: Vec<String>,
    /// The server's version, or why it is not healthy.
    pub state: Result<String, String>,
}

impl Control {
    /// Loads the configuration, and follows its files, ConfigMaps and stored CRDs until `stopping`.
    pub async fn start(
        options: Options,
        tasks: &TaskTracker,
        stopping: &CancellationToken,
    ) -> Result<Arc<Self>, String> {
        let Options { inputs, access, from_cluster, cache_bytes, abandoned } = options;
        let control = tokio::task::spawn_blocking(move || Self::open(inputs, Clusters::new(access, cache_bytes)));
        let control = control.await.map_err(|error| error.to_string())??;
        let stopping = stopping.child_token();
        let spawn =
            |follower: BoxFuture<'static, ()>| drop(tasks.spawn(stopping.clone().run_until_cancelled_owned(follower)));
        let prepare = async {
            if let Some(need) = from_cluster {
                control.load_from_cluster(need).await?;
                spawn(config_maps::follow(control.clone(), need).boxed());
            }
            spawn(stored_crds::follow(control.clone()).boxed());
            spawn(records::follow(control.clone(), |control| &control.registrations).boxed());
            spawn(policy_record::follow(control.clone()).boxed());
            // So that the first calls are not refused, and a policy is recorded before it has guarded anything.
            let record =
                tokio::time::timeout(LOAD_PATIENCE, policy_record::until_tried(control.policy_record.subscribe()));
            encryption::reconcile_records(&control).await?;
            tokio::join!(control.check_placements_at_start(&abandoned), record).0
        };
        if let Err(why) = prepare.await {
            stopping.cancel();
            control.close().await;
            return Err(why);
        }
        spawn(files::follow(control.clone()).boxed());
        spawn(reload::retry_deferred(control.clone()).boxed());
        spawn(placement::survey::follow_directory(control.clone()).boxed());
        spawn(placement::survey::follow(control.clone()).boxed());
        Ok(control)
    }

    /// Opens every cluster in use, so that a locked file or a missing certificate stops the start. Blocks.
    fn open(inputs: Inputs, mut clusters: Clusters) -> Result<Arc<Self>, String> {
        let (fingerprints, configured) = reload::load(&inputs, Ok(Vec::new()), Default::default());
        let configured = configured?;
        clusters.limits = configured.server.limits;
        clusters.kube_apiservers.configure(configured.clone().into());
        for cluster in configured.rules.clusters_in_use() {
            clusters.backend(&cluster)?;
        }
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            inputs: inputs.into(),
            home: watch::Sender::new(records::Home::of(&configured.rules)),
            registrations: registrations::folder(),
            placements: Default::default(),
            policy_record: watch::Sender::new(PolicyRecord::Loading),
            active: ArcSwap::from_pointee(ActiveConfig::new(configured.clone(), Vec::new())),
            clusters,
            sources: Sources {
                configured,
                stored: Default::default(),
                config_maps: Ok(Vec::new()),
                accepted_config_maps: Vec::new(),
                fingerprints,
                is_deferred: false,
            }
            .into(),
            turn: Arc::default(),
            changes: watch::Sender::new(()),
            reloads: Mutex::default(),
            crds: watch::Sender::new(stored_crds::Progress::Loading),
            crds_unfollowed: CancellationToken::new(),
        }))
    }

    /// Those of the configuration that the server started with.
    pub fn limits(&self) -> &Limits {
        &self.clusters.limits
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.active.load().snapshot.clone()
    }

    pub fn policy_record(&self) -> PolicyRecord {
        self.policy_record.borrow().clone()
    }

    /// The snapshot once the stored CRDs and the registrations are in it, or without them if they do not load soon.
    pub async fn whole_snapshot(&self) -> Result<Arc<Snapshot>, (Arc<Snapshot>, Status)> {
        let (crds, registrations) = tokio::join!(self.await_crds(), self.registrations.await_first_try());
        crds.and(registrations).map(|()| self.snapshot()).map_err(|error| (self.snapshot(), error))
    }

    fn has_all_definitions(&self) -> bool {
        self.has_all_crds() && self.registrations.is_loaded()
    }

    /// A snapshot that has the last word on this resource.
    pub async fn snapshot_for(&self, resource: &str) -> Result<Arc<Snapshot>, Status> {
        self.route(resource).await.map(|(active, _)| active.snapshot.clone())
    }

    /// The backends refuse writes by themselves. This says so before a request is looked at.
    pub fn check_writable(&self) -> Result<(), Status> {
        match self.clusters.access {
            Access::ReadWrite | Access::SharedWithKubeApiserver => Ok(()),
            Access::ReadOnly => {
                Err(Status::new(Reason::MethodNotAllowed, "this server runs with --read-only, and writes nothing"))
            }
        }
    }

    /// All that a request needs, from one snapshot.
    pub async fn registry(&self, resource: &str) -> Result<Arc<Registry>, Status> {
        if let Some(registry) = self.active.load().registries.read().get(resource) {
            return Ok(registry.clone());
        }
        loop {
            let (active, route) = Box::pin(self.route(resource)).await?;
            let Some(opened) = active.open(Box::pin(self.party(&route)).await?, self)? else { continue };
            // The store's own copy, whose schemas its codec knows to be the same.
            let mut known = [&opened.route.stored_as.value].into_iter().chain(&opened.route.cohabitants);
            let requested = known.find(|known| known.name == route.requested.name).unwrap_or(&route.requested).clone();
            let is_crds = requested.name.is_crds();
            let write_hook = is_crds.then(|| Arc::new(CrdWriteHook(self.this.clone())) as Arc<dyn WriteHook>);
            let registry =
                Arc::new(Registry { resource: requested, store: opened.store, write_hook, configs: route.configs });
            active.registries.write().insert(resource.to_owned(), registry.clone());
            return Ok(registry);
        }
    }

    async fn route(&self, resource: &str) -> Result<(Arc<ActiveConfig>, Route), Status> {
        if resource.is_empty() {
            return Err(Status::bad_request("give a resource, as <plural>.<group>"));
        }
        let name = GroupResource::parse(resource);
        if !self.has_all_definitions() && may_depend_on_stored(&self.snapshot(), &name) {
            let (crds, registrations) = tokio::join!(self.await_crds(), self.registrations.await_first_try());
            // The two may be in different clusters, and the one that has loaded may have settled the matter.
            if may_depend_on_stored(&self.snapshot(), &name) {
                crds.and(registrations)?;
            }
        }
        if !self.has_all_crds() && stored::may_prune_stored_fields(&self.snapshot(), &name) {
            self.await_crds().await?;
        }
        let active = self.active.load_full();
        let route = active.snapshot.route(&name);
        let unusable = match &route {
            Ok(route) => stored::in_the_way(&active, route),
            Err(_) => active.unusable.iter().find(|(unusable, _)| *unusable == name),
        };
        match (route, unusable) {
            (Ok(route), None) => Ok((active, route)),
            // Not NotFound, or controllers would think that their objects are gone.
            (_, Some((name, why))) => {
                Err(Status::unavailable(format_args!("the stored CRD {name} cannot be used: {why}")))
            }
            (Err(unknown), None) => Err(match active.unusable_registrations.iter().find(|(it, _)| *it == name) {
                Some((_, why)) => registrations::unusable(&name, why),
                None => Status::unknown_resource(unknown),
            }),
        }
    }

    /// Each endpoint once, sorted.
    pub async fn backends(&self) -> Result<Vec<BackendReport>, Status> {
        let clusters = self.clusters_in_use();
        let probes = clusters.iter().map(|cluster| async move {
            let backend = self.clusters.backend(cluster).map_err(Status::unavailable)?;
            Ok::<_, Status>((cluster, self.examine(&*backend).await))
        });
        let mut reports = BTreeMap::new();
        for (cluster, endpoints) in futures::future::try_join_all(probes).await? {
            for health in endpoints {
                let report =
                    BackendReport { endpoint: health.endpoint.clone(), clusters: Vec::new(), state: health.state };
                let names = &mut reports.entry(health.endpoint).or_insert(report).clusters;
                names.push(cluster.name.clone());
                names.sort();
            }
        }
        Ok(reports.into_values().collect())
    }

    pub fn backend_meters(&self) -> &Meters {
        &self.clusters.meters
    }

    /// What the watch caches hold, and their limit.
    pub fn cache_bytes(&self) -> (usize, usize) {
        self.clusters.budget.as_ref().map(|budget| budget.usage()).unwrap_or_default()
    }

    pub async fn close(&self) {
        self.clusters.close().await;
    }
}

/// A stored CRD or a registration may define the resource, or a cohabitant that decides where it is kept.
fn may_depend_on_stored(snapshot: &Snapshot, name: &GroupResource) -> bool {
    let is_unknown = |name: &GroupResource| snapshot.catalog.get(name).is_none();
    let mut lists = snapshot.rules.cohabitation.iter().filter(|list| list.value.contains(name));
    let is_only_mapped = |route: Route| {
        route.configs.is_some()
            && route.requested.registration.is_none()
            && route.requested.versions[0].schema().is_none()
    };
    is_unknown(name)
        || snapshot.route(name).is_ok_and(is_only_mapped)
        || lists.any(|list| list.value.iter().take_while(|other| *other != name).any(is_unknown))
}

/// The pauses between a follower's tries. A failure is logged when it is new.
struct Backoff {
    what: &'static str,
    last: Option<String>,
}

impl Backoff {
    const PAUSE: Duration = Duration::from_millis(500);

    fn new(what: &'static str) -> Self {
        Self { what, last: None }
    }

    fn reset(&mut self) {
        self.last = None;
    }

    async fn after(&mut self, error: &Status) {
        let earlier = self.last.replace(error.to_string());
        if earlier != self.last && error.reason != Reason::Expired {
            tracing::warn!("cannot follow {}: {error}", self.what);
        }
        tokio::time::sleep(if earlier.is_some() { Self::PAUSE } else { Self::PAUSE / 10 }).await;
    }
}
