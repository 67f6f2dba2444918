//! From a keyspace's names to the place where it is served, with its records brought up to date.

use std::time::Duration;

use futures::FutureExt;
use tokio::time::sleep;

use super::conflicts::{check_configured_place, check_rivals, check_scope};
use super::import::import;
use super::inventory::SILENCE_TIMEOUT;
use super::overlap::obstacle;
use super::resolver::Resolver;
use super::search::{Found, Unplaced, mark_clusters, search, search_fences};
use super::trace::{MAX_STEPS, Origin, too_many_retries, trace};
use crate::keyspace::cluster::Observed;
use crate::keyspace::error::Error;
use crate::keyspace::import::imported_offset;
use crate::keyspace::location::{ActiveLocation, FenceState};
use crate::keyspace::pool::Access;
use crate::keyspace::records::Placement;
use crate::keyspace::table::KeyspaceSpec;

/// The records are not read at one instant, so they count as disagreeing only if they still do after this long.
const SECOND_LOOK: Duration = Duration::from_millis(100);
/// Claims nothing. It finishes a decided move, and keeps the records in step if it may.
pub async fn find(resolver: &Resolver, spec: &KeyspaceSpec) -> Result<Found, Error> {
    resolve(resolver, spec, false).await
}

/// Claims a place if the keyspace has none, and sees to it that each of its names leads there.
pub async fn place(resolver: &Resolver, spec: &KeyspaceSpec) -> Result<ActiveLocation, Error> {
    resolver.shared.pool.check_writable()?;
    for _ in 0..MAX_STEPS {
        match resolve(resolver, spec, true).await? {
            Found::Placed(active) => return Ok(active),
            Found::Unplaced(unplaced) => claim(resolver, spec, unplaced).await?,
        }
    }
    Err(too_many_retries(spec))
}

async fn resolve(resolver: &Resolver, spec: &KeyspaceSpec, is_for_write: bool) -> Result<Found, Error> {
    let (mut outcome, mut was_blocked) = (Err(too_many_retries(spec)), false);
    for _ in 0..MAX_STEPS {
        match attempt(resolver, spec, is_for_write).boxed().await.transpose() {
            None => {}
            Some(Err(Error::Blocked(_))) if !std::mem::replace(&mut was_blocked, true) => sleep(SECOND_LOOK).await,
            Some(ended) => {
                outcome = ended;
                break;
            }
        }
    }
    let mut blocked = resolver.shared.blocked.lock();
    match &outcome {
        Ok(_) => drop(blocked.remove(spec.name())),
        Err(Error::Blocked(why)) if blocked.insert(spec.name().to_owned(), why.to_string()).is_none() => {
            tracing::error!("{why}")
        }
        Err(_) => {}
    }
    outcome
}

/// `None` if a record or a fence has changed meanwhile.
async fn attempt(resolver: &Resolver, spec: &KeyspaceSpec, is_for_write: bool) -> Result<Option<Found>, Error> {
    let read_table = async { Ok::<_, Error>((import(resolver).await?, resolver.records(spec).await?)) };
    let by_fence = async |delay| {
        sleep(delay).await;
        search_fences(resolver, spec).await.ok().flatten()
    };
    // Without the default cluster, a fence is enough to go on serving.
    let table = tokio::select! {
        biased;
        table = read_table => match table {
            Ok(table) => Ok(table),
            Err(error) => Err(by_fence(Duration::ZERO).await.ok_or(error)?),
        },
        Some(found) = by_fence(SILENCE_TIMEOUT + SECOND_LOOK) => Err(found),
    };
    let (mut found, records, others) = match table {
        Err(by_fence) => (by_fence, Vec::new(), Vec::new()),
        Ok((is_whole, records)) => {
            let Some(mut places) = trace_records(resolver, spec, &records).await? else { return Ok(None) };
            let found = if places.is_empty() {
                search(resolver, spec, is_whole).await?
            } else {
                Found::Placed(places.remove(0))
            };
            (found, records, places)
        }
    };
    check_scope(spec, &found).await?;
    let restored = found.at().cluster.last_restore(&resolver.table.root, matches!(found, Found::Placed(_))).await?;
    restored.into_iter().for_each(|it| resolver.shared.inventories.note_restore(it));
    let active = match &mut found {
        Found::Placed(active) => active,
        Found::Unplaced(Unplaced { at, assignment, .. }) => {
            let mut least = imported_offset(&at.cluster, &resolver.table).await?;
            // The source may have shown versions of an empty resource too, wherever that goes now.
            if !records.is_empty() && !at.location.is_default_cluster {
                least = least.max(imported_offset(&resolver.default_cluster()?, &resolver.table).await?);
            }
            if assignment.offset < least {
                assignment.renumber(least, assignment.first_revision);
            }
            if let Some(restored) = restored.filter(|it| assignment.origin_chunks == 0 || assignment.offset < it.offset)
            {
                assignment.renumber(assignment.offset.max(restored.offset), restored.revision);
            }
            return Ok(Some(found));
        }
    };
    let restored =
        restored.filter(|it| active.assignment.offset < it.offset || active.guard.expect.modified() <= it.revision);
    let known_ids = records
        .iter()
        .flat_map(|it| &it.content)
        .flat_map(|it| it.abandoned.iter().chain([&it.assignment.keyspace_id]));
    if let Some(later) = check_rivals(resolver, spec, active, Vec::from_iter(known_ids), restored.is_some()).await? {
        *active = later;
    } else if let Some(restored) = restored {
        let assignment = &mut active.assignment;
        assignment.renumber(
            assignment.offset_beyond_all().max(restored.offset),
            restored.revision.max(assignment.first_revision),
        );
        active.state = FenceState::Unwritten;
    }
    if !records.is_empty() {
        check_configured_place(resolver, spec, active).await?;
    }

    let update = async {
        if active.state == FenceState::Unwritten {
            let Some(open) = active.reopen().await? else { return Ok(false) };
            *active = open;
        }
        // A fence that is frozen may be about to be deleted with its record.
        Ok::<_, Error>(active.is_frozen() || record_names(resolver, &records, active, &others).await?)
    };
    match update.await {
        Ok(is_current) => Ok(is_current.then_some(found)),
        Err(error) if is_for_write || !error.is_refused_write() => Err(error),
        Err(_) => Ok(Some(found)),
    }
}

