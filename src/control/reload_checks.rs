//! Keeps a change of configuration from taking a resource away from its data.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::active_config::ActiveConfig;
use super::rerouting::{
    CHECK_TIMEOUT, can_stay, describe, keeps_keys, keeps_records, keeps_scope, keeps_store, silent, stored_objects,
};
use super::stored_crds::StoredCrds;
use super::stores::{EmptyGuard, Stores};
use super::unserved::{self, Outlines};
use crate::backend::{Cluster, KeyRange, Read};
use crate::catalog::Scope;
use crate::config::Snapshot;
use crate::keyspace;
use crate::routing::{Route, Rules};

const CONCURRENT_CHECKS: usize = 64;
const MAX_NAMED: usize = 10;

/// Fails, naming each, if `next` would lose sight of any resource's objects.
pub async fn clear_the_way(stores: &Stores, now: &ActiveConfig, next: &Snapshot) -> Result<Vec<EmptyGuard>, String> {
    let mut seen = HashSet::new();
    let mut displaced = Vec::new();
    for name in now.snapshot.catalog.iter().map(|resource| &resource.name) {
        consume_budget().await;
        let Ok(from) = now.snapshot.route(name) else { continue };
        let to = next.catalog.get(name).and_then(|_| next.route(name).ok());
        let stays = to.as_ref().is_some_and(|to| keeps_keys(&from, to));
        let is_served_on = to.as_ref().is_some_and(|to| can_stay([&now.snapshot, next], &from, to));
        if !stays && seen.insert((from.stored_as.value.name.clone(), is_served_on)) {
            displaced.push((from, to));
        }
    }
    let checks: Vec<_> =
        displaced.iter().map(|(from, to)| check_displaced(stores, now, next, from, to.as_ref())).collect();
    let mut checks = stream::iter(checks).buffered(CONCURRENT_CHECKS);
    let (mut empty_guards, mut faults) = (Vec::new(), Vec::new());
    while faults.len() < MAX_NAMED
        && let Some(result) = checks.next().await
    {
        match result {
            Ok(empty_guard) => empty_guards.extend(empty_guard),
            Err(fault) => faults.push(fault),
        }
    }
    if faults.is_empty() { Ok(empty_guards) } else { Err(faults.join("; ")) }
}

async fn check_displaced(
    stores: &Stores,
    now: &ActiveConfig,
    next: &Snapshot,
    from: &Route,
    to: Option<&Route>,
) -> Result<Option<EmptyGuard>, String> {
    let unknown = |why| format!("{}, and may have objects: {why}", describe(from, to));
    if let Some(to) = to.filter(|to| can_stay([&now.snapshot, next], from, to)) {
        let joined = now.snapshot.route(&to.stored_as.value.name).ok();
        for route in [from].into_iter().chain(&joined) {
            pin(stores, now, route).await.map_err(unknown)?;
        }
        return Ok(None);
    }
    let (count, empty_guard) = stores.hold_and_count(now, from).await.map_err(unknown)?;
    if count == 0 {
        // A cohabitant that stays goes on writing there.
        let stored = next.route(&from.stored_as.value.name);
        let goes_on = |stored: Route| keeps_store(from, &stored) || can_stay([&now.snapshot, next], from, &stored);
        return Ok(Some(empty_guard).filter(|_| !stored.is_ok_and(goes_on)));
    }
    check_left_behind(stores, from, to, count).await.map(|()| None)
}

async fn pin(stores: &Stores, now: &ActiveConfig, route: &Route) -> Result<(), String> {
    let spec = now.layout.spec(route, false);
    let pin = Box::pin(stores.keyspaces.pin(&spec, now.is_in_use(&route.stored_as.value.name)));
    timeout(CHECK_TIMEOUT, pin).await.map_err(|_| silent(route))?.map_err(|error| error.to_string())
}

/// As `clear_the_way`, for the stored CRDs that cannot be used now. They may have objects all the same.
pub async fn check_unusable(
    stores: &Stores,
    now: &ActiveConfig,
    next: &Snapshot,
    stored: &StoredCrds,
) -> Result<(), String> {
    let (mut before, mut after) = (Outlines::of(&now.snapshot), Outlines::of(next));
    for (name, _) in now.unusable.iter().filter(|(name, _)| now.snapshot.catalog.get(name).is_none()) {
        let scope = stored.scope_of(name).or(next.catalog.get(name).map(|resource| resource.scope));
        let scope = scope.unwrap_or(Scope::Namespaced);
        let Some((from, to)) = before.route(name, scope).zip(after.route(name, scope)) else { continue };
        if keeps_keys(&from, &to) || unserved::is_taken(&now.snapshot, &from) {
            continue;
        }
        let unknown = |why| format!("{}, and may have objects: {why}", describe(&from, Some(&to)));
        // A placement keeps its objects in sight until they are moved, which takes no definition.
        if from.directory() == to.directory() && keeps_records(&now.snapshot.rules, &next.rules) {
            pin(stores, now, &from).await.map_err(unknown)?;
            continue;
        }
        let count = stores.count_unserved(&from).await.map_err(unknown)?;
        if count > 0 {
            check_left_behind(stores, &from, Some(&to), count).await?;
        }
    }
    Ok(())
}

