//! What stands in the way of a move, or of a clean-up.

use crate::backend::{Expect, KeyRange, Read, Revision};
use crate::control::Access;
use crate::control::placement::{Atlas, Fence, Location, Party, Seen, Spot, taken};
use crate::control::reload_checks::stored_objects;
use crate::object::{Reason, Status};

const PAGE: usize = 5000;

/// The risks that the operator has taken on, for one command.
#[derive(Clone, Copy, Default)]
pub struct Consent {
    pub despite_kube_apiserver: bool,
    /// An old copy may be replaced or deleted although somebody has changed it.
    pub discard_changes: bool,
}

#[derive(Clone, Copy)]
pub enum Work {
    Move,
    Cleanup,
}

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
pub async fn check_target(
    party: &Party,
    lineage: Option<&str>,
    target: &Spot,
    consent: Consent,
) -> Result<Seen<Fence>, Status> {
    let (seen, location) = (target.fence().await?, &target.location);
    let why = match &seen.content {
        Some(fence) if Some(fence.lineage()) == lineage && fence.is_serving() => format!(
            "{location} serves it already, so that is the same cluster under another address, or one that was restored"
        ),
        Some(fence) if Some(fence.lineage()) == lineage => {
            return check_untouched(party, target, &seen, consent).await.map(|()| seen);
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

/// What was written to an old copy after it was left exists nowhere else, and what was deleted there lives on with us.
pub async fn check_untouched(party: &Party, spot: &Spot, seen: &Seen<Fence>, consent: Consent) -> Result<(), Status> {
    let (Some(Fence::Left { keys, .. }), Expect::Modified(left), false) =
        (&seen.content, seen.guard.expect, consent.discard_changes)
    else {
        return Ok(());
    };
    let read = Read { keys_only: true, limit: Some(1), modified_after: Some(left), ..Read::of(spot.range()) };
    let change = match spot.shelf.read(read).await?.entries.pop() {
        Some(entry) => format!("{} was written", String::from_utf8_lossy(&entry.key)),
        None => match deleted(party, spot, left, *keys).await? {
            0 => return Ok(()),
            count => format!("{} had been deleted", stored_objects(count)),
        },
    };
    let message = format!(
        "the old copy at {} has changed since {} left it, perhaps through a kube-apiserver: {change} there. Repeat such \
         changes through stowage if they are to last, and then run this again with --discard-changes",
        spot.location,
        party.name()
    );
    Err(Status::new(Reason::Conflict, message))
}

/// No key has been written since `left`, so the counts tell. Keys with a TTL go by themselves, and do not count.
async fn deleted(party: &Party, spot: &Spot, left: Revision, keys: Option<u64>) -> Result<u64, Status> {
    let Some(mut missing) = keys else {
        // A fence that lacks the count leaves only the history, for as long as that is kept.
        return match spot.shelf.read(Read { at: Some(left), limit: Some(0), ..Read::of(spot.range()) }).await {
            Ok(then) if party.route.ttl.value.is_none() => Ok(then.count.saturating_sub(spot.count().await?)),
            Err(error) if error.reason != Reason::Expired => Err(error),
            _ => Ok(0),
        };
    };
    let mut rest = spot.range();
    while missing > 0 {
        let read = Read { keys_only: true, with_ttls: true, limit: Some(PAGE), ..Read::of(rest.clone()) };
        let page = spot.shelf.read(read).await?;
        let Some(last) = page.entries.last() else { break };
        rest.start = KeyRange::single(&last.key).end;
        missing = missing.saturating_sub(page.ttls.iter().filter(|ttl| ttl.is_none()).count() as u64);
    }
    Ok(missing)
}

/// `spots` are those that the work changes. Its records are in the default cluster.
pub async fn check_kube_apiserver(atlas: &Atlas, spots: &[&Spot], work: Work, consent: Consent) -> Result<(), Status> {
    let (what, harm) = match work {
        Work::Move => ("a move", "it would go on serving the old copy, and the two would diverge"),
        Work::Cleanup => ("a clean-up", "if it still serves the old copy, it would see every object deleted"),
    };
    let clusters = &atlas.control.clusters;
    if consent.despite_kube_apiserver && clusters.access == Access::SharedWithKubeApiserver {
        return Ok(());
    }
    for spot in spots {
        clusters.kube_apiservers.check_absent(&spot.shelf.cluster, &spot.range().start, what, harm).await?;
    }
    clusters.kube_apiservers.check_absent(&atlas.directory.shelf.cluster, b"", what, harm).await
}
