//! A last check on the writes of a resource whose objects change the server itself, as CRDs do.

use async_trait::async_trait;

use crate::object::json::Map;
use crate::object::{Object, Status};

/// What a write hook holds on to until the write has taken effect, or has failed.
pub type Permit = Box<dyn Send + Sync>;

#[async_trait]
pub trait WriteHook: Send + Sync {
    /// Completes an object that is about to be written, or refuses it.
    async fn admit(&self, new: &mut Map, old: Option<&Object>) -> Result<Option<Permit>, Status>;

    /// Lets an object go. It is not imminent in a dry run, or while finalizers remain.
    async fn release(&self, old: &Object, is_imminent: bool) -> Result<Option<Permit>, Status>;

    /// Returns once this state, or removal, has taken effect.
    async fn settle(&self, written: &Object);
}
