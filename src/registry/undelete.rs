//! Brings a deleted object back as it was. It is not validated again, since its schema may have changed since.

use bytes::Bytes;

use super::{ResourceHandler, WriteOptions};
use crate::codec::Decoded;
use crate::object::json::{Map, Value};
use crate::object::{Freshness, Object, Reason, ResourceVersion, Status, meta};
use crate::store::{Content, History, KeyScope, ObjectName, Query, Segment};

const MAX_CHANGED_FIELDS: usize = 10;

/// An object that may be brought back.
pub struct Candidate {
    pub name: ObjectName,
    source: Source,
}

enum Source {
    DeletedAt(ResourceVersion),
    Saved { key: Bytes, value: Bytes },
}

pub enum Undeleted {
    Restored(Object),
    /// Its name is taken. With the fields in which the two differ, as far as the old one is known.
    Exists {
        is_same_object: bool,
        changed_fields: Vec<String>,
    },
}

/// The objects that a call is after.
pub struct Undeletion {
    endpoint: ResourceHandler,
    query: Query,
    dry_run: bool,
}

impl ResourceHandler {
    pub async fn history(&self, namespace: &str, name: &str) -> Result<History, Status> {
        self.store.history(&self.object_name(namespace, name)?).await
    }

    /// Of an object of [`Self::history`].
    pub async fn present(&self, object: Object) -> Result<Object, Status> {
        self.store.codec().present_one(object, &self.form).await
    }

    pub fn undeletion(
        self,
        namespace: &str,
        name: &str,
        labels: &str,
        fields: &str,
        dry_run: bool,
    ) -> Result<Undeletion, Status> {
        Ok(Undeletion { query: self.query(namespace, name, labels, fields)?, endpoint: self, dry_run })
    }
}

impl Undeletion {
    /// Those that were deleted after a version.
    pub async fn in_history(&self, since: Option<ResourceVersion>) -> Result<Vec<Candidate>, Status> {
        let deleted = self.endpoint.store.deleted(&self.query.key_scope).await?;
        if let (KeyScope::One(name), []) = (&self.query.key_scope, &deleted[..]) {
            return Err(self.why_not_in_history(name).await?);
        }
        if !deleted.is_empty() && since.is_some() && since > Some(self.latest().await?) {
            return Err(Status::bad_request(format_args!(
                "{} has not reached that version, so it is one of another resource",
                self.endpoint.resource().name
            )));
        }
        let deleted = deleted.into_iter().filter(|(_, version)| Some(*version) > since);
        Ok(deleted.map(|(name, version)| Candidate { name, source: Source::DeletedAt(version) }).collect())
    }

    /// Fails if the cluster does not answer.
    pub async fn latest(&self) -> Result<ResourceVersion, Status> {
        self.endpoint.store.latest().await
    }

    async fn why_not_in_history(&self, name: &ObjectName) -> Result<Status, Status> {
        let (resource, given) = (&self.endpoint.resource().name, name.name.as_str());
        let place = name.namespace.as_ref().map(|it| format!(" in the namespace {}", it.as_str())).unwrap_or_default();
        let (status, message) = match self.live(name).await? {
            Some(live) if meta::is_terminating(&live.tree()?) => (
                Status::already_exists(resource, given),
                format!(
                    "{resource} {given:?} is still being deleted: bring it back once its finalizers have let it go"
                ),
            ),
            Some(_) => return Ok(Status::already_exists(resource, given)),
            None => (
                Status::not_found(resource, given),
                format!(
                    "the retained history has no deletion of {resource} {given:?}{place}; a snapshot may still have it"
                ),
            ),
        };
        Ok(status.with(|it| it.message = message))
    }

    /// The policy has seen only the call's own namespace and name, so a value must be among those.
    pub fn saved(&self, namespace: &str, name: &str, key: Bytes, value: Bytes) -> Result<Candidate, Status> {
        let name = self.endpoint.object_name(namespace, name)?;
        match &self.query.key_scope {
            KeyScope::Namespace(wanted) if name.namespace.as_ref() != Some(wanted) => {}
            KeyScope::One(wanted) if name != *wanted => {}
            _ => return Ok(Candidate { name, source: Source::Saved { key, value } }),
        }
        Err(Status::bad_request("a value is of another namespace or name than the request's"))
    }

