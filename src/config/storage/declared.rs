//! A StorageConfiguration as it was read.

use std::collections::BTreeMap;

use super::clusters::DeclaredCluster;
use crate::catalog::MediaType;
use crate::config::diagnostic::{Located, SourceLocation};
use crate::object::GroupResource;
use crate::routing::{DisabledStorage, Override, Setting, Target};

/// What one document says, before flags, defaults and the catalog are brought in.
#[derive(Default)]
pub struct DeclaredStorage {
    /// `None` if there is no document.
    pub(super) place: Option<SourceLocation>,
    pub(super) clusters: Vec<DeclaredCluster>,
    pub(super) default_cluster: Option<Located<String>>,
    pub(super) default_prefix: Option<Setting<String>>,
    pub(super) default_media_type: Option<Setting<MediaType>>,
    pub(super) overrides: BTreeMap<Target, DeclaredOverride>,
    pub(super) cohabitation: Vec<Located<Vec<Located<GroupResource>>>>,
    pub(super) storage_disabled: Vec<Located<DisabledStorage>>,
}

pub(super) struct DeclaredOverride {
    /// Of its `resource`.
    pub(super) place: SourceLocation,
    pub(super) cluster: Option<Located<String>>,
    pub(super) storage_version: Option<Located<String>>,
    /// The fields that refer to nothing else.
    pub(super) settings: Override,
}
