//! The past of a resource's objects, as far as it has not been compacted.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::bound_store::BoundStore;
use super::place::{Place, Stored, before_decoding, before_decoding_changes};
use super::{KeyScope, ObjectName};
use crate::backend::{self, Entry, KeyRange, Read, Revision};
use crate::codec::Decoded;
use crate::keyspace::Retained;
use crate::object::json::scan;
use crate::object::{Object, Reason, ResourceVersion, Status, meta};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Happened {
    /// It was written before the retained history starts.
    Existing,
    Added,
    Modified,
    Deleted,
}

pub struct PastVersion {
    pub version: ResourceVersion,
    pub happened: Happened,
    pub manager: String,
    /// In its stored form. Of a deletion, the last state.
    pub object: Result<Object, Status>,
}

/// Of one object, oldest first.
pub struct History {
    place: Arc<Place>,
    retained: Retained,
    existing: Option<Entry>,
}

impl History {
    /// The oldest version at which the resource can be read.
    pub fn oldest(&self) -> ResourceVersion {
        self.place.version(self.retained.oldest)
    }

    pub async fn next(&mut self) -> Result<Option<Vec<PastVersion>>, Status> {
        let place = &self.place;
        let decode = |entry: Entry| Ok::<_, Status>(place.decode(entry)?.decoded.object);
        let past = |revision, happened, entry: Entry, previous: Option<Entry>| {
            let object = decode(entry);
            let written = object.as_ref().ok().filter(|_| happened != Happened::Deleted);
            let manager = written.map(|it| meta::last_manager(it, || decode(previous?).ok())).unwrap_or_default();
            PastVersion { version: place.version(revision), happened, manager, object }
        };
        if let Some(entry) = self.existing.take() {
            return Ok(Some(vec![past(entry.modified, Happened::Existing, entry, None)]));
        }
        let Some(changes) = self.retained.next().await.map_err(outrun)? else { return Ok(None) };
        before_decoding_changes(&place.codec, &changes).await?;
        let of_change = |backend::Change { key, revision, value, previous }| {
            let happened = if previous.is_some() { Happened::Modified } else { Happened::Added };
            Some(match value {
                Some(value) => past(revision, happened, Entry { key, value, modified: revision }, previous),
                None => past(revision, Happened::Deleted, previous?, None),
            })
        };
        Ok(Some(changes.into_iter().filter_map(of_change).collect()))
    }
}

fn outrun(error: impl Into<Status>) -> Status {
    match error.into() {
        error if error.reason == Reason::Expired => {
            Status::new(Reason::Expired, "the history was compacted or moved while it was read; try again")
        }
        error => error,
    }
}

impl BoundStore {
    pub async fn history(&self, name: &ObjectName) -> Result<History, Status> {
        let key = self.place.keys.key(name);
        let retained = Retained::of(&self.place.binding, KeyRange::single(&key)).await?;
        let existing = self.entry_at(&key, retained.oldest).await.map_err(outrun)?;
        Ok(History { place: self.place.clone(), retained, existing })
    }

    async fn entry_at(&self, key: &[u8], revision: Revision) -> Result<Option<Entry>, Status> {
        Ok(self.place.read(Read { at: Some(revision), ..Read::of(KeyRange::single(key)) }).await?.entries.pop())
    }

    /// The names that have been deleted, each with the version of the last time. Some may be in use again.
    pub async fn deleted(&self, scope: &KeyScope) -> Result<Vec<(ObjectName, ResourceVersion)>, Status> {
        let (place, mut deleted) = (&self.place, BTreeMap::new());
        let mut retained = Retained::of(&place.binding, place.keys.range(scope)).await?;
        while let Some(changes) = retained.next().await.map_err(outrun)? {
            deleted.extend(changes.iter().filter(|it| it.value.is_none()).map(|it| (it.key.to_vec(), it.revision)));
        }
        Ok(deleted.iter().filter_map(|(key, at)| Some((place.keys.name_of(key).ok()?, place.version(*at)))).collect())
    }

    /// The last retained state from before anybody asked for the deletion, which then still had its finalizers.
    pub async fn before_deletion(&self, name: &ObjectName, deletion: ResourceVersion) -> Result<Decoded, Status> {
        let key = self.place.keys.key(name);
        let before = async |revision: Revision| -> Result<Option<Stored>, Status> {
            Ok(self.entry_at(&key, Revision(revision.0 - 1)).await?.map(|it| self.place.decode(it)).transpose()?)
        };
        let last = before(self.place.revision(deletion)).await.map_err(outrun)?;
        let mut found = last.ok_or_else(|| Status::internal("the history has a deletion of nothing"))?;
        while scan::at(found.decoded.object.json(), &["metadata", "deletionTimestamp"]).is_some() {
            match before(found.revision).await {
                Ok(Some(earlier)) => found = earlier,
                Err(error) if error.reason != Reason::Expired => return Err(error),
                _ => break,
            }
        }
        if !found.decoded.staleness().encryption {
            self.shared_key.note_proof();
        }
        Ok(found.decoded)
    }

    /// A value from a snapshot. `key` is where it was stored, which its encryption may depend on.
    pub async fn decode_saved(&self, key: &Bytes, value: &Bytes) -> Result<Decoded, Status> {
        let entry = Entry { key: key.clone(), value: value.clone(), modified: Revision(1) };
        before_decoding(&self.place.codec, std::slice::from_ref(&entry)).await?;
        let decoded = self.place.codec.decode(key, value, ResourceVersion(1));
        decoded.map_err(|it| {
            Status::new(Reason::StorageReadError, format_args!("its saved value cannot be read: {}", it.why))
        })
    }
}
