//! Where one resource's data is, and the only translation between a backend's terms and a caller's.

use std::sync::Arc;

use bytes::Bytes;

use super::Unreadable;
use super::keys::Keys;
use crate::backend::{self, Backend, Entry, Guard, KeyRange, Page, Read, Revision};
use crate::codec::{Codec, Decoded, Undecodable};
use crate::object::{Reason, ResourceVersion, Status};

pub struct Place {
    /// For errors.
    pub cluster: String,
    pub backend: Arc<dyn Backend>,
    pub keys: Keys,
    pub codec: Codec,
    /// Added to a revision to give a resource version. Zero until the resource has been moved.
    pub offset: i64,
    /// Checked with every write and every read of the backend.
    pub fence: Option<Guard>,
    /// Held by the watcher that is calling a webhook, so that the others can use its answer.
    pub converting: tokio::sync::Mutex<()>,
}

/// What a key holds.
#[derive(Clone, Debug)]
pub struct Stored {
    pub key: Bytes,
    pub revision: Revision,
    pub decoded: Decoded,
}

impl Place {
    pub fn version(&self, revision: Revision) -> ResourceVersion {
        ResourceVersion(revision.0.saturating_add(self.offset).try_into().unwrap_or(0))
    }

    pub fn revision(&self, version: ResourceVersion) -> Revision {
        Revision(i64::try_from(version.0).unwrap_or(i64::MAX).saturating_sub(self.offset))
    }

    pub fn decode(&self, entry: Entry) -> Result<Stored, Unreadable> {
        match self.codec.decode(&entry.key, &entry.value, self.version(entry.modified)) {
            Ok(decoded) => Ok(Stored { key: entry.key, revision: entry.modified, decoded }),
            Err(Undecodable { why, is_intact }) => Err(Unreadable {
                cluster: self.cluster.clone(),
                key: entry.key,
                version: self.version(entry.modified),
                why,
                is_intact,
            }),
        }
    }

    /// For a value that this process made of a draft that [reads as written](crate::codec::Draft::reads_as_written).
    pub fn decode_own(&self, entry: Entry) -> Result<Stored, Unreadable> {
        match self.codec.decode_own(&entry.key, &entry.value, self.version(entry.modified)) {
            Some(decoded) => Ok(Stored { key: entry.key, revision: entry.modified, decoded }),
            None => self.decode(entry),
        }
    }

    pub fn revision_of(&self, held: &Result<Stored, Unreadable>) -> Revision {
        held.as_ref().map_or_else(|value| self.revision(value.version), |stored| stored.revision)
    }

    pub async fn read(&self, read: Read) -> Result<Page, Status> {
        self.backend.read(Read { guard: self.fence.clone(), ..read }).await.map_err(|error| self.status(error))
    }

    /// The backend's latest revision, at the cost of the smallest read.
    pub async fn latest(&self) -> Result<Revision, Status> {
        self.latest_beside(None).await
    }

    /// Fails if the backend cannot be read at `at`.
    pub async fn latest_beside(&self, at: Option<Revision>) -> Result<Revision, Status> {
        let nothing = KeyRange::single(self.keys.directory(&super::Extent::All).as_bytes());
        Ok(self.read(Read { at, limit: Some(0), ..Read::of(nothing) }).await?.latest)
    }

    pub fn status(&self, error: backend::Error) -> Status {
        backend_status(&self.cluster, error)
    }
}

pub fn backend_status(cluster: &str, error: backend::Error) -> Status {
    let message = format!("cluster {cluster}: {error}");
    match error {
        backend::Error::Unavailable(_) | backend::Error::Fenced => Status::unavailable(message),
        backend::Error::OutcomeUnknown(_) => Status::new(Reason::Timeout, message).with(|it| it.outcome_unknown = true),
        backend::Error::Full(_) => Status::new(Reason::TooManyRequests, message).with(|it| it.outcome_unknown = true),
        backend::Error::ReadOnly => Status::new(Reason::MethodNotAllowed, message),
        backend::Error::TooLarge => {
            Status::too_large(format_args!("{message}; etcd's --max-request-bytes must be above limits.objectBytes"))
        }
        backend::Error::Compacted => {
            Status::new(Reason::Expired, "too old resource version: its history has been compacted; list again")
        }
        backend::Error::Restored(_) => Status::new(Reason::Expired, format_args!("{message}; list again")),
        backend::Error::FutureRevision => {
            Status::new(Reason::Expired, format_args!("{message}, as after a restore; list again"))
        }
    }
}
