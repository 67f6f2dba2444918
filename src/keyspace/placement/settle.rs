//! An operator's word on a keyspace that is blocked.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::resolve::{find, place};
use super::resolver::Resolver;
use crate::keyspace::error::{Blocked, Cause, Error};
use crate::keyspace::location::OpenLocation;
use crate::keyspace::records::{Assignment, Directory, Fence, Location, Placement, offset_by_clock};
use crate::keyspace::table::KeyspaceSpec;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settlement {
    /// Serve the recorded place as it is.
    Accept,
    /// Serve the latest old copy.
    Revert,
    /// Serve the second store, or else the configured place.
    Adopt,
}

/// Gives the place that is served from now on, and how many keys it has.
pub async fn settle(resolver: &Resolver, spec: &KeyspaceSpec, how: Settlement) -> Result<(Location, u64), Error> {
    let name = spec.name();
    let blocked = match find(resolver, spec).await {
        Err(Error::Blocked(blocked)) => blocked,
        // A settlement can be undone for as long as the other copy is there.
        Ok(found) if how == Settlement::Revert && found.assignment().settled => {
            Box::new(Blocked { name: name.to_owned(), assignment: found.assignment().clone(), cause: Cause::Restored })
        }
        Ok(found) => {
            return Err(Error::Conflict(format!("{name} is not blocked: it is served from {}", found.at().location)));
        }
        Err(error) => return Err(error),
    };
    let Blocked { assignment: old, cause, .. } = &*blocked;
    let recorded = resolver.open_old_copy(&old.location)?;
    let (second, second_epoch) = match cause {
        Cause::SecondStore(other, epoch) => (resolver.open_old_copy(other)?, epoch.unwrap_or(0)),
        _ => (None, 0),
    };
    let copies = whole_copies(resolver, spec, old).await?;
    let no_copy = || Error::Conflict(format!("{name} has no old copy with objects in a declared cluster"));
    let winner = match (how, cause) {
        (Settlement::Accept, Cause::Restored | Cause::SecondStore(_, Some(_))) => recorded.clone(),
        (Settlement::Revert, Cause::Restored) => {
            Some(copies.iter().max_by_key(|(epoch, _)| *epoch).ok_or_else(no_copy)?.1.clone())
        }
        (Settlement::Adopt, Cause::SecondStore(..)) => second.clone(),
        (Settlement::Adopt, Cause::Restored | Cause::Taken(_)) => Some(resolver.configured(spec)?),
        _ => None,
    };
    let refusal = || Error::Conflict(format!("that does not settle it: {blocked}"));
    let winner = winner.ok_or_else(refusal)?;
    let is_anothers = |fence: &Fence| resolver.table.is_anothers(spec, fence.assignment().stored_as());
    let (seen, page) = (winner.fence().await?, winner.count().await?);
    if seen.content.as_ref().is_some_and(|it| is_anothers(it) && (it.is_serving() || page.count > 0)) {
        return Err(refusal());
    }
    let mut next = Assignment { settled: true, ..old.next(seen.latest, winner.location.clone(), seen.latest) };
    let shown = seen.content.iter().map(Fence::assignment).chain([old]).map(Assignment::offset_beyond_all);
    (next.epoch, next.offset) =
        (next.epoch.max(second_epoch.saturating_add(1)), shown.fold(offset_by_clock(), i64::max));
    // First, since a crash then leaves a later epoch that blocks the keyspace again.
    winner
        .cluster
        .put(&seen.guard, &Fence::Open { assignment: next.clone() })
        .await?
        .ok_or_else(Error::fence_changed)?;
    // The place that the record leads to may have no fence that could point here.
    resolver.amend(spec, &next.keyspace_id, &|it| it.advance(&next)).await?;
    let mut losers = Vec::new();
    for loser in recorded.into_iter().chain(second).filter(|it| !it.location.is(&winner.location)) {
        let seen = loser.fence().await?;
        if !seen.content.as_ref().is_some_and(is_anothers) {
            loser.cluster.put(&seen.guard, &Fence::old_copy_of(&next)).await?.ok_or_else(Error::fence_changed)?;
            losers.push(loser.location);
        }
    }
    // First, since the record may have been lost.
    resolver.shared.inventories.forget();
    place(resolver, spec).await?;
    losers.extend(copies.into_iter().map(|(_, at)| at.location).filter(|it| !it.is(&winner.location)));
    resolver.amend(spec, &next.keyspace_id, &|it| losers.iter().for_each(|loser| it.note_old_copy(loser))).await?;
    tracing::warn!("{name} was blocked, and is now served from {}", winner.location);
    Ok((winner.location, page.count))
}

/// The other places that have keys of this keyspace, each with the epoch that its fence names. The records may have been
/// lost or restored, so the fences count.
async fn whole_copies(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    of: &Assignment,
) -> Result<Vec<(u64, OpenLocation)>, Error> {
    resolver.shared.inventories.forget();
    let mut copies = Vec::new();
    for (cluster, inventory) in resolver.inventories().await {
        let Ok(inventory) = inventory else { continue };
        let recorded = Vec::from_iter(
            resolver.records(spec).await?.into_iter().filter_map(|it| it.content).flat_map(|it| it.old_copies),
        );
        for (path, fence) in &inventory.fences {
            if fence.keyspace_id() != of.keyspace_id || matches!(fence, Fence::Copying { .. }) {
                continue;
            }
            let known = recorded
                .iter()
                .map(|it| &it.directory)
                .chain(spec.directories())
                .find(|it| it.path() == *path)
                .cloned();
            let (prefix, resource_prefix) = path.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
            let stored_as = fence.assignment().stored_as().to_owned();
            let directory = known.unwrap_or(Directory {
                prefix: prefix.into(),
                resource_prefix: resource_prefix.into(),
                stored_as,
            });
            let at = resolver.open(&cluster, &directory)?;
            if !at.location.is(&of.location) && at.has_keys().await? {
                copies.push((fence.assignment().epoch, at));
            }
        }
    }
    Ok(copies)
}

