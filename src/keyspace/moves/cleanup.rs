//! Deletes a keyspace's old copies. Their fences stay, to turn away a replica that has not heard of the move.
//!
//! A cluster that is full takes no record, so there it goes on without those that it can spare.

use tokio::time::sleep;

use super::checks::{Work, check_kube_apiserver, check_untouched};
use super::lease::MoverLease;
use super::mover::{MoveStep, Mover, Report};
use crate::backend;
use crate::keyspace::batches::delete_all;
use crate::keyspace::error::Error;
use crate::keyspace::fenced_watch::QUARANTINE;
use crate::keyspace::location::{ActiveLocation, OpenLocation};
use crate::keyspace::origins::chunk_range;
use crate::keyspace::placement::{Found, find, overlap};
use crate::keyspace::records::{Fence, Location, Placement};

fn unless_full<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if matches!(error.of_backend(), Some(backend::Error::Full(_))) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub async fn clean_up(mover: &Mover) -> Result<(), Error> {
    let (Mover { resolver, spec, request, .. }, mut copies) = (mover, Vec::<(Location, Option<OpenLocation>)>::new());
    let found = find(resolver, spec).await?;
    for copy in resolver.records(spec).await?.into_iter().filter_map(|it| it.content).flat_map(|it| it.old_copies) {
        if copies.iter().all(|(known, _)| !known.is(&copy)) {
            let old = resolver.open_old_copy(&copy)?;
            check_kube_apiserver(resolver, &Vec::from_iter(&old), Work::Cleanup, request.consent).await?;
            copies.push((copy, old));
        }
    }
    let (Found::Placed(mut active), false) = (found, copies.is_empty()) else {
        mover.report(MoveStep::Needless);
        return Ok(());
    };
    let (id, mut _lease) = (active.assignment.keyspace_id.clone(), None);
    if !request.dry_run {
        _lease = unless_full(MoverLease::take(resolver, spec, &id).await)?;
        // Ends any mover that is only stalled. In a full cluster, that could not switch either.
        if let Some(reopened) = unless_full(active.reopen().await)? {
            active = reopened.ok_or_else(Error::fence_changed)?;
        }
    }
    for (copy, old) in copies {
        let (keys, warnings) = match &old {
            Some(old) => (wipe(mover, &active, old).await?, Vec::new()),
            None => (0, vec![format!("{copy} is left as it is, since that cluster is not declared")]),
        };
        if !request.dry_run && old.is_some() {
            unless_full(
                resolver.amend(spec, &id, &|it: &mut Placement| it.old_copies.retain(|it| !it.is(&copy))).await,
            )?;
        }
        let step = if request.dry_run { MoveStep::Planned { keys } } else { MoveStep::Cleaned { keys } };
        mover.send(Report { from: Some(copy), to: None, warnings, ..mover.blank(step) });
    }
    Ok(())
}

/// Gives how many keys it had. What is not provably an old copy of this keyspace is never touched.
async fn wipe(
    Mover { resolver, spec, request, .. }: &Mover,
    active: &ActiveLocation,
    old: &OpenLocation,
) -> Result<u64, Error> {
    let (seen, ours) = (old.fence().await?, &active.assignment);
    let is_old =
        |it: &&Fence| it.keyspace_id() == ours.keyspace_id && !(it.is_serving() && it.assignment().is_at_least(ours));
    let Some(fence) = seen.content.as_ref().filter(is_old) else { return Ok(0) };
    let keys = old.count().await?.count;
    if keys > 0
        && let Some(why) = overlap(resolver, spec, old).await?
    {
        return Err(Error::Conflict(format!("the old copy at {} stays: {why}", old.location)));
    }
    check_untouched(spec, ours, old, &seen, request.consent).await?;
    if request.dry_run {
        return Ok(keys);
    }
    if !active.at.cluster.still_holds(&active.guard).await? {
        return Err(Error::fence_changed());
    }
    // From now on no key is expected there, so an interrupted clean-up can go on.
    let guard = match old.cluster.put(&seen.guard, &Fence::old_copy_of(ours)).await {
        Err(error) if matches!(error.of_backend(), Some(backend::Error::Full(_))) && !fence.is_serving() => {
            seen.guard.clone()
        }
        written => written?.ok_or_else(Error::fence_changed)?,
    };
    if keys > 0 {
        sleep(QUARANTINE).await;
    }
    delete_all(&old.cluster, old.range(), &guard).await?;
    delete_all(&old.cluster, chunk_range(old), &guard).await.map(|()| keys)
}
