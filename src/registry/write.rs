//! Create and update, as decisions for the store's loop.

use async_trait::async_trait;
use jiff::Timestamp;

use super::change::{self, Change, Edit, Input};
use super::subresource::Facet;
use super::{Address, Endpoint, scale};
use crate::catalog::Scope;
use crate::object::json::{self, Map};
use crate::object::{Cause, Object, Reason, ResourceVersion, Status, meta};
use crate::store::{Action, Decider, Outcome, Ttl};

/// kube-apiserver's: no vowels, so that no word comes of it.
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const NAME_SUFFIX: usize = 5;
const MAX_NAME_PREFIX: usize = 58;
const NAME_ATTEMPTS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    pub dry_run: bool,
    pub ttl: Ttl,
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
}

pub struct Written {
    pub object: Object,
    pub created: bool,
    pub deleted: bool,
    pub warnings: Vec<String>,
}

/// The other end of an update stream.
#[async_trait]
pub trait Caller: Send {
    /// Gives the replacement for `current`, and its TTL if it has one of its own.
    async fn propose(&mut self, current: Option<&Object>) -> Result<(Input, Option<Ttl>), Status>;
}

impl Endpoint {
    pub async fn create(
        &self,
        namespace: &str,
        name: &str,
        input: Input,
        options: &WriteOptions,
    ) -> Result<Written, Status> {
        let mut given = change::whole_object(input, self.expected(Facet::Main))?;
        if !name.is_empty() {
            meta::of_mut(&mut given).entry("name").or_insert(name.into());
            check_name(&given, name)?;
        }
        let namespace = if namespace.is_empty() && self.resource().scope == Scope::Namespaced {
            &json::text(meta::of(&given), "namespace").to_owned()
        } else {
            namespace
        };
        self.settle_namespace(&mut given, namespace)?;
        let metadata = meta::of(&given);
        if ResourceVersion::parse(json::text(metadata, "resourceVersion")).is_ok_and(|version| version.is_some()) {
            return Err(Status::bad_request(
                "metadata.resourceVersion must not be set on an object that is to be created",
            ));
        }
        if !metadata.contains_key("name") && metadata.contains_key("generateName") {
            for _ in 1..NAME_ATTEMPTS {
                match self.create_once(namespace, with_generated_name(given.clone()), options).await {
                    Err(taken) if taken.reason == Reason::AlreadyExists => {}
                    result => return result,
                }
            }
            given = with_generated_name(given);
        }
        self.create_once(namespace, given, options).await
    }

    async fn create_once(&self, namespace: &str, given: Map, options: &WriteOptions) -> Result<Written, Status> {
        let object = self.prepare_new(given)?;
        let name = self.object_name(namespace, json::text(meta::of(&object), "name"))?;
        let mut creation =
            Creation { endpoint: self, name: name.name.as_str(), object: Some(object), ttl: options.ttl };
        let (Outcome::Created(object) | Outcome::Updated(object) | Outcome::Removed(object)) =
            self.store.update(&name, &self.form, options.dry_run, &mut creation).await?;
        Ok(Written { object, created: true, deleted: false, warnings: Vec::new() })
    }

    fn prepare_new(&self, mut object: Map) -> Result<Map, Status> {
        if self.form.version().has_status {
            object.remove("status");
        }
        let metadata = meta::of_mut(&mut object);
        for name in ["deletionTimestamp", "deletionGracePeriodSeconds", "selfLink", "resourceVersion"] {
            metadata.remove(name);
        }
        metadata.insert("uid".into(), uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string().into());
        metadata.insert("creationTimestamp".into(), meta::time::format(Timestamp::now()).into());
        metadata.insert("generation".into(), 1.into());
        self.validate_new(&object)?;
        Ok(object)
    }

