//! Create, as a decision for the store's loop.

use jiff::Timestamp;

use super::change::Input;
use super::managed::Writer;
use super::options::WriteOptions;
use super::subresource::{Subresource, copy_path, reserved_paths};
use super::{ResourceHandler, Written};
use crate::catalog::Scope;
use crate::object::json::{self, Map};
use crate::object::status::excerpt;
use crate::object::{Object, Reason, ResourceVersion, Status, meta};
use crate::store::{Action, Content, Current, Decider, ObjectName, Start, Ttl};

/// kube-apiserver's: no vowels, so that no word comes of it.
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const NAME_SUFFIX: usize = 5;
const MAX_NAME_PREFIX: usize = 58;
const NAME_ATTEMPTS: usize = 8;

impl ResourceHandler {
    pub async fn create(
        &self,
        namespace: &str,
        name: &str,
        input: Input,
        options: &WriteOptions,
    ) -> Result<Written, Status> {
        options.validate("CreateOptions", Vec::new())?;
        self.check_ttl(options.ttl, Subresource::Main)?;
        if self.is_passthrough() {
            return self.create_verbatim(namespace, name, input, options).await;
        }
        let mut warnings = self.first_warnings();
        let mut given =
            self.decoder(Subresource::Main, options.validation, &options.footprint).whole(input, &mut warnings)?;
        if !name.is_empty() {
            meta::of_mut(&mut given).entry("name").or_insert(name.into());
            check_name(&given, name)?;
        }
        let namespace = &self.namespace_or_own(namespace, &given).to_owned();
        settle_namespace(&mut given, namespace)?;
        refuse_version(&given)?;
        let writer = Writer {
            endpoint: self,
            subresource: Subresource::Main,
            manager: options.manager(),
            now: Timestamp::now(),
        };
        wipe_system_fields(&mut given);
        // Only here: kube-apiserver lets an apply that creates keep it.
        meta::of_mut(&mut given).remove("deletionGracePeriodSeconds");
        writer.track(None, &mut given).await?;
        warnings.drop_repeated_owners(&mut given);
        warnings.note_new_finalizers(self.resource(), &given, None);
        let object = self.create_named(namespace, given, options).await?;
        Ok(Written { object, created: true, deleted: false, warnings: warnings.into_vec() })
    }

    async fn create_named(&self, namespace: &str, mut given: Map, options: &WriteOptions) -> Result<Object, Status> {
        let metadata = meta::of(&given);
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

    async fn create_once(&self, namespace: &str, given: Map, options: &WriteOptions) -> Result<Object, Status> {
        self.before_validating().await;
        let object = self.prepare_new(given)?;
        let name = self.object_name(namespace, json::text(meta::of(&object), "name"))?;
        self.insert(&name, Content::Tree(object), options).await
    }

    pub(super) async fn insert(
        &self,
        name: &ObjectName,
        content: Content,
        options: &WriteOptions,
    ) -> Result<Object, Status> {
        let mut creation =
            Creation { endpoint: self, name: name.name.as_str(), content: Some(content), ttl: options.ttl };
        Ok(self.commit(name, options.dry_run, &mut creation).await?.into_object())
    }

    pub(super) fn prepare_new(&self, mut object: Map) -> Result<Map, Status> {
        self.reset_status(&mut object);
        reserved_paths(self.resource()).for_each(|path| copy_path(&mut object, &Map::new(), path));
        wipe_system_fields(&mut object);
        let metadata = meta::of_mut(&mut object);
        metadata.insert("uid".into(), uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string().into());
        metadata.insert("creationTimestamp".into(), meta::time::format(Timestamp::now()).into());
        if self.has_generation() {
            metadata.insert("generation".into(), 1.into());
        }
        self.lifecycle().on_create(&mut object);
        self.prepare_kind(&mut object, None);
        let has_status = self.form.version().has_status && object.contains_key("status");
        if let Some(schema) = self.form.schema().filter(|_| has_status || !self.resource().own_subresources.is_empty())
        {
            schema.apply_defaults(&mut object).map_err(Status::bad_request)?;
        }
        self.validate_new(&object)?;
        Ok(object)
    }

    pub(super) fn namespace_or_own<'a>(&self, namespace: &'a str, object: &'a Map) -> &'a str {
        match self.resource().scope {
            Scope::Namespaced if namespace.is_empty() => json::text(meta::of(object), "namespace"),
            Scope::Namespaced | Scope::Cluster | Scope::Mixed => namespace,
        }
    }
}

fn wipe_system_fields(object: &mut Map) {
    let metadata = meta::of_mut(object);
    for name in ["uid", "creationTimestamp", "deletionTimestamp", "selfLink", "resourceVersion"] {
        metadata.remove(name);
    }
}

pub(super) fn refuse_version(object: &Map) -> Result<(), Status> {
    if ResourceVersion::parse(json::text(meta::of(object), "resourceVersion")).is_ok_and(|version| version.is_some()) {
        return Err(Status::bad_request("metadata.resourceVersion must not be set on an object that is to be created"));
    }
    Ok(())
}

pub(super) fn check_name(object: &Map, name: &str) -> Result<(), Status> {
    match json::text(meta::of(object), "name") {
        same if same == name => Ok(()),
        other => Err(mismatch("name", other, name)),
    }
}

pub(super) fn settle_namespace(object: &mut Map, namespace: &str) -> Result<(), Status> {
    let metadata = meta::of_mut(object);
    match json::text(metadata, "namespace") {
        _ if namespace.is_empty() => drop(metadata.remove("namespace")),
        "" => drop(metadata.insert("namespace".into(), namespace.into())),
        same if same == namespace => {}
        other => return Err(mismatch("namespace", other, namespace)),
    }
    Ok(())
}

fn mismatch(what: &str, own: &str, requested: &str) -> Status {
    let (own, requested) = (excerpt(own, 300), excerpt(requested, 300));
    Status::bad_request(format_args!("the object's {what} ({own}) does not match the request's ({requested})"))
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
    endpoint: &'a ResourceHandler,
    name: &'a str,
    content: Option<Content>,
    ttl: Ttl,
}

impl Decider for Creation<'_> {
    /// A second attempt means that the key was taken.
    async fn decide(&mut self, _: Option<Current<'_>>) -> Result<Action, Status> {
        let taken = || Status::already_exists(&self.endpoint.resource().name, self.name);
        Ok(Action::Put(self.content.take().ok_or_else(taken)?, self.ttl))
    }

    fn take_back(&mut self, unwritten: &Object) -> Result<(), Status> {
        self.content = Some(match self.endpoint.is_passthrough() {
            true => Content::Verbatim(unwritten.content()),
            false => Content::Tree(unwritten.tree()?),
        });
        Ok(())
    }

    fn start(&self) -> Start {
        Start::Absence
    }

    fn may_shed_managers(&self) -> bool {
        !self.endpoint.is_passthrough()
    }
}
