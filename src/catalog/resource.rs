//! What the catalog knows of one resource.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::Webhook;
use crate::object::GroupResource;
use crate::object::name::{api_version, split_api_version};
use crate::object::selector::Derived;
use crate::schema::Schema;

#[derive(Debug, PartialEq)]
pub struct Resource {
    pub name: GroupResource,
    pub kind: String,
    pub list_kind: String,
    pub singular: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub scope: Scope,
    pub lifecycle: Lifecycle,
    /// Sorted by name. Every version has them.
    pub own_subresources: Vec<OwnSubresource>,
    /// `None` if the versions differ only in their `apiVersion`.
    pub webhook: Option<Webhook>,
    /// In Kubernetes' order of priority, the unserved ones too. Never empty.
    pub versions: Vec<Version>,
    /// One of `versions`. A route may choose another.
    pub storage_version: String,
    /// The middle part of its keys, without slashes at the ends. A route may choose another.
    pub key_prefix: String,
    /// Where it was declared, for people: a file and line.
    pub origin: String,
    /// Equal for two definitions that mean the same, wherever they come from. Zero for a built-in one.
    pub fingerprint: u64,
    /// Whether it only stands in for a CRD, as the kind of a service mapping does. A real one takes its place.
    pub is_placeholder: bool,
    /// `None` for a custom resource.
    pub built_in: Option<BuiltIn>,
    /// What a frontend said of it, if it was registered at run time.
    pub registration: Option<Box<Registration>>,
}

/// Where a kind that is compiled into kube-apiserver differs from a custom resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuiltIn {
    pub has_protobuf: bool,
    pub has_generation: bool,
    /// Whether a create keeps the status that it is given.
    pub creates_status: bool,
    /// Whether a replace needs no resource version.
    pub allows_unconditional_update: bool,
    /// Whether a replace creates an object that is missing.
    pub allows_create_on_update: bool,
    /// The versions that kube-apiserver serves by conversion code of its own.
    pub unconvertible: &'static [&'static str],
    /// The versions of those releases of Kubernetes that lack the storage version. Their objects are stored in them.
    pub stored_apart: &'static [&'static str],
    pub derived_fields: &'static [Derived],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scope {
    Namespaced,
    Cluster,
    /// An object has a namespace or not. Only a registered resource can be so.
    Mixed,
}

#[derive(Debug, PartialEq)]
pub struct Version {
    pub name: String,
    /// `<group>/<name>`.
    pub api_version: String,
    pub served: bool,
    pub has_status: bool,
    pub scale: Option<ScalePaths>,
    /// The warning for those who use a deprecated version.
    pub deprecation: Option<String>,
    /// Each is a list of member names from the object's root.
    pub selectable_fields: Vec<Vec<String>>,
    pub columns: Vec<Column>,
    pub(super) schema: Option<SharedSchema>,
}

/// The versions of a CRD that declare the same schema share it. Only those are equal.
#[derive(Clone, Debug)]
pub(super) enum SharedSchema {
    /// With the hash of its text, which is not kept.
    Compiled(Arc<Schema>, u64),
    Lazy(Arc<LazySchema>),
}

/// Built at its first use, since a server uses few of the built-in kinds.
pub(super) struct LazySchema {
    kind: &'static str,
    build: Box<dyn Fn() -> Option<Arc<Schema>> + Send + Sync>,
    built: OnceLock<Option<Arc<Schema>>>,
}

impl LazySchema {
    pub fn new(kind: &'static str, build: impl Fn() -> Option<Arc<Schema>> + Send + Sync + 'static) -> Self {
        Self { kind, build: Box::new(build), built: OnceLock::new() }
    }

    fn get(&self) -> Option<&Schema> {
        self.built.get_or_init(&self.build).as_deref()
    }
}

impl std::fmt::Debug for LazySchema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the schema of {}", self.kind)
    }
}

impl SharedSchema {
    pub fn get(&self) -> Option<&Schema> {
        match self {
            Self::Compiled(schema, _) => Some(schema),
            Self::Lazy(schema) => schema.get(),
        }
    }
}

