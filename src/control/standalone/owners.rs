//! Garbage collection by owner references.

use std::sync::Arc;

use parking_lot::Mutex;

use super::graph::Graph;
use super::node::{Node, Owner};
use super::objects::{self, Live};
use crate::catalog::{Lifecycle, Scope};
use crate::control::definitions::Definitions;
use crate::object::meta::{FOREGROUND, ORPHAN};
use crate::object::name::check_path_segment;
use crate::object::{CRDS, Status, json};
use crate::registry::Propagation;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Exists,
    /// No read could tell that it has gone.
    OutOfReach,
    OfUnknownKind,
    WaitsForDependents,
    Gone,
}

impl Standing {
    fn keeps(&self) -> bool {
        !matches!(self, Self::WaitsForDependents | Self::Gone)
    }
}

/// Fails unless its resource answers.
async fn standing(definitions: &Definitions, owner: &Owner, namespace: &str) -> Result<Standing, Status> {
    let snapshot = definitions.whole_snapshot().await.map_err(|(_, why)| why)?;
    let group = snapshot.catalog.of_group(owner.group());
    let resource = match Vec::from_iter(group.iter().filter(|resource| resource.kind == owner.kind))[..] {
        [] => return Ok(Standing::OfUnknownKind),
        [only] if only.lifecycle != Lifecycle::Passthrough => only,
        // The name in such an object says nothing of its key.
        _ => return Ok(Standing::OutOfReach),
    };
    let namespace = if resource.scope == Scope::Cluster { "" } else { namespace };
    if resource.scope != Scope::Cluster && namespace.is_empty() || check_path_segment(&owner.name).is_err() {
        return Ok(Standing::OutOfReach);
    }
    let found = Live::read(definitions, &Arc::from(resource.name.to_string()), namespace, &owner.name).await?;
    Ok(match found.filter(|found| found.object.uid() == owner.uid) {
        None => Standing::Gone,
        Some(found) if found.node.waits_for_dependents() => Standing::WaitsForDependents,
        Some(_) => Standing::Exists,
    })
}

async fn standings(definitions: &Definitions, node: &Node) -> Result<Vec<Standing>, Status> {
    let mut standings = Vec::new();
    for owner in &node.owners {
        standings.push(standing(definitions, owner, &node.namespace).await?);
    }
    Ok(standings)
}

/// An undelete may have brought back both an object and its owner, with their UIDs.
async fn confirm_garbage(definitions: Arc<Definitions>, node: Node) -> Result<(), Status> {
    if standings(&definitions, &node).await?.iter().any(Standing::keeps) { Err(node.changed()) } else { Ok(()) }
}

/// Deletes an object that no owner keeps, or else drops its references to those that do not. False while it has an
/// owner that the watches have not shown.
pub async fn collect(definitions: &Arc<Definitions>, graph: &Mutex<Graph>, live: &Live) -> Result<bool, Status> {
    let node = &live.node;
    if node.is_terminating {
        return Ok(true);
    }
    let standings = standings(definitions, node).await?;
    if standings.iter().all(Standing::keeps) {
        if let Some(Owner { kind, api_version, .. }) = node.owners.first()
            && standings.iter().all(|it| *it == Standing::OfUnknownKind)
        {
            let why = format!("its owner is a {kind} of {api_version}, which no resource has");
            return Err(Status::unavailable(why));
        }
        // The watches need not show the deletion of an owner that they have yet to show.
        let is_settled =
            |(owner, it): (&Owner, _)| it == Standing::OutOfReach || graph.lock().get(&owner.uid).is_some();
        return Ok(node.owners.iter().zip(standings).all(is_settled));
    }
    // A write of its references brings it here again.
    if standings.iter().any(Standing::keeps) {
        let mut keeps = standings.iter().map(Standing::keeps);
        return live.change_owners(|owners| owners.retain(|_| keeps.next() == Some(true))).await.map(|()| true);
    }
    let is_awaited = standings.contains(&Standing::WaitsForDependents);
    let has_dependents = graph.lock().dependents(live.object.uid()).next().is_some();
    let propagation = if node.has_finalizer(ORPHAN) {
        Propagation::Orphan
    } else if node.has_finalizer(FOREGROUND) || is_awaited && has_dependents {
        Propagation::Foreground
    } else {
        Propagation::Background
    };
    let (definitions, garbage) = (definitions.clone(), node.clone());
    live.delete(propagation, move || confirm_garbage(definitions.clone(), garbage.clone())).await?;
    tracing::info!("deleted {node}, since no owner keeps it");
    Ok(true)
}

/// All of them, by consistent reads: one that was missed would later be taken for garbage.
async fn dependents_of(definitions: &Definitions, owner: &Live) -> Result<Vec<Live>, Status> {
    let uid = owner.object.uid();
    let mut found = objects::dependents(definitions, &owner.node.namespace, uid, |it| it.uid == uid).await?;
    found.retain(|it| it.object.uid() != uid);
    Ok(found)
}

pub async fn orphan_dependents(definitions: &Definitions, owner: &Live) -> Result<(), Status> {
    let mut outcome = Ok(());
    for dependent in dependents_of(definitions, owner).await? {
        let freed = dependent.change_owners(|owners| owners.retain(|it| it["uid"] != owner.object.uid())).await;
        outcome = outcome.and(freed);
    }
    outcome?;
    owner.remove_finalizer(ORPHAN).await
}

/// False while a dependent blocks it that the watches have not shown.
pub async fn await_dependents(
    definitions: &Arc<Definitions>,
    graph: &Mutex<Graph>,
    owner: &Live,
) -> Result<bool, Status> {
    let uid = owner.object.uid();
    let is_in_a_circle = |it: &&Owner| it.is_blocked() && graph.lock().waits_for(uid, &it.uid);
    if let Some(other) = owner.node.owners.iter().find(is_in_a_circle) {
        // Each would wait for the other for ever. The write brings it here again.
        let unblock = |owners: &mut Vec<json::Value>| {
            owners
                .iter_mut()
                .filter(|it| it["uid"] == other.uid)
                .for_each(|it| it["blockOwnerDeletion"] = false.into());
        };
        return owner.change_owners(unblock).await.map(|()| true);
    }
    // Its own CRD waits for it in turn.
    let blocks = |it: &Node| it.blocks(uid) && (&*it.resource, &*it.name) != (CRDS, &*owner.node.resource);
    // That one's going brings the owner here again.
    let is_in_reach = |it: &Node| owner.node.namespace.is_empty() || it.namespace == owner.node.namespace;
    if graph.lock().dependents(uid).any(|(other, it)| **other != *uid && blocks(it) && is_in_reach(it)) {
        return Ok(true);
    }
    let dependents = dependents_of(definitions, owner).await?;
    if dependents.iter().any(|it| blocks(&it.node)) {
        return Ok(false);
    }
    // Without the finalizer it would keep them again. They do not block it, so one that fails goes after it.
    for dependent in &dependents {
        let _ = collect(definitions, graph, dependent).await;
    }
    owner.remove_finalizer(FOREGROUND).await.map(|()| true)
}
