//! What stands in the way of a move, and what an operator should know before one.

use crate::backend::{Expect, KeyRange, Read};
use crate::control::displacement::stored_objects;
use crate::control::placement::{Atlas, Fence, Location, Party, Seen, Spot, taken};
use crate::object::{Reason, Status};

/// Where a kube-apiserver says that it is running, below its prefix.
const KUBE_APISERVER_LEASES: [&str; 2] = ["masterleases/", "leases/kube-system/apiserver-"];

pub fn refusal(party: &Party, why: impl std::fmt::Display) -> Status {
    Status::new(Reason::Conflict, format_args!("{} cannot be moved: {why}", party.name()))
}

pub fn check_source(atlas: &Atlas, party: &Party, source: &Location, target: &Location) -> Result<(), Status> {
    let (from, to, name) = (source.directory(), target.directory(), party.name());
    if atlas.is_split(party, source) {
        let other = &source.stored_as;
        let why = format!(
            "its objects are those of {other} too. Make the two cohabitants again, or start with --abandon {name} to \
             leave the objects to {other}"
        );
        return Err(refusal(party, why));
    }
    if source.shares_cluster_with(target) && (from.starts_with(&to) || to.starts_with(&from)) {
        return Err(refusal(party, format_args!("{from} and {to} overlap; move it elsewhere first")));
    }
    Ok(())
}

/// Gives the target's fence. `lineage` is the resource's, if it has a record.
pub async fn check_target(party: &Party, lineage: Option<&str>, target: &Spot) -> Result<Seen<Fence>, Status> {
    let (seen, location) = (target.fence().await?, &target.location);
    let why = match &seen.content {
        Some(fence) if Some(fence.lineage()) == lineage && fence.is_serving() => format!(
            "{location} serves it already, so that is the same cluster under another address, or one that was restored"
        ),
        Some(fence) if Some(fence.lineage()) == lineage => {
            return check_untouched(party, target, &seen).await.map(|()| seen);
        }
        Some(fence @ Fence::Left { .. }) if target.count().await? > 0 => taken(party, location, fence),
        Some(Fence::Left { .. }) => return Ok(seen),
        Some(fence) => taken(party, location, fence),
        None => match target.count().await? {
            0 => return Ok(seen),
            count => format!("{location} holds other data, {}", stored_objects(count)),
        },
    };
    Err(refusal(party, why))
}

/// What was written to an old copy after it was left exists nowhere else.
pub async fn check_untouched(party: &Party, spot: &Spot, seen: &Seen<Fence>) -> Result<(), Status> {
    let (Some(Fence::Left { .. }), Expect::Modified(left)) = (&seen.content, seen.guard.expect) else { return Ok(()) };
    let read = Read { keys_only: true, limit: Some(1), modified_after: Some(left), ..Read::of(spot.range()) };
    let Some(entry) = spot.shelf.read(read).await?.entries.pop() else { return Ok(()) };
    let (key, name, location) = (String::from_utf8_lossy(&entry.key), party.name(), &spot.location);
    let message = format!(
        "{key} was written after {name} had left {location}, perhaps by a kube-apiserver: save what you need of such \
         keys, and delete them"
    );
    Err(Status::new(Reason::Conflict, message))
}

pub async fn warnings(atlas: &Atlas, source: &Spot) -> Vec<String> {
    let directory = source.location.directory();
    let warn = |sign| {
        format!(
            "{sign}. It ignores the fence, so what it writes to {directory} after the switch is lost: stop it first"
        )
    };
    Vec::from_iter(sign_of_kube_apiserver(atlas, source).await.map(warn))
}

pub async fn warnings_of_cleanup(atlas: &Atlas, old: &Spot) -> Vec<String> {
    let directory = old.location.directory();
    let warn = |sign| format!("{sign}. If it still uses {directory}, it sees every object there deleted");
    Vec::from_iter(sign_of_kube_apiserver(atlas, old).await.map(warn))
}

async fn sign_of_kube_apiserver(atlas: &Atlas, spot: &Spot) -> Option<String> {
    let prefix = &atlas.snapshot.rules.default.prefix.value;
    for shelf in [&spot.shelf, &atlas.directory.shelf] {
        for leases in KUBE_APISERVER_LEASES {
            let start = format!("{prefix}/{leases}");
            let range = KeyRange { end: format!("{start}\u{10ffff}").into(), start: start.into() };
            if shelf.count(range).await.is_ok_and(|page| page.count > 0) {
                let name = &shelf.cluster.name;
                return Some(format!("a kube-apiserver seems to use cluster {name} ({prefix}/{leases}...)"));
            }
        }
    }
    None
}
