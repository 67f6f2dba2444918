//! The steps of one move. It is decided by one write, which marks the source's fence as left.
//!
//! Before that write the source serves, and whoever rewrites its fence ends the move. After it, any replica completes it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::try_join;
use tokio::time::{Instant, sleep, timeout};

use super::checks::{Work, check_kube_apiserver, check_target, refusal};
use super::copy::{Copier, Pass};
use super::dirty_keys::DirtyKeys;
use super::mover::{MoveStep, Mover};
use crate::backend::{Guard, Revision};
use crate::keyspace::error::Error;
use crate::keyspace::fenced_watch::QUARANTINE;
use crate::keyspace::handle::THAW_TIMEOUT;
use crate::keyspace::location::{ActiveLocation, OpenLocation};
use crate::keyspace::placement::{open_next, place};
use crate::keyspace::records::Fence;

/// So few changes take a few milliseconds to copy.
const FEW_CHANGES: usize = 64;
const MAX_ROUNDS: usize = 20;
const MAX_PAUSE: Duration = THAW_TIMEOUT.saturating_sub(Duration::from_secs(1));
const RECOUNT: Duration = Duration::from_millis(10);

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
    let transcoder = mover.transcoder(&source.at, &source.assignment.location)?;
    let copying = Fence::Copying { from: source.assignment.clone(), to: target.location.clone(), exact: true };
    let (source, guard, start) = mover.unless_cancelled(take_both(mover, source, target, &copying)).await?;
    let (at, dirty) = (&source.at, DirtyKeys::after(start));
    let watch = at.cluster.backend.watch(at.range(), start).await.map_err(|error| at.cluster.error(error))?;
    let (room, outdated, expiring) = Default::default();
    let copier =
        Copier { name: spec.name(), room, source: at, target, guard, transcoder, dirty: &dirty, outdated, expiring };
    let mut follow = std::pin::pin!(dirty.follow(at, watch));
    tokio::select! {
        error = &mut follow => return Err(error),
        outcome = mover.unless_cancelled(prepare(mover, &copier)) => outcome?,
    }

    // One may have started during the copy.
    check_kube_apiserver(resolver, &[at, target], Work::Move, request.consent).await?;
    let paused = Instant::now();
    let frozen = source.freeze().await?.ok_or_else(Error::fence_changed)?;
    let drained = tokio::select! {
        error = follow => Err(error),
        outcome = timeout(MAX_PAUSE, drain(mover, &copier, &frozen)) => {
            outcome.unwrap_or_else(|_| Err(Error::Retry("the last changes took too long, or the counts differ".to_owned())))
        }
    };
    let leave = async {
        let (keys, last) = drained?;
        check_still_configured(mover, target)?;
        let whole = target.cluster.put(&copier.guard, &copying).await?.ok_or_else(Error::fence_changed)?;
        let next = source.assignment.next(last, target.location.clone(), Revision(whole.expect.modified()));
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
    let start = source.at.fence().await?.latest;
    Ok((source, guard, start))
}

async fn prepare(mover: &Mover, copier: &Copier<'_>) -> Result<(), Error> {
    copier.pass(Pass::Copy, &|done, keys| mover.report(MoveStep::Copying { done, keys })).await?;
    copier.copy_changes().await?;
    copier.pass(Pass::Verify, &|done, keys| mover.report(MoveStep::Verifying { done, keys })).await?;
    copier.dirty.catch_up(copier.source, copier.source.fence().await?.latest).await?;
    for _ in 0..MAX_ROUNDS {
        if copier.copy_changes().await? <= FEW_CHANGES {
            break;
        }
    }
    mover.report(MoveStep::Switching);
    Ok(())
}

/// Gives how many keys there are, and the source's latest revision.
async fn drain(mover: &Mover, copier: &Copier<'_>, frozen: &ActiveLocation) -> Result<(u64, Revision), Error> {
    let (source, frozen_at) = (copier.source, Revision(frozen.guard.expect.modified()));
    copier.dirty.catch_up(source, frozen_at).await?;
    loop {
        copier.copy_changes().await?;
        let (from, to) = try_join(source.count(), copier.target.count()).await?;
        if copier.dirty.has_put_after(frozen_at) {
            return Err(match source.cluster.still_holds(&frozen.guard).await? {
                true => refusal(&mover.spec, "something that ignores the fence writes to it, such as a kube-apiserver"),
                false => lifted(),
            });
        }
        // The target has every key of the source by now. It has more while a deletion or an expiry is on its way.
        if from.count == to.count && copier.copy_changes().await? == 0 {
            return Ok((from.count, from.latest));
        }
        sleep(RECOUNT).await;
    }
}
