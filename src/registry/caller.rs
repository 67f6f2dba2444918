//! The other end of an update stream, which can compute a change and have the last word on it.

use async_trait::async_trait;

use super::change::Input;
use crate::object::{Object, Status};
use crate::store::Ttl;

/// What an attempt is about to commit, as its subresource shows it.
pub struct Review {
    /// `None` where the update creates the object.
    pub old: Option<Object>,
    pub new: Object,
    /// The update clears the last finalizer, so the object will go.
    pub removes: bool,
}

#[async_trait]
pub trait Caller: Send {
    /// Gives the replacement for `current`, and its TTL if it has one of its own.
    async fn propose(&mut self, current: Option<&Object>) -> Result<(Input, Option<Ttl>), Status>;

    fn wants_review(&self) -> bool;

    /// Gives the caller's warnings, or its refusal.
    async fn review(&mut self, review: Review) -> Result<Vec<String>, Status>;
}
