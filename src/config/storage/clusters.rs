//! Settles the clusters: which is the default, what the flags change, whose credentials each uses, where files go.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::credentials::{Credentials, Shared};
use super::sources::{BUILT_IN, source};
use super::values::{Endpoint, Scheme};
use crate::catalog::config_reader::suggest;
use crate::config::diagnostic::{Located, Report, SourceLocation};
use crate::config::flags::{Given, Settings};
use crate::config::{Inputs, files};
use crate::object::GroupResource;
use crate::routing::{Cluster, ClusterKind, Login, PostgresSettings, Setting, Tls};

pub const DEFAULT_COMPACTION_INTERVAL: Duration = Duration::from_secs(5 * 60);
const IMPLICIT_CLUSTER: &str = "default";

#[derive(Clone)]
pub struct DeclaredCluster {
    pub name: String,
    pub place: SourceLocation,
    /// `None` after an error, so that references to the cluster add no more.
    pub kind: Option<DeclaredKind>,
}

#[derive(Clone)]
pub enum DeclaredKind {
    Etcd { servers: Vec<Endpoint>, tls: Option<Tls>, login: Option<Login>, compaction_interval: Option<Duration> },
    Embedded { path: Option<PathBuf>, compaction_interval: Option<Duration> },
    Postgres(PostgresSettings),
}

pub struct Clusters {
    /// `None` after an error.
    pub default: Option<Setting<Arc<Cluster>>>,
    /// What `--etcd-servers-overrides` says.
    pub by_flag: Vec<(GroupResource, Given<Arc<Cluster>>)>,
    by_name: BTreeMap<String, Option<Arc<Cluster>>>,
}

impl Clusters {
    pub fn resolve(
        declared: &[DeclaredCluster],
        named_default: Option<&Located<String>>,
        inputs: &Inputs,
        flags: &Settings,
        report: &mut Report,
    ) -> Self {
        let mut default_name = match &flags.kubeadm {
            Some(kubeadm) => Some(kubeadm_default_name(kubeadm, declared, named_default, report)),
            None => default_name(declared, named_default, report),
        };
        let mut declared = declared.to_vec();
        if declared.is_empty() || flags.kubeadm.is_some() {
            declared.push(DeclaredCluster::implicit());
        }
        let (mut shared, mut interval) = (Shared::default(), Some(DEFAULT_COMPACTION_INTERVAL));
        if let Some(name) = &mut default_name
            && let Some(cluster) = declared.iter_mut().find(|cluster| cluster.name == name.value)
        {
            if let Some(servers) = &flags.servers {
                cluster.replace_servers(servers);
                name.source = servers.by.source();
            }
            (shared.default, interval) = cluster.take_flags(flags, report);
            if let Some(DeclaredKind::Etcd { servers, .. }) = &cluster.kind {
                shared.default_servers = servers.clone();
            }
        }
        let by_name = declared.iter().map(|cluster| (cluster.name.clone(), cluster.settle(&shared, inputs, report)));
        let mut clusters = Self { default: None, by_flag: Vec::new(), by_name: by_name.collect() };
        for (resource, Given { value: servers, by }) in &flags.overrides {
            let kind =
                DeclaredKind::Etcd { servers: servers.clone(), tls: None, login: None, compaction_interval: interval };
            let cluster = DeclaredCluster { name: clusters.free_name(), place: by.place.clone(), kind: Some(kind) };
            if let Some(settled) = cluster.settle(&shared.with_overrides(flags), inputs, report) {
                let value = clusters.add_once(settled);
                clusters.by_flag.push((resource.clone(), Given { value, by: by.clone() }));
            }
        }
        clusters.check_files(&declared, report);
        if let Some(name) = named_default {
            clusters.get(name, report);
        }
        if let Some(file) = &inputs.snapshot {
            let only = Arc::new(Cluster { name: "snapshot".to_owned(), kind: ClusterKind::Snapshot(file.clone()) });
            clusters.by_name.values_mut().flatten().for_each(|it| *it = only.clone());
            clusters.by_flag.iter_mut().for_each(|(_, it)| it.value = only.clone());
        }
        clusters.default =
            default_name.and_then(|name| Some(Setting::new(clusters.by_name.get(&name.value)?.clone()?, name.source)));
        clusters
    }

    pub fn all(&self) -> Vec<Arc<Cluster>> {
        let mut all = Vec::from_iter(self.by_name.values().flatten().cloned());
        all.dedup();
        all
    }

