//! Admin.ListPlacements and Admin.SettlePlacement.

use super::moves::place;
use super::proto::{
    self, ListPlacementsRequest, ListPlacementsResponse, SettlePlacementRequest, SettlePlacementResponse,
};
use crate::control::Control;
use crate::keyspace::{PlacementState, PlacementStatus, Settlement};
use crate::object::{Reason, Status};

pub async fn list(
    control: &Control,
    ListPlacementsRequest { resource }: ListPlacementsRequest,
) -> Result<ListPlacementsResponse, Status> {
    let statuses = control.placements.list(Some(resource.as_str()).filter(|it| !it.is_empty())).await?;
    Ok(ListPlacementsResponse { placements: statuses.into_iter().map(placement).collect() })
}

fn placement(PlacementStatus { name, location, configured, state, old_copies }: PlacementStatus) -> proto::Placement {
    let (state, reason) = match state {
        PlacementState::Serving => (proto::PlacementState::Serving, String::new()),
        PlacementState::MovePending => (proto::PlacementState::MovePending, String::new()),
        PlacementState::Frozen => (proto::PlacementState::Frozen, String::new()),
        PlacementState::Blocked(why) => (proto::PlacementState::Blocked, why),
        PlacementState::Unavailable(why) => (proto::PlacementState::Unavailable, why),
    };
    let old_copies = old_copies.into_iter().map(place).collect();
    proto::Placement {
        resource: name,
        state: state.into(),
        place: location.map(place),
        configured: Some(place(configured)),
        old_copies,
        reason,
    }
}

pub async fn settle(control: &Control, request: SettlePlacementRequest) -> Result<SettlePlacementResponse, Status> {
    let how = match request.settlement() {
        proto::Settlement::Accept => Settlement::Accept,
        proto::Settlement::Revert => Settlement::Revert,
        proto::Settlement::Adopt => Settlement::Adopt,
        proto::Settlement::Unspecified => return Err(Status::bad_request("give a `settlement`")),
    };
    match (request.resource.as_str(), request.all) {
        ("", true) if how == Settlement::Accept => match control.placements.accept_table().await? {
            true => Ok(SettlePlacementResponse::default()),
            false => Err(Status::new(
                Reason::Conflict,
                "the default cluster is not lost; name each blocked resource by itself",
            )),
        },
        (resource, false) if !resource.is_empty() => {
            let (location, objects) = control.placements.settle(resource, how).await?;
            Ok(SettlePlacementResponse { place: Some(place(location)), objects })
        }
        _ => Err(Status::bad_request("give either a `resource`, or `all` with ACCEPT")),
    }
}
