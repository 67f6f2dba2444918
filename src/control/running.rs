//! Starts the parts of a running server, and is what an API sees of them.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::backup::{self, Backup};
use super::config_maps::{self, ConfigMapMode};
use super::crd_writes::CrdWriteHook;
use super::definitions::Definitions;
use super::discovery::{self, OpenApi};
use super::health::{self, BackendReport, Health};
use super::placements::Placements;
use super::policy_file::PolicyFile;
use super::policy_record::{self, PolicyRecord};
use super::reload::{self, ConfigState, Reloader};
use super::rewrite::{self, Pass};
use super::standalone::{Admission, Collector};
use super::stores::Stores;
use super::usage::{self, Question, UsageProgress, UsageReport};
use super::{crd_watch, encryption, registrations};
use crate::backend::{Cluster, Meters};
use crate::budget::Memory;
use crate::catalog::Registration;
use crate::config::server::ListenerApi;
use crate::config::{Inputs, Snapshot};
use crate::keyspace::{self, Access, Keyspaces};
use crate::object::{Limits, Status};
use crate::offload;
use crate::registry::Registry;
use crate::store::ClusterQuota;

/// How long a start waits for a check of the clusters. Afterwards the calls that depend on it are refused until it ends.
const START_CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a start waits for the default cluster's first answer, and for the usual namespaces.
const DEFAULT_CLUSTER_TIMEOUT: Duration = Duration::from_secs(1);
const KUBE_APISERVER_TIMEOUT: Duration = Duration::from_secs(15);
const BESIDE_KUBE_APISERVER: &str = "--standalone is for an installation without a kube-apiserver";

pub struct Control {
    stores: Arc<Stores>,
    definitions: Arc<Definitions>,
    reloader: Arc<Reloader>,
    pub placements: Arc<Placements>,
    policy_record: watch::Sender<PolicyRecord>,
    standalone: Option<Arc<Admission>>,
}

pub struct Options {
    pub inputs: Inputs,
    pub access: Access,
    /// `None` if no configuration is taken from ConfigMaps.
    pub from_cluster: Option<ConfigMapMode>,
    /// Clusters and resources whose placements may be given up.
    pub abandoned: Vec<String>,
    /// Whether a flag asks for etcd's API. The configuration may do so too.
    pub has_etcd_listener: bool,
    /// Whether the server cleans up as kube-controller-manager would.
    pub is_standalone: bool,
}

