//! The records of the resources that frontends have registered at run time.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::{Registration, Resource};
use crate::config::Snapshot;
use crate::keyspace::{Record, RecordError, Records};
use crate::object::{GroupResource, Status};

pub const FORMAT: u64 = 1;

#[derive(Default)]
pub struct Registrations(BTreeMap<String, Registered>);

#[derive(Clone)]
pub struct Registered {
    pub record: Record,
    pub resource: Result<Arc<Resource>, RecordError>,
}

/// Takes in all of them, and says whether any has changed.
pub fn adopt(Registrations(known): &mut Registrations, records: Records) -> bool {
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

pub fn is_served(snapshot: &Snapshot, registered: &Resource) -> bool {
    snapshot.catalog.get(&registered.name).is_some_and(|served| served.registration == registered.registration)
}

pub fn unusable(name: &GroupResource, why: impl std::fmt::Display) -> Status {
    Status::unavailable(format_args!("the registration of {name} cannot be used: {why}"))
}
