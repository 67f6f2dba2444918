//! Keeps a change of configuration from taking a resource away from its data.

use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::Control;
use super::active_config::ActiveConfig;
use super::clusters::is_same_backend;
use super::placement::{Found, Party};
use super::records::Home;
use super::stored_crds::StoredCrds;
use super::unserved::{self, Outlines};
use crate::backend::{KeyRange, Read};
use crate::catalog::Scope;
use crate::config::Snapshot;
use crate::object::Status;
use crate::routing::Route;
use crate::store::{WriteGate, WritePause};

pub const PATIENCE: Duration = Duration::from_secs(5);
const CONCURRENT_CHECKS: usize = 64;
const MAX_NAMED: usize = 10;

/// An empty place that a resource is about to leave. It stays empty while this lives.
pub struct EmptyGuard {
    pub write_gate: WriteGate,
    pub hold: WritePause,
}

impl EmptyGuard {
    pub fn vacate(self) {
        self.write_gate.vacate();
    }
}

impl Control {
    /// Fails, naming each, if `next` would lose sight of any resource's objects.
    pub(super) async fn clear_the_way(&self, now: &ActiveConfig, next: &Snapshot) -> Result<Vec<EmptyGuard>, String> {
        let mut seen = HashSet::new();
        let mut displaced = Vec::new();
        for name in now.snapshot.catalog.iter().map(|resource| &resource.name) {
            let Ok(from) = now.snapshot.route(name) else { continue };
            let to = next.catalog.get(name).and_then(|_| next.route(name).ok());
            let stays = to.as_ref().is_some_and(|to| keeps_keys(&from, to));
            let is_served_on = to.as_ref().is_some_and(|to| can_stay([&now.snapshot, next], &from, to));
            if !stays && seen.insert((from.stored_as.value.name.clone(), is_served_on)) {
                displaced.push((from, to));
            }
        }
        let checks: Vec<_> =
            displaced.iter().map(|(from, to)| self.check_displaced(now, next, from, to.as_ref())).collect();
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
        &self,
        now: &ActiveConfig,
        next: &Snapshot,
        from: &Route,
        to: Option<&Route>,
    ) -> Result<Option<EmptyGuard>, String> {
        let unknown = |why| format!("{}, and may have objects: {why}", describe(from, to));
        if let Some(to) = to.filter(|to| can_stay([&now.snapshot, next], from, to)) {
            let joined = now.snapshot.route(&to.stored_as.value.name).ok();
            for route in [from].into_iter().chain(&joined) {
                self.pin(now, route).await.map_err(unknown)?;
            }
            return Ok(None);
        }
        let (count, empty_guard) = self.hold_and_count(now, from).await.map_err(unknown)?;
        if count == 0 {
            // A cohabitant that stays goes on writing there.
            let stored = next.route(&from.stored_as.value.name);
            let goes_on = |stored: Route| keeps_store(from, &stored) || can_stay([&now.snapshot, next], from, &stored);
            return Ok(Some(empty_guard).filter(|_| !stored.is_ok_and(goes_on)));
        }
        self.check_left_behind(from, to, count).await.map(|()| None)
    }

    /// Records where a resource is while the configuration still tells. An empty one too if its versions have been
    /// seen, so that they do not go backwards.
    async fn pin(&self, now: &ActiveConfig, route: &Route) -> Result<(), String> {
        let party = Party::of(route.clone());
        if self.placements.is_recorded(party.name()) {
            return Ok(());
        }
        let pin = async {
            let atlas = self.atlas()?;
            match atlas.find(&party).await? {
                Found::Placed(_) if !atlas.is_writable() => {}
                Found::Unclaimed { has_objects: false, .. } if !atlas.is_writable() || !now.is_in_use(party.name()) => {
                }
                _ => drop(atlas.place(&party).await?),
            }
            Ok::<_, Status>(())
        };
        timeout(PATIENCE, pin).await.map_err(|_| silent(route))?.map_err(|error| error.to_string())
    }

