//! The definitions that are kept in the cluster, and what they add to the configuration.

use std::sync::Arc;

use super::published::Published;
use super::registrations::Registrations;
use super::stored_crds::StoredCrds;
use crate::catalog::Resource;
use crate::config::Snapshot;

#[derive(Default)]
pub struct Stored {
    pub crds: StoredCrds,
    pub registrations: Registrations,
}

impl Stored {
    pub fn added_to(&self, configured: &Snapshot, now: &Snapshot) -> Published {
        let (snapshot, left_out) = configured.with_stored(&self.by_priority(now, None));
        let is_served = |name: &_| snapshot.catalog.get(name).is_some();
        let (mut registrations, mut crds): (Vec<_>, Vec<_>) =
            left_out.into_iter().partition(|(name, _)| self.registrations.get(name).is_some() && !is_served(name));
        crds.extend(self.crds.broken().filter(|(name, _)| !is_served(name)));
        registrations.extend(self.registrations.broken().filter(|(name, _)| !is_served(name)));
        let mut published = Published::new(snapshot, crds);
        published.unusable_registrations = registrations;
        published
    }

    /// A registration is refused where a CRD is in its way, so of two that clash it is the older.
    pub fn by_priority(&self, now: &Snapshot, proposed_crd: Option<&Arc<Resource>>) -> Vec<Arc<Resource>> {
        [self.registrations.by_priority(now), self.crds.by_priority(now, proposed_crd)].concat()
    }
}
