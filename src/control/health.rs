//! Whether the server is ready, and each cluster up. Probes run in the background, so that an answer waits for none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::definitions::Definitions;
use super::policy_record::{POLICY_IS_MISSING, PolicyRecord};
use super::stored_crds::CrdProgress;
use super::stores::Stores;
use crate::backend::{Backend, EndpointHealth, Space};
use crate::codec::encryption::Kms;
use crate::keyspace;
use crate::object::Status;
use crate::routing::Cluster;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than a backend's own, which can name the cause.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const PERMISSION_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The first try has not ended.
    Pending,
    Up,
    Down(String),
}

pub struct Health {
    definitions: Arc<Definitions>,
    policy_record: watch::Receiver<PolicyRecord>,
    state: watch::Sender<State>,
    /// A server that nobody asks sends no probes.
    wanted: Notify,
}

#[derive(Default)]
pub struct State {
    is_draining: bool,
    serves_tcp: bool,
    has_tried_definitions: bool,
    clusters: BTreeMap<String, Verdict>,
    spaces: BTreeMap<String, Space>,
}

impl Health {
    pub(super) fn new(definitions: Arc<Definitions>, policy_record: watch::Receiver<PolicyRecord>) -> Arc<Self> {
        Arc::new(Self { definitions, policy_record, state: watch::Sender::default(), wanted: Notify::new() })
    }

