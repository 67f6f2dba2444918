//! The clusters, the directory and the configured places, as one snapshot has them.

use std::sync::Arc;
use std::time::Duration;

use super::directory::Directory;
use super::records::Location;
use super::shelf::Shelf;
use super::spot::Spot;
use crate::catalog::Scope;
use crate::config::Snapshot;
use crate::control::Control;
use crate::control::unserved::Outlines;
use crate::object::{GroupResource, Status};
use crate::routing::{Cluster, ClusterKind, Route, Setting};

/// How long a cluster gets to answer, where there is a way to go on without it.
pub const PATIENCE: Duration = Duration::from_secs(1);
const RECORDED: &str = "placement";

/// Resources that share their objects, and where the configuration wants those.
#[derive(Clone)]
pub struct Party {
    pub route: Arc<Route>,
    /// Never empty. The stored resource is first.
    pub names: Vec<GroupResource>,
}

impl Party {
    pub fn of(route: Route) -> Self {
        let stored = &route.stored_as.value.name;
        let others = route.cohabitants.iter().map(|it| &it.name).filter(|name| *name != stored);
        Self { names: [stored].into_iter().chain(others).cloned().collect(), route: route.into() }
    }

    /// For a cohabitant that has objects of its own.
    pub fn alone(route: Route) -> Self {
        Self { names: vec![route.requested.name.clone()], route: route.into() }
    }

    pub fn name(&self) -> &GroupResource {
        &self.names[0]
    }

    /// The record that is claimed first. Replicas agree on it, whichever cohabitant each would store.
    pub fn anchor(&self) -> &GroupResource {
        self.names.iter().min().unwrap_or(self.name())
    }

    pub fn owns(&self, location: &Location) -> bool {
        self.names.contains(&GroupResource::parse(&location.stored_as))
    }
}

#[derive(Clone)]
pub struct Atlas {
    pub control: Arc<Control>,
    pub snapshot: Arc<Snapshot>,
    pub clusters: Vec<Arc<Cluster>>,
    pub directory: Directory,
}

impl Atlas {
    pub fn new(control: Arc<Control>, snapshot: Arc<Snapshot>, clusters: Vec<Arc<Cluster>>) -> Result<Self, Status> {
        let shelf = shelf(&control, &snapshot.rules.default.cluster.value)?;
        let directory = Directory { shelf, root: snapshot.rules.reserved_directory() };
        Ok(Self { control, snapshot, clusters, directory })
    }

    pub fn is_writable(&self) -> bool {
        self.control.check_writable().is_ok()
    }

    /// Each party once.
    pub fn parties(&self) -> impl Iterator<Item = Party> {
        let routes = self.snapshot.catalog.iter().filter_map(|it| self.snapshot.route(&it.name).ok());
        routes.filter(|route| route.requested.name == route.stored_as.value.name).map(Party::of)
    }

    /// Also of a resource that is no longer defined, and may have left a record and an old copy.
    pub fn party_of(&self, name: &GroupResource) -> Option<Party> {
        match self.snapshot.route(name) {
            Ok(route) => Some(Party::of(route)),
            Err(_) => Outlines::of(&self.snapshot).route(name, Scope::Namespaced).map(Party::alone),
        }
    }

    pub fn wanted(&self, party: &Party) -> Location {
        Location::of(&party.route, &self.snapshot.rules)
    }

    pub fn wanted_spot(&self, party: &Party) -> Result<Spot, Status> {
        self.spot(&party.route.cluster.value, &self.wanted(party))
    }

    /// The keys of `location`, in this cluster.
    pub fn spot(&self, cluster: &Arc<Cluster>, location: &Location) -> Result<Spot, Status> {
        let keys = (location.prefix.clone(), location.resource_prefix.clone());
        let location = Location::new(cluster, &self.snapshot.rules, keys, location.stored_as.clone());
        Ok(Spot::new(self.shelf(cluster)?, location, &self.directory.root))
    }

    pub(super) fn shelf(&self, cluster: &Arc<Cluster>) -> Result<Shelf, Status> {
        shelf(&self.control, cluster)
    }

    /// Those that may hold something. Looking into an embedded one would create its file.
    pub fn existing_clusters(&self) -> impl Iterator<Item = &Arc<Cluster>> {
        self.clusters.iter().filter(|it| !matches!(&it.kind, ClusterKind::Embedded { path, .. } if !path.exists()))
    }

    /// Whether the objects there are those of a resource that the configuration no longer has as a cohabitant.
    pub fn is_split(&self, party: &Party, location: &Location) -> bool {
        let stored = GroupResource::parse(&location.stored_as);
        !party.owns(location) && self.snapshot.catalog.get(&stored).is_some()
    }

    /// The party's route, bent to where its objects are.
    pub fn route_at(&self, party: &Party, spot: &Spot) -> Arc<Route> {
        let (wanted, location) = (&party.route, &spot.location);
        if location.is(&self.wanted(party)) {
            return wanted.clone();
        }
        let name = GroupResource::parse(&location.stored_as);
        let known = wanted.cohabitants.iter().find(|it| it.name == name).or(self.snapshot.catalog.get(&name));
        let route = match known.filter(|it| it.name != wanted.stored_as.value.name) {
            None => Route::clone(wanted),
            Some(stored) => {
                let (Snapshot { rules, catalog, .. }, stored_as) =
                    (&*self.snapshot, Setting::new(stored.clone(), RECORDED));
                let mut cohabitants = wanted.cohabitants.clone();
                for resource in [&wanted.stored_as.value, stored] {
                    if cohabitants.iter().all(|it| it.name != resource.name) {
                        cohabitants.push(resource.clone());
                    }
                }
                Route { cohabitants, ..rules.route_as(catalog, &wanted.requested, stored_as) }
            }
        };
        Arc::new(Route {
            cluster: Setting::new(spot.shelf.cluster.clone(), RECORDED),
            prefix: Setting::new(location.prefix.clone(), RECORDED),
            resource_prefix: Setting::new(location.resource_prefix.clone(), RECORDED),
            ..route
        })
    }
}

fn shelf(control: &Control, cluster: &Arc<Cluster>) -> Result<Shelf, Status> {
    Ok(Shelf { backend: control.clusters.backend(cluster).map_err(Status::unavailable)?, cluster: cluster.clone() })
}

pub fn undeclared(name: &GroupResource, location: &Location) -> String {
    format!(
        "{name} is stored at {location}, and the configuration lacks that cluster: declare it under `clusters` until the \
         resource has been moved. Only if it is lost for good, give the objects up with `serve --abandon {}`",
        location.cluster
    )
}
