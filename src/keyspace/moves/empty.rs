//! Moves a keyspace that has no keys. That takes no copy, and no command unless it would delete an old one.

use std::sync::Arc;

use tokio::time::sleep;

use super::checks::{
    Consent, Work, check_keys_stay_in_reach, check_kube_apiserver, keeps_versions, kube_apiserver_sign, objects,
    refusal,
};
use crate::backend::Cluster;
use crate::keyspace::error::Error;
use crate::keyspace::fenced_watch::QUARANTINE;
use crate::keyspace::location::{ActiveLocation, OpenLocation};
use crate::keyspace::placement::{Found, Resolver, find, obstacle, place, start_afresh};
use crate::keyspace::records::{Assignment, Fence};
use crate::keyspace::table::KeyspaceSpec;

/// Gives how many keys without a fence it would take over. `None` if the target has a past that only a whole move deals with.
pub async fn can_leave_empty(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    source: &Assignment,
    target: &OpenLocation,
) -> Result<Option<u64>, Error> {
    let (fence, keys) = (target.fence().await?.content, target.count().await?.count);
    match fence {
        None => Ok(Some(keys)),
        Some(Fence::MovedTo { .. }) if keys == 0 => Ok(Some(0)),
        Some(_) if !resolver.table.is_anothers(spec, source.stored_as()) => Ok(None),
        Some(_) if keys == 0 => Ok(Some(0)),
        Some(_) => Err(refusal(
            spec,
            format_args!("{} has an old copy: `stowage move {} --cleanup` deletes that", target.location, spec.name()),
        )),
    }
}

/// False if it is no longer empty, or if somebody else is at a fence.
pub async fn leave_empty(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    source: &ActiveLocation,
    target: &OpenLocation,
) -> Result<bool, Error> {
    let before = target.fence().await?;
    if before.content.is_some() {
        sleep(QUARANTINE).await;
    }
    // Looked at again while frozen, since the freezing has ended any move that could still fill it.
    let next = async |cut| {
        let (there, ours, location) = (target.count().await?, &source.assignment, target.location.clone());
        // Keys that it takes over would appear with no event.
        let next = match there.count == 0 && keeps_versions(spec, ours, &location) {
            true => ours.continued(cut, location, there.latest, 0),
            false => ours.next(cut, location, there.latest),
        };
        Ok((target.fence().await?.guard == before.guard).then_some(next))
    };
    // The keys of a former cohabitant stay that one's.
    if resolver.table.is_anothers(spec, source.assignment.stored_as()) {
        start_afresh(resolver, spec, &source.assignment).await?;
    } else if !source.leave_if_empty(next).await? {
        return Ok(false);
    }
    place(resolver, spec).await?;
    tracing::info!("moved {} to {}: it had no objects", spec.name(), target.location);
    Ok(true)
}

/// False if its move is pending like any other.
pub async fn follow(resolver: Resolver, spec: Arc<KeyspaceSpec>, source: ActiveLocation) -> Result<bool, Error> {
    let (resolver, spec, target) = (&resolver, &*spec, resolver.configured(&spec)?);
    if source.at.has_keys().await?
        || resolver.kube_apiservers_place(spec).await?.is_some_and(|it| it.is(&source.at.location))
    {
        return Ok(false);
    }
    check_kube_apiserver(resolver, &[&source.at, &target], Work::Move, Consent::default()).await?;
    check_keys_stay_in_reach(resolver, spec, &source.at, &target, Consent::default()).await?;
    if let Some(why) = obstacle(resolver, spec, &target).await? {
        return Err(refusal(spec, why));
    }
    let Some(there) = can_leave_empty(resolver, spec, &source.assignment, &target).await? else { return Ok(false) };
    // They may be what another Kubernetes cluster has left there, so only a command hands them to a kube-apiserver.
    if there > 0 && kube_apiserver_sign(resolver, &source.at).await?.is_some() {
        return Ok(false);
    }
    let has_left = leave_empty(resolver, spec, &source, &target).await?;
    if has_left && there > 0 {
        tracing::warn!("{} is empty, so it takes over the {} at {}", spec.name(), objects(there), target.location);
    }
    Ok(has_left)
}

/// `both` has the next configuration with the `removed` clusters, and `next` has it without them.
pub async fn vacate(now: &Resolver, both: &Resolver, next: &Resolver, removed: &[Arc<Cluster>]) -> Result<(), Error> {
    let (mut empty, mut faults) = (Vec::new(), Vec::new());
    for (name, record) in now.all_records().await?.1 {
        let location = &record.assignment.location;
        if now.table.cluster_of(location).is_some_and(|it| !removed.contains(it)) {
            continue;
        }
        let spec = both.table.spec_of(&name, location);
        let Found::Placed(source) = find(now, &now.table.spec_of(&name, location)).await? else { continue };
        // It may be the same cluster at other addresses.
        if !removed.contains(&source.at.cluster.settings) || next.has_fence_of(&source.assignment).await? {
            continue;
        }
        let cluster = format!("cluster {} would be removed, but {name}", source.at.location.cluster);
        match source.at.count().await?.count {
            0 if can_leave_empty(both, &spec, &source.assignment, &both.configured(&spec)?).await?.is_some() => empty.push((cluster, spec)),
            0 => faults.push(format!(
                "{cluster} is placed there, and has an old copy where it would go: run `stowage move {name} --cleanup` first"
            )),
            keys => faults.push(format!(
                "{cluster} has {} there: keep it under `clusters` until `stowage move {name}` is done",
                objects(keys)
            )),
        }
    }
    if !faults.is_empty() {
        return Err(Error::Conflict(faults.join("; ")));
    }
    for (cluster, spec) in empty {
        let source = place(both, &spec).await?;
        if removed.contains(&source.at.cluster.settings) && !follow(both.clone(), spec.clone(), source).await? {
            return Err(Error::Conflict(format!(
                "{cluster} is still placed there: keep it under `clusters` until `stowage move {}` is done",
                spec.name()
            )));
        }
    }
    Ok(())
}
