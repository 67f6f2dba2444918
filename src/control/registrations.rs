//! Resources that frontends register at run time: their records, and what it takes to write or remove one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::active_config::ActiveConfig;
use super::records::{Folder, Record, RecordError, Records};
use super::reload::Sources;
use super::reload_checks::{EmptyGuard, describe, keeps_keys, stored_objects};
use super::{Control, unserved};
use crate::catalog::{Lifecycle, Registration, Resource};
use crate::config::Snapshot;
use crate::object::{GroupResource, Reason, Status};
use crate::routing::Route;

const FORMAT: u64 = 1;

pub fn folder() -> Folder {
    Folder::new("resources", "the registered resources", adopt)
}

#[derive(Default)]
pub struct Registrations(BTreeMap<String, Registered>);

#[derive(Clone)]
pub struct Registered {
    record: Record,
    resource: Result<Arc<Resource>, RecordError>,
}

fn adopt(sources: &mut Sources, records: Records) -> bool {
    let known = &mut sources.stored.registrations.0;
    if known.iter().map(|(name, it)| (name, &it.record)).eq(&records) {
        return false;
    }
    let read = |(name, record): (String, Record)| {
        let resource = record.decode::<Registration>(FORMAT);
        let resource = resource.and_then(|it| it.into_resource(&name).map(Arc::new).map_err(RecordError::Damaged));
        (name, Registered { record, resource })
    };
    *known = records.into_iter().map(read).collect();
    true
}

impl Registrations {
    pub fn get(&self, name: &GroupResource) -> Option<&Registered> {
        self.0.get(&name.to_string())
    }

    /// Of two that want the same keys, the one that is served `now` keeps them. Otherwise the older gets them.
    pub fn by_priority(&self, now: &Snapshot) -> Vec<Arc<Resource>> {
        let mut usable: Vec<_> =
            self.0.values().filter_map(|it| Some((it.record.revision, it.resource.as_ref().ok()?))).collect();
        usable.sort_by_cached_key(|(revision, resource)| (!is_served(now, resource), *revision));
        usable.into_iter().map(|(_, resource)| resource.clone()).collect()
    }

    pub fn broken(&self) -> impl Iterator<Item = (GroupResource, String)> {
        self.0
            .iter()
            .filter_map(|(name, it)| Some((GroupResource::parse(name), it.resource.as_ref().err()?.to_string())))
    }
}

fn is_served(snapshot: &Snapshot, registered: &Resource) -> bool {
    snapshot.catalog.get(&registered.name).is_some_and(|served| served.registration == registered.registration)
}

/// Where the resource would be kept, whatever else has its name or its keys.
fn route_of(snapshot: &Snapshot, resource: &Arc<Resource>) -> Result<Route, Status> {
    let mut snapshot = snapshot.clone();
    snapshot.catalog.insert(resource.clone());
    snapshot.route(&resource.name).map_err(Status::internal)
}

fn refusal(name: &GroupResource, why: impl std::fmt::Display) -> Status {
    Status::new(Reason::Conflict, format_args!("{name} cannot be registered: {why}"))
}

pub fn unusable(name: &GroupResource, why: impl std::fmt::Display) -> Status {
    Status::unavailable(format_args!("the registration of {name} cannot be used: {why}"))
}

/// ServiceUnavailable would say that nothing was written.
fn after_write(error: Status) -> Status {
    let message = format_args!("the record was written, and it is safe to repeat the call: {error}");
    Status::new(Reason::Timeout, message).with(|it| it.outcome_unknown = true)
}

impl Control {
    /// Gives what the resource's keys start with, once this replica serves it.
    pub async fn register(&self, name: &str, registration: Registration) -> Result<String, Status> {
        self.check_writable()?;
        let resource = Arc::new(registration.into_resource(name).map_err(Status::bad_request)?);
        self.await_crds().await?;
        let _turn = self.turn.lock().await;
        loop {
            if let Some(route) = self.try_to_register(&resource).await? {
                return Ok(route.directory());
            }
        }
    }

