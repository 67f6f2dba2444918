//! Runs a write in the store's loop, with the resource's write hook.

use std::sync::Arc;

use async_trait::async_trait;

use super::handler::{Condition, ResourceHandler};
use super::write_hook::{CRD_CLEANUP, Permit, Standalone, WriteHook};
use crate::object::{GroupResource, Object, Status, meta};
use crate::store::{Action, Content, CreateCheck, Current, Decider, ObjectName, Outcome, Segment, Start};

impl ResourceHandler {
    /// The way of every verb into the store's loop.
    pub(super) async fn commit(
        &self,
        name: &ObjectName,
        dry_run: bool,
        decider: &mut impl Decider,
    ) -> Result<Outcome, Status> {
        let standalone = self.standalone.as_deref().filter(|_| !self.is_passthrough());
        let admission = standalone.map(|standalone| Admission { standalone, resource: &self.resource().name, name });
        let (write_hook, conditions) = (self.write_hook.as_deref(), &self.conditions);
        let mut watched = Watched { inner: decider, conditions, write_hook, admission, dry_run, permit: None };
        let outcome = self.store.update(name, &self.form, dry_run, &mut watched).await?;
        if let Some(write_hook) = watched.write_hook.filter(|_| !dry_run) {
            let (Outcome::Created(object) | Outcome::Updated(object) | Outcome::Removed(object)) = &outcome;
            write_hook.settle(object).await;
        }
        Ok(outcome)
    }
}

struct Watched<'a, D> {
    inner: &'a mut D,
    conditions: &'a [Arc<Condition>],
    write_hook: Option<&'a dyn WriteHook>,
    admission: Option<Admission<'a>>,
    dry_run: bool,
    permit: Option<Permit>,
}

struct Admission<'a> {
    standalone: &'a dyn Standalone,
    resource: &'a GroupResource,
    name: &'a ObjectName,
}

#[async_trait]
impl CreateCheck for Admission<'_> {
    async fn check(&self) -> Result<(), Status> {
        let namespace = self.name.namespace.as_ref().map_or("", Segment::as_str);
        self.standalone.admit_create(self.resource, namespace, self.name.name.as_str()).await
    }
}

impl<D: Decider> Decider for Watched<'_, D> {
    async fn decide(&mut self, current: Option<Current<'_>>) -> Result<Action, Status> {
        // The inner decider may wait for a stream's caller, so nothing is held meanwhile.
        self.permit = None;
        if let Some(current) = current {
            for condition in self.conditions {
                condition(current.object.clone()).await?;
            }
        }
        let mut action = self.inner.decide(current).await?;
        let (Some(write_hook), old) = (self.write_hook, current.map(|current| current.object)) else {
            return Ok(action);
        };
        match (&mut action, old) {
            (Action::Remove, Some(old)) => self.permit = write_hook.release(old, !self.dry_run).await?,
            (Action::Put(Content::Tree(new), _), Some(old))
                if meta::is_terminating(new) && !meta::is_terminating(&old.tree()?) =>
            {
                let is_emptied =
                    self.admission.is_some() && meta::finalizers(meta::of(new)).any(|it| it == CRD_CLEANUP);
                if !is_emptied {
                    write_hook.release(old, false).await?;
                }
            }
            (Action::Put(Content::Tree(new), _), old) => self.permit = write_hook.admit(new, old).await?,
            _ => {}
        }
        Ok(action)
    }

    fn take_back(&mut self, unwritten: &Object) -> Result<(), Status> {
        self.permit = None;
        self.inner.take_back(unwritten)
    }

    fn create_check(&self) -> Option<&dyn CreateCheck> {
        self.admission.as_ref().map(|admission| admission as _)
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
