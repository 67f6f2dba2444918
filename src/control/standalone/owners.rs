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
use crate::object::{Status, json};
use crate::registry::Propagation;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Keeps,
    /// It exists, but no watch has shown it, so none need show its deletion.
    KeepsUnobserved,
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
async fn standing(
    definitions: &Definitions,
    graph: &Mutex<Graph>,
    owner: &Owner,
    namespace: &str,
) -> Result<Standing, Status> {
    let snapshot = definitions.whole_snapshot().await.map_err(|(_, why)| why)?;
    let group = snapshot.catalog.of_group(owner.group());
    let resource = match Vec::from_iter(group.iter().filter(|resource| resource.kind == owner.kind))[..] {
        [] => return Ok(Standing::OfUnknownKind),
        [only] if only.lifecycle != Lifecycle::Passthrough => only,
        // The name in such an object says nothing of its key.
        _ => return Ok(Standing::Keeps),
    };
    let namespace = if resource.scope == Scope::Cluster { "" } else { namespace };
    if resource.scope != Scope::Cluster && namespace.is_empty() || check_path_segment(&owner.name).is_err() {
        return Ok(Standing::Keeps);
    }
    let found = Live::read(definitions, &Arc::from(resource.name.to_string()), namespace, &owner.name).await?;
    Ok(match found.filter(|found| found.object.uid() == owner.uid) {
        None => Standing::Gone,
        Some(found) if found.node.waits_for_dependents() => Standing::WaitsForDependents,
        Some(_) if graph.lock().get(&owner.uid).is_none() => Standing::KeepsUnobserved,
        Some(_) => Standing::Keeps,
    })
}

/// Deletes an object that no owner keeps, or else drops its references to those that do not. False while it has an
/// owner that the watches have not shown.
pub async fn collect(definitions: &Definitions, graph: &Mutex<Graph>, live: &Live) -> Result<bool, Status> {
    let (node, mut standings) = (&live.node, Vec::new());
    if node.is_terminating {
        return Ok(true);
    }
    for owner in &node.owners {
        standings.push(standing(definitions, graph, owner, &node.namespace).await?);
    }
    if standings.iter().all(Standing::keeps) {
        if let Some(Owner { kind, api_version, .. }) = node.owners.first()
            && standings.iter().all(|it| *it == Standing::OfUnknownKind)
        {
            let why = format!("its owner is a {kind} of {api_version}, which no resource has");
            return Err(Status::unavailable(why));
        }
        return Ok(standings.iter().all(|it| *it == Standing::Keeps));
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
    live.delete(propagation).await?;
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
pub async fn await_dependents(definitions: &Definitions, graph: &Mutex<Graph>, owner: &Live) -> Result<bool, Status> {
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
    // That one's going brings the owner here again.
    let is_in_reach = |it: &Node| owner.node.namespace.is_empty() || it.namespace == owner.node.namespace;
    if graph.lock().dependents(uid).any(|(other, it)| **other != *uid && it.blocks(uid) && is_in_reach(it)) {
        return Ok(true);
    }
    let dependents = dependents_of(definitions, owner).await?;
    if dependents.iter().any(|it| it.node.blocks(uid)) {
        return Ok(false);
    }
    // Without the finalizer it would keep them again. They do not block it, so one that fails goes after it.
    for dependent in &dependents {
        let _ = collect(definitions, graph, dependent).await;
    }
    owner.remove_finalizer(FOREGROUND).await.map(|()| true)
}
