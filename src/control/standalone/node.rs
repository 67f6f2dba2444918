//! What clean-up needs to know of an object.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

use crate::object::json::scan;
use crate::object::meta::FOREGROUND;
use crate::object::name::split_api_version;
use crate::object::{GroupResource, Object, Status};

pub type Uid = Arc<str>;

pub const NAMESPACES: &str = "namespaces";

#[derive(Clone, PartialEq)]
pub struct Node {
    pub resource: Arc<str>,
    pub kind: Box<str>,
    pub namespace: String,
    pub name: String,
    pub owners: Vec<Owner>,
    pub finalizers: Vec<String>,
    pub is_terminating: bool,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub block_owner_deletion: Option<bool>,
}

impl Owner {
    pub fn group(&self) -> &str {
        split_api_version(&self.api_version).0
    }

    pub fn is_blocked(&self) -> bool {
        self.block_owner_deletion == Some(true)
    }

    pub fn names(&self, node: &Node) -> bool {
        self.name == node.name && *self.kind == *node.kind && self.group() == GroupResource::parse(&node.resource).group
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {:?}", self.resource, format!("{}{slash}{}", self.namespace, self.name))
    }
}

impl Node {
    pub fn of(resource: &Arc<str>, object: &Object) -> Self {
        let metadata = scan::at(object.json(), &["metadata"]).unwrap_or("{}");
        let member = |name| scan::at(metadata, &[name]).unwrap_or("null");
        Self {
            resource: resource.clone(),
            kind: scan::at(object.json(), &["kind"]).and_then(scan::string).unwrap_or_default().into(),
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            // An object whose references cannot be read counts as having no owner, and so stays.
            owners: serde_json::from_str(member("ownerReferences")).unwrap_or_default(),
            finalizers: serde_json::from_str(member("finalizers")).unwrap_or_default(),
            is_terminating: member("deletionTimestamp") != "null",
        }
    }

    pub fn changed(&self) -> Status {
        Status::conflict(&GroupResource::parse(&self.resource), &self.name, "it has changed since it was read")
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|held| held == name)
    }

    pub fn waits_for_dependents(&self) -> bool {
        self.is_terminating && self.has_finalizer(FOREGROUND)
    }

    pub fn blocks(&self, owner: &str) -> bool {
        self.owners.iter().any(|it| it.uid == owner && it.is_blocked())
    }
}
