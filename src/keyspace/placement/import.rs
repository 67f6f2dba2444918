//! Takes over the placements and registrations of a cluster that was the default before.
//!
//! They are copied, and the old table is then marked as superseded. It stays, for a return to that configuration.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::inventory::{REGISTRATIONS, Successor, TABLE_STATE, TableState};
use super::resolver::Resolver;
use crate::backend::{self, Cluster, Expect, KeyRange, Mutation, Write};
use crate::keyspace::cluster::{Observed, OpenCluster, Record};
use crate::keyspace::error::Error;
use crate::keyspace::records::{FORMAT, Fence, Location, Placement};

async fn state_of(resolver: &Resolver, cluster: &OpenCluster) -> Result<Observed<TableState>, Error> {
    cluster.get(&format!("{}{TABLE_STATE}", resolver.table.root)).await
}

/// Comes before the placement table is believed. False if even then it may lack the records of some keyspaces.
pub async fn import(resolver: &Resolver) -> Result<bool, Error> {
    let (inventories, own) = (resolver.inventories().await, resolver.default_cluster()?);
    let is_other = |cluster: &Cluster| !cluster.has_any_of(&own.settings.endpoints());
    let answers = || inventories.iter().filter_map(|(cluster, it)| Some((cluster, it.as_ref().ok()?)));
    // A fence that was written under another default cluster, or is in another, must have had a record.
    let mut has_past = answers().any(|(cluster, inventory)| {
        let is_foreign = |fence: &Fence| fence.is_serving() && !fence.assignment().location.is_default_cluster;
        let is_other = is_other(cluster);
        inventory.fences.values().any(|fence| is_other || is_foreign(fence))
    });
    // Nothing but a loss takes this record away.
    has_past |= own.has_lost_history(&resolver.table.root).await?;
    let mut state = state_of(resolver, &own).await?;
    let mut is_blank = state.content.is_none()
        && (has_past || answers().any(|(it, inventory)| is_other(it) && inventory.table_is_live.is_some()));
    for folder in ["placements/", REGISTRATIONS, "clusters/"] {
        let range = KeyRange::under(format!("{}{folder}", resolver.table.root).as_bytes());
        is_blank = is_blank && own.count(range).await?.count == 0;
    }
    let tables = |is_live| {
        Vec::from_iter(answers().filter(|it| is_other(it.0) && it.1.table_is_live == Some(is_live)).map(|it| it.0))
    };
    let mut sources = tables(true);
    if sources.is_empty() && is_blank && inventories.iter().all(|(_, inventory)| inventory.is_ok()) {
        sources = tables(false);
    }
    if sources.is_empty() {
        if is_blank && has_past && inventories.iter().all(|(_, inventory)| inventory.is_ok()) {
            // Records are about to be made from the fences, and the blank table would then show no more.
            match own.put(&state.guard, &TableState { superseded_by: None, lost: true }).await {
                Err(error) if !error.is_refused_write() => return Err(error),
                _ => return Ok(false),
            }
        }
    } else if resolver.is_writable() {
        let mut imported = resolver.shared.imported.lock().await;
        for source in sources {
            if !imported.contains(source) {
                while !copy(resolver, &own, source, is_blank).await? {}
                imported.insert(source.clone());
            }
        }
        state = state_of(resolver, &own).await?;
    }
    let Some(TableState { superseded_by, lost }) = state.content else { return Ok(true) };
    let Some(successor) = superseded_by else { return Ok(!lost) };
    match inventories.iter().find(|(it, _)| it.name == successor.cluster || it.has_any_of(&successor.endpoints)) {
        Some((cluster, Err(why))) => Err(Error::Unavailable(format!(
            "cluster {} has taken over the placements as the default: {why}",
            cluster.name
        ))),
        Some((_, Ok(inventory))) => Ok(inventory.table_is_live.is_some()),
        None => Ok(false),
    }
}

/// The operator's word that no other table will turn up. False if none was missing.
pub async fn accept_table(resolver: &Resolver) -> Result<bool, Error> {
    if import(resolver).await? {
        return Ok(false);
    }
    let own = resolver.default_cluster()?;
    let written = own.put(&state_of(resolver, &own).await?.guard, &TableState::default()).await?;
    resolver.shared.blocked.lock().clear();
    written.map(|_| true).ok_or_else(Error::fence_changed)
}

/// False if another replica has changed our table's state meanwhile. That guards every write, so that a slow replica
/// cannot undo what came after another's copy.
async fn copy(resolver: &Resolver, own: &OpenCluster, source: &Arc<Cluster>, takes_any: bool) -> Result<bool, Error> {
    let other = resolver.shared.pool.open(source)?;
    // Read after our own, since another replica may be done with it.
    let (our_state, their_state) = (state_of(resolver, own).await?, state_of(resolver, &other).await?);
    let is_superseded =
        |state: &Observed<TableState>| state.content.as_ref().is_some_and(|it| it.superseded_by.is_some());
    if is_superseded(&their_state) && !(takes_any && our_state.content.is_none()) {
        return Ok(true);
    }
    let is_outdated =
        |record: &Record| is_superseded(&our_state) && record.revision.0 < our_state.guard.expect.modified();
    for folder in ["placements/", REGISTRATIONS].map(|name| format!("{}{name}", resolver.table.root)) {
        let (ours, theirs) = (own.list(&folder).await?.1, other.list(&folder).await?.1);
        for name in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
            if ours.get(name).is_some_and(|record| !is_outdated(record)) {
                continue;
            }
            let value = theirs.get(name).map(|record| as_seen_from(&own.settings, record, source));
            let write = Write {
                key: format!("{folder}{name}").into(),
                expect: ours.get(name).map_or(Expect::Absent, |record| Expect::Modified(record.revision)),
                mutation: value.map_or(Mutation::Delete, |value| Mutation::Put { value, ttl: None }),
                guard: Some(our_state.guard.clone()),
            };
            match own.backend.swap(write).await {
                Err(backend::Error::Fenced) => return Ok(false),
                outcome => drop(outcome.map_err(|error| own.error(error))?),
            }
        }
    }
    if own.put(&our_state.guard, &TableState::default()).await?.is_none() {
        return Ok(false);
    }
    // Lost if it is this very cluster at another address, whose state has just been written.
    let successor = Successor { cluster: own.settings.name.clone(), endpoints: own.settings.endpoints() };
    if other.put(&their_state.guard, &TableState { superseded_by: Some(successor), lost: false }).await?.is_some() {
        tracing::info!("took over the placements and registrations of cluster {}", source.name);
    }
    Ok(true)
}

/// What is no readable placement goes as it is.
fn as_seen_from(default: &Cluster, record: &Record, former_default: &Cluster) -> Bytes {
    let Ok(mut placement) = record.decode::<Placement>(FORMAT) else { return record.value.clone() };
    for location in [&mut placement.assignment.location].into_iter().chain(&mut placement.old_copies) {
        let Location { cluster, endpoints, is_default_cluster, .. } = location;
        if *is_default_cluster {
            (*cluster, *endpoints) = (former_default.name.clone(), former_default.endpoints());
        }
        *is_default_cluster = default.has_any_of(endpoints);
    }
    Record::encode_own(&placement)
}
