//! The steps of one move. It is decided by one write, which marks the source's fence as left.
//!
//! Before that write the source serves, and whoever rewrites its fence ends the move. After it, any replica completes it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::try_join;
use tokio::time::{Instant, sleep, timeout};

use super::checks::{Work, check_kube_apiserver, check_target, keeps_versions, refusal};
use super::copy::{Copier, Pass};
use super::dirty_keys::DirtyKeys;
use super::mover::{MoveStep, Mover};
use super::transcoder::Verbatim;
use crate::backend::{self, Guard, KeyRange, Revision};
use crate::keyspace::batches::delete_all;
use crate::keyspace::epoch::Epoch;
use crate::keyspace::error::Error;
use crate::keyspace::fenced_watch::QUARANTINE;
use crate::keyspace::handle::THAW_TIMEOUT;
use crate::keyspace::location::{ActiveLocation, OpenLocation};
use crate::keyspace::origins::chunk_range;
use crate::keyspace::placement::{open_next, place};
use crate::keyspace::records::{Assignment, Fence};

/// So few changes take a few milliseconds to copy.
const FEW_CHANGES: usize = 64;
const MAX_ROUNDS: usize = 20;
const MAX_PAUSE: Duration = THAW_TIMEOUT.saturating_sub(Duration::from_secs(1));

pub struct Switched {
    pub keys: u64,
    pub outdated: u64,
    pub write_pause: Duration,
}

fn lifted() -> Error {
    Error::Retry("the fence was lifted before the switch".to_owned())
}

pub async fn attempt(mover: &Mover, source: ActiveLocation, target: &OpenLocation) -> Result<Switched, Error> {
    let Mover { resolver, spec, request, .. } = mover;
    let keeps_versions = keeps_versions(spec, &source.assignment, &target.location);
    let transcoder =
        if keeps_versions { Box::new(Verbatim) } else { mover.transcoder(&source.at, &source.assignment.location)? };
    let copying = Fence::Copying { from: source.assignment.clone(), to: target.location.clone(), exact: true };
    let (source, guard, start) = mover.unless_cancelled(take_both(mover, source, target, &copying)).await?;
    let (at, dirty) = (&source.at, DirtyKeys::default());
    let watch = at
        .cluster
        .backend
        .watch(KeyRange::under(&at.marker()), start)
        .await
        .map_err(|error| at.cluster.error(error))?;
    let origins =
        if keeps_versions { open_epoch(&source).await?.map(|epoch| (epoch, Default::default())) } else { None };
    let (room, outdated, expiring) = Default::default();
    let copier = Copier {
        name: spec.name(),
        room,
        source: at,
        target,
        guard,
        transcoder,
        origins,
        dirty: &dirty,
        outdated,
        expiring,
    };
    let mut follow = std::pin::pin!(dirty.follow(at, watch));
    tokio::select! {
        error = &mut follow => return Err(error),
        outcome = mover.unless_cancelled(prepare(mover, &copier)) => outcome?,
    }

    // One may have started during the copy.
    check_kube_apiserver(resolver, &[at, target], Work::Move, request.consent).await?;
    let paused = Instant::now();
    let frozen = source.freeze(true).await?.ok_or_else(Error::fence_changed)?;
    let drained = tokio::select! {
        error = follow => Err(error),
        outcome = timeout(MAX_PAUSE, drain(mover, &copier, &frozen, &copying)) => {
            outcome.unwrap_or_else(|_| Err(Error::Retry("the last changes took too long".to_owned())))
        }
    };
    let leave = async {
        let (keys, next) = drained?;
        check_still_configured(mover, target)?;
        let lasting = keys.saturating_sub(copier.expiring.lock().len() as u64);
        if frozen.leave(&next, Some(lasting), false).await? { Ok((keys, next)) } else { Err(lifted()) }
    };
    let (keys, next) = match leave.await {
        Ok(left) => left,
        Err(error) => {
            // It loses to a switch that was in doubt and has been applied. If it fails, the next write thaws.
            let _ = frozen.reopen().await;
            return Err(error);
        }
    };
    let complete = async {
        open_next(resolver, spec, next).await?;
        let write_pause = paused.elapsed();
        place(resolver, spec).await.map(|_| write_pause)
    };
    let decided =
        |error| Error::Unavailable(format!("the switch is decided, and any replica completes it once it can: {error}"));
    Ok(Switched { keys, write_pause: complete.await.map_err(decided)?, outdated: copier.outdated.load(Relaxed) })
}

