//! Tells which declared cluster a record means. A name proves nothing, and an address may have gone to another cluster.

use std::sync::Arc;

use tokio::time::timeout;

use super::atlas::{Atlas, PATIENCE};
use super::records::{Fence, Home, Location};
use super::spot::Spot;
use crate::object::Status;
use crate::routing::Cluster;

impl Atlas {
    /// As far as can be told without asking a cluster.
    pub fn cluster_of(&self, location: &Location) -> Option<&Arc<Cluster>> {
        if location.is_default_cluster {
            return Some(&self.snapshot.rules.default.cluster.value);
        }
        let sharing = self.clusters.iter().filter(|cluster| cluster.has_any_of(&location.endpoints));
        sharing.max_by_key(|cluster| cluster.name == location.cluster)
    }

    /// `None` if its cluster is not declared. One whose name or addresses have changed is known by the fence in it.
    pub async fn reach(&self, home: &Home) -> Result<Option<Spot>, Status> {
        let location = &home.location;
        let likely = self.cluster_of(location);
        if let Some(cluster) = likely.filter(|it| location.is_default_cluster || it.name == location.cluster) {
            return self.spot(cluster, location).map(Some);
        }
        let mut failure = None;
        for cluster in likely.into_iter().chain(self.existing_clusters().filter(|it| Some(*it) != likely)) {
            let is_hinted = Some(cluster) == likely || cluster.name == location.cluster;
            let spot = self.spot(cluster, location)?;
            let seen = match is_hinted {
                true => spot.fence().await.map_err(|error| failure = Some(error)).ok(),
                false => timeout(PATIENCE, spot.fence()).await.ok().and_then(Result::ok),
            };
            let is_there = |fence: Fence| match &fence {
                // The place that was left for this home is not it.
                Fence::Left { to, .. } if (&to.lineage, to.epoch) == (&home.lineage, home.epoch) => false,
                _ if is_hinted => fence.lineage() == home.lineage,
                Fence::Filling { from, to } => {
                    (&from.lineage, from.epoch.saturating_add(1), &to.endpoints)
                        == (&home.lineage, home.epoch, &location.endpoints)
                }
                _ => fence.is_serving() && fence.home().is_at_least(home),
            };
            if seen.and_then(|seen| seen.content).is_some_and(is_there) {
                return Ok(Some(spot));
            }
        }
        failure.map_or_else(|| likely.map(|cluster| self.spot(cluster, location)).transpose(), Err)
    }

    /// The cluster in which to look for an old copy. Only its fence tells whether that is one.
    pub fn cluster_of_leftover(&self, leftover: &Location) -> Option<&Arc<Cluster>> {
        self.cluster_of(leftover).or_else(|| self.existing_clusters().find(|it| it.name == leftover.cluster))
    }

    /// The home in an undeclared cluster to which the fences lead from this one, if they do. Writes nothing.
    pub(super) async fn lost_end(&self, mut home: Home) -> Result<Option<Home>, Status> {
        loop {
            let Some(spot) = self.reach(&home).await? else { return Ok(Some(home)) };
            match spot.fence().await?.content {
                Some(fence @ Fence::Left { .. })
                    if fence.home().is_at_least(&home) && !home.is_at_least(fence.home()) =>
                {
                    home = fence.pointer();
                }
                _ => return Ok(None),
            }
        }
    }
}
