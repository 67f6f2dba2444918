//! Empties a namespace or a CRD that has been deleted, and then lets it go. Each gives false while objects remain.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::graph::Graph;
use super::node::Owner;
use super::objects::{self, Live, for_each_resource};
use super::owners;
use crate::catalog::Resource;
use crate::config::Snapshot;
use crate::control::definitions::Definitions;
use crate::control::stored_crds::ORIGIN;
use crate::object::json::{self, Value};
use crate::object::status::excerpt;
use crate::object::{GroupResource, Status, meta};
use crate::registry::{CRD_CLEANUP, DeleteOptions, ListOptions, Propagation, Registry};

const NAMESPACE_FINALIZER: &str = "kubernetes";
const REMAINING: &str = "NamespaceContentRemaining";

/// Gives how many remain. Another replica may let `holder` go at any moment, and its name may then be used again. So each
/// delete confirms `holder` after it has read its object.
async fn delete_all(
    holder: &Live,
    registry: &Registry,
    namespace: &str,
    propagation: Option<Propagation>,
) -> Result<usize, Status> {
    let holder = Arc::new(holder.clone());
    let endpoint = registry.stored_endpoint()?.only_if(move |_| holder.clone().confirm_terminating());
    let (selection, mut remaining) = (ListOptions { namespace, ..Default::default() }, 0);
    let options = DeleteOptions { propagation, ..Default::default() };
    endpoint.delete_collection(&selection, &options, |deleted| remaining += usize::from(!deleted.is_gone)).await?;
    Ok(remaining)
}

pub async fn empty_namespace(definitions: &Definitions, namespace: &Live) -> Result<bool, Status> {
    let (tree, name) = (namespace.object.tree()?, namespace.node.name.as_str());
    let holders: Vec<_> = tree.get("spec").and_then(Value::as_object).into_iter().flat_map(meta::finalizers).collect();
    if !holders.contains(&NAMESPACE_FINALIZER) {
        return Ok(true);
    }
    // The second time, no create that found the namespace active can still commit. That costs a write for each
    // resource, so it is not done while the namespace waits anyway.
    for is_last in [false, true] {
        let sweep = |registry: Arc<Registry>| async move {
            if is_last {
                definitions.stores.keyspaces.renew_fence(registry.store.keyspace()).await?;
            }
            let remaining = delete_all(namespace, &registry, name, Some(Propagation::Background)).await?;
            Ok((remaining > 0).then(|| format!("{}: {remaining} with finalizers", registry.resource.name)))
        };
        let outcomes = for_each_resource(definitions, name, sweep).await?.into_iter();
        let mut obstacles: Vec<_> = outcomes.filter_map(|it| it.unwrap_or_else(|why| Some(why.to_string()))).collect();
        if !obstacles.is_empty() {
            obstacles.sort();
            return explain(namespace, &tree, &excerpt(&obstacles.join("; "), 2000)).await.map(|()| false);
        }
    }
    let rest: Vec<_> = holders.into_iter().filter(|held| *held != NAMESPACE_FINALIZER).collect();
    namespace.patch("finalize", json!({"spec": {"finalizers": rest}})).await.map(|()| true)
}

/// Says in the namespace's status why it is still there.
async fn explain(namespace: &Live, tree: &json::Map, why: &str) -> Result<(), Status> {
    let mut conditions =
        json::at(tree, &["status", "conditions"]).and_then(Value::as_array).cloned().unwrap_or_default();
    let before = conditions.iter().position(|it| it["type"] == REMAINING).map(|at| conditions.remove(at));
    if before.as_ref().is_some_and(|it| it["message"] == why) {
        return Ok(());
    }
    let since =
        before.map_or_else(|| meta::time::format(Timestamp::now()).into(), |it| it["lastTransitionTime"].clone());
    conditions.push(json!({
        "type": REMAINING, "status": "True", "reason": "SomeResourcesRemain", "message": why, "lastTransitionTime": since,
    }));
    namespace.patch("status", json!({"status": {"conditions": conditions}})).await
}

/// False where its objects would still be served without it: by a file's CRD, or as a cohabitant's.
pub fn takes_its_objects(snapshot: &Snapshot, crd: &str) -> bool {
    snapshot.route(&GroupResource::parse(crd)).is_ok_and(|it| it.requested.origin == ORIGIN && it.cohabitants.len() < 2)
}

pub async fn empty_crd(definitions: &Arc<Definitions>, graph: &Mutex<Graph>, crd: &Live) -> Result<bool, Status> {
    let snapshot = definitions.whole_snapshot().await.map_err(|(_, why)| why)?;
    if !takes_its_objects(&snapshot, &crd.node.name) {
        // Its objects are not ours to delete, and the log has to say that it waits for them.
        return crd.remove_finalizer(CRD_CLEANUP).await.map(|()| true).map_err(|it| Status::unavailable(&it.message));
    }
    let registry = definitions.registry(&crd.node.name).await?;
    // With no propagation, an object that is to orphan its dependents still does.
    if delete_all(crd, &registry, "", None).await? > 0 {
        return Ok(false);
    }
    // Once the kind is unknown, nothing can prove that such an owner is gone.
    let Resource { name, kind, .. } = &*registry.resource;
    let is_its_own = |owner: &Owner| owner.kind == *kind && owner.group() == name.group;
    let mut outcome = Ok(true);
    for dependent in objects::dependents(definitions, "", kind, is_its_own).await? {
        outcome = outcome.and(owners::collect(definitions, graph, &dependent).await);
    }
    outcome?;
    // This counts the objects while no replica can add one, and is a Conflict if there are any.
    crd.remove_finalizer(CRD_CLEANUP).await.map(|()| true)
}
