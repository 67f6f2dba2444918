//! Keeps new objects out of what is being emptied, and the usual namespaces from being deleted.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::contents::takes_its_objects;
use super::graph::Graph;
use super::node::NAMESPACES;
use super::objects::Live;
use crate::config::Snapshot;
use crate::control::definitions::Definitions;
use crate::object::{CRDS, Cause, CauseReason, GroupResource, Reason, Status};
use crate::registry::{CRD_CLEANUP, Standalone};

/// Only the last may be deleted, and it comes back.
pub const USUAL_NAMESPACES: [&str; 4] = ["default", "kube-public", "kube-system", "kube-node-lease"];

pub struct Admission {
    definitions: Weak<Definitions>,
    pub(super) graph: Arc<Mutex<Graph>>,
}

/// Without them, any name is a namespace.
pub fn serves_namespaces(snapshot: &Snapshot) -> bool {
    let namespaces = snapshot.catalog.get(&GroupResource::parse(NAMESPACES));
    namespaces.is_some_and(|it| it.is_built_in() && it.served_versions().next().is_some())
}

/// Its cause tells it from a denial by the policy.
fn forbidden(resource: &GroupResource, name: &str, cause: Cause) -> Status {
    Status::new(Reason::Forbidden, format_args!("{resource} {name:?} is forbidden: {}", cause.message))
        .about(&resource.group, &resource.plural, name)
        .with(|it| it.causes = vec![cause])
}

impl Admission {
    pub fn new(definitions: &Arc<Definitions>) -> Arc<Self> {
        Arc::new(Self { definitions: Arc::downgrade(definitions), graph: Arc::default() })
    }

    fn definitions(&self) -> Result<Arc<Definitions>, Status> {
        self.definitions.upgrade().ok_or_else(|| Status::unavailable("the server is stopping"))
    }
}

#[async_trait]
impl Standalone for Admission {
    async fn admit_create(&self, resource: &GroupResource, namespace: &str, name: &str) -> Result<(), Status> {
        // This may lag, but the CRD cannot go while it has objects.
        if self.graph.lock().being_emptied(CRDS, &resource.to_string()).is_some() {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(forbidden(resource, name, Cause::new(CauseReason::FieldValueForbidden, "", why)));
        }
        let definitions = self.definitions()?;
        if namespace.is_empty() || !serves_namespaces(&definitions.stores.snapshot()) {
            return Ok(());
        }
        match Live::read(&definitions, &NAMESPACES.into(), "", namespace).await? {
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
        if (resource.group.as_str(), resource.plural.as_str()) == ("", NAMESPACES)
            && USUAL_NAMESPACES[..3].contains(&name)
        {
            let why = "this namespace may not be deleted";
            return Err(forbidden(resource, name, Cause::new(CauseReason::FieldValueForbidden, "metadata.name", why)));
        }
        let is_emptied = resource.is_crds() && takes_its_objects(&self.definitions()?.stores.snapshot(), name);
        Ok(is_emptied.then_some(CRD_CLEANUP))
    }
}
