//! The steps of one move. It is decided by one write, which marks the source's fence as left.
//!
//! Before that write the source serves, and whoever rewrites its fence ends the move. After it, any replica completes it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::try_join;
use tokio::time::{Instant, sleep, timeout};

use super::changes::Changes;
use super::checks::{Work, check_kube_apiserver, check_target, refusal};
use super::copy::{Copier, Pass};
use super::{Job, Step, overtaken};
use crate::backend::{Expect, Guard, Revision};
use crate::control::placement::{Fence, Post, Spot, THAW_AFTER};
use crate::object::{Reason, Status};
use crate::store::{QUARANTINE, Transfer, backend_status};

/// So few changes take a few milliseconds to copy.
const FEW_CHANGES: usize = 64;
const MAX_ROUNDS: usize = 20;
const MAX_PAUSE: Duration = THAW_AFTER.saturating_sub(Duration::from_secs(1));
const RECOUNT: Duration = Duration::from_millis(10);

pub struct Switched {
    pub objects: u64,
    pub outdated: u64,
    pub write_pause: Duration,
}

/// An attempt that ends as Expired has done no harm, and is worth repeating.
fn again(why: impl std::fmt::Display) -> Status {
    Status::new(Reason::Expired, why)
}

impl Job {
    pub(super) async fn attempt(&self, source: Post, target: &Spot) -> Result<Switched, Status> {
        let (source, guard, start) = self.unless_cancelled(self.take_both(source, target)).await?;
        let (spot, changes) = (&source.spot, Changes::after(start));
        let watch = spot.shelf.backend.watch(spot.range(), start).await;
        let watch = watch.map_err(|error| backend_status(&spot.location.cluster, error))?;
        let transfer = Transfer::new(&self.atlas.route_at(&self.party, spot), &self.party.route)?;
        let copier = Copier {
            source: spot,
            target,
            guard,
            transfer,
            changes: &changes,
            outdated: 0.into(),
            expiring: Default::default(),
        };
        let mut follow = std::pin::pin!(changes.follow(spot, watch));
        tokio::select! {
            error = &mut follow => return Err(error),
            outcome = self.unless_cancelled(self.prepare(&copier)) => outcome?,
        }

        // One may have started during the copy.
        check_kube_apiserver(&self.atlas, &[spot, target], Work::Move, self.consent).await?;
        let paused = Instant::now();
        let frozen = source.freeze().await?.ok_or_else(overtaken)?;
        let drained = tokio::select! {
            error = follow => Err(error),
            outcome = timeout(MAX_PAUSE, self.drain(&copier, &frozen)) => {
                outcome.unwrap_or_else(|_| Err(again("the last changes took too long, or the counts differ")))
            }
        };
        let left = async {
            let (objects, last, since) = drained?;
            self.check_still_wanted(target)?;
            let home = source.home.next(last.0, target.location.clone(), since.0);
            let lasting = objects.saturating_sub(copier.expiring.lock().len() as u64);
            frozen.leave(&home, Some(lasting)).await?.ok_or_else(|| again("the fence was lifted before the switch"))?;
            Ok::<_, Status>((objects, home))
        };
        let (objects, home) = match left.await {
            Ok(left) => left,
            Err(error) => {
                // It loses to a switch that was in doubt and has been applied. If it fails, the next write thaws.
                let _ = frozen.reopen().await;
                return Err(error);
            }
        };
        self.atlas.trace(&self.party, home).await.map_err(|error| {
            error.with(|it| {
                it.message = format!("the switch is decided, and any replica completes it once it can: {}", it.message)
            })
        })?;
        Ok(Switched { objects, outdated: copier.outdated.load(Relaxed), write_pause: paused.elapsed() })
    }

    /// A reload during the copy may have undone the change, and even removed the target's cluster.
    fn check_still_wanted(&self, target: &Spot) -> Result<(), Status> {
        let now = self.atlas.control.atlas()?;
        match now.party_of(self.party.name()).is_some_and(|party| now.wanted(&party).is(&target.location)) {
            true => Ok(()),
            false => Err(refusal(&self.party, format_args!("it is no longer configured to be at {}", target.location))),
        }
    }

    /// Gives the source as this mover has rewritten its fence, the guard of the target, and where to watch from.
    async fn take_both(&self, source: Post, target: &Spot) -> Result<(Post, Guard, Revision), Status> {
        let (party, lineage) = (&self.party, &source.home.lineage);
        let source = source.reopen().await?.ok_or_else(overtaken)?;
        let seen = check_target(party, Some(lineage), target, self.consent).await?;
        self.atlas.directory.amend(&party.names, lineage, &|it| it.note_leftover(&target.location)).await?;
        // Read after the target's fence: had a later mover written that, it would have rewritten this one first.
        if !source.spot.shelf.still_holds(&source.guard).await? {
            return Err(overtaken());
        }
        let guard = target
            .shelf
            .put(&seen.guard, &Fence::Filling { from: source.home.clone(), to: target.location.clone() })
            .await?;
        if seen.content.is_some() {
            sleep(QUARANTINE).await;
        }
        let start = source.spot.fence().await?.latest;
        Ok((source, guard.ok_or_else(overtaken)?, start))
    }

    async fn prepare(&self, copier: &Copier<'_>) -> Result<(), Status> {
        copier.pass(Pass::Copy, &|done, objects| self.report(Step::Copying { done, objects })).await?;
        copier.copy_changes().await?;
        copier.pass(Pass::Verify, &|done, objects| self.report(Step::Verifying { done, objects })).await?;
        copier.changes.catch_up(copier.source, copier.source.fence().await?.latest).await?;
        for _ in 0..MAX_ROUNDS {
            if copier.copy_changes().await? <= FEW_CHANGES {
                break;
            }
        }
        self.report(Step::Switching);
        Ok(())
    }

    /// Gives how many objects there are, and the latest revisions of the source and the target.
    async fn drain(&self, copier: &Copier<'_>, frozen: &Post) -> Result<(u64, Revision, Revision), Status> {
        let Expect::Modified(frozen_at) = frozen.guard.expect else { return Err(overtaken()) };
        let (source, target) = (copier.source, copier.target);
        copier.changes.catch_up(source, frozen_at).await?;
        loop {
            copier.copy_changes().await?;
            let (from, to) = try_join(source.shelf.count(source.range()), target.shelf.count(target.range())).await?;
            if copier.changes.has_put_after(frozen_at) {
                return Err(match source.shelf.still_holds(&frozen.guard).await? {
                    true => {
                        refusal(&self.party, "something that ignores the fence writes to it, such as a kube-apiserver")
                    }
                    false => again("the fence was lifted before the switch"),
                });
            }
            // The target has every key of the source by now. It has more while a deletion or an expiry is on its way.
            if from.count == to.count && copier.copy_changes().await? == 0 {
                return Ok((from.count, from.latest, to.latest));
            }
            sleep(RECOUNT).await;
        }
    }
}
