//! Replace, patch and apply, as decisions for the store's loop.

use std::sync::Arc;

use jiff::Timestamp;

use super::caller::{Caller, Review, bytes_held_for};
use super::change::{Change, Edit, Input};
use super::create::{check_name, settle_namespace};
use super::managed::{self, Writer};
use super::options::UpdateOptions;
use super::subresource::Subresource;
use super::warnings::Warnings;
use super::{Address, ResourceHandler, Written};
use crate::object::json::{self, Map};
use crate::object::{Cause, Object, ResourceVersion, Status, meta};
use crate::schema::fields::same_members;
use crate::store::{Action, Content, Current, Decider, Outcome, Start, Ttl};

impl ResourceHandler {
    /// Without `change`, `caller` proposes one for each attempt.
    pub async fn update(
        &self,
        address: Address<'_>,
        change: Option<Change>,
        caller: Option<&mut dyn Caller>,
        options: &UpdateOptions,
    ) -> Result<Written, Status> {
        let name = self.object_name(address.namespace, address.name)?;
        let subresource = self.subresource(address.subresource, address.name)?;
        let kind = if matches!(change, None | Some(Change::Replace(_))) { "UpdateOptions" } else { "PatchOptions" };
        options.validate(kind, matches!(change, Some(Change::Apply(_))))?;
        self.check_ttl(options.write.ttl, subresource)?;
        let caller = caller.map(|caller| &mut *caller as &mut dyn Caller);
        if self.is_passthrough() {
            return self.update_verbatim(&name, change, caller, options).await;
        }
        let mut given_warnings = self.first_warnings();
        let decoder = self.decoder(subresource, options.write.validation, &options.write.footprint);
        let replacement_text = if let Some(Change::Replace(input)) = &change { input.text.clone() } else { None };
        let edit = change.map(|change| decoder.edit(change, &mut given_warnings)).transpose()?;
        if let Some(Edit::Replace(replacement)) = &edit {
            check_name(replacement, address.name)?;
        }
        let warnings = Warnings::default();
        let mut update = Update {
            endpoint: self,
            address,
            subresource,
            edit,
            replacement_text,
            caller,
            options,
            given_warnings,
            warnings,
            last_state: None,
        };
        let outcome = self.commit(&name, options.write.dry_run, &mut update).await?;
        let (created, deleted) = (matches!(outcome, Outcome::Created(_)), matches!(outcome, Outcome::Removed(_)));
        let object = update.last_state.unwrap_or_else(|| outcome.into_object());
        Ok(Written { object: subresource.show(object)?, created, deleted, warnings: update.warnings.into_vec() })
    }

    /// What holds where an update finds no object.
    pub(super) fn check_absent(&self, may_create: bool, options: &UpdateOptions, name: &str) -> Result<(), Status> {
        let preconditions = &options.preconditions;
        match may_create {
            false => Err(self.not_found(name)),
            true if preconditions.uid.is_empty() && preconditions.version.is_empty() => Ok(()),
            true => Err(self.gone(name)),
        }
    }

    pub(super) fn gone(&self, name: &str) -> Status {
        Status::conflict(&self.resource().name, name, "it no longer exists")
    }
}

struct Update<'a> {
    endpoint: &'a ResourceHandler,
    address: Address<'a>,
    subresource: Subresource<'a>,
    edit: Option<Edit>,
    /// With this, the first attempt may use up the replacement: a second is rare, and reads it anew.
    replacement_text: Option<Arc<str>>,
    caller: Option<&'a mut dyn Caller>,
    options: &'a UpdateOptions,
    /// Those that hold for every attempt.
    given_warnings: Warnings,
    warnings: Warnings,
    /// What the object would have been, had the update not removed it.
    last_state: Option<Object>,
}