    pub fn get(&self, name: &Located<String>, report: &mut Report) -> Option<Arc<Cluster>> {
        let found = self.by_name.get(&name.value);
        if found.is_none() {
            let names: Vec<&str> = self.by_name.keys().map(String::as_str).collect();
            let message = format!("there is no cluster {:?}", name.value);
            report.error(name.place.says(message).suggesting(suggest(&name.value, &names)));
        }
        found?.clone()
    }

    fn free_name(&self) -> String {
        let mut names = (0..=self.by_name.len()).map(|number| format!("etcd-override-{number}"));
        names.find(|name| !self.by_name.contains_key(name)).unwrap_or_default()
    }

    /// Overrides that name the same servers share a cluster.
    fn add_once(&mut self, cluster: Arc<Cluster>) -> Arc<Cluster> {
        if let Some(known) = self.by_name.values().flatten().find(|known| known.kind == cluster.kind) {
            return known.clone();
        }
        self.by_name.insert(cluster.name.clone(), Some(cluster.clone()));
        cluster
    }

    fn check_files(&self, declared: &[DeclaredCluster], report: &mut Report) {
        let mut owners = HashMap::new();
        for cluster in declared {
            if let Some(Some(settled)) = self.by_name.get(&cluster.name)
                && let ClusterKind::Embedded { path, .. } = &settled.kind
                && let Some(owner) = owners.insert(files::identity(path), &cluster.name)
            {
                let message = format!("{} is already the file of cluster {owner:?}", path.display());
                report.error(cluster.place.says(message).suggesting("give each cluster its own path".to_owned()));
            }
        }
    }
}

/// kubeadm's etcd is the default cluster. A second claim is refused, since either guess could lose sight of the data.
fn kubeadm_default_name(
    kubeadm: &SourceLocation,
    declared: &[DeclaredCluster],
    named: Option<&Located<String>>,
    report: &mut Report,
) -> Setting<String> {
    let rival = match (named, declared.iter().find(|cluster| cluster.name == IMPLICIT_CLUSTER)) {
        (_, Some(namesake)) => Some(&namesake.place),
        (Some(name), None) => Some(&name.place).filter(|_| name.value != IMPLICIT_CLUSTER),
        (None, None) => declared.first().map(|cluster| &cluster.place),
    };
    if let Some(place) = rival {
        let message = format!("the default cluster is already the etcd of the kubeadm file at {kubeadm}");
        let advice = "leave that file out, or write `default: {cluster: default}` and give other clusters other names";
        report.error(place.says(message).suggesting(advice.to_owned()));
    }
    Setting::new(IMPLICIT_CLUSTER.to_owned(), source("kubeadm", kubeadm))
}

fn default_name(
    declared: &[DeclaredCluster],
    named: Option<&Located<String>>,
    report: &mut Report,
) -> Option<Setting<String>> {
    match (named, declared) {
        (Some(name), _) => Some(Setting::new(name.value.clone(), source("default", &name.place))),
        (None, []) => Some(Setting::new(IMPLICIT_CLUSTER.to_owned(), BUILT_IN)),
        (None, [only]) => Some(Setting::new(only.name.clone(), source("default: the only cluster", &only.place))),
        (None, [first, ..]) => {
            let place = SourceLocation { field: "default.cluster".to_owned(), ..first.place.clone() };
            let names: Vec<&str> = declared.iter().map(|cluster| cluster.name.as_str()).collect();
            let advice = format!("use one of: {}", names.join(", "));
            report.error(place.says("is required when there are several clusters").suggesting(advice));
            None
        }
    }
}

impl DeclaredCluster {
    fn implicit() -> Self {
        let kind = DeclaredKind::Embedded { path: None, compaction_interval: Some(DEFAULT_COMPACTION_INTERVAL) };
        Self { name: IMPLICIT_CLUSTER.to_owned(), place: SourceLocation::whole("--data-dir"), kind: Some(kind) }
    }

    fn replace_servers(&mut self, given: &Given<Vec<Endpoint>>) {
        self.place = given.by.place.clone();
        let servers = given.value.clone();
        self.kind = self.kind.take().map(|kind| match kind {
            DeclaredKind::Etcd { tls, login, compaction_interval, .. } => {
                DeclaredKind::Etcd { servers, tls, login, compaction_interval }
            }
            DeclaredKind::Embedded { compaction_interval, .. }
            | DeclaredKind::Postgres(PostgresSettings { compaction_interval, .. }) => {
                DeclaredKind::Etcd { servers, tls: None, login: None, compaction_interval }
            }
        });
    }

