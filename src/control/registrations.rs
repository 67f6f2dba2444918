//! What it takes to register a resource at run time, or to remove its registration.

use std::sync::Arc;

use super::active_config::ActiveConfig;
use super::definitions::Definitions;
use super::registered::{FORMAT, Registered, is_served, unusable};
use super::reload_checks::clear_the_way;
use super::rerouting::{describe, keeps_keys, stored_objects};
use super::stores::{EmptyGuard, registrations_folder};
use super::unserved;
use crate::backend::{Expect, Guard, Revision};
use crate::catalog::{Lifecycle, Registration, Resource};
use crate::config::Snapshot;
use crate::keyspace::{Record, RecordError};
use crate::object::{GroupResource, Reason, Status};
use crate::routing::Route;

/// Where the resource would be kept, whatever else has its name or its keys.
fn route_of(snapshot: &Snapshot, resource: &Arc<Resource>) -> Result<Route, Status> {
    let mut snapshot = snapshot.clone();
    snapshot.catalog.insert(resource.clone());
    snapshot.route(&resource.name).map_err(Status::internal)
}

fn refusal(name: &GroupResource, why: impl std::fmt::Display) -> Status {
    Status::new(Reason::Conflict, format_args!("{name} cannot be registered: {why}"))
}

/// ServiceUnavailable would say that nothing was written.
fn after_write(error: Status) -> Status {
    let message = format_args!("the record was written, and it is safe to repeat the call: {error}");
    Status::new(Reason::Timeout, message).with(|it| it.outcome_unknown = true)
}

/// Gives what the resource's keys start with, once this replica serves it.
pub async fn register(definitions: &Definitions, name: &str, registration: Registration) -> Result<String, Status> {
    definitions.stores.check_writable()?;
    let resource = Arc::new(registration.into_resource(name).map_err(Status::bad_request)?);
    definitions.await_crds().await?;
    let _turn = definitions.turn.lock().await;
    loop {
        if let Some(route) = try_to_register(definitions, &resource).await? {
            return Ok(route.directory());
        }
    }
}

/// `None` if another replica has changed the record meanwhile.
async fn try_to_register(definitions: &Definitions, resource: &Arc<Resource>) -> Result<Option<Route>, Status> {
    let (name, key) = (&resource.name, resource.name.to_string());
    let (now, old) = latest_registration(definitions, name).await?;
    let route = route_of(&now.snapshot, resource)?;
    if is_served(&now.snapshot, resource) {
        return Ok(Some(route));
    }
    if let Some(other) = now.snapshot.route(name).ok().filter(|it| it.requested.registration.is_none()) {
        let Resource { lifecycle, origin, scope, .. } = &*other.requested;
        let how = match lifecycle {
            Lifecycle::Passthrough if keeps_keys(&other, &route) => return Ok(Some(other)),
            Lifecycle::Passthrough => format!("with scope {scope:?} and its keys in {}", other.directory()),
            Lifecycle::Standard | Lifecycle::Terminating { .. } => "and is not Passthrough".to_owned(),
        };
        return Err(refusal(name, format_args!("it is already defined ({origin}), {how}")));
    }
    let before = old.as_ref().map(|old| old.resource.as_ref().map_err(|why| unusable(name, why))).transpose()?;
    let next = snapshot_with(definitions, &now, name, Some(resource)).await?;
    let empty_guards = check_leaving(definitions, &now, &next, before, Some(&route)).await?;
    let (seen, value) = (old.as_ref().map(|it| it.record.revision), Record::encode(FORMAT, &resource.registration));
    let Some(written) = swap_record(definitions, &key, seen, Some(value)).await? else {
        return Ok(None);
    };
    let (now, _) = latest_registration(definitions, name).await.map_err(after_write)?;
    empty_guards.into_iter().for_each(EmptyGuard::vacate);
    // Another replica may have given the same keys to another name a moment before.
    if let Some((_, why)) = now.unusable_registrations.iter().find(|(unusable, _)| unusable == name) {
        let undo = swap_record(definitions, &key, Some(written), old.map(|it| it.record.value));
        undo.await.map_err(after_write)?;
        definitions.refresh_registrations().await.map_err(after_write)?;
        return Err(refusal(name, why));
    }
    Ok(Some(route))
}

