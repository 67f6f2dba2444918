//! Keeps new objects out of what is being emptied, and the usual namespaces in place.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::json;

use super::contents::takes_its_objects;
use super::graph::Graph;
use super::node::NAMESPACES;
use super::objects::{Live, MANAGER};
use crate::config::Snapshot;
use crate::control::backoff::Backoff;
use crate::control::definitions::Definitions;
use crate::object::{CRDS, Cause, CauseReason, GroupResource, Reason, Status};
use crate::registry::{CRD_CLEANUP, Standalone, WriteOptions};

/// Only the last may be deleted, and it comes back.
const USUAL_NAMESPACES: [&str; 4] = ["default", "kube-public", "kube-system", "kube-node-lease"];
const NAMESPACE_CHECK: Duration = Duration::from_secs(60);

pub struct Admission {
    definitions: Weak<Definitions>,
    pub(super) graph: Arc<Mutex<Graph>>,
    has_usual_namespaces: AtomicBool,
}

/// Without them, any name is a namespace.
fn serves_namespaces(snapshot: &Snapshot) -> bool {
    let namespaces = snapshot.catalog.get(&GroupResource::parse(NAMESPACES));
    namespaces.is_some_and(|it| it.is_built_in() && it.served_versions().next().is_some())
}

fn is_namespaces(resource: &GroupResource) -> bool {
    resource.group.is_empty() && resource.plural == NAMESPACES
}

/// Its cause tells it from a denial by the policy.
fn forbidden(resource: &GroupResource, name: &str, cause: Cause) -> Status {
    Status::new(Reason::Forbidden, format_args!("{resource} {name:?} is forbidden: {}", cause.message))
        .about(&resource.group, &resource.plural, name)
        .with(|it| it.causes = vec![cause])
}

impl Admission {
    pub fn new(definitions: &Arc<Definitions>) -> Arc<Self> {
        Arc::new(Self {
            definitions: Arc::downgrade(definitions),
            graph: Arc::default(),
            has_usual_namespaces: false.into(),
        })
    }

    pub async fn create_usual_namespaces(&self) -> Result<(), Status> {
        let definitions = self.definitions()?;
        if !serves_namespaces(&definitions.stores.snapshot()) {
            return Ok(());
        }
        let registry = definitions.registry(NAMESPACES).await?;
        // By their keys, so that a value that cannot be read keeps nobody from repairing it.
        let (stored, namespaces) = (registry.store.names().await?, registry.stored_endpoint()?);
        let options = WriteOptions { manager: MANAGER.to_owned(), ..Default::default() };
        let create = async |name| match namespaces.create("", name, json!({}).into(), &options).await {
            Err(error) if error.reason != Reason::AlreadyExists => Err(error),
            _ => Ok(()),
        };
        let missing = USUAL_NAMESPACES.into_iter().filter(|name| stored.iter().all(|it| it.name.as_str() != *name));
        try_join_all(missing.map(create)).await?;
        self.has_usual_namespaces.store(true, Ordering::Release);
        Ok(())
    }

    pub async fn keep_usual_namespaces(self: Arc<Self>) {
        let mut backoff = Backoff::new("the usual namespaces");
        loop {
            match self.create_usual_namespaces().await {
                Ok(()) => {
                    backoff.reset();
                    tokio::time::sleep(NAMESPACE_CHECK).await;
                }
                Err(error) => backoff.after(&error).await,
            }
        }
    }

    /// Comes before a call's use of a resource, since a start does not wait long for the usual namespaces.
    pub async fn prepare(&self, resource: &GroupResource) -> Result<(), Status> {
        if self.has_usual_namespaces.load(Ordering::Acquire) || !is_namespaces(resource) {
            return Ok(());
        }
        match Box::pin(self.create_usual_namespaces()).await {
            Err(error) if matches!(error.reason, Reason::ServiceUnavailable | Reason::Timeout) => {
                Err(Status::unavailable(format_args!("the usual namespaces may be missing: {}", error.message)))
            }
            // A cluster that refuses them, as a full one does, still has to serve the others.
            _ => Ok(()),
        }
    }

    fn definitions(&self) -> Result<Arc<Definitions>, Status> {
        self.definitions.upgrade().ok_or_else(|| Status::unavailable("the server is stopping"))
    }
}

#[async_trait]
impl Standalone for Admission {
    async fn admit_create(&self, resource: &GroupResource, namespace: &str, name: &str) -> Result<(), Status> {
        let (definitions, crd) = (self.definitions()?, resource.to_string());
        // The graph may lag. The CRD cannot go while it has objects, but it may have gone and been created again.
        let may_be_emptied = self.graph.lock().being_emptied(CRDS, &crd).is_some();
        if may_be_emptied
            && Box::pin(Live::read(&definitions, &CRDS.into(), "", &crd)).await?.is_none_or(|it| it.node.is_terminating)
        {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(forbidden(resource, name, Cause::new(CauseReason::FieldValueForbidden, "", why)));
        }
        if namespace.is_empty() || !serves_namespaces(&definitions.stores.snapshot()) {
            return Ok(());
        }
        let namespaces = NAMESPACES.into();
        let read = || Live::read(&definitions, &namespaces, "", namespace);
        let mut found = read().await?;
        if found.is_none() && USUAL_NAMESPACES.contains(&namespace) {
            Box::pin(self.create_usual_namespaces()).await?;
            found = read().await?;
        }
        match found {
            None => Err(Status::not_found(&GroupResource::parse(NAMESPACES), namespace)),
            Some(found) if found.node.is_terminating => {
                // Controllers look for this cause, and some for these words.
                let why =
                    format!("unable to create new content in namespace {namespace} because it is being terminated");
                Err(forbidden(resource, name, Cause::new(CauseReason::NamespaceTerminating, "metadata.namespace", why)))
            }
            Some(_) => Ok(()),
        }
    }

    fn admit_delete(&self, resource: &GroupResource, name: &str) -> Result<Option<&'static str>, Status> {
        if is_namespaces(resource) && USUAL_NAMESPACES[..3].contains(&name) {
            let why = "this namespace may not be deleted";
            return Err(forbidden(resource, name, Cause::new(CauseReason::FieldValueForbidden, "metadata.name", why)));
        }
        let is_emptied = resource.is_crds() && takes_its_objects(&self.definitions()?.stores.snapshot(), name);
        Ok(is_emptied.then_some(CRD_CLEANUP))
    }
}
