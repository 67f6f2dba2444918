//! Keeps a cluster that holds a resource from leaving the configuration, at a start and at a reload.

use std::sync::Arc;

use tokio::time::timeout;

use super::atlas::{Atlas, PATIENCE, Party, undeclared};
use super::records::{Fence, Home, Placement};
use super::shelf::Seen;
use crate::config::Snapshot;
use crate::control::Control;
use crate::control::reload_checks;
use crate::object::{GroupResource, Status};
use crate::routing::Cluster;

/// Above any revision that a cluster which cannot be asked may have reached, at a thousand writes a second for years.
const UNKNOWN_REVISION: i64 = 100_000_000_000;

impl Control {
    /// If the default cluster does not answer the server starts, and such a resource is unavailable when it is used.
    pub(in crate::control) async fn check_placements_at_start(&self, abandoned: &[String]) -> Result<(), String> {
        let atlas = self.atlas().map_err(|error| error.to_string())?;
        let read = async || timeout(PATIENCE, atlas.directory.all()).await.ok()?.ok();
        if read().await.is_none() {
            return Ok(());
        }
        let Ok(inherited) = timeout(reload_checks::PATIENCE, atlas.inherit()).await else { return Ok(()) };
        if let Err(error) = inherited {
            tracing::warn!("resources are unavailable for now: {error}");
            return Ok(());
        }
        let Some((_, placements)) = read().await else { return Ok(()) };
        self.placements.mirror.send_replace(Some(placements.clone()));
        let outrun = atlas.outrun(&placements, PATIENCE).await.0;
        let mut faults = Vec::new();
        for (name, Placement { home, .. }) in placements.iter().filter(|_| atlas.is_writable()) {
            let lost = async {
                match outrun.contains(&home.lineage) {
                    true => atlas.lost_end(home.clone()).await.ok()?,
                    false => atlas.reach(home).await.ok()?.is_none().then(|| home.clone()),
                }
            };
            let lost = timeout(reload_checks::PATIENCE, lost).await.ok().flatten();
            let (is_lost, home) = (lost.is_some(), lost.as_ref().unwrap_or(home));
            let is_named = abandoned.contains(&name.to_string());
            if !is_lost && !is_named {
                continue;
            }
            let snapshot = self.whole_snapshot().await;
            let has_all = snapshot.is_ok();
            let (atlas, snapshot) = (self.atlas().map_err(|error| error.to_string())?, self.snapshot());
            match snapshot.route(name).ok().map(Party::of) {
                Some(party) if !is_lost && !atlas.is_split(&party, &home.location) => {}
                Some(party) if is_named || abandoned.contains(&home.location.cluster) => {
                    let outcome = atlas.start_afresh(&party, home).await;
                    outcome.map_err(|error| format!("cannot abandon the place of {name}: {error}"))?;
                    tracing::warn!("{name} has given up its objects at {}", home.location);
                }
                None if has_all || abandoned.contains(&home.location.cluster) => {}
                _ => faults.push(undeclared(name, &home.location)),
            }
        }
        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        // If this fails, the next start does it.
        let _ = timeout(PATIENCE, atlas.revive_directory()).await;
        Ok(())
    }

    /// Gives the clusters that `next` lacks, and that have to stay open until their empty resources have followed.
    pub(in crate::control) async fn check_clusters_stay(
        &self,
        next: &Arc<Snapshot>,
    ) -> Result<Vec<Arc<Cluster>>, String> {
        let is_removed = |cluster: &Cluster| next.rules.clusters.iter().all(|it| !it.has_any_of(&cluster.endpoints()));
        let now = self.atlas().map_err(|error| error.to_string())?;
        let Some(removed) = now.clusters.iter().find(|cluster| is_removed(cluster)) else { return Ok(Vec::new()) };
        let check = async {
            let then = Atlas::new(now.control.clone(), next.clone(), next.rules.clusters.clone())?;
            let (mut lingering, mut faults) = (Vec::new(), Vec::new());
            for (name, Placement { home, leftovers }) in now.directory.all().await?.1 {
                let Some(spot) = now.reach(&home).await?.filter(|spot| is_removed(&spot.shelf.cluster)) else {
                    continue;
                };
                if then.reach(&home).await?.is_some() {
                    continue;
                }
                let wanted = then.party_of(&name).map(|party| then.wanted(&party));
                match spot.count().await? {
                    0 if wanted.is_some_and(|wanted| leftovers.iter().any(|it| it.is(&wanted))) => {
                        faults.push(cannot_follow(&spot.shelf.cluster, &name));
                    }
                    0 => lingering.push(spot.shelf.cluster),
                    count => faults.push(still_holds(&spot.shelf.cluster, &name, count)),
                }
            }
            Ok::<_, Status>(if faults.is_empty() { Ok(lingering) } else { Err(faults.join("; ")) })
        };
        let unknown = |why: &dyn std::fmt::Display| {
            format!("cluster {} would be removed, and may have objects: {why}", removed.name)
        };
        match timeout(reload_checks::PATIENCE, check).await {
            Ok(outcome) => outcome.map_err(|error| unknown(&error))?,
            Err(_) => Err(unknown(&"a cluster does not answer")),
        }
    }
}

fn still_holds(cluster: &Cluster, name: &GroupResource, count: u64) -> String {
    format!(
        "cluster {} would be removed, but {name} has {} there: keep it under `clusters` until `stowage move {name}` is done",
        cluster.name,
        reload_checks::stored_objects(count)
    )
}

fn cannot_follow(cluster: &Cluster, name: &GroupResource) -> String {
    format!(
        "cluster {} would be removed, but {name} is placed there, and has an old copy where it would go: run `stowage \
         move {name} --cleanup` first",
        cluster.name
    )
}

impl Atlas {
    /// Gives the party a new home in its configured place, and leaves the old one as it is.
    pub async fn start_afresh(&self, party: &Party, old: &Home) -> Result<(), Status> {
        let mut home = Home::first(self.wanted(party), old.offset_beyond(UNKNOWN_REVISION));
        // What an interrupted move has put there is all that is left, and its fence leads back to the old home.
        let spot = self.wanted_spot(party)?;
        let Seen { content: fence, guard, .. } = spot.fence().await?;
        if matches!(fence, Some(Fence::Filling { from, .. }) if from.lineage == old.lineage) {
            spot.shelf.put(&guard, &Fence::Left { lineage: old.lineage.clone(), to: home.clone(), keys: None }).await?;
            tracing::warn!("{} has the partial copy of an interrupted move, at {}", party.name(), home.location);
        }
        for seen in self.directory.get_each(&party.names).await? {
            match seen.content {
                Some(it) if it.home.lineage == old.lineage => {
                    self.directory.shelf.put(&seen.guard, &Placement::at(home.clone())).await?;
                }
                // A cohabitant has done this already.
                Some(it) if it.home.location.is(&home.location) => home = it.home,
                _ => {}
            }
        }
        Ok(())
    }
}