    /// As `clear_the_way`, for the stored CRDs that cannot be used now. They may have objects all the same.
    pub(super) async fn check_unusable(
        &self,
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
            let count = self.count_unserved(&from).await.map_err(unknown)?;
            if count > 0 {
                self.check_left_behind(&from, Some(&to), count).await?;
            }
        }
        Ok(())
    }

    async fn check_left_behind(&self, from: &Route, to: Option<&Route>, count: u64) -> Result<(), String> {
        match to {
            Some(to) if keeps_scope(from, to) && self.shows_same_data(from, to).await => Ok(()),
            _ => Err(format!("{}, but it has {}", describe(from, to), stored_objects(count))),
        }
    }

    pub(super) async fn hold_and_count(&self, now: &ActiveConfig, route: &Route) -> Result<(u64, EmptyGuard), String> {
        let count = async {
            let party = self.party(route).await.map_err(|error| error.to_string())?;
            let opened = now.open(party, self).map_err(|error| error.to_string())?;
            let store = opened.ok_or("the configuration has just changed")?.store;
            let empty_guard =
                EmptyGuard { write_gate: store.write_gate().clone(), hold: store.write_gate().hold_writes().await };
            Ok((store.count().await.map_err(|error| error.to_string())?, empty_guard))
        };
        timeout(PATIENCE, count).await.map_err(|_| silent(route))?
    }

    /// Other addresses may lead to the same cluster. Then its first object is there, at the same revision.
    async fn shows_same_data(&self, from: &Route, to: &Route) -> bool {
        let sample = async |route: &Route| {
            let read = Read { limit: Some(1), ..Read::of(KeyRange::under(route.directory().as_bytes())) };
            let backend = self.clusters.backend(&route.cluster.value).ok()?;
            let page = timeout(PATIENCE, backend.read(read)).await.ok()?.ok()?;
            Some((page.count, page.entries))
        };
        let before = sample(from).await;
        before.is_some() && before == sample(to).await
    }
}

pub fn silent(route: &Route) -> String {
    format!("cluster {} does not answer", route.cluster.value.name)
}

pub fn stored_objects(count: u64) -> String {
    format!("{count} stored object{}", if count == 1 { "" } else { "s" })
}

/// Whether a placement lets `to` serve the objects of `from` where they are, until they are moved.
pub fn can_stay([now, next]: [&Snapshot; 2], from: &Route, to: &Route) -> bool {
    let stored = &from.stored_as.value;
    keeps_scope(from, to)
        && Home::of(&now.rules).is(&Home::of(&next.rules))
        && next.rules.cohabit(&to.requested.name, &stored.name)
        && next.catalog.get(&stored.name).is_some_and(|still| still.registration == stored.registration)
}

/// The keys of a namespaced resource have one part more.
fn keeps_scope(from: &Route, to: &Route) -> bool {
    from.requested.scope == to.requested.scope
}

/// Whether `to` is sure to find the objects of `from`.
pub fn keeps_keys(from: &Route, to: &Route) -> bool {
    keeps_scope(from, to) && to.directory() == from.directory() && to.shares_endpoint_with(from)
}

/// The same keys, through the same backend.
pub fn keeps_store(from: &Route, to: &Route) -> bool {
    keeps_keys(from, to) && is_same_backend(&from.cluster.value.kind, &to.cluster.value.kind)
}

pub fn describe(from: &Route, to: Option<&Route>) -> String {
    let (name, scope) = (&from.requested.name, from.requested.scope);
    match to {
        None => format!("{name} would be dropped"),
        Some(to) if !keeps_scope(from, to) => {
            format!("{name} would change its scope from {scope:?} to {:?}", to.requested.scope)
        }
        Some(to) => format!("{name} would go from {} to {}", from.place(), to.place()),
    }
}