    /// Without `change`, `caller` proposes one for each attempt.
    pub async fn update(
        &self,
        address: Address<'_>,
        change: Option<Change>,
        caller: Option<&mut dyn Caller>,
        options: &UpdateOptions,
    ) -> Result<Written, Status> {
        let name = self.object_name(address.namespace, address.name)?;
        let facet = self.facet(address.subresource, address.name)?;
        let edit = change.map(|change| Edit::new(change, self.expected(facet))).transpose()?;
        if let Some(Edit::Replace(replacement)) = &edit {
            check_name(replacement, address.name)?;
        }
        let caller = caller.map(|caller| &mut *caller as &mut dyn Caller);
        let mut update = Update { endpoint: self, address, facet, edit, caller, options, last_state: None };
        let outcome = self.store.update(&name, &self.form, options.write.dry_run, &mut update).await?;
        let (object, created, deleted) = match outcome {
            Outcome::Created(object) => (object, true, false),
            Outcome::Updated(object) => (object, false, false),
            Outcome::Removed(object) => (update.last_state.unwrap_or(object), false, true),
        };
        Ok(Written { object: show(facet, object)?, created, deleted, warnings: Vec::new() })
    }

    fn settle_namespace(&self, object: &mut Map, namespace: &str) -> Result<(), Status> {
        let metadata = meta::of_mut(object);
        match json::text(metadata, "namespace") {
            _ if namespace.is_empty() => drop(metadata.remove("namespace")),
            "" => drop(metadata.insert("namespace".into(), namespace.into())),
            same if same == namespace => {}
            other => {
                let message = format!("the object's namespace ({other}) does not match the request's ({namespace})");
                return Err(Status::bad_request(message));
            }
        }
        Ok(())
    }

    pub(super) fn check(&self, preconditions: &Preconditions, current: &Object, name: &str) -> Result<(), Status> {
        self.check_uid(&preconditions.uid, current, name)?;
        self.check_version(&preconditions.version, current, name)
    }

    fn check_uid(&self, uid: &str, current: &Object, name: &str) -> Result<(), Status> {
        if uid.is_empty() || uid == current.uid() {
            return Ok(());
        }
        let why = format!("its UID is {}, not {uid}; it may have been deleted and created again", current.uid());
        Err(Status::conflict(&self.resource().name, name, why))
    }

    fn check_version(&self, version: &str, current: &Object, name: &str) -> Result<(), Status> {
        if version.is_empty() || ResourceVersion::parse(version)? == current.version() {
            return Ok(());
        }
        let why = "the object has been modified; please apply your changes to the latest version and try again";
        Err(Status::conflict(&self.resource().name, name, why))
    }
}

/// An object as it looks through a facet.
pub(super) fn show(facet: Facet<'_>, object: Object) -> Result<Object, Status> {
    match facet {
        Facet::Main | Facet::Status => Ok(object),
        Facet::Scale(paths) => Ok(Object::from_tree(scale::to_read(&object.tree()?, paths)?, object.version())),
    }
}

fn check_name(object: &Map, name: &str) -> Result<(), Status> {
    match json::text(meta::of(object), "name") {
        same if same == name => Ok(()),
        other => {
            Err(Status::bad_request(format_args!("the object's name ({other}) does not match the request's ({name})")))
        }
    }
}

fn with_generated_name(mut object: Map) -> Map {
    let metadata = meta::of_mut(&mut object);
    let prefix = json::text(metadata, "generateName");
    let mut name = prefix[..prefix.floor_char_boundary(MAX_NAME_PREFIX)].to_owned();
    name.extend((0..NAME_SUFFIX).map(|_| char::from(NAME_ALPHABET[rand::random_range(..NAME_ALPHABET.len())])));
    metadata.insert("name".into(), name.into());
    object
}

struct Creation<'a> {
    endpoint: &'a Endpoint,
    name: &'a str,
    object: Option<Map>,
    ttl: Ttl,
}

impl Decider for Creation<'_> {
    /// A second attempt means that the key was taken.
    async fn decide(&mut self, _: Option<&Object>) -> Result<Action, Status> {
        let object =
            self.object.take().ok_or_else(|| Status::already_exists(&self.endpoint.resource().name, self.name))?;
        Ok(Action::Put(object, self.ttl))
    }

    fn expects_absence(&self) -> bool {
        true
    }
}

struct Update<'a> {
    endpoint: &'a Endpoint,
    address: Address<'a>,
    facet: Facet<'a>,
    edit: Option<Edit>,
    caller: Option<&'a mut dyn Caller>,
    options: &'a UpdateOptions,
    /// What the object would have been, had the update not removed it.
    last_state: Option<Object>,
}