    pub fn changes(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    pub fn drain(&self) {
        self.state.send_modify(|state| state.is_draining = true);
    }

    pub fn shutdown(&self) -> Verdict {
        if self.state.borrow().is_draining { Verdict::Down("the server is stopping".to_owned()) } else { Verdict::Up }
    }

    /// Down until the default cluster has answered once, so that a rollout with a wrong endpoint stops at its first
    /// replica. A later outage changes nothing, and nor does one of the CRDs' own cluster: the others must be served.
    pub fn definitions(&self) -> Verdict {
        match (self.state.borrow().has_tried_definitions, self.definitions.has_registrations()) {
            (false, _) => Verdict::Pending,
            (true, false) => Verdict::Down("this server has never reached its default cluster".to_owned()),
            (true, true) => Verdict::Up,
        }
    }

    pub fn note_tcp_listener(&self) {
        self.state.send_modify(|state| state.serves_tcp = true);
    }

    /// Down while the calls on a TCP listener are refused for want of a policy.
    pub fn policy(&self) -> Verdict {
        if !self.state.borrow().serves_tcp || self.definitions.stores.snapshot().policy.is_some() {
            return Verdict::Up;
        }
        match *self.policy_record.borrow() {
            PolicyRecord::Absent => Verdict::Up,
            PolicyRecord::Loading => Verdict::Pending,
            PolicyRecord::Unreadable(_) => {
                Verdict::Down("it is not known whether the installation needs one".to_owned())
            }
            PolicyRecord::Present => Verdict::Down(POLICY_IS_MISSING.to_owned()),
        }
    }

    pub fn server(&self) -> Verdict {
        [self.shutdown(), self.definitions(), self.policy()]
            .into_iter()
            .find(|it| *it != Verdict::Up)
            .unwrap_or(Verdict::Up)
    }

    pub fn start_probes(&self) {
        self.wanted.notify_one();
    }

    /// Those that the configuration uses now, by name.
    pub fn clusters(&self) -> BTreeMap<String, Verdict> {
        self.start_probes();
        let (in_use, state) = (self.in_use(), self.state.borrow());
        let verdict = |name: &String| state.clusters.get(name).cloned().unwrap_or(Verdict::Pending);
        in_use.iter().map(|cluster| (cluster.name.clone(), verdict(&cluster.name))).collect()
    }

    /// Those that the configuration has now, by name.
    pub fn kms_providers(&self) -> BTreeMap<String, Verdict> {
        let verdict = |kms: &Kms| {
            kms.last_health().map_or(Verdict::Pending, |it| it.map_or_else(Verdict::Down, |()| Verdict::Up))
        };
        plugins(&self.definitions.stores).iter().map(|kms| (kms.settings.name.clone(), verdict(kms))).collect()
    }

    /// Of the fullest member of each cluster in use, as last told.
    pub fn spaces(&self) -> Vec<(String, Space)> {
        let (in_use, state) = (self.in_use(), self.state.borrow());
        in_use.iter().filter_map(|it| Some((it.name.clone(), state.spaces.get(&it.name)?.clone()))).collect()
    }

    /// By the name of each cluster in use.
    pub fn failed_compactions(&self) -> impl Iterator<Item = (String, u64)> {
        let count = |it: Arc<Cluster>| {
            Some((it.name.clone(), self.definitions.stores.keyspaces.pool().opened(&it)?.backend.failed_compactions()))
        };
        self.in_use().into_iter().filter_map(count)
    }

    fn in_use(&self) -> Vec<Arc<Cluster>> {
        self.definitions.stores.clusters_in_use()
    }

    pub async fn follow(self: Arc<Self>) {
        tokio::join!(self.follow_definitions(), self.follow_policy(), self.follow_clusters(), self.follow_plugins());
    }

    /// Whether or not anybody asks, so that a write finds its key ready, also early in an outage.
    async fn follow_plugins(&self) {
        let mut changes = self.definitions.stores.changes.subscribe();
        let mut held = plugins(&self.definitions.stores);
        loop {
            join_all(held.iter().map(|kms| kms.health())).await;
            match held.is_empty() {
                true => drop(changes.changed().await),
                false => sleep(PROBE_INTERVAL).await,
            }
            held = plugins(&self.definitions.stores);
        }
    }

    async fn follow_definitions(&self) {
        let _ = self.definitions.crds.subscribe().wait_for(|progress| !matches!(progress, CrdProgress::Loading)).await;
        let _ = self.definitions.registrations.subscribe().wait_for(Option::is_some).await;
        self.state.send_modify(|state| state.has_tried_definitions = true);
        let _ = self.definitions.registrations.subscribe().wait_for(|it| matches!(it, Some(Ok(())))).await;
        self.state.send_modify(|_| ());
    }

    async fn follow_policy(&self) {
        let (mut snapshots, mut record) = (self.definitions.stores.changes.subscribe(), self.policy_record.clone());
        loop {
            self.state.send_modify(|_| ());
            tokio::select! {
                _ = snapshots.changed() => {}
                _ = record.changed() => {}
            }
        }
    }

    async fn follow_clusters(&self) {
        self.wanted.notified().await;
        let (mut changes, mut earlier) = (self.definitions.stores.changes.subscribe(), Vec::new());
        loop {
            let clusters = self.in_use();
            let is_same = |name: &String| clusters.iter().any(|it| it.name == *name && earlier.contains(it));
            self.state.send_modify(|state| state.clusters.retain(|name, _| is_same(name)));
            let reloaded = async { while changes.changed().await.is_ok() && self.in_use() == clusters {} };
            tokio::select! {
                () = reloaded => {}
                _ = join_all(clusters.iter().map(|cluster| self.follow_cluster(cluster))) => {}
            }
            earlier = clusters;
        }
    }

    async fn follow_cluster(&self, cluster: &Cluster) {
        let name = &cluster.name;
        loop {
            let verdict = self.probe(cluster).await;
            let mut before = None;
            self.state.send_if_modified(|state| {
                before = state.clusters.insert(name.clone(), verdict.clone());
                before.as_ref() != Some(&verdict)
            });
            match (matches!(before, Some(Verdict::Down(_))), verdict) {
                (false, Verdict::Down(why)) => tracing::warn!("cluster {name} is down: {why}"),
                (true, Verdict::Up) => tracing::info!("cluster {name} is up"),
                _ => {}
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// One healthy member is enough: it has shown that there is a quorum.
    async fn probe(&self, cluster: &Cluster) -> Verdict {
        let Some(open) = self.definitions.stores.keyspaces.pool().opened(cluster) else { return Verdict::Pending };
        let Ok(endpoints) = timeout(PROBE_TIMEOUT, examine(&self.definitions.stores, &*open.backend)).await else {
            return Verdict::Down("it does not answer".to_owned());
        };
        if let Some(space) = endpoints.iter().filter_map(|it| it.space.clone()).max_by_key(|it| it.size) {
            self.state.send_if_modified(|state| {
                state.spaces.insert(cluster.name.clone(), space);
                false
            });
        }
        let causes = endpoints.into_iter().map(|it| Some(format!("{}: {}", it.endpoint, it.state.err()?)));
        causes.collect::<Option<Vec<_>>>().map_or(Verdict::Up, |causes| Verdict::Down(causes.join("; ")))
    }
}

fn plugins(stores: &Stores) -> Vec<Arc<Kms>> {
    stores.snapshot().rules.encryption.kms_providers().iter().map(Kms::of).collect()
}

/// A member that answers is of no use if it denies us our own records, which every write needs in every cluster.
async fn examine(stores: &Stores, backend: &dyn Backend) -> Vec<EndpointHealth> {
    let directory = stores.snapshot().rules.reserved_directory();
    let denies = timeout(PERMISSION_TIMEOUT, backend.denies(directory.as_bytes()));
    let (mut endpoints, denies) = tokio::join!(backend.health(), denies);
    for endpoint in endpoints.iter_mut().filter(|it| it.state.is_ok() && denies == Ok(true)) {
        endpoint.state = Err(format!("this server's user has no permission to read {directory}"));
    }
    endpoints
}

pub struct BackendReport {
    pub endpoint: String,
    pub clusters: Vec<String>,
    /// The server's version, or why it is not healthy.
    pub state: Result<String, String>,
    pub space: Option<Space>,
}

/// Each endpoint once, sorted.
pub async fn backends(stores: &Stores) -> Result<Vec<BackendReport>, Status> {
    let clusters = stores.clusters_in_use();
    let probes = clusters.iter().map(|cluster| async move {
        let (open, table) = (stores.keyspaces.pool().open(cluster)?, stores.keyspaces.table());
        let mut endpoints = examine(stores, &*open.backend).await;
        if endpoints.iter().any(|it| it.state.is_ok())
            && let Ok(Err(keyspace::Error::Unavailable(why))) =
                timeout(PERMISSION_TIMEOUT, keyspace::imported_offset(&open, &table)).await
        {
            endpoints.iter_mut().for_each(|it| it.state = Err(why.clone()));
        }
        Ok::<_, Status>((cluster, endpoints))
    });
    let mut reports = BTreeMap::new();
    for (cluster, endpoints) in futures::future::try_join_all(probes).await? {
        for health in endpoints {
            let report = BackendReport {
                endpoint: health.endpoint.clone(),
                clusters: Vec::new(),
                state: health.state,
                space: health.space,
            };
            let names = &mut reports.entry(health.endpoint).or_insert(report).clusters;
            names.push(cluster.name.clone());
            names.sort();
        }
    }
    for kms in plugins(stores) {
        let (endpoint, state) = (kms.settings.endpoint.clone(), kms.health_now().await);
        let state = state.map(|()| format!("KMS v2 provider {}", kms.settings.name));
        reports.insert(endpoint.clone(), BackendReport { endpoint, clusters: Vec::new(), state, space: None });
    }
    Ok(reports.into_values().collect())
}
