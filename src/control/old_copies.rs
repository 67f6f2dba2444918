//! Finds what moves have left of a resource's objects. No rewrite reaches those copies.

use tokio::time::timeout;

use super::Control;
use super::placement::{Atlas, Location, Placement};
use super::reload_checks::{PATIENCE, stored_objects};
use crate::catalog::Provider;
use crate::object::Status;
use crate::routing::Route;

pub struct OldCopy {
    pub directory: String,
    /// One if they cannot be counted.
    pub objects: u64,
    /// With the way to be rid of it.
    pub description: String,
}

pub async fn of(control: &Control, route: &Route) -> Result<Vec<OldCopy>, Status> {
    let (atlas, party) = (control.atlas()?, control.party(route).await?);
    let (name, mut seen, mut copies) = (party.name(), Vec::<Location>::new(), Vec::new());
    let records = timeout(PATIENCE, atlas.directory.get_each(&party.names)).await;
    let silent = |_| Status::unavailable("the default cluster does not answer, so an old copy cannot be ruled out");
    for Placement { home, leftovers } in records.map_err(silent)??.into_iter().filter_map(|record| record.content) {
        for location in leftovers {
            if seen.iter().any(|known| known.is(&location)) {
                continue;
            }
            seen.push(location.clone());
            let count = timeout(PATIENCE, count(&atlas, &location, &home.lineage)).await;
            let (objects, holds) = match count.unwrap_or_else(|_| Err(Status::unavailable("it does not answer"))) {
                Ok(Some(0)) => continue,
                Ok(Some(count)) => (count, format!("holds {}", stored_objects(count))),
                // A cluster that has left the configuration matters only for what it may expose.
                Ok(None) if route.encryption.value.first == Provider::Identity => continue,
                Ok(None) => (1, "may hold objects, and its cluster must be declared again".to_owned()),
                Err(error) => (1, format!("may hold objects ({error})")),
            };
            let description = format!(
                "the old copy that a move left at {location} {holds}; `stowage move {name} --cleanup` deletes it"
            );
            copies.push(OldCopy { directory: location.directory(), objects, description });
        }
    }
    Ok(copies)
}

/// `None` if its cluster is not declared.
async fn count(atlas: &Atlas, location: &Location, lineage: &str) -> Result<Option<u64>, Status> {
    let Some(cluster) = atlas.cluster_of_leftover(location) else { return Ok(None) };
    let spot = atlas.spot(cluster, location)?;
    let is_ours = spot.fence().await?.content.is_some_and(|fence| fence.lineage() == lineage);
    Ok(Some(if is_ours { spot.count().await? } else { 0 }))
}