impl Decider for Update<'_> {
    async fn decide(&mut self, current: Option<&Object>) -> Result<Action, Status> {
        let Self { endpoint, address, facet, options, .. } = *self;
        let preconditions = &options.preconditions;
        match current {
            Some(current) => endpoint.check(preconditions, current, address.name)?,
            None if !self.may_create() => return Err(endpoint.not_found(address.name)),
            None if preconditions.uid.is_empty() && preconditions.version.is_empty() => {}
            None => return Err(Status::conflict(&endpoint.resource().name, address.name, "it no longer exists")),
        }
        let old = current.map(Object::tree).transpose()?.unwrap_or_default();
        let (mut changed, ttl) = self.changed(current, &old).await?;
        check_name(&changed, address.name)?;
        endpoint.settle_namespace(&mut changed, address.namespace)?;
        let Some(current) = current else {
            let metadata = meta::of(&changed);
            if metadata.contains_key("uid")
                || ResourceVersion::parse(json::text(metadata, "resourceVersion"))?.is_some()
            {
                return Err(Status::conflict(&endpoint.resource().name, address.name, "it no longer exists"));
            }
            return Ok(Action::Put(endpoint.prepare_new(changed)?, ttl));
        };
        self.check_own_preconditions(&changed, current)?;

        let has_status = endpoint.form.version().has_status;
        let mut new = facet.merge(&old, changed, has_status)?;
        keep_system_fields(&mut new, &old, has_status);
        endpoint.validate_changed(&new, &old, facet)?;
        if endpoint.lifecycle().is_released(&new) {
            self.last_state = Some(Object::from_tree(new, current.version()));
            return Ok(Action::Remove);
        }
        Ok(Action::Put(new, ttl))
    }
}

impl Update<'_> {
    fn may_create(&self) -> bool {
        self.options.allow_create && matches!((self.facet, &self.edit), (Facet::Main, None | Some(Edit::Replace(_))))
    }

    /// The facet's document, as the caller wants it.
    async fn changed(&mut self, current: Option<&Object>, old: &Map) -> Result<(Map, Ttl), Status> {
        let expected = self.endpoint.expected(self.facet);
        let ttl = self.options.write.ttl;
        let before = self.facet.project(old)?;
        match (&self.edit, &mut self.caller) {
            (Some(edit), _) => Ok((edit.apply(&before, expected)?, ttl)),
            (None, Some(caller)) => {
                let shown = current.map(|current| match self.facet {
                    Facet::Scale(_) => Object::from_tree(scale::without_unset(before.into_owned()), current.version()),
                    Facet::Main | Facet::Status => current.clone(),
                });
                let (input, own_ttl) = caller.propose(shown.as_ref()).await?;
                Ok((change::whole_object(input, expected)?, own_ttl.unwrap_or(ttl)))
            }
            (None, None) => Err(Status::bad_request("give one of replace, merge_patch, json_patch and apply")),
        }
    }

    /// A uid or a resource version in the changed document binds too.
    fn check_own_preconditions(&self, changed: &Map, current: &Object) -> Result<(), Status> {
        let Self { endpoint, address, options, .. } = *self;
        let [uid, version] = ["uid", "resourceVersion"].map(|name| json::text(meta::of(changed), name));
        // After a patch, another uid is a change to an immutable field, and so Invalid.
        if matches!(self.edit, None | Some(Edit::Replace(_))) || matches!(self.facet, Facet::Scale(_)) {
            endpoint.check_uid(uid, current, address.name)?;
        }
        if ResourceVersion::parse(version)?.is_some() {
            return endpoint.check_version(version, current, address.name);
        }
        // A proposal is bound to the object that it answers.
        let is_bound = self.edit.is_none() || options.unconditional || !options.preconditions.version.is_empty();
        if is_bound || !self.facet.needs_version() {
            return Ok(());
        }
        let cause = Cause::invalid(
            "metadata.resourceVersion",
            0,
            "must be specified for an update, unless it is unconditional",
        );
        Err(endpoint.invalid(address.name, vec![cause]))
    }
}

/// Puts back what only the server may set, and counts a change of what is desired.
fn keep_system_fields(new: &mut Map, old: &Map, has_status: bool) {
    let is_desired = |(name, _): &(&String, _)| *name != "metadata" && !(has_status && *name == "status");
    let desire_changed = !new.iter().filter(is_desired).eq(old.iter().filter(is_desired));
    let (metadata, before) = (meta::of_mut(new), meta::of(old));
    metadata.remove("selfLink");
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