impl Control {
    /// Loads the configuration, and follows its files, ConfigMaps and stored CRDs until `stopping`.
    pub async fn start(
        options: Options,
        tasks: &TaskTracker,
        stopping: &CancellationToken,
    ) -> Result<Arc<Self>, String> {
        let Options { inputs, access, from_cluster, abandoned, has_etcd_listener, is_standalone } = options;
        let control = tokio::task::spawn_blocking(move || Self::open(inputs, access, is_standalone));
        let control = control.await.map_err(|error| error.to_string())??;
        // Before the first look at the clusters, which goes by it.
        if has_etcd_listener || control.snapshot().server.listeners_of(ListenerApi::Etcd).next().is_some() {
            if is_standalone {
                control.close().await;
                return Err(format!("{BESIDE_KUBE_APISERVER}, so it cannot go with a listener of etcd's API"));
            }
            control.keyspaces().admit_kube_apiservers();
        }
        let stopping = stopping.child_token();
        let spawn = |task: BoxFuture<'static, ()>| {
            tasks.spawn(stopping.clone().run_until_cancelled_owned(offload::movable(task)));
        };
        let prepare = async {
            control.prepare(from_cluster, abandoned, &spawn).await?;
            control.prepare_standalone(&spawn).await
        };
        if let Err(why) = prepare.await {
            stopping.cancel();
            control.close().await;
            return Err(why);
        }
        spawn(control.reloader.clone().follow_files().boxed());
        spawn(control.reloader.clone().retry_deferred().boxed());
        spawn(follow_keyspaces(control.stores.clone()).boxed());
        Ok(control)
    }

    /// Opens every cluster in use, so that a locked file or a missing certificate stops the start. Blocks.
    fn open(inputs: Inputs, access: Access, is_standalone: bool) -> Result<Arc<Self>, String> {
        let (fingerprints, configured) = reload::load(&inputs, Ok(Vec::new()), Default::default());
        let stores = Stores::new(configured?, access);
        for cluster in stores.snapshot().rules.clusters_in_use() {
            stores.keyspaces.pool().open(&cluster).map_err(|error| error.to_string())?;
        }
        let definitions = Definitions::new(stores.clone());
        stores.crd_hook.get_or_init(|| Arc::new(CrdWriteHook(Arc::downgrade(&definitions))));
        let standalone = is_standalone.then(|| Admission::new(&definitions));
        if let Some(admission) = &standalone {
            stores.standalone.get_or_init(|| admission.clone());
        }
        let (reloader, placements) =
            (Reloader::new(definitions.clone(), inputs, fingerprints), Placements(definitions.clone()).into());
        Ok(Arc::new(Self {
            stores,
            definitions,
            reloader,
            placements,
            policy_record: watch::Sender::new(PolicyRecord::Loading),
            standalone,
        }))
    }

    /// All that can refuse a start.
    async fn prepare(
        &self,
        from_cluster: Option<ConfigMapMode>,
        abandoned: Vec<String>,
        spawn: &(dyn Fn(BoxFuture<'static, ()>) + Sync),
    ) -> Result<(), String> {
        if let Some(mode) = from_cluster {
            Box::pin(config_maps::load_from_cluster(&self.reloader, mode)).await?;
            spawn(config_maps::follow(self.reloader.clone(), mode).boxed());
        }
        let (pool, table) = (self.stores.keyspaces.pool(), self.stores.keyspaces.table());
        let checked = match table.default.is_snapshot() {
            true => async { keyspace::check_prefix(&pool.open(&table.default)?, &table).await }.await,
            false => keyspace::check_data_dir(pool, &table, &self.reloader.inputs.data_dir, &abandoned).await,
        };
        checked.map_err(|it| it.to_string())?;
        spawn(crd_watch::follow(self.definitions.clone()).boxed());
        spawn(self.definitions.clone().follow_registrations().boxed());
        spawn(super::reload::give_deferred_warnings(self.definitions.clone()).boxed());
        let file = PolicyFile::new(&self.reloader.inputs.data_dir);
        spawn(policy_record::follow(self.stores.clone(), self.policy_record.clone(), file).boxed());
        // So that the first calls are not refused, and a policy is recorded before it has guarded anything.
        let record = timeout(START_CHECK_TIMEOUT, policy_record::until_tried(self.policy_record.subscribe()));
        let (keys, clusters, _) =
            tokio::join!(encryption::reconcile_records(&self.stores), self.check_clusters(abandoned, spawn), record);
        keys.and(clusters)
    }

    /// A kube-apiserver that shows only later stops every write of the clean-up, as it does those of callers.
    async fn prepare_standalone(&self, spawn: &(dyn Fn(BoxFuture<'static, ()>) + Sync)) -> Result<(), String> {
        let Some(admission) = &self.standalone else { return Ok(()) };
        if let Ok(Ok(Some(sign))) = timeout(KUBE_APISERVER_TIMEOUT, self.keyspaces().kube_apiserver_sign()).await {
            return Err(format!("{BESIDE_KUBE_APISERVER}, and one uses the default cluster: {sign}"));
        }
        // If this fails, the first call that needs them creates them.
        let _ = timeout(DEFAULT_CLUSTER_TIMEOUT, admission.create_usual_namespaces()).await;
        spawn(admission.clone().keep_usual_namespaces().boxed());
        spawn(Collector::new(self.definitions.clone(), admission).run().boxed());
        Ok(())
    }

    /// A check that is slow goes on behind the running server, so that `--abandon` is never skipped.
    async fn check_clusters(
        &self,
        abandoned: Vec<String>,
        spawn: &(dyn Fn(BoxFuture<'static, ()>) + Sync),
    ) -> Result<(), String> {
        if self.check_writable().is_err() {
            return Ok(());
        }
        let placements = self.placements.clone();
        let mut check = async move { placements.check_clusters(&abandoned).await }.boxed();
        let answers = async {
            let snapshot = self.snapshot();
            matches!(timeout(DEFAULT_CLUSTER_TIMEOUT, self.stores.read_registrations(&snapshot.rules)).await, Ok(Ok(_)))
        };
        let patience = if answers.await { START_CHECK_TIMEOUT } else { Duration::ZERO };
        match timeout(patience, &mut check).await {
            Ok(faults) if faults.is_empty() => {}
            Ok(faults) => return Err(faults.join("; ")),
            Err(_) => spawn(check.map(|faults| faults.iter().for_each(|fault| tracing::error!("{fault}"))).boxed()),
        }
        Ok(())
    }

    /// Those of the configuration that the server started with.
    pub fn limits(&self) -> &Limits {
        &self.stores.limits
    }

    /// What the callers of all APIs share.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.stores.keyspaces.pool().memory
    }

    pub fn keyspaces(&self) -> &Keyspaces {
        &self.stores.keyspaces
    }

    /// What the callers of all APIs share of a cluster.
    pub fn quota(&self, cluster: &Cluster) -> Arc<ClusterQuota> {
        self.stores.quota(cluster)
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.stores.snapshot()
    }

    /// The snapshot once the stored CRDs and the registrations are in it, or without them if they do not load soon.
    pub async fn whole_snapshot(&self) -> Result<Arc<Snapshot>, (Arc<Snapshot>, Status)> {
        self.definitions.whole_snapshot().await
    }

    /// A snapshot that has the last word on this resource.
    pub async fn snapshot_for(&self, resource: &str) -> Result<Arc<Snapshot>, Status> {
        self.definitions.route(resource).await.map(|(active, _)| active.snapshot.clone())
    }

    /// Is marked after a snapshot is published, and when the stored CRDs have loaded. The catalog may be the same.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.stores.changes.subscribe()
    }

    /// Is marked when the open streams have to be authorized again.
    pub fn access_changes(&self) -> watch::Receiver<()> {
        self.stores.access_changes.subscribe()
    }

    pub fn has_all_crds(&self) -> bool {
        self.definitions.has_all_crds()
    }

    pub fn policy_record(&self) -> PolicyRecord {
        self.policy_record.borrow().clone()
    }

    pub fn check_writable(&self) -> Result<(), Status> {
        self.stores.check_writable()
    }

    /// All that a request needs, from one snapshot.
    pub async fn registry(&self, resource: &str) -> Result<Arc<Registry>, Status> {
        let registry = self.definitions.registry(resource).await?;
        if let Some(admission) = &self.standalone {
            admission.prepare(&registry.resource.name).await?;
        }
        Ok(registry)
    }

    pub async fn register(&self, name: &str, registration: Registration) -> Result<String, Status> {
        registrations::register(&self.definitions, name, registration).await
    }

    pub async fn unregister(&self, name: &str) -> Result<(), Status> {
        registrations::unregister(&self.definitions, name).await
    }

    pub async fn open_api(&self, group: &str, version: &str) -> Result<OpenApi, Status> {
        discovery::open_api(&self.reloader, group, version).await
    }

    pub async fn rewrite(&self, resource: &str, token: &str, dry_run: bool) -> Result<Pass, Status> {
        rewrite::rewrite(&self.definitions, resource, token, dry_run).await
    }

    pub async fn backup(&self, cluster: &str) -> Result<Backup, Status> {
        backup::backup(&self.stores, cluster).await
    }

    pub async fn usage(
        &self,
        snapshot: &Snapshot,
        clusters: &[Arc<Cluster>],
        question: &Question,
        limit: usize,
        progress: &UsageProgress,
    ) -> Result<UsageReport, Status> {
        usage::measure(&self.stores, snapshot, clusters, question, limit, progress).await
    }

    pub async fn backends(&self) -> Result<Vec<BackendReport>, Status> {
        health::backends(&self.stores).await
    }

    pub fn health(&self) -> Arc<Health> {
        Health::new(self.definitions.clone(), self.policy_record.subscribe())
    }

    pub async fn reload(&self, cause: &str) {
        self.reloader.reload(cause).await;
    }

    pub fn config_state(&self) -> ConfigState {
        self.reloader.state()
    }

    pub fn backend_meters(&self) -> &Meters {
        &self.stores.keyspaces.pool().meters
    }

    /// What the watch caches hold, and their limit.
    pub fn cache_bytes(&self) -> (usize, usize) {
        self.stores.budget.as_ref().map(|budget| (budget.used(), budget.size())).unwrap_or_default()
    }

    pub async fn close(&self) {
        self.stores.keyspaces.pool().close().await;
    }
}

/// A cluster that no rule names comes into use, or goes out of it, with the resources that it holds.
async fn follow_keyspaces(stores: Arc<Stores>) {
    let (mut passes, mut in_use) = (stores.keyspaces.pending_moves(), stores.clusters_in_use());
    let announce = async {
        while passes.changed().await.is_ok() {
            if std::mem::replace(&mut in_use, stores.clusters_in_use()) != in_use {
                stores.changes.send_replace(());
            }
        }
    };
    tokio::join!(stores.keyspaces.follow(), announce);
}