impl Decider for Update<'_> {
    fn start(&self) -> Start {
        if self.caller.is_some() { Start::Latest } else { Start::Guess }
    }

    async fn decide(&mut self, current: Option<Current<'_>>) -> Result<Action, Status> {
        let (held_bytes, current) = (bytes_held_for(current), current.map(|current| current.object));
        let Self { endpoint, address, subresource, options, .. } = *self;
        (self.warnings, self.last_state) = (self.given_warnings.clone(), None);
        match current {
            Some(current) => endpoint.check(&options.preconditions, current, address.name)?,
            None => endpoint.check_absent(self.may_create(), options, address.name)?,
        }
        // A tree is many times as large as its text, so none is built until the caller has answered.
        let (proposal, ttl) = self.proposal(current, held_bytes).await?;
        options.write.footprint.count_current(current)?;
        endpoint.before_validating().await;
        let mut old = current.map(Object::tree).transpose()?;
        // As kube-apiserver does on a read, so that gaining a default is no change.
        old.iter_mut().for_each(|old| endpoint.apply_kind_defaults(old));
        let mut changed = self.changed(proposal, old.as_ref()).await?;
        check_name(&changed, address.name)?;
        settle_namespace(&mut changed, address.namespace)?;
        self.warnings.drop_repeated_owners(&mut changed);
        let mut new = match current.zip(old.as_ref()) {
            Some((current, old)) => self.updated(changed, current, old)?,
            None => self.created(changed)?,
        };
        let removes = current.is_some() && endpoint.lifecycle().is_released(&new);
        // As in kube-apiserver, these two are validated first, and then pruned only by the version that stores them.
        if let Some(schema) = endpoint.form.version().schema()
            && (self.is_apply() || matches!(subresource, Subresource::Scale(_)))
            && (removes || endpoint.store.codec().stores_as(&endpoint.form))
        {
            schema.prune(&mut new);
        }
        self.warnings.note_new_finalizers(endpoint.resource(), &new, old.as_ref());
        drop(old);
        let version = current.and_then(Object::version);
        if let Some(caller) = self.caller.as_mut().filter(|caller| caller.wants_review()) {
            let held_bytes = held_bytes + json::map_footprint(&new);
            let old = current.map(|current| subresource.show_as_given(current)).transpose()?;
            let new = subresource.show_as_given(&Object::from_tree(new.clone(), version))?;
            self.warnings.extend(caller.review(Review { old, new, removes }, held_bytes).await?);
        }
        if removes {
            self.last_state = Some(Object::from_tree(new, version));
            return Ok(Action::Remove);
        }
        Ok(Action::Put(Content::Tree(new), ttl))
    }

    fn may_shed_managers(&self) -> bool {
        !self.is_apply()
    }
}