    /// Lays the flags over the default cluster, and gives its credentials and its compaction interval.
    fn take_flags(&mut self, flags: &Settings, report: &mut Report) -> (Credentials, Option<Duration>) {
        let (credentials, interval) = match &mut self.kind {
            Some(DeclaredKind::Etcd { tls, login, compaction_interval, .. }) => {
                let declared = Credentials { tls: tls.take().unwrap_or_default(), login: login.take() };
                let credentials = declared.with_flags(flags, report);
                (*tls, *login) = (Some(credentials.tls.clone()), credentials.login.clone());
                (credentials, compaction_interval)
            }
            Some(
                DeclaredKind::Embedded { compaction_interval, .. }
                | DeclaredKind::Postgres(PostgresSettings { compaction_interval, .. }),
            ) => {
                let credentials = Credentials::default().with_flags(flags, report);
                if credentials != Credentials::default() {
                    let message = "the default cluster is not an etcd, so it does not use the flags' etcd credentials";
                    report.warn(self.place.says(message).suggesting("is --etcd-servers missing?".to_owned()));
                }
                (credentials, compaction_interval)
            }
            None => return (Credentials::default(), None),
        };
        if let Some(given) = &flags.compaction_interval {
            *interval = given.value;
        }
        (credentials, *interval)
    }

    fn settle(&self, shared: &Shared, inputs: &Inputs, report: &mut Report) -> Option<Arc<Cluster>> {
        let kind = match self.kind.clone()? {
            DeclaredKind::Etcd { servers, tls, login, compaction_interval } => {
                let (lent, is_withheld) = if tls.is_none() { shared.lend_to(&servers) } else { Default::default() };
                // Going on without it would fail at the handshake, or turn an endpoint without a scheme to plain text.
                if is_withheld && servers.iter().all(|server| server.scheme != Some(Scheme::Http)) {
                    let message = format!(
                        "cluster {:?} has no tls, and the default cluster's client certificate is not shown to other servers",
                        self.name
                    );
                    let advice = "declare the cluster with a tls of its own, which may name the same files";
                    report.error(self.place.says(message).suggesting(advice.to_owned()));
                    return None;
                }
                let login = login.or(lent.login);
                let (servers, tls) = self.connection(&servers, tls, &lent.tls, report)?;
                ClusterKind::Etcd { servers, tls, login, compaction_interval }
            }
            DeclaredKind::Embedded { path, compaction_interval } => {
                let path = path.unwrap_or_else(|| inputs.data_dir.join(format!("{}.redb", self.name)));
                let failed = |error| report.error(self.place.says(format!("its path cannot be resolved: {error}")));
                ClusterKind::Embedded { path: std::path::absolute(path).map_err(failed).ok()?, compaction_interval }
            }
            DeclaredKind::Postgres(settings) => ClusterKind::Postgres(settings),
        };
        Some(Arc::new(Cluster { name: self.name.clone(), kind }))
    }

    /// The URLs, and the credentials to use. An endpoint without a scheme takes the others', or else follows `tls`.
    fn connection(
        &self,
        endpoints: &[Endpoint],
        own_tls: Option<Tls>,
        default_tls: &Tls,
        report: &mut Report,
    ) -> Option<(Vec<String>, Tls)> {
        let has_own_files = own_tls.as_ref().is_some_and(|tls| *tls != Tls::default());
        let tls = own_tls.unwrap_or_else(|| default_tls.clone());
        let mut schemes = endpoints.iter().filter_map(|endpoint| endpoint.scheme);
        let scheme = schemes.next().unwrap_or(if tls == Tls::default() { Scheme::Http } else { Scheme::Https });
        if schemes.any(|other| other != scheme) {
            report.error(self.place.says("the servers of one cluster must be all http or all https"));
            return None;
        }
        if scheme == Scheme::Http && has_own_files {
            let message = format!("cluster {:?} has http servers, so its tls is not used", self.name);
            report.warn(self.place.says(message).suggesting("write https://".to_owned()));
        }
        let mut servers = Vec::new();
        for url in endpoints.iter().map(|endpoint| endpoint.url(scheme)) {
            if !servers.contains(&url) {
                servers.push(url);
            }
        }
        Some((servers, if scheme == Scheme::Https { tls } else { Tls::default() }))
    }
}