/// `None` if it has lost its own origins, so that it has no versions to keep.
async fn open_epoch(source: &ActiveLocation) -> Result<Option<Epoch>, Error> {
    match Epoch::open(&source.at, &source.assignment, &source.guard).await {
        Err(error) if error.of_backend() == Some(&backend::Error::Fenced) => Err(Error::fence_changed()),
        outcome => outcome,
    }
}

/// A reload during the copy may have undone the change, and even removed the target's cluster.
fn check_still_configured(Mover { resolver, spec, .. }: &Mover, target: &OpenLocation) -> Result<(), Error> {
    let now = resolver.shared.resolver().table;
    match now.configured(&now.spec_of(spec.name(), &target.location)).is(&target.location) {
        true => Ok(()),
        false => Err(refusal(spec, format_args!("it is no longer configured to be at {}", target.location))),
    }
}

/// Gives the source as this mover has rewritten its fence, the guard of the target, and where to watch from.
async fn take_both(
    Mover { resolver, spec, request, .. }: &Mover,
    source: ActiveLocation,
    target: &OpenLocation,
    copying: &Fence,
) -> Result<(ActiveLocation, Guard, Revision), Error> {
    let source = source.reopen().await?.ok_or_else(Error::fence_changed)?;
    let seen = check_target(spec, Some(&source.assignment), target, request.consent).await?;
    resolver.amend(spec, &source.assignment.keyspace_id, &|it| it.note_old_copy(&target.location)).await?;
    // Read after the target's fence: had a later mover written that, it would have rewritten this one first.
    if !source.at.cluster.still_holds(&source.guard).await? {
        return Err(Error::fence_changed());
    }
    let guard = target.cluster.put(&seen.guard, copying).await?.ok_or_else(Error::fence_changed)?;
    if seen.content.is_some() {
        sleep(QUARANTINE).await;
    }
    delete_all(&target.cluster, chunk_range(target), &guard).await?;
    let start = source.at.fence().await?.latest;
    Ok((source, guard, start))
}

async fn prepare(mover: &Mover, copier: &Copier<'_>) -> Result<(), Error> {
    copier.pass(Pass::Copy, &|done, keys| mover.report(MoveStep::Copying { done, keys })).await?;
    copier.copy_changes(None).await?;
    copier.pass(Pass::Verify, &|done, keys| mover.report(MoveStep::Verifying { done, keys })).await?;
    copier.write_origins().await?;
    for _ in 0..MAX_ROUNDS {
        if copier.copy_changes(None).await? <= FEW_CHANGES {
            break;
        }
    }
    mover.report(MoveStep::Switching);
    Ok(())
}

/// Makes the target equal to the source at the cut. Gives how many keys that is, and the next epoch.
async fn drain(
    mover: &Mover,
    copier: &Copier<'_>,
    frozen: &ActiveLocation,
    copying: &Fence,
) -> Result<(u64, Assignment), Error> {
    let (Copier { source, target, .. }, cut) = (copier, frozen.written());
    let copy = async {
        copier.dirty.reach(cut).await;
        copier.copy_changes(Some(cut)).await?;
        let chunks = copier.write_origins().await?;
        let whole = target.cluster.put(&copier.guard, copying).await?.ok_or_else(Error::fence_changed)?;
        let first = Revision(whole.expect.modified());
        Ok((chunks, first, target.count_at(first).await?))
    };
    let (keys, (chunks, first, copies)) = try_join(source.count_at(cut), copy).await?;
    if copier.dirty.has_put_after(cut) {
        return Err(match source.cluster.still_holds(&frozen.guard).await? {
            true => refusal(&mover.spec, "something that ignores the fence writes to it, such as a kube-apiserver"),
            false => lifted(),
        });
    }
    if keys != copies {
        return Err(Error::Retry(format!("the source has {keys} keys, and the copy {copies}")));
    }
    let (ours, location) = (&frozen.assignment, target.location.clone());
    let next = match chunks {
        Some(chunks) => ours.continued(cut, location, first, chunks),
        None => ours.next(cut, location, first),
    };
    Ok((keys, next))
}
