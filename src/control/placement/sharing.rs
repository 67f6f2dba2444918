//! Keeps a resource that has no objects yet from getting one store with us and another with a live kube-apiserver.

use super::atlas::{Atlas, Party};
use super::find::Found;
use super::records::Location;
use super::spot::Spot;
use crate::control::{Access, Control};
use crate::object::{Reason, Status};

impl Atlas {
    /// Where a live kube-apiserver would keep the party unless it is told otherwise, if we are told otherwise.
    async fn kube_apiservers_spot(&self, party: &Party) -> Result<Option<Spot>, Status> {
        let (rules, stored) = (&self.snapshot.rules, &party.route.stored_as.value);
        let (cluster, keys) =
            (&rules.default.cluster.value, (rules.default.prefix.value.clone(), stored.key_prefix.clone()));
        let location = Location::new(cluster, rules, keys, stored.name.to_string());
        let is_elsewhere = stored.registration.is_none() && !location.is(&self.wanted(party));
        if is_elsewhere && self.control.clusters.kube_apiservers.sign(cluster, b"").await?.is_some() {
            return self.spot(cluster, &location).map(Some);
        }
        Ok(None)
    }

    /// kube-apiserver serves every stored CRD, and cannot keep its objects anywhere else.
    pub(super) async fn kept_by_kube_apiserver(&self, party: &Party) -> Result<Option<Spot>, Status> {
        if party.route.stored_as.value.is_built_in() {
            return Ok(None);
        }
        let Some(spot) = self.kube_apiservers_spot(party).await? else { return Ok(None) };
        Ok(Box::pin(self.control.has_stored_crd(party.name())).await?.then_some(spot))
    }

    /// Whether kube-apiserver has the same override for a built-in resource shows only once that has an object.
    pub(super) async fn check_first_write(&self, party: &Party) -> Result<(), Status> {
        let name = party.name();
        if !party.route.stored_as.value.is_built_in() || self.control.placements.is_recorded(name) {
            return Ok(());
        }
        let Some(theirs) = self.kube_apiservers_spot(party).await? else { return Ok(()) };
        let Found::Unclaimed { spot, has_objects: false, .. } = self.find(party).await? else { return Ok(()) };
        let message = format_args!(
            "{name} has no objects yet, and the live kube-apiserver may keep it at {}, not at {}. Create the first \
             object through kube-apiserver, or if it has the same override, run `stowage move {name} \
             --despite-kube-apiserver` on a server that runs with --share-with-kube-apiserver",
            theirs.location, spot.location
        );
        Err(Status::new(Reason::MethodNotAllowed, message))
    }
}

impl Control {
    pub(in crate::control) async fn check_may_write(&self, spot: &Spot) -> Result<(), Status> {
        match self.clusters.access {
            Access::SharedWithKubeApiserver => Ok(()),
            _ => self.clusters.kube_apiservers.check_unshared(&spot.shelf.cluster, &spot.range().start).await,
        }
    }
}