/// One for each keyspace that the records name, the one to serve first. Only new cohabitants have several.
async fn trace_records(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    records: &[Observed<Placement>],
) -> Result<Option<Vec<ActiveLocation>>, Error> {
    let mut places: Vec<ActiveLocation> = Vec::new();
    for Observed { content, guard, .. } in records {
        let Some(Placement { assignment, opened, .. }) = content else { continue };
        if places.iter().any(|it| it.assignment.keyspace_id == assignment.keyspace_id) {
            continue;
        }
        match trace(resolver, spec, assignment.clone(), *opened, Origin::Record).await? {
            Some(active) if places.iter().any(|it| it.assignment.keyspace_id == active.assignment.keyspace_id) => {}
            Some(active) => places.push(active),
            None if resolver.is_writable() => return resolver.default_cluster()?.swap(guard, None).await.map(|_| None),
            None => {}
        }
    }
    for index in (0..places.len()).filter(|_| places.len() > 1).collect::<Vec<_>>() {
        if places[index].at.has_keys().await? {
            places.swap(0, index);
            return Ok(Some(places));
        }
    }
    places.sort_by(|a, b| a.assignment.keyspace_id.cmp(&b.assignment.keyspace_id));
    Ok(Some(places))
}

/// Makes each record lead to `active`. False if a record or a fence has changed meanwhile.
async fn record_names(
    resolver: &Resolver,
    records: &[Observed<Placement>],
    active: &ActiveLocation,
    others: &[ActiveLocation],
) -> Result<bool, Error> {
    for Observed { content, guard, .. } in records {
        let mut placement = content.clone().unwrap_or_else(|| Placement::unopened(active.assignment.clone()));
        let id = placement.assignment.keyspace_id.clone();
        if let Some(own) = others.iter().find(|it| it.assignment.keyspace_id == id) {
            // A cohabitant that has objects of its own stays apart.
            if own.at.has_keys().await? {
                continue;
            }
            return join(own, active).await.map(|()| false);
        }
        if id != active.assignment.keyspace_id {
            placement = Placement { abandoned: placement.abandoned, ..Placement::unopened(active.assignment.clone()) };
        }
        placement.advance(&active.assignment);
        if content.as_ref() != Some(&placement) {
            match resolver.default_cluster()?.put(guard, &placement).await {
                Ok(None) => return Ok(false),
                // It lacks only what an earlier release did not record.
                Err(_)
                    if content
                        .as_ref()
                        .is_some_and(|it| it.opened.is_none() && it.assignment.is_at_least(&active.assignment)) => {}
                outcome => drop(outcome?),
            }
        }
    }
    Ok(true)
}

/// An empty cohabitant gives up a place of its own. The shared one first gets versions above any that it has shown.
async fn join(own: &ActiveLocation, shared: &ActiveLocation) -> Result<(), Error> {
    let needed = match own.at.location.shares_cluster_with(&shared.at.location) {
        true => own.assignment.offset,
        false => own.assignment.offset_beyond(own.at.count().await?.latest),
    };
    if shared.assignment.offset >= needed {
        return own.leave_if_empty(|_| async { Ok(Some(shared.assignment.clone())) }).await.map(drop);
    }
    let latest = shared.at.fence().await?.latest;
    let mut assignment = shared.assignment.next(latest, shared.assignment.location.clone(), latest);
    assignment.offset = assignment.offset.max(needed);
    ActiveLocation { assignment, ..shared.clone() }.reopen().await.map(drop)
}

/// Writes the record, whose fence the next look opens. Of two replicas, one loses.
async fn claim(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    Unplaced { at, fence, has_keys, assignment, doubt }: Unplaced,
) -> Result<(), Error> {
    doubt.map_or(Ok(()), Err)?;
    let (pool, default) = (&resolver.shared.pool, resolver.default_cluster()?);
    if !has_keys && let Some(why) = obstacle(resolver, spec, &at).await? {
        return Err(Error::Unavailable(format!("{} has no place yet: {why}", spec.name())));
    }
    // Or the record would promise a place in which nothing may be written.
    if pool.access != Access::SharedWithKubeApiserver && !pool.kube_apiservers.is_admitting() {
        pool.kube_apiservers.check_no_direct(&at.cluster.settings, &at.range().start).await?;
    }
    // The resource that had these keys is no longer defined, and must not find them taken if it comes back.
    if let Some(former) = fence.content.filter(|it| it.is_serving()) {
        let seen = resolver.record(former.assignment().stored_as()).await?;
        if seen.content.is_some_and(|it| it.assignment.keyspace_id == former.keyspace_id()) {
            default.swap(&seen.guard, None).await?;
        }
    }
    let first = resolver.record(spec.first_claimed()).await?;
    if first.content.is_none() {
        default.put(&first.guard, &Placement::unopened(assignment)).await?;
    }
    mark_clusters(resolver).await
}