/// What one name has been used for, since a flag outlives its purpose in a unit file.
#[derive(Default, Serialize, Deserialize)]
struct Abandoned {
    keyspaces: BTreeSet<String>,
}

/// Gives up those of `lost` that one of the flags names, and gives the faults of the others. `lost` are in a cluster that
/// is not declared, or share the keys of a former cohabitant.
pub async fn abandon(resolver: &Resolver, mut lost: Vec<Blocked>, flags: &[String]) -> Result<Vec<String>, Error> {
    let (default, mut faults) = (resolver.default_cluster()?, Vec::new());
    for flag in flags {
        let (name, token) = flag.split_once('@').unwrap_or((flag, ""));
        let is_named = |it: &mut Blocked| {
            it.name == name || (it.cause == Cause::NoCluster && it.assignment.location.cluster == name)
        };
        let named = Vec::from_iter(lost.extract_if(.., is_named));
        let ids = BTreeSet::from_iter(named.iter().map(|it| it.assignment.keyspace_id.clone()));
        let seen = default.get::<Abandoned>(&format!("{}abandoned/{name}", resolver.table.root)).await?;
        let Some(expected) = ids.first().map(|id| id.chars().take(8).collect::<String>()) else {
            // Its cluster has gone and left nothing, so the flag has done its work, perhaps under an earlier release.
            let is_known =
                resolver.table.specs.contains_key(name) || resolver.table.clusters.iter().any(|it| it.name == name);
            if seen.content.is_none() && !is_known {
                default.put(&seen.guard, &Abandoned::default()).await?;
            }
            continue;
        };
        if seen.content.as_ref().is_some_and(|used| !ids.is_subset(&used.keyspaces)) && token != expected {
            faults.push(format!(
                "--abandon {name} has been used before, and would now give up other objects, of {}. Declare the cluster \
                 under `clusters`, or if it is lost too, start with --abandon {name}@{expected}",
                Vec::from_iter(named.iter().map(|it| it.name.as_str())).join(", ")
            ));
            continue;
        }
        let keyspaces = seen.content.unwrap_or_default().keyspaces.into_iter().chain(ids).collect();
        default.put(&seen.guard, &Abandoned { keyspaces }).await?;
        for Blocked { name, assignment, .. } in named {
            start_afresh(resolver, &resolver.table.spec_of(&name, &assignment.location), &assignment).await?;
            tracing::warn!("{name} has given up its objects at {}", assignment.location);
        }
    }
    // A custom resource that the catalog lacks has no CRD any more, or one that is of no use to us.
    let is_kube_apiservers = |it: &Blocked| {
        let spec = resolver.table.unlisted_spec(&it.name, &it.assignment.location.directory);
        resolver.shared.pool.kube_apiservers.is_admitting()
            && spec.is_some_and(|spec| spec.kube_apiserver.as_ref().is_some_and(|it| it.is_built_in))
    };
    let is_needed = |it: &&Blocked| {
        it.cause == Cause::NoCluster && (resolver.table.specs.contains_key(&it.name) || is_kube_apiservers(it))
    };
    Ok(faults.into_iter().chain(lost.iter().filter(is_needed).map(Blocked::to_string)).collect())
}

/// Gives the names a new keyspace in their configured place, and leaves the old one as it is.
pub async fn start_afresh(resolver: &Resolver, spec: &KeyspaceSpec, old: &Assignment) -> Result<(), Error> {
    let at = resolver.configured(spec)?;
    let (mut new, seen) = (Assignment::first(at.location.clone(), old.offset_beyond_all(), 0), at.fence().await?);
    if matches!(&seen.content, Some(Fence::Copying { from, .. }) if from.keyspace_id == old.keyspace_id) {
        tracing::warn!("{} has the partial copy of an interrupted move, at {}", spec.name(), at.location);
    }
    // The copies of a former cohabitant stay that one's.
    let mut copies = if resolver.table.is_anothers(spec, old.stored_as()) {
        Vec::new()
    } else {
        whole_copies(resolver, spec, old).await?
    };
    copies.retain(|(_, copy)| !copy.location.is(&at.location));
    new.settled = !copies.is_empty();
    for seen in resolver.records(spec).await? {
        match seen.content {
            Some(it) if it.assignment.keyspace_id == old.keyspace_id => {
                let abandoned = [it.abandoned, vec![old.keyspace_id.clone()]].concat();
                resolver
                    .default_cluster()?
                    .put(&seen.guard, &Placement { abandoned, ..Placement::unopened(new.clone()) })
                    .await?;
            }
            // A cohabitant has done this already.
            Some(it) if it.assignment.location.is(&new.location) => new = it.assignment,
            _ => {}
        }
    }
    for (_, copy) in copies {
        copy.cluster.put(&copy.fence().await?.guard, &Fence::old_copy_of(&new)).await?;
        resolver.amend(spec, &new.keyspace_id, &|it| it.note_old_copy(&copy.location)).await?;
    }
    place(resolver, spec).await.map(drop)
}
