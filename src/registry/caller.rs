//! The other end of an update stream, which can compute a change and have the last word on it.

use async_trait::async_trait;

use super::change::Input;
use crate::object::{Object, Status};
use crate::store::{Current, Ttl};

/// What an attempt is about to commit, as its subresource shows it.
pub struct Review {
    /// `None` where the update creates the object.
    pub old: Option<Object>,
    pub new: Object,
    /// The update clears the last finalizer, so the object will go.
    pub removes: bool,
}

/// What the store's loop keeps in memory while an attempt is decided.
pub(super) fn bytes_held_for(current: Option<Current<'_>>) -> usize {
    current.map_or(0, |current| current.object.weight() + current.stored.weight())
}

/// `held_bytes` is the memory that the attempt keeps until the answer comes.
#[async_trait]
pub trait Caller: Send {
    /// Gives the replacement for `current`, and its TTL if it has one of its own.
    async fn propose(&mut self, current: Option<&Object>, held_bytes: usize) -> Result<(Input, Option<Ttl>), Status>;

    fn wants_review(&self) -> bool;

    /// Gives the caller's warnings, or its refusal.
    async fn review(&mut self, review: Review, held_bytes: usize) -> Result<Vec<String>, Status>;
}