    /// `None` if another replica has changed the record meanwhile.
    async fn try_to_register(&self, resource: &Arc<Resource>) -> Result<Option<Route>, Status> {
        let (name, key) = (&resource.name, resource.name.to_string());
        let (now, old) = self.latest_registration(name).await?;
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
        let next = self.snapshot_with(&now, name, Some(resource)).await?;
        let empty_guards = self.check_leaving(&now, &next, before, Some(&route)).await?;
        let (seen, value) =
            (old.as_ref().map(|it| it.record.revision), Record::encode(FORMAT, &resource.registration)?);
        let Some(written) = self.swap_record(&self.registrations, &key, seen, Some(value)).await? else {
            return Ok(None);
        };
        let (now, _) = self.latest_registration(name).await.map_err(after_write)?;
        empty_guards.into_iter().for_each(EmptyGuard::vacate);
        // Another replica may have given the same keys to another name a moment before.
        if let Some((_, why)) = now.unusable_registrations.iter().find(|(unusable, _)| unusable == name) {
            let undo = self.swap_record(&self.registrations, &key, Some(written), old.map(|it| it.record.value));
            undo.await.map_err(after_write)?;
            self.refresh(&self.registrations).await.map_err(after_write)?;
            return Err(refusal(name, why));
        }
        Ok(Some(route))
    }

    pub async fn unregister(&self, name: &str) -> Result<(), Status> {
        self.check_writable()?;
        let name = &Registration::parse_name(name).map_err(Status::bad_request)?;
        self.await_crds().await?;
        let _turn = self.turn.lock().await;
        loop {
            let (now, old) = self.latest_registration(name).await?;
            let Some(Registered { record, resource }) = old else {
                let Some(other) = now.snapshot.catalog.get(name) else { return Ok(()) };
                return Err(Status::bad_request(format_args!(
                    "{name} is not a registered resource ({})",
                    other.origin
                )));
            };
            // A later release can tell whether it has objects. Of a damaged record nobody can, and it must be able to go.
            if let Err(why @ RecordError::Format(_)) = &resource {
                return Err(unusable(name, why));
            }
            let next = self.snapshot_with(&now, name, None).await?;
            let empty_guards = self.check_leaving(&now, &next, resource.as_ref().ok(), None).await?;
            if self.swap_record(&self.registrations, &name.to_string(), Some(record.revision), None).await?.is_some() {
                self.refresh(&self.registrations).await.map_err(after_write)?;
                empty_guards.into_iter().for_each(EmptyGuard::vacate);
                return Ok(());
            }
        }
    }

    async fn latest_registration(
        &self,
        name: &GroupResource,
    ) -> Result<(Arc<ActiveConfig>, Option<Registered>), Status> {
        self.refresh(&self.registrations).await?;
        let sources = self.sources.lock().await;
        Ok((self.active.load_full(), sources.stored.registrations.get(name).cloned()))
    }

    /// The snapshot with `proposed` in place of the registration of `name`. It can take nothing from another resource.
    async fn snapshot_with(
        &self,
        now: &ActiveConfig,
        name: &GroupResource,
        proposed: Option<&Arc<Resource>>,
    ) -> Result<Snapshot, Status> {
        let sources = self.sources.lock().await;
        if proposed.is_some() && sources.stored.registrations.get(name).is_none() && sources.stored.crds.has(name) {
            return Err(refusal(name, "a stored CRD has that name"));
        }
        let mut stored = sources.stored.by_priority(&now.snapshot, None);
        stored.retain(|other| other.name != *name);
        stored.extend(proposed.cloned());
        let (next, left_out) = sources.configured.with_stored(&stored);
        left_out.into_iter().find(|(other, _)| other == name).map_or(Ok(next), |(_, why)| Err(refusal(name, why)))
    }

    /// Fails if objects would be left behind. No route means that the resource goes.
    async fn check_leaving(
        &self,
        now: &ActiveConfig,
        next: &Snapshot,
        before: Option<&Arc<Resource>>,
        to: Option<&Route>,
    ) -> Result<Vec<EmptyGuard>, Status> {
        let from = before.map(|resource| route_of(&now.snapshot, resource)).transpose()?;
        // A cohabitant can change where others are kept.
        if from.iter().chain(to).any(|route| route.cohabitants.len() > 1) {
            return self.clear_the_way(now, next).await.map_err(|why| Status::new(Reason::Conflict, why));
        }
        let Some(from) = from.filter(|from| !to.is_some_and(|to| keeps_keys(from, to))) else { return Ok(Vec::new()) };
        let change = describe(&from, to);
        let unknown = |why| Status::unavailable(format_args!("{change}, and may have objects: {why}"));
        let (count, empty_guards) = if is_served(&now.snapshot, &from.requested) {
            self.hold_and_count(now, &from)
                .await
                .map(|(count, empty_guard)| (count, vec![empty_guard]))
                .map_err(unknown)?
        } else if unserved::is_taken(&now.snapshot, &from) {
            (0, Vec::new())
        } else {
            (self.count_unserved(&from).await.map_err(unknown)?, Vec::new())
        };
        if count == 0 {
            return Ok(empty_guards);
        }
        Err(Status::new(Reason::Conflict, format_args!("{change}, but it has {}", stored_objects(count))))
    }
}
