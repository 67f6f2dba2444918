//! Follows the fences to the one that serves, and does the I/O of each [`Step`] on the way.

use futures::future::join_all;
use tokio::time::timeout;

use super::decide::{Owner, Seen, Step, decide};
use super::inventory::SILENCE_TIMEOUT;
use super::resolver::Resolver;
use crate::backend::Revision;
use crate::keyspace::cluster::Observed;
use crate::keyspace::error::{Cause, Error};
use crate::keyspace::location::{ActiveLocation, FenceState, OpenLocation};
use crate::keyspace::records::{Assignment, Fence};
use crate::keyspace::table::KeyspaceSpec;

/// Far more than a chain of moves or of lost races needs.
pub const MAX_STEPS: usize = 32;

pub fn too_many_retries(spec: &KeyspaceSpec) -> Error {
    Error::Unavailable(format!("the placement of {} keeps changing, or its records lead in a circle", spec.name()))
}

/// Where a trace starts. Only a record can tell a fence that has yet to be opened from one that was lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Record,
    Fence,
}

/// `None` if the record is void. A cluster that takes no write leaves the fence unwritten.
pub async fn trace(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    mut expected: Assignment,
    mut opened: Option<bool>,
    origin: Origin,
) -> Result<Option<ActiveLocation>, Error> {
    for _ in 0..MAX_STEPS {
        let (at, Observed { content: fence, guard, .. }, step) = visit(resolver, spec, &expected, opened).await?;
        let here = |assignment: &Assignment| {
            let mut location = at.location.clone();
            location.directory.stored_as = assignment.stored_as().to_owned();
            Assignment { location, ..assignment.clone() }
        };
        match (step, &fence) {
            (Step::Serve, Some(fence)) => {
                let state = FenceState::of(fence);
                return Ok(Some(ActiveLocation { assignment: here(fence.assignment()), at, guard, state }));
            }
            (Step::Follow { opened: next }, Some(fence)) => {
                (expected, opened) = (fence.pointer(), next.filter(|it| *it || origin == Origin::Record))
            }
            (Step::Open, _) => {
                let restored = at.cluster.last_restore(&resolver.table.root, true).await?;
                let unwritten = ActiveLocation { assignment: here(&expected), at, guard, state: FenceState::Unwritten };
                // The epoch was served after the snapshot was taken, so it must open with another offset.
                if restored.is_some_and(|it| expected.epoch > 1 && expected.first_revision <= it.revision) {
                    return Ok(Some(unwritten));
                }
                match unwritten.reopen().await {
                    Ok(None) => {}
                    Err(error) if error.is_refused_write() => return Ok(Some(unwritten)),
                    open => return open,
                }
            }
            (Step::Void, _) => return Ok(None),
            (Step::Taken, Some(fence)) => {
                return Err(
                    Cause::Taken(fence.assignment().stored_as().to_owned()).blocks(spec.name(), &here(&expected))
                );
            }
            _ => return Err(Cause::Restored.blocks(spec.name(), &here(&expected))),
        }
    }
    Err(too_many_retries(spec))
}

/// Completes a move that has been decided.
pub async fn open_next(resolver: &Resolver, spec: &KeyspaceSpec, next: Assignment) -> Result<(), Error> {
    trace(resolver, spec, next, None, Origin::Fence).await.map(drop)
}

/// A name proves nothing, and an address may have gone to another cluster. So one that has neither is known by its fence.
async fn visit(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    expected: &Assignment,
    opened: Option<bool>,
) -> Result<(OpenLocation, Observed<Fence>, Step), Error> {
    let (location, table) = (&expected.location, &resolver.table);
    let look = async |cluster, opened| {
        let at = resolver.open(cluster, &location.directory)?;
        let observed = at.fence().await?;
        let seen = observed.content.as_ref().map(|fence| {
            let owner = match fence.assignment().stored_as() {
                name if spec.owns(name) => Owner::Ours,
                name if table.specs.contains_key(name) => Owner::Another,
                _ => Owner::Undefined,
            };
            Seen { fence, written: Revision(observed.guard.expect.modified()), latest: observed.latest, owner }
        });
        let step = decide(expected, opened, seen);
        Ok::<_, Error>((at, observed, step))
    };
    let likely = table.cluster_of(location);
    let is_certain = likely.is_some_and(|it| location.is_default_cluster || it.name == location.cluster);
    let first = match likely {
        Some(cluster) => Some(look(cluster, opened).await),
        None => None,
    };
    match first {
        Some(Ok((_, _, Step::Restored | Step::Taken))) => {}
        Some(Err(_)) if !is_certain => {}
        Some(found) => return found,
        None => {}
    }
    let others = Vec::from_iter(resolver.clusters().filter(|it| Some(*it) != likely));
    let looks =
        join_all(Vec::from_iter(others.iter().map(|it| timeout(SILENCE_TIMEOUT, look(*it, opened.filter(|it| *it))))))
            .await;
    let mut silence = None;
    for (cluster, answer) in others.iter().zip(looks) {
        match answer.unwrap_or_else(|_| Err(Error::silent(&cluster.name))) {
            // The target of a move from this epoch points back to it.
            Ok((_, Observed { content: Some(Fence::Copying { from, .. }), .. }, _)) if from.epoch == expected.epoch => {
            }
            Ok(found @ (_, _, Step::Serve | Step::Open | Step::Follow { .. })) => return Ok(found),
            Ok(_) => {}
            Err(error) => silence = Some(error),
        }
    }
    match (first, silence) {
        (Some(found), _) if is_certain => found,
        (_, Some(error)) => Err(error),
        (Some(found), None) => found,
        (None, None) if table.default.is_snapshot() => {
            Err(Error::not_in_file(spec.name(), &format!("cluster {}", location.cluster)))
        }
        (None, None) => Err(Cause::NoCluster.blocks(spec.name(), expected)),
    }
}
