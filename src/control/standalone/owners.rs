//! Garbage collection by owner references.

use std::sync::Arc;

use parking_lot::Mutex;

use super::graph::Graph;
use super::node::{Node, Owner};
use super::objects::{self, Live};
use crate::catalog::{Lifecycle, Scope};
use crate::control::definitions::Definitions;
use crate::object::meta::{FOREGROUND, ORPHAN};
use crate::object::name::{check_path_segment, split_api_version};
use crate::object::{Status, json};
use crate::registry::Propagation;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Keeps,
    /// It exists, but no watch has shown it, so none need show its deletion.
    KeepsUnobserved,
    WaitsForDependents,
    Gone,
}

impl Standing {
    fn keeps(&self) -> bool {
        matches!(self, Self::Keeps | Self::KeepsUnobserved)
    }
}

/// Fails unless it is known.
async fn standing(
    definitions: &Definitions,
    graph: &Mutex<Graph>,
    owner: &Owner,
    namespace: &str,
) -> Result<Standing, Status> {
    let snapshot = definitions.whole_snapshot().await.map_err(|(_, why)| why)?;
    let group = snapshot.catalog.of_group(split_api_version(&owner.api_version).0);
    let resource = match Vec::from_iter(group.iter().filter(|resource| resource.kind == owner.kind))[..] {
        [] => {
            let kind = format!("{} of {}", owner.kind, owner.api_version);
            return Err(Status::unavailable(format_args!("its owner is a {kind}, which no resource has")));
        }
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
        return Ok(!standings.contains(&Standing::KeepsUnobserved));
    }
    // A write of its references brings it here again.
    if standings.iter().any(Standing::keeps) {
        let mut keeps = standings.iter().map(Standing::keeps);
        return live.change_owners(|owners| owners.retain(|_| keeps.next() == Some(true))).await.map(|()| true);
    }
    let is_awaited = standings.contains(&Standing::WaitsForDependents);
    let (has_dependents, may_be_in_a_circle) = {
        let (graph, uid) = (graph.lock(), live.object.uid());
        (graph.dependents(uid).next().is_some(), graph.dependents(uid).any(|(_, it)| it.waits_for_dependents()))
    };
    if is_awaited && may_be_in_a_circle && node.owners.iter().any(|owner| node.blocks(&owner.uid)) {
        let unblock = |owner: &mut json::Value| owner["blockOwnerDeletion"] = false.into();
        return live.change_owners(|owners| owners.iter_mut().for_each(unblock)).await.map(|()| true);
    }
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
    let found = objects::dependents(definitions, &owner.node.namespace, &json::to_string(&uid.into())).await?;
    let mut found: Vec<_> = found.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
    found.retain(|it| it.object.uid() != uid && it.node.owners.iter().any(|owner| owner.uid == uid));
    // Cohabitants show the same objects.
    found.sort_by(|a, b| a.object.uid().cmp(b.object.uid()));
    found.dedup_by(|a, b| a.object.uid() == b.object.uid());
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
    // That one's going brings the owner here again.
    let is_in_reach = |it: &Node| owner.node.namespace.is_empty() || it.namespace == owner.node.namespace;
    if graph.lock().dependents(uid).any(|(other, it)| **other != *uid && it.blocks(uid) && is_in_reach(it)) {
        return Ok(true);
    }
    if dependents_of(definitions, owner).await?.iter().any(|it| it.node.blocks(uid)) {
        return Ok(false);
    }
    owner.remove_finalizer(FOREGROUND).await.map(|()| true)
}
