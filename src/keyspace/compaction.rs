//! An operator's compaction of a whole cluster.

use super::cluster::OpenCluster;
use super::error::Error;
use super::placement::Resolver;
use crate::backend::{self, KeyRange, Maintenance, Revision};

pub struct Compaction {
    resolver: Resolver,
    cluster: OpenCluster,
    /// The cluster's own revisions: the oldest that can be read, and the latest.
    pub retained: (Revision, Revision),
}

impl Compaction {
    pub(super) async fn plan(resolver: Resolver, cluster: OpenCluster) -> Result<Self, Error> {
        let table = &resolver.table;
        let ours = KeyRange::under(format!("{}/", table.default_prefix).as_bytes());
        if cluster.etcd().is_some() && cluster.count(ours).await?.count == 0 {
            let why = "this installation keeps nothing there, and the history of others is theirs to compact";
            return Err(cluster.error(backend::Error::Refused(why.to_owned())));
        }
        let retained = cluster.retained(table.root.as_bytes()).await?;
        Ok(Self { resolver, cluster, retained })
    }

    /// Only etcd needs to be told to reuse or return the space.
    pub fn can_defragment(&self) -> bool {
        self.cluster.etcd().is_some()
    }

    pub async fn run(
        &self,
        revision: Revision,
        defragments: bool,
        report: &(dyn Fn(Maintenance) + Sync),
    ) -> Result<(), Error> {
        let (pool, cluster) = (&self.resolver.shared.pool, &self.cluster);
        pool.check_compaction(&cluster.settings).await?;
        if let Some(etcd) = cluster.etcd().filter(|_| defragments) {
            etcd.defragment(revision, report).await.map_err(|error| cluster.error(error))?;
        }
        // After the alarm has gone, since it also writes the key that tells the other servers.
        cluster.backend.compact(revision).await.map_err(|error| cluster.error(error))
    }
}