impl Update<'_> {
    fn is_apply(&self) -> bool {
        matches!(self.edit, Some(Edit::Apply(_)))
    }

    fn may_create(&self) -> bool {
        matches!(self.subresource, Subresource::Main)
            && match self.edit {
                None | Some(Edit::Replace(_)) => self.options.allow_create,
                Some(Edit::Apply(_)) => true,
                Some(Edit::Patch { .. }) => false,
            }
    }

    /// The caller's proposal, unless the update has a change of its own, and the TTL of this attempt.
    async fn proposal(&mut self, current: Option<&Object>, held_bytes: usize) -> Result<(Option<Input>, Ttl), Status> {
        let Self { endpoint, subresource, options, .. } = *self;
        let (None, Some(caller)) = (&self.edit, &mut self.caller) else { return Ok((None, options.write.ttl)) };
        let shown = current.map(|current| subresource.show_as_given(current)).transpose()?;
        let (input, own_ttl) = caller.propose(shown.as_ref(), held_bytes).await?;
        let ttl = own_ttl.unwrap_or(options.write.ttl);
        endpoint.check_ttl(ttl, subresource)?;
        Ok((Some(input), ttl))
    }

    /// The subresource's document as the caller wants it, with its managed fields.
    async fn changed(&mut self, proposal: Option<Input>, old: Option<&Map>) -> Result<Map, Status> {
        let Self { endpoint, subresource, options, .. } = *self;
        let decoder = endpoint.decoder(subresource, options.write.validation, &options.write.footprint);
        let before = old.map(|old| subresource.project(endpoint, old)).transpose()?;
        let before = before.as_deref();
        let writer = Writer { endpoint, subresource, manager: options.write.manager(), now: Timestamp::now() };
        let mut changed = match (&mut self.edit, proposal) {
            (Some(Edit::Apply(applied)), _) => {
                let mut merged = writer.apply(before, applied, options.force).await?;
                // As in kube-apiserver, an apply that alters nothing does not add its version's defaults either.
                let is_idle =
                    before.is_some_and(|before| same_members(before, &merged, &["metadata", "managedFields"]));
                if let Some(fault) = meta::coerce(&mut merged).malformed.into_iter().next() {
                    return Err(Status::bad_request(fault));
                }
                if let Some(schema) = decoder.schema.filter(|_| !is_idle) {
                    let defaulted =
                        decoder.footprint.count_growth(|room| schema.apply_defaults_within(&mut merged, room))?;
                    defaulted.map_err(Status::bad_request)?;
                }
                decoder.normalise(&mut merged).map_err(Status::bad_request)?;
                return Ok(merged);
            }
            (Some(Edit::Replace(replacement)), _) => match &self.replacement_text {
                None => replacement.clone(),
                Some(_) if !replacement.is_empty() => std::mem::take(replacement),
                Some(text) => {
                    let value = json::parse(text.as_bytes()).map_err(Status::internal)?;
                    decoder.whole(value.into(), &mut Warnings::default())?
                }
            },
            (Some(Edit::Patch { patch, duplicates }), _) => {
                let before = before.ok_or_else(|| endpoint.not_found(self.address.name))?;
                decoder.patched(before, patch, duplicates, &mut self.warnings)?
            }
            (None, Some(proposal)) => decoder.whole(proposal, &mut self.warnings)?,
            (None, None) => return Err(Status::bad_request("give a replacement, a patch or an apply")),
        };
        writer.track(before, &mut changed).await?;
        Ok(changed)
    }

    fn created(&self, changed: Map) -> Result<Map, Status> {
        let metadata = meta::of(&changed);
        let has_version = ResourceVersion::parse(json::text(metadata, "resourceVersion"))?.is_some();
        // As in kube-apiserver, a kind that a replace creates by its own rule is held back only by a UID.
        let is_by_rule =
            self.endpoint.resource().allows_create_on_update() && matches!(self.edit, Some(Edit::Replace(_)));
        if metadata.contains_key("uid") || has_version && !is_by_rule {
            return Err(self.endpoint.gone(self.address.name));
        }
        self.endpoint.prepare_new(changed)
    }

    fn updated(&mut self, changed: Map, current: &Object, old: &Map) -> Result<Map, Status> {
        let Self { endpoint, subresource, .. } = *self;
        self.check_own_preconditions(&changed, current)?;
        let mut new = subresource.merge(endpoint, old, changed)?;
        if matches!(subresource, Subresource::Main) {
            endpoint.prepare_kind(&mut new, Some(old));
        }
        keep_system_fields(endpoint, &mut new, old);
        managed::keep_times(old, &mut new);
        self.warnings.extend(endpoint.validate_changed(&new, old, subresource)?);
        Ok(new)
    }

    /// A uid or a resource version in the changed document binds too.
    fn check_own_preconditions(&self, changed: &Map, current: &Object) -> Result<(), Status> {
        let Self { endpoint, address, options, .. } = *self;
        let [uid, version] = ["uid", "resourceVersion"].map(|name| json::text(meta::of(changed), name));
        // After a patch, another uid is a change to an immutable field, and so Invalid.
        if matches!(self.edit, None | Some(Edit::Replace(_))) || matches!(self.subresource, Subresource::Scale(_)) {
            endpoint.check_uid(uid, current, address.name)?;
        }
        if ResourceVersion::parse(version)?.is_some() {
            return endpoint.check_version(version, current, address.name);
        }
        // A proposal is bound to the object that it answers.
        let is_bound = self.edit.is_none() || !options.preconditions.version.is_empty();
        let is_unconditional = options.unconditional || endpoint.resource().allows_unconditional_update();
        if is_bound || is_unconditional || !self.subresource.needs_version() {
            return Ok(());
        }
        let why = "must be specified for an update, unless it is unconditional";
        Err(endpoint.invalid(address.name, vec![Cause::invalid("metadata.resourceVersion", 0, why)]))
    }
}

/// Puts back what only the server may set, and counts a change of what is desired.
fn keep_system_fields(endpoint: &ResourceHandler, new: &mut Map, old: &Map) {
    let has_status = endpoint.form.version().has_status;
    let is_desired = |(name, _): &(&String, _)| *name != "metadata" && !(has_status && *name == "status");
    let desire_changed = endpoint.has_generation()
        && (!new.iter().filter(is_desired).eq(old.iter().filter(is_desired))
            || endpoint.desire_changed_in_metadata(new, old));
    let (metadata, before) = (meta::of_mut(new), meta::of(old));
    metadata.remove("selfLink");
    json::copy_member(metadata, before, "resourceVersion");
    for name in ["creationTimestamp", "deletionTimestamp"].into_iter().filter(|name| before.contains_key(*name)) {
        json::copy_member(metadata, before, name);
    }
    for name in ["uid", "deletionGracePeriodSeconds"] {
        if !metadata.contains_key(name) {
            json::copy_member(metadata, before, name);
        }
    }
    if desire_changed {
        meta::advance_generation(metadata);
    }
}
