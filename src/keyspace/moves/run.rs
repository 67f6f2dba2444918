//! Takes each keyspace of a request through its checks, and then through the move or the clean-up.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::checks::{self, Work, objects, refusal};
use super::cleanup::clean_up;
use super::empty::{can_leave_empty, leave_empty};
use super::lease::MoverLease;
use super::mover::{MoveRequest, MoveStep, Mover, Report, Reports, Transcoders};
use super::progress::check_progress;
use super::room;
use super::switch::{Switched, attempt};
use crate::keyspace::error::Error;
use crate::keyspace::placement::{Found, Resolver, find, obstacle, place};
use crate::keyspace::table::KeyspaceSpec;
use crate::offload;

const ATTEMPTS: usize = 3;

/// With `is_many`, a failure is a report of its own. `doubt` ends a run that has had none.
pub fn start(
    resolver: Resolver,
    specs: Vec<Arc<KeyspaceSpec>>,
    is_many: bool,
    doubt: Option<Error>,
    request: MoveRequest,
    transcoders: Transcoders,
    stopping: CancellationToken,
) -> Reports {
    let (sender, reports) = mpsc::unbounded_channel();
    tokio::spawn(offload::movable(async move {
        let mut first_error = None;
        for spec in specs {
            let (resolver, transcoders, reports, stopping) =
                (resolver.clone(), transcoders.clone(), sender.clone(), stopping.clone());
            let mover = Mover { resolver, spec, request, transcoders, source: Default::default(), reports, stopping };
            let outcome =
                if request.cleanup { mover.unless_cancelled(clean_up(&mover)).await } else { relocate(&mover).await };
            let Err(error) = outcome else { continue };
            if !request.dry_run {
                tracing::warn!("the move of {} has stopped: {error}", mover.spec.name());
            }
            if is_many {
                mover.report(MoveStep::Failed(error.clone()));
            }
            first_error.get_or_insert(error);
        }
        if let Some(error) = first_error.or(doubt) {
            let _ = sender.send(Err(error));
        }
    }));
    reports
}

async fn relocate(mover: &Mover) -> Result<(), Error> {
    let Mover { resolver, spec, request: MoveRequest { dry_run, consent, .. }, .. } = mover;
    let (found, target) = (mover.unless_cancelled(find(resolver, spec)).await?, resolver.configured(spec)?);
    let source = found.at();
    *mover.source.lock() = Some(source.location.clone());
    if source.location.is(&target.location) {
        if consent.despite_kube_apiserver && !dry_run {
            place(resolver, spec).await?;
        }
        mover.report(MoveStep::Needless);
        return Ok(());
    }
    checks::check_kube_apiserver(resolver, &[source, &target], Work::Move, *consent).await?;
    checks::check_keys_stay_in_reach(resolver, spec, source, &target, *consent).await?;
    if let Some(why) = obstacle(resolver, spec, &target).await? {
        return Err(refusal(spec, why));
    }
    let doubt = Vec::from_iter(check_progress(resolver, &target).await);
    let keys = source.count().await?.count;
    if keys == 0
        && let Some(there) = can_leave_empty(resolver, spec, found.assignment(), &target).await?
    {
        let takes_over =
            format!("{} is empty, so it takes over the {} at {}", spec.name(), objects(there), target.location);
        let step =
            if *dry_run { MoveStep::Planned { keys } } else { MoveStep::Moved { keys, write_pause: Duration::ZERO } };
        if *dry_run || leave_empty(resolver, spec, &place(resolver, spec).await?, &target).await? {
            mover.send(Report {
                warnings: doubt.into_iter().chain((there > 0).then_some(takes_over)).collect(),
                ..mover.blank(step)
            });
            return Ok(());
        }
    }
    checks::check_source(resolver, spec, found.assignment(), &target.location)?;
    let assignment = if let Found::Placed(active) = &found { Some(&active.assignment) } else { None };
    checks::check_target(spec, assignment, &target, *consent).await?;
    room::check_first(spec, source, &target).await?;
    mover.send(Report { warnings: doubt, ..mover.blank(MoveStep::Planned { keys }) });
    if *dry_run {
        return Ok(());
    }
    let _lease = MoverLease::take(resolver, spec, &place(resolver, spec).await?.assignment.keyspace_id).await?;
    let mut attempts = 0;
    let Switched { keys, outdated, write_pause } = loop {
        attempts += 1;
        let source = place(resolver, spec).await?;
        if source.at.location.is(&target.location) {
            mover.report(MoveStep::Needless);
            return Ok(());
        }
        match attempt(mover, source, &target).await {
            Err(error) if error.is_worth_retry() && attempts < ATTEMPTS => {
                tracing::info!("the move of {} starts over: {error}", spec.name())
            }
            Err(error) if error.is_worth_retry() => return Err(refusal(spec, error)),
            outcome => break outcome?,
        }
    };
    tracing::info!(
        "moved {} to {}: {keys} objects, and writes were held for {write_pause:?}",
        spec.name(),
        target.location
    );
    let warning = format!(
        "{outdated} of the values could not be read or converted, and were moved as they are: see `stowage rewrite`"
    );
    mover.send(Report {
        warnings: Vec::from_iter((outdated > 0).then_some(warning)),
        ..mover.blank(MoveStep::Moved { keys, write_pause })
    });
    Ok(())
}
