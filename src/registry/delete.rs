//! Delete and DeleteCollection, as decisions for the store's loop.

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::lifecycle::{Deletion, Propagation};
use super::write::Preconditions;
use super::{Endpoint, ListOptions};
use crate::object::{Object, Reason, Status};
use crate::store::{Action, Decider, ObjectName, Outcome, PageLimit, Ttl};

const COLLECTION_PAGE: PageLimit = PageLimit { items: Some(500), bytes: 4 << 20 };
const CONCURRENT_DELETES: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    pub preconditions: Preconditions,
    pub propagation: Option<Propagation>,
    pub dry_run: bool,
}

pub struct Deleted {
    pub object: Object,
    /// False: it is terminating, and still stored.
    pub is_gone: bool,
}

impl Endpoint {
    pub async fn delete(&self, namespace: &str, name: &str, options: &DeleteOptions) -> Result<Deleted, Status> {
        self.delete_if(&self.object_name(namespace, name)?, options, &|_| true).await
    }

    /// An object for which `is_meant` fails counts as not found.
    async fn delete_if(
        &self,
        name: &ObjectName,
        options: &DeleteOptions,
        is_meant: &(dyn Fn(&Object) -> bool + Sync),
    ) -> Result<Deleted, Status> {
        let mut removal = Removal { endpoint: self, name: name.name.as_str(), options, is_meant };
        Ok(match self.store.update(name, &self.form, options.dry_run, &mut removal).await? {
            Outcome::Removed(object) => Deleted { object, is_gone: true },
            Outcome::Created(object) | Outcome::Updated(object) => Deleted { object, is_gone: false },
        })
    }

    /// Deletes what one snapshot selects and is still selected at its turn, and reports each object.
    pub async fn delete_collection(
        &self,
        selection: &ListOptions<'_>,
        options: &DeleteOptions,
        mut report: impl FnMut(Deleted),
    ) -> Result<(), Status> {
        let mut has_written = false;
        let result = async {
            let selector = &self.query(selection.namespace, selection.labels, selection.fields)?.selector;
            let mut listing = self.list(selection).await?;
            loop {
                let name = |object: &Object| Ok((self.object_name(object.namespace(), object.name())?, 0));
                let page = listing.next_page(COLLECTION_PAGE, name).await?;
                let delete =
                    |name| async move { self.delete_if(&name, options, &|object| selector.matches(object)).await };
                let mut results = stream::iter(page.items).map(delete).buffered(CONCURRENT_DELETES);
                // The page is finished even after a failure, so that what was written is known.
                let mut failure: Option<Status> = None;
                while let Some(result) = results.next().await {
                    has_written |= result.as_ref().map_or_else(|error| error.outcome_unknown, |_| !options.dry_run);
                    let error = result.map(&mut report).err().filter(|error| error.reason != Reason::NotFound);
                    failure = failure.or(error);
                }
                if failure.is_some() || page.continue_token.is_none() {
                    return failure.map_or(Ok(()), Err);
                }
            }
        };
        result.await.map_err(|error| if has_written { partly_done(error) } else { error })
    }
}

/// An error after some objects went must not say that nothing was written.
fn partly_done(error: Status) -> Status {
    error.with(|it| {
        it.message += "; some of the objects may have been deleted, and it is safe to repeat the call";
        it.outcome_unknown = true;
        if it.reason == Reason::ServiceUnavailable {
            it.reason = Reason::Timeout;
        }
    })
}

struct Removal<'a> {
    endpoint: &'a Endpoint,
    name: &'a str,
    options: &'a DeleteOptions,
    is_meant: &'a (dyn Fn(&Object) -> bool + Sync),
}

impl Decider for Removal<'_> {
    async fn decide(&mut self, current: Option<&Object>) -> Result<Action, Status> {
        let current =
            current.filter(|object| (self.is_meant)(object)).ok_or_else(|| self.endpoint.not_found(self.name))?;
        self.endpoint.check(&self.options.preconditions, current, self.name)?;
        Ok(match self.endpoint.lifecycle().on_delete(current.tree()?, self.options.propagation, Timestamp::now())? {
            Deletion::Remove => Action::Remove,
            Deletion::Hold(object) => Action::Put(object, Ttl::OfRoute),
        })
    }
}
