//! What the verbs mean: lifecycles, subresources and the checks on every write.

mod built_in;
mod caller;
mod change;
mod commit;
mod create;
mod delete;
mod handler;
mod kinds;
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
mod strategic;
mod subresource;
mod undelete;
mod update;
mod validate;
pub mod view;
mod warnings;
mod write_hook;

pub use caller::{Caller, Review};
pub use change::{Change, FieldValidation, Input};
pub use delete::{DeleteOptions, Deleted};
pub use handler::{Address, ResourceHandler, Written};
pub use lifecycle::Propagation;
pub use options::{Preconditions, UpdateOptions, WriteOptions};
pub use read::{ListOptions, VersionMatch, WatchOptions};
pub use rewrite::{CrdPin, Evidence, Pruning};
pub use undelete::{Candidate, Undeleted};
pub use write_hook::{CRD_CLEANUP, Permit, Standalone, WriteHook};

use std::sync::Arc;

use crate::catalog::mappings::KindConfigs;
use crate::catalog::{self, Resource};
use crate::codec::Form;
use crate::object::Status;
use crate::object::name::{api_version, split_api_version};
use crate::object::status::excerpt;
use crate::store::Store;

/// A resource as callers name it, and the store that holds it.
pub struct Registry {
    pub resource: Arc<Resource>,
    /// If a service mapping has the kind, each object must select one of these.
    pub configs: Option<Arc<KindConfigs>>,
    pub store: Arc<Store>,
    pub write_hook: Option<Arc<dyn WriteHook>>,
    /// Set if this server cleans up itself.
    pub standalone: Option<Arc<dyn Standalone>>,
}

impl Registry {
    /// For the server's own work, which goes on whatever is served, and needs no conversion.
    pub fn stored_endpoint(&self) -> Result<ResourceHandler, Status> {
        // A CRD's defaults and checks know only the shape of `v1`.
        self.endpoint_in(if self.resource.name.is_crds() { "v1" } else { &self.resource.storage_version })
    }

    /// Whether or not the version is served.
    pub fn endpoint_in(&self, version: &str) -> Result<ResourceHandler, Status> {
        let missing = || Status::unknown_resource(format_args!("{} has no version {version}", self.resource.name));
        Ok(ResourceHandler {
            store: self.store.clone(),
            write_hook: self.write_hook.clone(),
            standalone: self.standalone.clone(),
            form: Form::new(&self.resource, version).ok_or_else(missing)?,
            configs: self.configs.clone(),
            conditions: Vec::new(),
        })
    }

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
        match served {
            Some(served) => self.endpoint_in(&served.name),
            None if resource.is_built_in() && resource.served_versions().next().is_none() => {
                Err(Status::unknown_resource(format_args!("{} is turned off by --runtime-config", resource.name)))
            }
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
