//! The consistent reads and the bound writes of clean-up.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, future, stream};
use serde_json::json;

use super::node::{NAMESPACES, Node, Owner};
use crate::catalog::{Lifecycle, Scope};
use crate::control::definitions::Definitions;
use crate::control::unserved::Outlines;
use crate::object::json::{self, Value};
use crate::object::{CRDS, GroupResource, Object, Reason, Status, meta};
use crate::registry::{
    Address, Change, DeleteOptions, ListOptions, Propagation, Registry, ResourceHandler, UpdateOptions, WriteOptions,
};
use crate::store::PageLimit;

pub const MANAGER: &str = "stowage";
const RESOURCES_AT_ONCE: usize = 8;
const PAGE: PageLimit = PageLimit { items: Some(500), bytes: 4 << 20 };
/// The members of an object's metadata that clean-up goes by.
const DECISIVE: [&str; 4] = ["uid", "ownerReferences", "finalizers", "deletionTimestamp"];

/// An object as a consistent read has found it.
#[derive(Clone)]
pub struct Live {
    pub object: Object,
    pub node: Node,
    endpoint: ResourceHandler,
}

impl Live {
    /// `None` only if its resource says that there is no such object.
    pub async fn read(
        definitions: &Definitions,
        resource: &Arc<str>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Self>, Status> {
        let endpoint = definitions.registry(resource).await?.stored_endpoint()?;
        match endpoint.get(Address { namespace, name, subresource: "" }, "").await {
            Ok(object) => Ok(Some(Self { node: Node::of(resource, &object), object, endpoint })),
            Err(error) if error.reason == Reason::NotFound && !error.unknown_resource => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Fails if it has gone since it was read, even if another has taken its name.
    pub async fn confirm_terminating(self: Arc<Self>) -> Result<(), Status> {
        let Node { resource, namespace, name, .. } = &self.node;
        match self.endpoint.get(Address { namespace, name, subresource: "" }, "").await {
            Ok(now) if now.uid() == self.object.uid() && Node::of(resource, &now).is_terminating => Ok(()),
            Err(error) if error.reason != Reason::NotFound => Err(error),
            _ => Err(self.node.changed()),
        }
    }

    /// Its writes hold only while all that clean-up goes by is as it was read.
    fn bound_endpoint(&self) -> ResourceHandler {
        let (before, changed) = (self.object.clone(), self.node.changed());
        let own: &[_] = if &*self.node.resource == NAMESPACES { &["spec", "status"] } else { &[] };
        self.endpoint.clone().only_if(move |now| {
            let is_same = |path: &[&str]| json::scan::at(now.json(), path) == json::scan::at(before.json(), path);
            let holds = DECISIVE.iter().all(|it| is_same(&["metadata", it])) && own.iter().all(|it| is_same(&[it]));
            future::ready(if holds { Ok(()) } else { Err(changed.clone()) })
        })
    }

    /// Only if `confirm` passes after the state that it deletes was read.
    pub async fn delete<F: Future<Output = Result<(), Status>> + Send + 'static>(
        &self,
        propagation: Propagation,
        confirm: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<(), Status> {
        let options = DeleteOptions { propagation: Some(propagation), ..Default::default() };
        let endpoint = self.bound_endpoint().only_if(move |_| confirm());
        endpoint.delete(&self.node.namespace, &self.node.name, &options).await.map(drop)
    }

    pub async fn patch(&self, subresource: &str, patch: Value) -> Result<(), Status> {
        let write = WriteOptions { manager: MANAGER.to_owned(), ..Default::default() };
        let options = UpdateOptions { write, ..Default::default() };
        let address = Address { namespace: &self.node.namespace, name: &self.node.name, subresource };
        self.bound_endpoint().update(address, Some(Change::MergePatch(patch.into())), None, &options).await.map(drop)
    }

    pub async fn remove_finalizer(&self, name: &str) -> Result<(), Status> {
        let rest: Vec<_> = self.node.finalizers.iter().filter(|held| *held != name).collect();
        self.patch("", json!({"metadata": {"finalizers": rest}})).await
    }

    pub async fn change_owners(&self, change: impl FnOnce(&mut Vec<Value>)) -> Result<(), Status> {
        let mut owners = meta::of(&self.object.tree()?).get("ownerReferences").and_then(Value::as_array).cloned();
        owners.iter_mut().next().map(change);
        self.patch("", json!({"metadata": {"ownerReferences": owners}})).await
    }
}

/// Does `work` for each resource that can have objects in `namespace`, or for all if that is empty. Each failure names
/// its resource, and keeps no other from its turn.
pub async fn for_each_resource<T, F: Future<Output = Result<T, Status>>>(
    definitions: &Definitions,
    namespace: &str,
    work: impl Fn(Arc<Registry>) -> F,
) -> Result<Vec<Result<T, Status>>, Status> {
    let snapshot = definitions.whole_snapshot().await.map_err(|(_, why)| why)?;
    // Another replica may have stored a CRD of which this one has yet to hear.
    let stored = definitions.registry(CRDS).await?.store.names().await?;
    let stored = stored.iter().map(|crd| GroupResource::parse(crd.name.as_str()));
    let names = BTreeSet::from_iter(stored.chain(snapshot.catalog.iter().map(|resource| resource.name.clone())));
    let (snapshot, work) = (&snapshot, &work);
    let visit = |name: GroupResource| async move {
        let is_left_alone = snapshot.catalog.get(&name).is_some_and(|resource| {
            resource.lifecycle == Lifecycle::Passthrough || !namespace.is_empty() && resource.scope == Scope::Cluster
        });
        if is_left_alone {
            return None;
        }
        let outcome = match definitions.registry(&name.to_string()).await {
            Ok(registry) if snapshot.catalog.get(&name).is_some() => work(registry).await,
            Ok(_) => Err(Status::unavailable("its CRD has just come")),
            Err(error) => {
                // A CRD that cannot be used is in nobody's way while it has no objects.
                let outline =
                    Outlines::of(snapshot).route(&name, Scope::Namespaced).filter(|_| !error.unknown_resource);
                match outline {
                    Some(outline) if definitions.stores.count_unserved(&outline).await == Ok(0) => return None,
                    _ => Err(error),
                }
            }
        };
        Some(outcome.map_err(|error| error.with(|it| it.message = format!("{name}: {}", it.message))))
    };
    let outcomes: Vec<_> = stream::iter(names).map(visit).buffer_unordered(RESOURCES_AT_ONCE).collect().await;
    Ok(outcomes.into_iter().flatten().collect())
}

/// All the objects that have such an owner, by consistent reads. Only those whose references have `value` are parsed.
pub async fn dependents(
    definitions: &Definitions,
    namespace: &str,
    value: &str,
    is_meant: impl Fn(&Owner) -> bool,
) -> Result<Vec<Live>, Status> {
    let text = &json::to_string(&value.into());
    let search = |registry: Arc<Registry>| async move {
        let (endpoint, resource) = (registry.stored_endpoint()?, Arc::from(registry.resource.name.to_string()));
        let (mut listing, mut found) = (endpoint.list(&ListOptions { namespace, ..Default::default() }).await?, vec![]);
        let live = |object: &Object| {
            let owners = json::scan::at(object.json(), &["metadata", "ownerReferences"]);
            let live =
                || Live { object: object.clone(), node: Node::of(&resource, object), endpoint: endpoint.clone() };
            Ok((owners.is_some_and(|owners| owners.contains(text)).then(live), object.json().len()))
        };
        loop {
            let page = listing.next_page(PAGE, live).await?;
            found.extend(page.items.into_iter().flatten());
            if page.continue_token.is_none() {
                return Ok(found);
            }
        }
    };
    let found = for_each_resource(definitions, namespace, search).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut found = Vec::from_iter(found.into_iter().flatten().filter(|it| it.node.owners.iter().any(&is_meant)));
    // Cohabitants show the same objects.
    found.sort_by(|a, b| a.object.uid().cmp(b.object.uid()));
    found.dedup_by(|a, b| a.object.uid() == b.object.uid());
    Ok(found)
}
