//! Delete and DeleteCollection, as decisions for the store's loop.

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::lifecycle::{Deletion, Propagation, add_finalizer};
use super::options::Preconditions;
use super::{ListOptions, ResourceHandler};
use crate::codec::Form;
use crate::object::status::excerpt;
use crate::object::{Cause, Object, Reason, ResourceVersion, Selector, Status, meta};
use crate::store::{Action, Content, Current, Decider, Footprint, ObjectName, Outcome, PageLimit, Purge, Start, Ttl};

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

impl ResourceHandler {
    pub async fn delete(&self, namespace: &str, name: &str, options: &DeleteOptions) -> Result<Deleted, Status> {
        self.delete_if(&self.object_name(namespace, name)?, options, None).await
    }

    /// Removes a value that cannot be read, and gives a warning that says what was wrong with it.
    pub async fn remove_unreadable(
        &self,
        namespace: &str,
        name: &str,
        options: &DeleteOptions,
    ) -> Result<String, Status> {
        let refuse = |why: &str| {
            Status::invalid("meta.k8s.io", "DeleteOptions", name, vec![Cause::forbidden("removeUnreadable", why)])
        };
        let Preconditions { uid, version } = &options.preconditions;
        if !uid.is_empty() || options.propagation.is_some() {
            return Err(refuse("it cannot go with a UID precondition or a propagation, which need the object"));
        }
        // As in any precondition, "0" matches nothing.
        let version = (!version.is_empty()).then(|| ResourceVersion::parse(version)).transpose()?;
        let version = version.map(|version| version.unwrap_or(ResourceVersion(0)));
        match self.store.purge(&self.object_name(namespace, name)?, version, options.dry_run).await? {
            Purge::Removed(value) => Ok(Status::from(value).to_string()),
            Purge::Absent => Err(self.not_found(name)),
            Purge::Readable => Err(refuse("the object can be read; delete it without this option")),
            Purge::Intact(value) => Err(refuse(&format!(
                "the value is not damaged: {}; give this server the key, or delete it through one that knows its \
                 format. If the key is lost for good, list any new secret under its name, run `stowage rewrite {} \
                 --forget-key <provider>:<name>`, and try again",
                value.why,
                self.resource().name
            ))),
            Purge::OtherVersion(found) => {
                Err(Status::conflict(&self.resource().name, name, format_args!("the value is now at version {found}")))
            }
        }
    }

    /// With `selector`, as a part of a collection: an object that it does not select counts as not found.
    async fn delete_if(
        &self,
        name: &ObjectName,
        options: &DeleteOptions,
        selector: Option<&Selector>,
    ) -> Result<Deleted, Status> {
        let footprint = Footprint::new(&self.store.quota().memory);
        let mut removal =
            Removal { endpoint: self, name: name.name.as_str(), options, selector, pinned_uid: None, footprint };
        let outcome = self.commit(name, options.dry_run, &mut removal).await?;
        Ok(Deleted { is_gone: matches!(outcome, Outcome::Removed(_)), object: outcome.into_object() })
    }