impl PartialEq for SharedSchema {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Compiled(a, _), Self::Compiled(b, _)) => Arc::ptr_eq(a, b),
            (Self::Lazy(a), Self::Lazy(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

/// Each path is a list of member names from the object's root.
#[derive(Debug, PartialEq)]
pub struct ScalePaths {
    pub spec_replicas: Vec<String>,
    /// What kube-apiserver gives an object that has none.
    pub default_replicas: Option<i64>,
    pub status_replicas: Vec<String>,
    pub label_selector: Option<Vec<String>>,
    pub selector_form: SelectorForm,
}

/// A subresource that a CRD declares.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnSubresource {
    pub name: String,
    /// What it alone may write. Each is a list of member names from the object's root.
    pub paths: Vec<Vec<String>>,
}

/// How an object holds its label selector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectorForm {
    Text,
    /// Labels that must all match.
    Map,
    /// `matchLabels` and `matchExpressions`.
    Structured,
}

impl Resource {
    pub fn is_built_in(&self) -> bool {
        self.built_in.is_some()
    }

    /// A replace of a Passthrough object always is.
    pub fn allows_unconditional_update(&self) -> bool {
        self.lifecycle == Lifecycle::Passthrough || self.built_in.is_some_and(|it| it.allows_unconditional_update)
    }

    pub fn is_namespaces(&self) -> bool {
        self.is_built_in() && matches!(self.lifecycle, Lifecycle::Terminating { .. })
    }

    pub fn allows_create_on_update(&self) -> bool {
        self.built_in.is_some_and(|traits| traits.allows_create_on_update)
    }

    /// False for custom resources, CustomResourceDefinitions and APIServices.
    pub fn has_protobuf(&self) -> bool {
        self.built_in.is_some_and(|traits| traits.has_protobuf)
    }

    /// Whether kube-apiserver serves the resource in this `apiVersion`, and we cannot.
    pub fn is_unconvertible(&self, api_version: &str) -> bool {
        let (group, version) = split_api_version(api_version);
        group == self.name.group && self.built_in.is_some_and(|traits| traits.unconvertible.contains(&version))
    }

    pub fn version(&self, name: &str) -> Option<&Version> {
        self.versions.iter().find(|version| version.name == name)
    }

    /// The preferred one first.
    pub fn served_versions(&self) -> impl Iterator<Item = &Version> {
        self.versions.iter().filter(|version| version.served)
    }
}

impl Version {
    /// One that is served, and has no schema and no subresources.
    pub(super) fn bare(group: &str, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            api_version: api_version(group, name),
            served: true,
            has_status: false,
            scale: None,
            deprecation: None,
            selectable_fields: Vec::new(),
            columns: Vec::new(),
            schema: None,
        }
    }

    /// `None` if it is schemaless.
    pub fn schema(&self) -> Option<&Schema> {
        self.schema.as_ref().and_then(SharedSchema::get)
    }

    /// `None` unless a CRD declares its schema.
    pub(super) fn text_hash(&self) -> Option<u64> {
        match self.schema {
            Some(SharedSchema::Compiled(_, hash)) => Some(hash),
            _ => None,
        }
    }

    /// Whether both were declared with the same schema, or with none.
    pub fn has_schema_of(&self, other: &Self) -> bool {
        self.schema == other.schema
    }
}

/// One of `additionalPrinterColumns`, as declared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// Its `type`.
    pub kind: String,
    pub format: String,
    pub description: String,
    pub priority: i32,
    pub json_path: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    Standard,
    /// Deleted in two phases. Create adds the finalizer.
    Terminating {
        finalizer: Option<String>,
    },
    /// Stored as given.
    Passthrough,
}

/// Its members are those of the stored record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registration {
    pub kind: String,
    pub version: String,
    pub scope: Scope,
    /// `None` is the default prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// `None` is `<group>/<plural>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_prefix: Option<String>,
}
