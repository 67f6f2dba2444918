//! One resource's keys in one place, and what their values mean.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::Unreadable;
use super::keys::Keys;
use super::quota::ClusterQuota;
use crate::backend::{self, Change, Entry, KeyRange, Page, Read, Revision, Watch};
use crate::codec::encryption::{Cipher, is_encrypted};
use crate::codec::{Codec, Decoded, Form, Undecodable};
use crate::keyspace::{self, Binding};
use crate::object::{ResourceVersion, Status};
use crate::offload::{self, Work};
use crate::routing::Route;

pub struct Place {
    /// For errors.
    pub cluster: String,
    pub binding: Binding,
    pub route: Arc<Route>,
    pub keys: Keys,
    pub codec: Arc<Codec>,
    pub quota: Arc<ClusterQuota>,
    /// The key of a value that was seen encrypted though no rule says so. Another server may have begun to encrypt.
    pub encrypted_key: Mutex<Option<Bytes>>,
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
    pub fn new(binding: Binding, route: Arc<Route>, codec: Arc<Codec>, quota: Arc<ClusterQuota>) -> Self {
        let (cluster, keys) = (route.cluster.value.name.clone(), Keys::new(route.directory()));
        Self {
            cluster,
            binding,
            route,
            keys,
            codec,
            quota,
            encrypted_key: Mutex::default(),
            converting: Default::default(),
        }
    }

    pub fn has_moved(&self) -> bool {
        self.binding.moved().is_cancelled()
    }

    /// Fails for a version from before a move that gave the objects new ones.
    pub fn revision_here(&self, version: ResourceVersion) -> Result<Revision, Status> {
        let revision = Some(self.revision(version)).filter(|revision| *revision >= self.binding.first_revision());
        Ok(revision.ok_or(keyspace::Error::Moved)?)
    }

    pub fn version(&self, revision: Revision) -> ResourceVersion {
        ResourceVersion(revision.0.try_into().unwrap_or(0))
    }

    pub fn revision(&self, version: ResourceVersion) -> Revision {
        Revision(version.0.try_into().unwrap_or(i64::MAX))
    }

    pub fn decode(&self, entry: Entry) -> Result<Stored, Unreadable> {
        match self.codec.decode(&entry.key, &entry.value, self.version(entry.modified)) {
            Ok(decoded) => Ok(Stored { key: entry.key, revision: entry.modified, decoded }),
            Err(Undecodable { why, is_intact }) => {
                if self.route.encryption.value.is_fallback && is_encrypted(&entry.value) {
                    *self.encrypted_key.lock() = Some(entry.key.clone());
                }
                let (cluster, version) = (self.cluster.clone(), self.version(entry.modified));
                let why = if entry.value == backend::DAMAGED_VALUE { "it fails its checksum".into() } else { why };
                Err(Unreadable { cluster, key: entry.key, version, why, is_intact })
            }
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

    /// Like every call below, it fails as Expired if the resource has left.
    pub async fn read(&self, read: Read) -> Result<Page, Status> {
        let page = self.binding.read(read).await?;
        before_decoding(&self.codec, &page.entries).await?;
        Ok(page)
    }

    pub async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Status> {
        Ok(keyspace::watch(&self.binding, range, after).await?)
    }

    pub async fn latest(&self) -> Result<Revision, Status> {
        Ok(self.binding.latest(None).await?)
    }

    /// Of a watch.
    pub fn status(&self, error: backend::Error) -> Status {
        self.binding.error(error).into()
    }
}

/// Without it, a value that a KMS plugin has the key of counts as intact and unreadable.
pub async fn before_decoding(codec: &Codec, entries: &[Entry]) -> Result<(), Status> {
    for entry in entries {
        codec.cipher().before_read(&entry.key, &entry.value).await?;
    }
    offload::checkpoint(Work::Read(entries.iter().map(|entry| entry.value.len()).sum())).await;
    Ok(())
}

/// The same for what changes write, and what they replace.
pub async fn before_decoding_changes(codec: &Codec, changes: &[Change]) -> Result<(), Status> {
    for Change { key, value, previous, .. } in changes {
        for value in value.iter().chain(previous.iter().map(|it| &it.value)) {
            codec.cipher().before_read(key, value).await?;
        }
    }
    offload::checkpoint(Work::Read(changes.iter().map(Change::weight).sum())).await;
    Ok(())
}

pub fn codec_of(route: &Route) -> Result<Codec, Status> {
    let version = &route.storage_version.value;
    let storage = Form::new(&route.stored_as.value, version)
        .ok_or_else(|| Status::internal(format_args!("the storage version {version} does not exist")))?;
    let cipher = Cipher::new(&route.encryption.value);
    Ok(Codec::new(
        storage,
        route.is_version_chosen(),
        route.cohabitants.clone(),
        &route.conversions,
        route.media_type.value,
        cipher,
    ))
}