    /// Deletes what one snapshot selects and is still selected at its turn, and reports each object.
    pub async fn delete_collection(
        &self,
        selection: &ListOptions<'_>,
        options: &DeleteOptions,
        mut report: impl FnMut(Deleted),
    ) -> Result<(), Status> {
        if self.is_namespaces() {
            return Err(Status::new(Reason::MethodNotAllowed, "namespaces are deleted one at a time, by name"));
        }
        let mut has_written = false;
        let result = async {
            let selector =
                &self.query(selection.namespace, selection.name, selection.labels, selection.fields)?.selector;
            let mut listing = self.list(selection).await?;
            loop {
                let page = listing.next_names(COLLECTION_PAGE).await?;
                let delete = |name| async move { (self.delete_if(&name, options, Some(selector)).await, name) };
                // The page is finished even after a failure, so that what was written is known.
                let (mut names, mut failure): (_, Option<Status>) = (page.items, None);
                // Large objects may have taken each other's room, so those that were refused get another try, alone.
                for at_once in [CONCURRENT_DELETES, 1] {
                    let mut results = stream::iter(std::mem::take(&mut names)).map(delete).buffered(at_once);
                    while let Some((result, name)) = results.next().await {
                        has_written |= result.as_ref().map_or_else(|error| error.outcome_unknown, |_| !options.dry_run);
                        match result.map(&mut report) {
                            Err(error) if error.reason == Reason::TooManyRequests && at_once > 1 => names.push(name),
                            Err(error) if error.reason != Reason::NotFound => failure = failure.or(Some(error)),
                            _ => {}
                        }
                    }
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
    endpoint: &'a ResourceHandler,
    name: &'a str,
    options: &'a DeleteOptions,
    selector: Option<&'a Selector>,
    pinned_uid: Option<String>,
    footprint: Footprint,
}

impl Decider for Removal<'_> {
    fn is_part_of_many(&self) -> bool {
        self.selector.is_some()
    }

    fn start(&self) -> Start {
        // A stale guess would pin the wrong object.
        if self.endpoint.lifecycle().pins_delete() { Start::Latest } else { Start::Guess }
    }

    async fn decide(&mut self, current: Option<Current<'_>>) -> Result<Action, Status> {
        let Self { endpoint, name, options, selector, .. } = *self;
        let is_meant = |current: &Current<'_>| selector.is_none_or(|selector| selector.matches(current.object));
        let Current { object: current, stored } = current.filter(is_meant).ok_or_else(|| endpoint.not_found(name))?;
        endpoint.check(&options.preconditions, current, name)?;
        let lifecycle = endpoint.lifecycle();
        if lifecycle.pins_delete() {
            let pinned = endpoint.check_uid(self.pinned_uid.get_or_insert_with(|| current.uid().into()), current, name);
            pinned.map_err(|conflict| if selector.is_some() { endpoint.not_found(name) } else { conflict })?;
        }
        // As in kube-apiserver, a delete writes the caller's version back. But what a cohabitant cannot show stays,
        // for the finalizers of the resource that stored it.
        let is_own = |form: Form| form.resource().name == endpoint.resource().name;
        let marked = if endpoint.form_of(stored.api_version()).is_some_and(is_own) { current } else { stored };
        self.footprint.count_deleted(marked)?;
        let (mut propagation, mut held) = (options.propagation, None);
        if let Some(standalone) = &endpoint.standalone {
            let finalizer = standalone.admit_delete(&endpoint.resource().name, name)?;
            if finalizer.is_some() || propagation.is_none() && endpoint.orphans_by_default() {
                let mut tree = marked.tree()?;
                if !meta::is_terminating(&tree) {
                    let has_chosen = meta::finalizers(meta::of(&tree)).any(|it| it == meta::FOREGROUND);
                    propagation = propagation.or((finalizer.is_none() && !has_chosen).then_some(Propagation::Orphan));
                    finalizer.inspect(|finalizer| add_finalizer(meta::of_mut(&mut tree), finalizer));
                    held = Some(Object::from_tree(tree, marked.version()));
                }
            }
        }
        match lifecycle.on_delete(held.as_ref().unwrap_or(marked), propagation, Timestamp::now())? {
            Deletion::Remove => Ok(Action::Remove),
            Deletion::Rewrite(object) => Ok(Action::Put(Content::Tree(object), Ttl::OfRoute)),
            // Deleting a collection is safe to repeat, so there it just counts as terminating.
            Deletion::Blocked(_) if selector.is_some() => Ok(Action::Keep),
            Deletion::Blocked(finalizers) => {
                let why = format!("it is terminating, and goes when its finalizers do: {}", finalizers.join(", "));
                Err(Status::conflict(&endpoint.resource().name, name, excerpt(&why, 1000)))
            }
        }
    }
}