pub async fn unregister(definitions: &Definitions, name: &str) -> Result<(), Status> {
    definitions.stores.check_writable()?;
    let name = &Registration::parse_name(name).map_err(Status::bad_request)?;
    definitions.await_crds().await?;
    let _turn = definitions.turn.lock().await;
    loop {
        let (now, old) = latest_registration(definitions, name).await?;
        let Some(Registered { record, resource }) = old else {
            let Some(other) = now.snapshot.catalog.get(name) else { return Ok(()) };
            return Err(Status::bad_request(format_args!("{name} is not a registered resource ({})", other.origin)));
        };
        // A later release can tell whether it has objects. Of a damaged record nobody can, and it must be able to go.
        if let Err(why @ RecordError::Format(_)) = &resource {
            return Err(unusable(name, why));
        }
        let next = snapshot_with(definitions, &now, name, None).await?;
        let empty_guards = check_leaving(definitions, &now, &next, resource.as_ref().ok(), None).await?;
        if swap_record(definitions, &name.to_string(), Some(record.revision), None).await?.is_some() {
            definitions.refresh_registrations().await.map_err(after_write)?;
            empty_guards.into_iter().for_each(EmptyGuard::vacate);
            return Ok(());
        }
    }
}

async fn latest_registration(
    definitions: &Definitions,
    name: &GroupResource,
) -> Result<(Arc<ActiveConfig>, Option<Registered>), Status> {
    definitions.refresh_registrations().await?;
    let sources = definitions.sources().await;
    Ok((definitions.stores.active.load_full(), sources.stored.registrations.get(name).cloned()))
}

/// The snapshot with `proposed` in place of the registration of `name`. It can take nothing from another resource.
async fn snapshot_with(
    definitions: &Definitions,
    now: &ActiveConfig,
    name: &GroupResource,
    proposed: Option<&Arc<Resource>>,
) -> Result<Snapshot, Status> {
    let sources = definitions.sources().await;
    if proposed.is_some() && sources.stored.registrations.get(name).is_none() && sources.stored.crds.has(name) {
        return Err(refusal(name, "a stored CRD has that name"));
    }
    let mut stored = sources.stored.by_priority(&now.snapshot, None);
    stored.retain(|other| other.name != *name);
    stored.extend(proposed.cloned());
    let (next, left_out) = definitions
        .work_on(sources, move |sources, _| {
            let (next, left_out, _) = sources.configured.with_stored(&stored);
            (next, left_out)
        })
        .await?;
    left_out.into_iter().find(|(other, _)| other == name).map_or(Ok(next), |(_, why)| Err(refusal(name, why)))
}

/// Fails if objects would be left behind. No route means that the resource goes.
async fn check_leaving(
    definitions: &Definitions,
    now: &ActiveConfig,
    next: &Snapshot,
    before: Option<&Arc<Resource>>,
    to: Option<&Route>,
) -> Result<Vec<EmptyGuard>, Status> {
    let from = before.map(|resource| route_of(&now.snapshot, resource)).transpose()?;
    // A cohabitant can change where others are kept.
    if from.iter().chain(to).any(|route| route.cohabitants.len() > 1) {
        return clear_the_way(&definitions.stores, now, next).await.map_err(|why| Status::new(Reason::Conflict, why));
    }
    let Some(from) = from.filter(|from| !to.is_some_and(|to| keeps_keys(from, to))) else { return Ok(Vec::new()) };
    let change = describe(&from, to);
    let unknown = |why| Status::unavailable(format_args!("{change}, and may have objects: {why}"));
    let (count, empty_guards) = if is_served(&now.snapshot, &from.requested) {
        definitions
            .stores
            .hold_and_count(now, &from)
            .await
            .map(|(count, empty_guard)| (count, vec![empty_guard]))
            .map_err(unknown)?
    } else if unserved::is_taken(&now.snapshot, &from) {
        (0, Vec::new())
    } else {
        (definitions.stores.count_unserved(&from).await.map_err(unknown)?, Vec::new())
    };
    if count == 0 {
        return Ok(empty_guards);
    }
    Err(Status::new(Reason::Conflict, format_args!("{change}, but it has {}", stored_objects(count))))
}

/// No value removes the record. Gives `None` if it was no longer at revision `seen`.
async fn swap_record(
    definitions: &Definitions,
    name: &str,
    seen: Option<Revision>,
    value: Option<bytes::Bytes>,
) -> Result<Option<Revision>, Status> {
    let (stores, snapshot) = (&definitions.stores, definitions.stores.snapshot());
    let seen = Guard {
        key: (registrations_folder(&snapshot.rules) + name).into(),
        expect: seen.map_or(Expect::Absent, Expect::Modified),
    };
    let (pool, default) = (stores.keyspaces.pool(), &snapshot.rules.default.cluster.value);
    pool.check_own_write(default, &seen.key).await?;
    Ok(pool.open(default)?.swap(&seen, value).await?)
}
