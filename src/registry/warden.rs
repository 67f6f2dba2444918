//! A last check on the writes of a resource whose objects change the server itself, as CRDs do.

use async_trait::async_trait;

use super::Endpoint;
use crate::object::json::Map;
use crate::object::{Object, Status, meta};
use crate::store::{Action, Content, Current, Decider, Hold, ObjectName, Outcome, Start};

/// What a warden holds on to until the write has taken effect, or has failed.
pub type Permit = Box<dyn Send + Sync>;

#[async_trait]
pub trait Warden: Send + Sync {
    /// Completes an object that is about to be written, or refuses it.
    async fn admit(&self, new: &mut Map, old: Option<&Object>) -> Result<Option<Permit>, Status>;

    /// Lets an object go. The hold is kept until that has taken effect.
    async fn release(&self, old: &Object) -> Result<Option<Hold>, Status>;

    /// Returns once this state, or removal, has taken effect.
    async fn settle(&self, written: &Object);
}

impl Endpoint {
    /// The way of every verb into the store's loop.
    pub(super) async fn commit(
        &self,
        name: &ObjectName,
        dry_run: bool,
        decider: &mut impl Decider,
    ) -> Result<Outcome, Status> {
        let mut watched = Watched { inner: decider, warden: self.warden.as_deref(), hold: None, permit: None };
        let outcome = self.store.update(name, &self.form, dry_run, &mut watched).await?;
        if let Some(warden) = watched.warden.filter(|_| !dry_run) {
            let (Outcome::Created(object) | Outcome::Updated(object) | Outcome::Removed(object)) = &outcome;
            warden.settle(object).await;
        }
        Ok(outcome)
    }
}

struct Watched<'a, D> {
    inner: &'a mut D,
    warden: Option<&'a dyn Warden>,
    hold: Option<Hold>,
    permit: Option<Permit>,
}

impl<D: Decider> Decider for Watched<'_, D> {
    async fn decide(&mut self, current: Option<Current<'_>>) -> Result<Action, Status> {
        // The inner decider may wait for a stream's caller, so nothing is held meanwhile.
        (self.hold, self.permit) = (None, None);
        let mut action = self.inner.decide(current).await?;
        let (Some(warden), old) = (self.warden, current.map(|current| current.object)) else { return Ok(action) };
        match (&mut action, old) {
            (Action::Remove, Some(old)) => self.hold = warden.release(old).await?,
            (Action::Put(Content::Tree(new), _), Some(old))
                if meta::is_terminating(new) && !meta::is_terminating(&old.tree()?) =>
            {
                warden.release(old).await?;
            }
            (Action::Put(Content::Tree(new), _), old) => self.permit = warden.admit(new, old).await?,
            _ => {}
        }
        Ok(action)
    }

    fn start(&self) -> Start {
        self.inner.start()
    }

    fn may_shed_managers(&self) -> bool {
        self.inner.may_shed_managers()
    }

    fn is_part_of_many(&self) -> bool {
        self.inner.is_part_of_many()
    }
}
