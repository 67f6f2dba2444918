//! What the verbs share: a resource in the version of one request.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::lifecycle::{self, Lifecycle};
use super::write_hook::{Standalone, WriteHook};
use crate::catalog::mappings::KindConfigs;
use crate::catalog::{self, Resource, Scope};
use crate::codec::Form;
use crate::object::json::Map;
use crate::object::{Object, Status};
use crate::store::{ObjectName, Segment, Store};

/// A resource in the version that one request speaks. The verbs are its methods.
#[derive(Clone)]
pub struct ResourceHandler {
    pub(super) store: Arc<Store>,
    pub(super) write_hook: Option<Arc<dyn WriteHook>>,
    pub(super) standalone: Option<Arc<dyn Standalone>>,
    pub(super) form: Form,
    pub(super) configs: Option<Arc<KindConfigs>>,
    pub(super) conditions: Vec<Arc<Condition>>,
}

pub(super) type Condition = dyn Fn(Object) -> BoxFuture<'static, Result<(), Status>> + Send + Sync;

/// What a request is about. An empty part was not given.
#[derive(Clone, Copy)]
pub struct Address<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

pub struct Written {
    pub object: Object,
    pub created: bool,
    pub deleted: bool,
    pub warnings: Vec<String>,
}

impl ResourceHandler {
    pub fn form(&self) -> &Form {
        &self.form
    }

    /// Its writes then replace only a state that has passed `condition`. Unlike a version as a precondition, this does not
    /// starve beside a busy writer.
    pub fn only_if<F>(mut self, condition: impl Fn(Object) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        self.conditions.push(Arc::new(move |current| Box::pin(condition(current))));
        self
    }

    pub(super) fn resource(&self) -> &Resource {
        self.form.resource()
    }

    pub(super) fn lifecycle(&self) -> Box<dyn Lifecycle + '_> {
        match &self.resource().lifecycle {
            catalog::Lifecycle::Standard => Box::new(lifecycle::Standard),
            catalog::Lifecycle::Terminating { finalizer } => {
                Box::new(lifecycle::Terminating { finalizer: finalizer.as_deref(), is_namespace: self.is_namespaces() })
            }
            catalog::Lifecycle::Passthrough => Box::new(lifecycle::Passthrough),
        }
    }

    pub(super) fn is_passthrough(&self) -> bool {
        self.resource().lifecycle == catalog::Lifecycle::Passthrough
    }

    /// Any version of this resource or of a cohabitant. `None` if it is gone.
    pub(super) fn form_of(&self, api_version: &str) -> Option<Form> {
        self.store.codec().form_of(api_version)
    }

    pub(super) async fn translate(&self, tree: Map, form: &Form) -> Result<Map, Status> {
        self.store.codec().translate(tree, form).await
    }

    /// `None` if the text is empty. A cluster-scoped resource takes none.
    pub(super) fn namespace(&self, text: &str) -> Result<Option<Segment>, Status> {
        match self.resource().scope {
            _ if text.is_empty() => Ok(None),
            Scope::Namespaced | Scope::Mixed => Segment::new("namespace", text).map(Some),
            Scope::Cluster => Err(Status::bad_request(format_args!(
                "{} is cluster-scoped: leave out the namespace",
                self.resource().name
            ))),
        }
    }

    pub(super) fn object_name(&self, namespace: &str, name: &str) -> Result<ObjectName, Status> {
        let namespace = self.namespace(namespace)?;
        if namespace.is_none() && self.resource().scope == Scope::Namespaced {
            return Err(Status::bad_request(format_args!("{} is namespaced: give a namespace", self.resource().name)));
        }
        Ok(ObjectName { namespace, name: Segment::new("name", name)? })
    }

    pub(super) fn not_found(&self, name: &str) -> Status {
        Status::not_found(&self.resource().name, name)
    }
}
