//! Settles the clusters: which is the default, what the flags change, whose credentials each uses, where files go.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::values::{Endpoint, Scheme};
use super::{BUILT_IN, source};
use crate::catalog::fields::suggest;
use crate::config::diagnostic::{Located, Place, Report};
use crate::config::{Inputs, files};
use crate::routing::{Cluster, ClusterKind, Setting, Tls};

pub const DEFAULT_COMPACTION_INTERVAL: Duration = Duration::from_secs(5 * 60);
const IMPLICIT_CLUSTER: &str = "default";
const SERVERS_FLAG: &str = "--etcd-servers";

#[derive(Clone)]
pub struct DeclaredCluster {
    pub name: String,
    pub place: Place,
    /// `None` after an error, so that references to the cluster add no more.
    pub kind: Option<DeclaredKind>,
}

#[derive(Clone)]
pub enum DeclaredKind {
    Etcd { servers: Vec<Endpoint>, tls: Option<Tls>, compaction_interval: Option<Duration> },
    Embedded { path: Option<PathBuf>, compaction_interval: Option<Duration> },
}

pub struct Clusters {
    /// `None` after an error.
    pub default: Option<Setting<Arc<Cluster>>>,
    by_name: BTreeMap<String, Option<Arc<Cluster>>>,
}

impl Clusters {
    pub fn resolve(
        declared: &[DeclaredCluster],
        named_default: Option<&Located<String>>,
        inputs: &Inputs,
        report: &mut Report,
    ) -> Self {
        let mut default_name = default_name(declared, named_default, report);
        let mut declared = if declared.is_empty() { vec![DeclaredCluster::implicit()] } else { declared.to_vec() };
        let mut default_tls = Tls::default();
        if let Some(name) = &mut default_name
            && let Some(cluster) = declared.iter_mut().find(|cluster| cluster.name == name.value)
        {
            if !inputs.etcd_servers.is_empty() {
                cluster.replace_servers(&inputs.etcd_servers, report);
                name.source = format!("flag {SERVERS_FLAG}");
            }
            if let Some(DeclaredKind::Etcd { tls: Some(tls), .. }) = &cluster.kind {
                default_tls = tls.clone();
            }
        }
        let by_name =
            declared.iter().map(|cluster| (cluster.name.clone(), cluster.settle(&default_tls, inputs, report)));
        let mut clusters = Self { default: None, by_name: by_name.collect() };
        clusters.check_files(&declared, report);
        if let Some(name) = named_default {
            clusters.get(name, report);
        }
        clusters.default =
            default_name.and_then(|name| Some(Setting::new(clusters.by_name.get(&name.value)?.clone()?, name.source)));
        clusters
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
            let place = Place { field: "default.cluster".to_owned(), ..first.place.clone() };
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
        Self { name: IMPLICIT_CLUSTER.to_owned(), place: Place::whole("--data-dir"), kind: Some(kind) }
    }

    fn replace_servers(&mut self, given: &[String], report: &mut Report) {
        self.place = Place::whole(SERVERS_FLAG);
        let parse =
            |text: &String| Endpoint::parse(text).map_err(|message| report.error(self.place.says(message))).ok();
        let servers = given.iter().filter_map(parse).collect();
        self.kind = self.kind.take().map(|kind| match kind {
            DeclaredKind::Etcd { tls, compaction_interval, .. } => {
                DeclaredKind::Etcd { servers, tls, compaction_interval }
            }
            DeclaredKind::Embedded { compaction_interval, .. } => {
                DeclaredKind::Etcd { servers, tls: None, compaction_interval }
            }
        });
    }

    fn settle(&self, default_tls: &Tls, inputs: &Inputs, report: &mut Report) -> Option<Arc<Cluster>> {
        let kind = match self.kind.clone()? {
            DeclaredKind::Etcd { servers, tls, compaction_interval } => {
                let (servers, tls) = self.connection(&servers, tls, default_tls, report)?;
                ClusterKind::Etcd { servers, tls, login: None, compaction_interval }
            }
            DeclaredKind::Embedded { path, compaction_interval } => {
                let path = path.unwrap_or_else(|| inputs.data_dir.join(format!("{}.redb", self.name)));
                let failed = |error| report.error(self.place.says(format!("its path cannot be resolved: {error}")));
                ClusterKind::Embedded { path: std::path::absolute(path).map_err(failed).ok()?, compaction_interval }
            }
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
