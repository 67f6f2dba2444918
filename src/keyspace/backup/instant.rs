//! Finds a revision in each cluster, so that together they are a state which the installation has had.
//!
//! One cluster, the pivot, is read once. Every other is read before and after that, and must not have served a write in
//! between. Freezing their fences only makes that likely.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout};

use crate::backend::{Expect, Guard, Revision};
use crate::keyspace::cluster::OpenCluster;
use crate::keyspace::error::Error;
use crate::keyspace::records::{FORMAT, Fence};
use crate::keyspace::table::PrefixTable;

/// Leaves time to open the fences again within a second.
const MAX_FREEZE: Duration = Duration::from_millis(500);
const FENCES_AT_ONCE: usize = 64;
const LOOKS: usize = 3;

pub struct ClusterState {
    pub cluster: OpenCluster,
    pub revision: Revision,
    /// By the path of their keys, each with the revision of its last write.
    pub fences: BTreeMap<String, (Fence, Revision)>,
}

impl ClusterState {
    fn serving(&self) -> impl Iterator<Item = &Fence> {
        self.fences.values().map(|(fence, _)| fence).filter(|it| it.is_serving())
    }

    fn stood_still_until(&self, later: &Self) -> bool {
        self.revision == later.revision
            || (self.fences == later.fences && self.serving().all(|it| matches!(it, Fence::Frozen { .. })))
    }
}

async fn observe(table: &PrefixTable, clusters: &[OpenCluster]) -> Result<Vec<ClusterState>, Error> {
    let one = async |cluster: &OpenCluster| {
        let ((revision, records), mut fences) = (cluster.list(&table.fences()).await?, BTreeMap::new());
        for (path, record) in records {
            let unreadable =
                |why| Error::Unavailable(format!("the fence of /{path}/ in cluster {}: {why}", cluster.settings.name));
            fences.insert(format!("/{path}/"), (record.decode(FORMAT).map_err(unreadable)?, record.revision));
        }
        Ok(ClusterState { cluster: cluster.clone(), revision, fences })
    };
    try_join_all(Vec::from_iter(clusters.iter().map(|it| one(it).boxed()))).await
}

/// With how long writes were held. `None` if the clusters did not stand still.
pub async fn find(
    table: Arc<PrefixTable>,
    mut others: Vec<OpenCluster>,
) -> Result<(Option<Vec<ClusterState>>, Duration), Error> {
    let mut states = observe(&table, &others).await?;
    let copying = states.iter().flat_map(|it| it.fences.values()).filter(|(it, _)| matches!(it, Fence::Copying { .. }));
    let moving = Vec::from_iter(copying.map(|(it, _)| it.keyspace_id()));
    // A move starts again if the fence of its source is written.
    let weight =
        |state: &ClusterState| (state.serving().any(|it| moving.contains(&it.keyspace_id())), state.serving().count());
    let place = (0..states.len()).max_by_key(|&index| weight(&states[index])).unwrap_or_default();
    let pivot = (others.remove(place), states.remove(place)).0;
    if let Some(found) = look(&table, &pivot, &others).await? {
        return Ok((Some(found), Duration::ZERO));
    }
    // In a task, so that a caller who leaves does not leave the fences frozen.
    let held = tokio::spawn(async move {
        let began = Instant::now();
        let found = timeout(MAX_FREEZE, async {
            match rewrite(&table, &states, frozen).await {
                Err(error) if !error.is_refused_write() => Err(error),
                _ => look(&table, &pivot, &others).await,
            }
        });
        let found = found.await.unwrap_or(Ok(None));
        // If this fails, the next write thaws.
        let _ = async { rewrite(&table, &observe(&table, &others).await?, thawed).await }.await;
        found.map(|found| (found, began.elapsed()))
    });
    held.await.map_err(|error| Error::Unavailable(error.to_string()))?
}

async fn look(
    table: &PrefixTable,
    pivot: &OpenCluster,
    others: &[OpenCluster],
) -> Result<Option<Vec<ClusterState>>, Error> {
    let mut before = observe(table, others).await?;
    for _ in 0..LOOKS {
        let (between, after) = (observe(table, std::slice::from_ref(pivot)).await?, observe(table, others).await?);
        if before.iter().zip(&after).all(|(before, after)| before.stood_still_until(after)) {
            return Ok(Some(before.into_iter().chain(between).collect()));
        }
        before = after;
    }
    Ok(None)
}

fn frozen(fence: &Fence) -> Option<Fence> {
    matches!(fence, Fence::Open { .. }).then(|| Fence::Frozen { assignment: fence.assignment().clone(), marked: false })
}

fn thawed(fence: &Fence) -> Option<Fence> {
    matches!(fence, Fence::Frozen { marked: false, .. }).then(|| Fence::Open { assignment: fence.assignment().clone() })
}

/// Leaves alone a fence that has been written since it was seen.
async fn rewrite(
    table: &PrefixTable,
    states: &[ClusterState],
    change: fn(&Fence) -> Option<Fence>,
) -> Result<(), Error> {
    let mut writes = Vec::new();
    for ClusterState { cluster, fences, .. } in states {
        for (path, (fence, written)) in fences {
            let seen = Guard { key: table.fence_key(path).into(), expect: Expect::Modified(*written) };
            writes.extend(change(fence).map(|next| async move { cluster.put(&seen, &next).await.map(drop) }.boxed()));
        }
    }
    stream::iter(writes).buffer_unordered(FENCES_AT_ONCE).try_collect().await
}
