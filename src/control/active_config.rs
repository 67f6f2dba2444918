//! A snapshot in service, and how its stores pass to the next one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::clusters::is_same_backend;
use super::placement::Party;
use super::records::Home;
use super::reload_checks::{can_stay, keeps_store};
use super::{Control, stored};
use crate::config::Snapshot;
use crate::object::{GroupResource, Status};
use crate::registry::Registry;
use crate::routing::Route;
use crate::store::{Store, WriteGate};

pub struct ActiveConfig {
    pub snapshot: Arc<Snapshot>,
    /// Stored CRDs that are not in the catalog, and why.
    pub unusable: Vec<(GroupResource, String)>,
    /// The same for registered resources.
    pub unusable_registrations: Vec<(GroupResource, String)>,
    /// By the name in a request.
    pub registries: RwLock<HashMap<String, Arc<Registry>>>,
    /// By the resource that is stored, so that cohabitants share one. Opened on first use. `None` once superseded.
    stores: Mutex<Option<HashMap<GroupResource, Opened>>>,
}

#[derive(Clone)]
pub struct Opened {
    /// The route that the store was made from, which may be an earlier snapshot's.
    pub route: Arc<Route>,
    pub store: Arc<Store>,
}

impl Opened {
    fn new(party: &Party, control: &Control, write_gate: WriteGate) -> Result<Self, Status> {
        let (route, clusters) = (party.route.clone(), &control.clusters);
        // The catalog has what matters of each CRD, and their text is large.
        let budget = clusters.budget.clone().filter(|_| !route.stored_as.value.name.is_crds());
        let quota = clusters.quota(&route.cluster.value);
        let store = Store::open(route.clone(), control.seat_for(party), write_gate, budget, quota)?;
        Ok(Self { store: Arc::new(store), route })
    }

    /// `None` if the next store has nothing to take over.
    fn successor(self, name: &GroupResource, [now, next]: [&Snapshot; 2], control: &Control) -> Option<Self> {
        let write_gate = self.store.write_gate();
        let route = next.catalog.get(name).and_then(|_| next.route(name).ok());
        let Some(route) = route.filter(|route| route.requested.scope == self.route.requested.scope) else {
            write_gate.vacate();
            return None;
        };
        let actual = self.store.actual_route().unwrap_or_else(|| self.route.clone());
        let is_declared = next.rules.clusters.iter().any(|it| is_same_backend(&it.kind, &actual.cluster.value.kind));
        let stored = &route.stored_as.value.name;
        let reads_alike = route.reads_as(&self.route)
            && (actual.stored_as.value.name == *stored || now.rules.encryption == next.rules.encryption);
        let is_rerouted = !keeps_store(&self.route, &route);
        if !is_declared
            || !Home::of(&now.rules).is(&Home::of(&next.rules))
            || *stored != self.route.stored_as.value.name
            || (is_rerouted && !can_stay([now, next], &self.route, &route))
        {
            write_gate.renewed();
            return None;
        }
        let write_gate = if !reads_alike {
            write_gate.renewed()
        } else if is_rerouted || !route.writes_as(&self.route) {
            write_gate.clone()
        } else {
            return Some(self);
        };
        let party = if stored == name { Party::of(route) } else { Party::alone(route) };
        Self::new(&party, control, write_gate).ok()
    }
}

impl ActiveConfig {
    pub fn new(snapshot: Snapshot, unusable: Vec<(GroupResource, String)>) -> Self {
        let stores = Mutex::new(Some(HashMap::new()));
        Self {
            snapshot: Arc::new(snapshot),
            unusable,
            unusable_registrations: Vec::new(),
            registries: RwLock::default(),
            stores,
        }
    }

    /// `None` if another snapshot has been published meanwhile.
    pub fn open(&self, party: Party, control: &Control) -> Result<Option<Opened>, Status> {
        let mut stores = self.stores.lock();
        let Some(stores) = stores.as_mut() else { return Ok(None) };
        let name = party.name();
        if !stores.contains_key(name) {
            stores.insert(name.clone(), Opened::new(&party, control, WriteGate::default())?);
        }
        Ok(stores.get(name).cloned())
    }

    /// Whether a caller may have seen a version of this stored resource.
    pub fn is_in_use(&self, name: &GroupResource) -> bool {
        self.stores.lock().as_ref().is_some_and(|stores| stores.contains_key(name))
    }

    /// `publish` runs while no store can be opened here, so that none is left behind.
    pub fn hand_over(&self, next: Self, control: &Control, publish: impl FnOnce(Self)) {
        let mut stores = self.stores.lock();
        let inherited = stores.take().into_iter().flatten().filter_map(|(name, opened)| {
            if stored::is_outdated(&opened.route, &next) {
                opened.store.write_gate().end_writes();
            }
            if stored::in_the_way(&next, &opened.route).is_some() {
                opened.store.write_gate().renewed();
                return None;
            }
            let successor = opened.successor(&name, [&self.snapshot, &next.snapshot], control)?;
            Some((name, successor))
        });
        *next.stores.lock() = Some(inherited.collect());
        publish(next);
    }
}