    async fn live(&self, name: &ObjectName) -> Result<Option<Object>, Status> {
        self.endpoint.store.get(name, Freshness::Latest, &self.endpoint.form).await
    }

    /// `None` if the selectors leave it out.
    pub async fn run(&self, Candidate { name, source }: &Candidate) -> Result<Option<Undeleted>, Status> {
        let (endpoint, store) = (&self.endpoint, &self.endpoint.store);
        let decoded = match source {
            Source::DeletedAt(version) => store.before_deletion(name, *version).await?,
            Source::Saved { key, value } => {
                let decoded = store.decode_saved(key, value).await?;
                check_is_of(name, key, &decoded.object, endpoint.is_passthrough())?;
                decoded
            }
        };
        let old = endpoint.present(decoded.object.clone()).await?;
        if !self.query.selector.matches(&old) {
            return Ok(None);
        }
        if let Some(live) = self.live(name).await? {
            return exists(&old, &live).map(Some);
        }
        self.check_whole(&decoded).await?;
        // A dry write would fail for a namespace that the same command brings back first.
        if self.dry_run {
            return Ok(Some(Undeleted::Restored(old)));
        }
        let content = match endpoint.is_passthrough() {
            true => Content::Verbatim(old.content()),
            false => Content::Tree(self.revived(old.tree()?)),
        };
        match endpoint.insert(name, content, &WriteOptions::default()).await {
            Err(taken) if taken.reason == Reason::AlreadyExists => {
                exists(&old, &self.live(name).await?.ok_or(taken)?).map(Some)
            }
            written => Ok(Some(Undeleted::Restored(written?))),
        }
    }

    async fn check_whole(&self, decoded: &Decoded) -> Result<(), Status> {
        if let Some(field) = decoded.object.unknown_field() {
            return Err(Status::bad_request(format_args!(
                "it would lose a field that this release of stowage does not know: {field}"
            )));
        }
        let loss = self.endpoint.store.codec().loss_in_rewriting(decoded).await?;
        loss.map_or(Ok(()), |loss| Err(Status::bad_request(loss)))
    }

    /// Only where every state that is left of it was terminating already.
    fn revived(&self, mut object: Map) -> Map {
        if meta::is_terminating(&object) {
            let metadata = meta::of_mut(&mut object);
            metadata.retain(|name, _| name != "deletionTimestamp" && name != "deletionGracePeriodSeconds");
            if let Some(Value::Array(finalizers)) = metadata.get_mut("finalizers") {
                finalizers.retain(|it| it != meta::ORPHAN && it != meta::FOREGROUND);
            }
            self.endpoint.lifecycle().on_create(&mut object);
        }
        object
    }
}

/// Or a caller could have any ciphertext decrypted into a namespace of its own. Not every cipher ties a value to its key.
fn check_is_of(name: &ObjectName, key: &[u8], object: &Object, is_passthrough: bool) -> Result<(), Status> {
    let (namespace, name) = (name.namespace.as_ref().map_or("", Segment::as_str), name.name.as_str());
    let end = if namespace.is_empty() { format!("/{name}") } else { format!("/{namespace}/{name}") };
    let agrees = |own: &str, given: &str| own == given || (is_passthrough && own.is_empty());
    match key.ends_with(end.as_bytes()) && agrees(object.namespace(), namespace) && agrees(object.name(), name) {
        true => Ok(()),
        false => Err(Status::bad_request("its saved value is of another object")),
    }
}

fn exists(old: &Object, live: &Object) -> Result<Undeleted, Status> {
    let mut changed_fields = Vec::new();
    if !live.has_content(&old.content()) {
        let (old, live) = (Value::from(old.tree()?), Value::from(live.tree()?));
        changed_fields.extend(meta::changed_paths(&old, &live, MAX_CHANGED_FIELDS).iter().map(|path| path.join(".")));
    }
    Ok(Undeleted::Exists { is_same_object: old.uid() == live.uid(), changed_fields })
}
