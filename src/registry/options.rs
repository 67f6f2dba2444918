//! What a caller says about a write, beside the object.

use super::ResourceHandler;
use super::change::FieldValidation;
use super::subresource::Subresource;
use crate::object::{Cause, Object, ResourceVersion, Status, meta};
use crate::store::{Footprint, Ttl};

#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    pub dry_run: bool,
    pub ttl: Ttl,
    /// Empty if none was given.
    pub manager: String,
    pub validation: FieldValidation,
    pub footprint: Footprint,
}

/// An empty part matches anything.
#[derive(Clone, Debug, Default)]
pub struct Preconditions {
    pub uid: String,
    pub version: String,
}

#[derive(Clone, Debug, Default)]
pub struct UpdateOptions {
    pub write: WriteOptions,
    pub preconditions: Preconditions,
    pub allow_create: bool,
    pub unconditional: bool,
    pub force: bool,
}

impl WriteOptions {
    pub(super) fn manager(&self) -> &str {
        if self.manager.is_empty() { "unknown" } else { &self.manager }
    }

    /// `kind` is what Kubernetes calls these options for this verb.
    pub(super) fn validate(&self, kind: &str, mut causes: Vec<Cause>) -> Result<(), Status> {
        meta::validate_manager(&self.manager, "fieldManager", &mut causes);
        if causes.is_empty() { Ok(()) } else { Err(Status::invalid("meta.k8s.io", kind, "", causes)) }
    }
}

impl UpdateOptions {
    pub(super) fn validate(&self, kind: &str, is_apply: bool) -> Result<(), Status> {
        let fault = if is_apply {
            self.write.manager.is_empty().then(|| Cause::required("fieldManager", "an apply needs a field manager"))
        } else {
            self.force.then(|| Cause::forbidden("force", "only an apply can be forced"))
        };
        self.write.validate(kind, fault.into_iter().collect())
    }
}

impl ResourceHandler {
    /// An object that expires passes no finalizer and no write hook.
    pub(super) fn check_ttl(&self, ttl: Ttl, subresource: Subresource<'_>) -> Result<(), Status> {
        match (ttl, subresource) {
            (Ttl::OfRoute | Ttl::Never, _) => Ok(()),
            (Ttl::After(_), _) if self.write_hook.is_some() => Err(Status::bad_request(format_args!(
                "{} take no `ttl`, since one may go only when it has no objects; use Delete",
                self.resource().name
            ))),
            (Ttl::After(_), Subresource::Main) => Ok(()),
            (
                Ttl::After(_),
                Subresource::Status | Subresource::Scale(_) | Subresource::Finalize | Subresource::Own(_),
            ) => Err(Status::bad_request("a subresource takes no `ttl`, which would remove the whole object")),
        }
    }

    pub(super) fn check(&self, preconditions: &Preconditions, current: &Object, name: &str) -> Result<(), Status> {
        self.check_uid(&preconditions.uid, current, name)?;
        self.check_version(&preconditions.version, current, name)
    }

    pub(super) fn check_uid(&self, uid: &str, current: &Object, name: &str) -> Result<(), Status> {
        if uid.is_empty() || uid == current.uid() {
            return Ok(());
        }
        let why = format!("its UID is {}, not {uid}; it may have been deleted and created again", current.uid());
        Err(Status::conflict(&self.resource().name, name, why))
    }

    pub(super) fn check_version(&self, version: &str, current: &Object, name: &str) -> Result<(), Status> {
        if version.is_empty() || ResourceVersion::parse(version)? == current.version() {
            return Ok(());
        }
        let why = "the object has been modified; please apply your changes to the latest version and try again";
        Err(Status::conflict(&self.resource().name, name, why))
    }
}