async fn check_left_behind(stores: &Stores, from: &Route, to: Option<&Route>, count: u64) -> Result<(), String> {
    match to {
        Some(to) if keeps_scope(from, to) && shows_same_data(stores, from, to).await => Ok(()),
        _ => Err(format!("{}, but it has {}", describe(from, to), stored_objects(count))),
    }
}

/// Other addresses may lead to the same cluster. Then its first object is there, at the same revision.
async fn shows_same_data(stores: &Stores, from: &Route, to: &Route) -> bool {
    let sample = async |route: &Route| {
        let read = Read { limit: Some(1), ..Read::of(KeyRange::under(route.directory().as_bytes())) };
        let backend = stores.keyspaces.pool().open(&route.cluster.value).ok()?;
        let page = timeout(CHECK_TIMEOUT, backend.read(read)).await.ok()?.ok()?;
        Some((page.count, page.entries))
    };
    let before = sample(from).await;
    before.is_some() && before == sample(to).await
}

/// Fails if a cluster answers to the credentials in use, and not to the next ones.
pub async fn check_logins(stores: &Stores, now: &Rules, next: &Rules) -> Result<(), String> {
    let key = now.reserved_directory();
    let ask = async |cluster: &Arc<Cluster>| {
        let open = stores.keyspaces.pool().open(cluster).map_err(|error| error.to_string())?;
        match timeout(CHECK_TIMEOUT, open.count(KeyRange::single(key.as_bytes()))).await {
            Ok(answer) => answer.map(drop).map_err(|error| error.to_string()),
            Err(_) => Err(format!("cluster {} does not answer", cluster.name)),
        }
    };
    for before in now.clusters.iter().filter(|it| stores.keyspaces.pool().opened(it).is_some()) {
        let after = next.clusters.iter().find(|it| it.has_any_of(&before.endpoints()) && !it.has_backend_of(before));
        if let Some(after) = after
            && let Err(why) = ask(after).await
            && ask(before).await.is_ok()
        {
            return Err(format!("{why}, though it answers with the settings in use"));
        }
    }
    Ok(())
}

/// Fails if the next rules would look for the registrations where they are not.
pub async fn check_registrations_stay(stores: &Stores, now: &Rules, next: &Rules) -> Result<(), String> {
    if keeps_records(now, next) {
        return Ok(());
    }
    let read = async |rules: &Rules| match timeout(CHECK_TIMEOUT, stores.read_registrations(rules)).await {
        Ok(read) => read.map(|(_, records)| records).map_err(|error| error.to_string()),
        Err(_) => Err(format!("cluster {} does not answer", rules.default.cluster.value.name)),
    };
    let place =
        |it: &Rules| format!("{} at {}", it.reserved_directory(), it.default.cluster.value.endpoints().join(","));
    let change = format!("the registered resources would be looked for in {}, not in {}", place(next), place(now));
    let records = read(now).await.map_err(|why| format!("{change}, which may have some: {why}"))?;
    // Other addresses may lead to the same cluster.
    if records.is_empty() || read(next).await.is_ok_and(|there| there == records) {
        return Ok(());
    }
    Err(format!("{change}, which has {}", records.len()))
}

/// Takes the empty resources out of the clusters that `next` lacks, and fails if one has objects there.
pub async fn vacate_clusters(stores: &Stores, now: &Rules, next: &ActiveConfig) -> Result<(), String> {
    let is_kept = |endpoints: &[String]| next.snapshot.rules.clusters.iter().any(|kept| kept.has_any_of(endpoints));
    let Some(removed) = now.clusters.iter().find(|it| !is_kept(&it.endpoints())) else { return Ok(()) };
    let unknown =
        |why: &dyn std::fmt::Display| format!("cluster {} would be removed, and may have objects: {why}", removed.name);
    match timeout(CHECK_TIMEOUT * 6, stores.keyspaces.vacate(|extra| next.layout.table(extra)).boxed()).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(keyspace::Error::Conflict(why))) => Err(why),
        Ok(Err(error)) => Err(unknown(&error)),
        Err(_) => Err(unknown(&"a cluster does not answer")),
    }
}
