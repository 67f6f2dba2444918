//! The definitions that are kept in the cluster, and what they add to the configuration.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::active_config::ActiveConfig;
use super::local_crds::is_local_crd;
use super::registered::Registrations;
use super::stored_crds::{Broken, Compiled, ORIGIN, StoredCrds};
use crate::catalog::Resource;
use crate::config::{Claims, Snapshot};
use crate::object::GroupResource;

/// By name. `None` is a deletion.
pub type CrdChanges = BTreeMap<String, Option<Compiled>>;

#[derive(Default)]
pub struct Stored {
    pub crds: StoredCrds,
    pub registrations: Registrations,
}

impl Stored {
    pub fn added_to(&self, configured: &Snapshot, now: &Snapshot) -> ActiveConfig {
        let (snapshot, left_out, claims) = configured.with_stored(&self.by_priority(now, None));
        let is_served = |name: &_| snapshot.catalog.get(name).is_some();
        let (mut registrations, mut crds): (Vec<_>, Vec<_>) =
            left_out.into_iter().partition(|(name, _)| self.registrations.get(name).is_some() && !is_served(name));
        crds.extend(self.crds.broken().filter_map(|(name, Broken { why, fields })| {
            let Some(local) = snapshot.catalog.get(&name) else { return Some((name, why.clone())) };
            let field = snapshot.field_pruned_by(local, fields).filter(|_| is_local_crd(local))?;
            let advice = "correct the stored CRD, or give the file every field of it";
            Some((name, format!("{why}; and the CRD at {} would prune {field}; {advice}", local.origin)))
        }));
        for local in configured.catalog.iter().filter(|it| is_local_crd(it)) {
            let is_replaced =
                |snapshot: &Snapshot| snapshot.catalog.get(&local.name).is_some_and(|it| it.origin == ORIGIN);
            if is_replaced(&snapshot) && !is_replaced(now) {
                tracing::warn!(
                    "the CRD at {} lacks fields of the stored {}, which is served instead",
                    local.origin,
                    local.name
                );
            }
        }
        registrations.extend(self.registrations.broken().filter(|(name, _)| !is_served(name)));
        let local = configured.catalog.iter().filter(|it| is_local_crd(it) && self.crds.has(&it.name));
        ActiveConfig::new(snapshot, local.map(|it| it.name.clone()).collect(), crds, registrations, Some(claims))
    }

    /// Whether this CRD can be served, or with `None` can go, and leave every other resource as it is.
    pub fn is_independent(
        &self,
        (now, claims): (&Snapshot, &Claims),
        name: &GroupResource,
        new: Option<&Arc<Resource>>,
    ) -> bool {
        self.registrations.get(name).is_none()
            && self.crds.agrees_with(now, name)
            && now.is_independent(claims, name, new)
    }

    /// Gives the next configuration, if all changes are independent. Otherwise that takes `added_to`.
    pub fn change_crds(&mut self, now: &ActiveConfig, changes: CrdChanges) -> Option<ActiveConfig> {
        let mut next = now.claims.lock().take().map(|claims| (Snapshot::clone(&now.snapshot), claims));
        for (key, crd) in changes {
            let (name, new) = (GroupResource::parse(&key), crd.as_ref().and_then(Compiled::usable));
            let is_plain = crd.is_none() || new.is_some_and(|new| new.name == name);
            next = next.filter(|(snapshot, claims)| is_plain && self.is_independent((snapshot, claims), &name, new));
            if let Some((snapshot, claims)) = &mut next {
                snapshot.change_stored(claims, &name, new);
            }
            match crd {
                Some(crd) => self.crds.0.insert(key, crd),
                None => self.crds.0.remove(&key),
            };
        }
        let ((snapshot, claims), also_stored) = (next?, now.layout.also_stored.clone());
        Some(ActiveConfig::new(
            snapshot,
            also_stored,
            now.unusable.clone(),
            now.unusable_registrations.clone(),
            Some(claims),
        ))
    }

    /// A registration is refused where a CRD is in its way, so of two that clash it is the older.
    pub fn by_priority(&self, now: &Snapshot, proposed_crd: Option<&Arc<Resource>>) -> Vec<Arc<Resource>> {
        [self.registrations.by_priority(now), self.crds.by_priority(now, proposed_crd)].concat()
    }
}

/// Fails if a local CRD of `next` would take a resource out of service.
pub fn check_local_crds(now: &ActiveConfig, next: &ActiveConfig) -> Result<(), String> {
    let is_local = |name| next.snapshot.catalog.get(name).is_some_and(|it| is_local_crd(it));
    let is_new = |name| now.unusable.iter().all(|(known, _)| known != name);
    match next.unusable.iter().find(|(name, _)| is_local(name) && is_new(name)) {
        Some((name, why)) => Err(format!("the stored CRD {name} could not be used: {why}")),
        None => Ok(()),
    }
}
