//! The say that the rest of the server has in a write.

use async_trait::async_trait;

use crate::object::json::Map;
use crate::object::{GroupResource, Object, Status};

/// What a write hook holds on to until the write has taken effect, or has failed.
pub type Permit = Box<dyn Send + Sync>;

/// Holds a CRD until its objects have gone.
pub const CRD_CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

/// What a server that cleans up itself adds to creates and deletes.
#[async_trait]
pub trait Standalone: Send + Sync {
    /// Refuses a new object whose namespace or CRD is missing or on its way out. `namespace` may be empty.
    async fn admit_create(&self, resource: &GroupResource, namespace: &str, name: &str) -> Result<(), Status>;

    /// Refuses a delete, or gives a finalizer that the object is to get first.
    fn admit_delete(&self, resource: &GroupResource, name: &str) -> Result<Option<&'static str>, Status>;
}

/// A last check on the writes of a resource whose objects change the server itself, as CRDs do.
#[async_trait]
pub trait WriteHook: Send + Sync {
    /// Completes an object that is about to be written, or refuses it.
    async fn admit(&self, new: &mut Map, old: Option<&Object>) -> Result<Option<Permit>, Status>;

    /// Lets an object go. It is not imminent in a dry run, or while finalizers remain.
    async fn release(&self, old: &Object, is_imminent: bool) -> Result<Option<Permit>, Status>;

    /// Returns once this state, or removal, has taken effect.
    async fn settle(&self, written: &Object);
}
