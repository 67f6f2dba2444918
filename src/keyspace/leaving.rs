//! What it takes to point kube-apiserver at etcd itself again. It only reads, and needs no server.
//!
//! kube-apiserver then shows the bare revisions. A watch from a higher version would be accepted, and stay silent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::error::Error;
use super::pool::Pool;
use super::records::{FORMAT, Fence, Location, Placement};
use super::table::{KeyspaceSpec, PrefixTable};
use crate::backend::{Cluster, ClusterKind};

/// A bump is a multiple of this, so that people can read it.
const BUMP_STEP: i64 = 1_000_000_000;

#[derive(Default)]
pub struct Leaving {
    /// What must be done first. The rest is of no use while there are any.
    pub obstacles: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
    /// By name: those that kube-apiserver goes on using.
    pub clusters: BTreeMap<String, StayingCluster>,
}

pub struct StayingCluster {
    pub cluster: Arc<Cluster>,
    /// By the name of the stored resource.
    pub resources: BTreeSet<String>,
    /// Above every version that was shown of those. `None` if all were the cluster's own revisions.
    pub bump: Option<i64>,
}

pub async fn plan_leaving(pool: &Pool, table: &PrefixTable) -> Result<Leaving, Error> {
    let (mut leaving, default) = (Leaving::default(), &table.default);
    if !is_etcd(default) {
        leaving.obstacles.insert(format!(
            "the default cluster, {}, is not an etcd: make an etcd the default, and run `stowage move --all`",
            default.name
        ));
        return Ok(leaving);
    }
    let records = pool.open(default)?.list(&table.placements()).await?.1;
    if records.is_empty() {
        leaving.obstacles.insert(format!(
            "cluster {} has no placements under {}: give the configuration and the storage flags that the server has",
            default.name, table.root
        ));
    }
    leaving.staying(default);
    for (name, record) in &records {
        let obstacle = match record.decode::<Placement>(FORMAT) {
            Ok(placement) => leaving.add(pool, table, name, &placement).await?,
            Err(why) => Some(format!("the place of {name} is not known: {why}")),
        };
        leaving.obstacles.extend(obstacle);
    }
    for (name, record) in &records {
        let copies = record.decode::<Placement>(FORMAT).map(|it| it.old_copies).unwrap_or_default();
        let stays = |it: &&Arc<Cluster>| leaving.clusters.contains_key(&it.name);
        if let Some(cluster) = copies.iter().filter_map(|it| table.cluster_of(it)).find(stays) {
            let advice = "run `stowage move --all --cleanup`";
            leaving.obstacles.insert(format!("{name} has an old copy in cluster {}: {advice}", cluster.name));
        }
    }
    Ok(leaving)
}

impl Leaving {
    fn staying(&mut self, cluster: &Arc<Cluster>) -> &mut StayingCluster {
        let new = || StayingCluster { cluster: cluster.clone(), resources: BTreeSet::new(), bump: None };
        self.clusters.entry(cluster.name.clone()).or_insert_with(new)
    }

    /// Gives the obstacle that this resource is, if it is one.
    async fn add(
        &mut self,
        pool: &Pool,
        table: &PrefixTable,
        name: &str,
        Placement { assignment, .. }: &Placement,
    ) -> Result<Option<String>, Error> {
        let at = &assignment.location;
        let Some(spec) = as_kube_apiservers(table, name, at) else {
            self.warnings.insert(format!("kube-apiserver will not see {name}, which is at {at}"));
            return Ok(None);
        };
        let name = spec.name();
        let Some(cluster) = table.cluster_of(at) else {
            return Ok(Some(format!("{name} is at {at}, and the configuration lacks that cluster")));
        };
        if !is_etcd(cluster) || (*cluster != table.default && !can_be_overridden(table, &spec)) {
            return Ok(Some(format!(
                "{name} is in cluster {}, where kube-apiserver cannot be sent for it: route it to cluster {}, and run \
                 `stowage move {name}`",
                cluster.name, table.default.name
            )));
        }
        let seen = pool.open(cluster)?.get::<Fence>(&table.fence_key(&at.directory.path())).await?;
        let offset = match &seen.content {
            Some(fence @ Fence::Open { .. }) if fence.assignment().is_at_least(assignment) => fence.assignment().offset,
            _ => {
                return Ok(Some(format!(
                    "{name} is amid a move, or is blocked: with a server running, see `stowage placement {name}`, and \
                     finish any move"
                )));
            }
        };
        let staying = self.staying(cluster);
        staying.resources.insert(name.to_owned());
        // It is added to the snapshot's revision, so it also covers the writes that come after this look.
        let above = (offset.saturating_add(seen.latest.0) / BUMP_STEP + 1).saturating_mul(BUMP_STEP);
        staying.bump = staying.bump.max((offset != 0).then_some(above));
        Ok(None)
    }
}

fn is_etcd(cluster: &Cluster) -> bool {
    matches!(cluster.kind, ClusterKind::Etcd { .. })
}

/// `None` unless these are the keys under which kube-apiserver would look for the resource.
fn as_kube_apiservers(table: &PrefixTable, name: &str, at: &Location) -> Option<Arc<KeyspaceSpec>> {
    let path = at.directory.path();
    let spec = table.spec_of_key(path.as_bytes()).filter(|it| it.owns(name) || it.owns(&at.directory.stored_as))?;
    (spec.kube_apiserver.as_ref().map_or(&spec.directory, |it| &it.directory).path() == path).then_some(spec)
}

/// `--etcd-servers-overrides` needs a resource's group, and reaches neither CRDs nor APIServices nor custom resources.
fn can_be_overridden(table: &PrefixTable, spec: &KeyspaceSpec) -> bool {
    table.specs.contains_key(spec.name())
        && spec.kube_apiserver.as_ref().is_some_and(|it| it.is_built_in && !it.directory.resource_prefix.contains('.'))
}
