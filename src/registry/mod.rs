//! What the verbs mean: lifecycles, subresources and the checks on every write.

mod built_in;
mod caller;
mod change;
mod create;
mod delete;
mod label_selector;
mod lifecycle;
mod managed;
mod options;
mod passthrough;
#[cfg(test)]
mod races;
mod read;
mod rewrite;
mod scale;
mod secrets;
mod subresource;
mod update;
mod validate;
pub mod view;
mod warnings;
mod write_hook;

use std::sync::Arc;

pub use caller::{Caller, Review};
pub use change::{Change, Input};
pub use delete::{DeleteOptions, Deleted};
pub use lifecycle::Propagation;
pub use options::{FieldValidation, Preconditions, UpdateOptions, WriteOptions};
pub use read::{ListOptions, VersionMatch, WatchOptions};
pub use rewrite::{CrdPin, Evidence, Pruning};
pub use write_hook::{Permit, WriteHook};

use crate::catalog::mappings::KindConfigs;
use crate::catalog::{self, Resource, Scope};
use crate::codec::Form;
use crate::object::json::Map;
use crate::object::name::{api_version, split_api_version};
use crate::object::status::excerpt;
use crate::object::{Object, Status};
use crate::store::{ObjectName, Segment, Store};
use lifecycle::Lifecycle;

/// A resource as callers name it, and the store that holds it.
pub struct Registry {
    pub resource: Arc<Resource>,
    /// If a service mapping has the kind, each object must select one of these.
    pub configs: Option<Arc<KindConfigs>>,
    pub store: Arc<Store>,
    pub write_hook: Option<Arc<dyn WriteHook>>,
}

/// A resource in the version that one request speaks. The verbs are its methods.
#[derive(Clone)]
pub struct ResourceHandler {
    store: Arc<Store>,
    write_hook: Option<Arc<dyn WriteHook>>,
    form: Form,
    configs: Option<Arc<KindConfigs>>,
}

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

impl Registry {
    /// Without `version`, that of the request's object counts if it is of this group, or else the preferred one.
    pub fn endpoint(&self, version: &str, object: Option<&Input>) -> Result<ResourceHandler, Status> {
        let resource = &self.resource;
        let object = object.filter(|_| resource.lifecycle != catalog::Lifecycle::Passthrough);
        let of_object = object.and_then(|input| input.value.get("apiVersion")?.as_str()).map(split_api_version);
        let wanted = match of_object {
            _ if !version.is_empty() => Some(version),
            Some((group, version)) if group == resource.name.group && !version.is_empty() => Some(version),
            _ => None,
        };
        let served = resource.served_versions().find(|served| wanted.is_none_or(|wanted| wanted == served.name));
        match served.and_then(|served| Form::new(resource, &served.name)) {
            Some(form) => Ok(ResourceHandler {
                store: self.store.clone(),
                write_hook: self.write_hook.clone(),
                form,
                configs: self.configs.clone(),
            }),
            None if wanted.is_some_and(|name| resource.is_unconvertible(&api_version(&resource.name.group, name))) => {
                Err(Status::unknown_resource(format_args!(
                    "{} is not served in version {:?}: its fields differ from those of the stored {}, and only \
                     kube-apiserver has the code to convert them; use one of {:?}",
                    resource.name,
                    wanted.unwrap_or_default(),
                    resource.storage_version,
                    resource.served_versions().map(|served| &served.name).collect::<Vec<_>>(),
                )))
            }
            None => Err(Status::unknown_resource(format_args!(
                "{} is not served in version {:?}; its versions are {:?}",
                resource.name,
                excerpt(wanted.unwrap_or_default(), 100),
                resource.served_versions().map(|served| &served.name).collect::<Vec<_>>(),
            ))),
        }
    }
}

impl ResourceHandler {
    pub fn form(&self) -> &Form {
        &self.form
    }

    fn resource(&self) -> &Resource {
        self.form.resource()
    }

    fn lifecycle(&self) -> Box<dyn Lifecycle + '_> {
        match &self.resource().lifecycle {
            catalog::Lifecycle::Standard => Box::new(lifecycle::Standard),
            catalog::Lifecycle::Terminating { finalizer } => {
                Box::new(lifecycle::Terminating { finalizer: finalizer.as_deref(), is_namespace: self.is_namespaces() })
            }
            catalog::Lifecycle::Passthrough => Box::new(lifecycle::Passthrough),
        }
    }

    fn is_passthrough(&self) -> bool {
        self.resource().lifecycle == catalog::Lifecycle::Passthrough
    }

    /// Any version of this resource or of a cohabitant. `None` if it is gone.
    fn form_of(&self, api_version: &str) -> Option<Form> {
        self.store.codec().form_of(api_version)
    }

    async fn translate(&self, tree: Map, form: &Form) -> Result<Map, Status> {
        self.store.codec().translate(tree, form).await
    }

    /// `None` if the text is empty. A cluster-scoped resource takes none.
    fn namespace(&self, text: &str) -> Result<Option<Segment>, Status> {
        match self.resource().scope {
            _ if text.is_empty() => Ok(None),
            Scope::Namespaced | Scope::Mixed => Segment::new("namespace", text).map(Some),
            Scope::Cluster => Err(Status::bad_request(format_args!(
                "{} is cluster-scoped: leave out the namespace",
                self.resource().name
            ))),
        }
    }

    fn object_name(&self, namespace: &str, name: &str) -> Result<ObjectName, Status> {
        let namespace = self.namespace(namespace)?;
        if namespace.is_none() && self.resource().scope == Scope::Namespaced {
            return Err(Status::bad_request(format_args!("{} is namespaced: give a namespace", self.resource().name)));
        }
        Ok(ObjectName { namespace, name: Segment::new("name", name)? })
    }

    fn not_found(&self, name: &str) -> Status {
        Status::not_found(&self.resource().name, name)
    }
}
