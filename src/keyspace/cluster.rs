//! One cluster that has been opened, and our own records in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::Error;
use super::records::{FORMAT, format_of, offset_by_clock};
use crate::backend::{
    self, Backend, Cluster, Embedded, Etcd, Expect, Guard, HistorySample, KeyRange, Mutation, Page, Postgres, Read,
    Revision, Swap, Write,
};

const PAGE: usize = 1000;

/// JSON with a `format` member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub revision: Revision,
    pub value: Bytes,
}

/// By what follows the folder in the key.
pub type Records = BTreeMap<String, Record>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordError {
    #[error("its record has format {0}, which this release does not know")]
    Format(u64),
    #[error("its record is damaged: {0:.200}")]
    Damaged(String),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u64,
    #[serde(flatten)]
    content: T,
}

impl Record {
    pub fn encode(format: u64, content: &impl Serialize) -> Bytes {
        serde_json::to_vec(&Versioned { format, content }).expect("a record is a struct of plain values").into()
    }

    /// For the records of this layer, in the earliest format that can hold them.
    pub(super) fn encode_own(content: &impl Serialize) -> Bytes {
        Self::encode(format_of(&serde_json::to_value(content).expect("a record is a struct of plain values")), content)
    }

    /// `format` is the latest that `T` can read.
    pub fn decode<T: DeserializeOwned>(&self, format: u64) -> Result<T, RecordError> {
        let damaged = |error: serde_json::Error| RecordError::Damaged(error.to_string());
        let record: Versioned<serde_json::Value> = serde_json::from_slice(&self.value).map_err(damaged)?;
        if !(1..=format).contains(&record.format) {
            return Err(RecordError::Format(record.format));
        }
        serde_json::from_value(record.content).map_err(damaged)
    }
}

/// A record or its absence, and what a write has to expect in order to replace it.
#[derive(Clone)]
pub struct Observed<T> {
    pub content: Option<T>,
    pub guard: Guard,
    /// The cluster's revision at the time.
    pub latest: Revision,
}

/// The evidence by which a restore of a cluster is noticed, also one that no replica was there to see.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct History {
    /// As text, since a reader may take numbers for doubles.
    cluster_id: String,
    least_lead: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restored: Option<Restore>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Restore {
    /// At which it was noticed. What was shown of earlier ones may be of another history.
    pub revision: i64,
    /// The least that any keyspace may have there from now on.
    pub offset: i64,
}

/// What the last look at the history has shown.
#[derive(Default)]
pub struct Verified {
    /// The root that it was of, and how many connections there had been.
    when: Option<(String, u64)>,
    is_recorded: bool,
    /// The root under which the record has been seen or written.
    had_record: Option<String>,
    restored: Option<Restore>,
}

/// The backend itself, for what only one kind can do.
#[derive(Clone)]
pub enum Engine {
    Etcd(Arc<Etcd>),
    Embedded(Arc<Embedded>),
    Postgres(Arc<Postgres>),
    Snapshot,
}

#[derive(Clone)]
pub struct OpenCluster {
    pub settings: Arc<Cluster>,
    pub backend: Arc<dyn Backend>,
    pub(super) engine: Engine,
    pub(super) verified: Arc<tokio::sync::Mutex<Verified>>,
}

impl OpenCluster {
    pub fn error(&self, error: backend::Error) -> Error {
        Error::Backend { cluster: self.settings.name.clone(), error }
    }

    pub fn embedded(&self) -> Option<&Embedded> {
        if let Engine::Embedded(embedded) = &self.engine { Some(embedded) } else { None }
    }

    pub(super) fn is_file(&self) -> bool {
        matches!(self.engine, Engine::Embedded(_) | Engine::Snapshot)
    }

    pub fn postgres(&self) -> Option<&Postgres> {
        if let Engine::Postgres(postgres) = &self.engine { Some(postgres) } else { None }
    }

    pub(super) fn etcd(&self) -> Option<&Etcd> {
        if let Engine::Etcd(etcd) = &self.engine { Some(etcd) } else { None }
    }

    pub async fn read(&self, read: Read) -> Result<Page, Error> {
        self.backend.read(read).await.map_err(|error| self.error(error))
    }

    /// etcd's `version` of a key, which counts its writes, and the state that it is of. An absent key has 0.
    pub async fn key_version(&self, key: &Bytes) -> Result<(i64, Expect), Error> {
        let found = match &self.engine {
            Engine::Etcd(etcd) => etcd.key_version(key).await,
            Engine::Embedded(embedded) => embedded.key_version(key.clone()).await,
            Engine::Postgres(postgres) => postgres.key_version(key).await,
            Engine::Snapshot => Err(backend::Error::ReadOnly),
        };
        let found = found.map_err(|error| self.error(error))?;
        Ok(found.map_or((0, Expect::Absent), |(version, modified)| (version, Expect::Modified(modified))))
    }

    /// The version and the size of each member of an etcd that answers in time.
    pub async fn members(&self, patience: std::time::Duration) -> Vec<(String, u64)> {
        match self.etcd() {
            Some(etcd) => etcd.members(patience).await,
            None => Vec::new(),
        }
    }

    pub async fn count(&self, range: KeyRange) -> Result<Page, Error> {
        self.read(Read { limit: Some(0), ..Read::of(range) }).await
    }

    pub async fn first_key(&self, range: KeyRange) -> Result<Option<Bytes>, Error> {
        let mut page = self.read(Read { limit: Some(1), keys_only: true, ..Read::of(range) }).await?;
        Ok(page.entries.pop().map(|entry| entry.key))
    }

    /// The oldest revision that can be read, and the latest. Our user must be allowed to read `key`.
    pub async fn retained(&self, key: &[u8]) -> Result<(Revision, Revision), Error> {
        backend::retained(&*self.backend, key).await.map_err(|error| self.error(error))
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Observed<T>, Error> {
        let mut page = self.read(Read::of(KeyRange::single(key.as_bytes()))).await?;
        let record = page.entries.pop().map(|entry| Record { revision: entry.modified, value: entry.value });
        let expect = record.as_ref().map_or(Expect::Absent, |record| Expect::Modified(record.revision));
        let unreadable = |why| Error::Unavailable(format!("{key} in cluster {}: {why}", self.settings.name));
        let content = record.map(|record| record.decode(FORMAT)).transpose().map_err(unreadable)?;
        Ok(Observed { content, guard: Guard { key: key.to_owned().into(), expect }, latest: page.latest })
    }

    /// All records under `folder`, at one revision.
    pub async fn list(&self, folder: &str) -> Result<(Revision, Records), Error> {
        self.list_at(folder, None).await
    }

    pub(super) async fn list_at(&self, folder: &str, mut at: Option<Revision>) -> Result<(Revision, Records), Error> {
        let (mut rest, mut records) = (KeyRange::under(folder.as_bytes()), Records::new());
        loop {
            let page = self.read(Read { at, limit: Some(PAGE), ..Read::of(rest.clone()) }).await?;
            let revision = *at.get_or_insert(page.latest);
            let is_last = page.entries.is_empty() || page.count <= page.entries.len() as u64;
            for entry in page.entries {
                rest.start = KeyRange::single(&entry.key).end;
                let name = String::from_utf8_lossy(entry.key.get(folder.len()..).unwrap_or_default()).into_owned();
                records.insert(name, Record { revision: entry.modified, value: entry.value });
            }
            if is_last {
                return Ok((revision, records));
            }
        }
    }

    /// Gives the guard of what it wrote, or `None` if the record is no longer as it was seen.
    pub async fn put(&self, seen: &Guard, content: &impl Serialize) -> Result<Option<Guard>, Error> {
        let written = self.swap(seen, Some(Record::encode_own(content))).await?;
        Ok(written.map(|revision| Guard { key: seen.key.clone(), expect: Expect::Modified(revision) }))
    }

    /// No value removes the record. Gives `None` if it is no longer as it was seen.
    pub async fn swap(&self, Guard { key, expect }: &Guard, value: Option<Bytes>) -> Result<Option<Revision>, Error> {
        let mutation = value.map_or(Mutation::Delete, |value| Mutation::Put { value, ttl: None });
        match self.backend.swap(Write { key: key.clone(), expect: *expect, mutation, guard: None }).await {
            Ok(Swap::Committed(revision)) => Ok(Some(revision)),
            Ok(Swap::Lost { .. }) => Ok(None),
            Err(error) => Err(self.error(error)),
        }
    }

    pub async fn still_holds(&self, seen: &Guard) -> Result<bool, Error> {
        let page = self.read(Read { keys_only: true, ..Read::of(KeyRange::single(&seen.key)) }).await?;
        Ok(page.entries.first().map_or(Expect::Absent, |entry| Expect::Modified(entry.modified)) == seen.expect)
    }

    /// It changes when the cluster may have become another.
    pub(super) fn connections(&self) -> u64 {
        match &self.engine {
            Engine::Etcd(etcd) => etcd.connections(),
            Engine::Embedded(_) | Engine::Snapshot => 0,
            Engine::Postgres(postgres) => postgres.restores(),
        }
    }

    /// `None` for a file, whose restore gives it higher revisions itself.
    pub(super) async fn sample_history(&self, key: &str) -> Result<Option<HistorySample>, Error> {
        let sample = match &self.engine {
            Engine::Etcd(etcd) => etcd.sample_history(key.as_bytes()).await,
            Engine::Embedded(_) | Engine::Snapshot => return Ok(None),
            Engine::Postgres(postgres) => postgres.sample_history().await,
        };
        sample.map(Some).map_err(|error| self.error(error))
    }

    /// Whether the cluster has come back blank under this process.
    pub(super) async fn has_lost_history(&self, root: &str) -> Result<bool, Error> {
        let verified = self.verified.lock().await;
        if verified.had_record.as_deref() != Some(root) {
            return Ok(false);
        }
        drop(verified);
        Ok(self.get::<History>(&format!("{root}history")).await?.content.is_none())
    }

    /// How many there had been at the last look at the history.
    pub(super) async fn verified_connections(&self) -> u64 {
        self.verified.lock().await.when.as_ref().map_or(0, |(_, connections)| *connections)
    }

    /// The cluster's last restore. With `keeps_keys`, it leaves the evidence by which the next one is noticed.
    pub(super) async fn last_restore(&self, root: &str, keeps_keys: bool) -> Result<Option<Restore>, Error> {
        if self.is_file() {
            return Ok(None);
        }
        let (key, mut verified) = (format!("{root}history"), self.verified.lock().await);
        loop {
            let when = Some((root.to_owned(), self.connections()));
            if verified.when == when && (verified.is_recorded || !keeps_keys) {
                return Ok(verified.restored);
            }
            // In this order, since the record may be of any moment before it was read.
            let seen = self.get::<History>(&key).await?;
            let Some(sample) = self.sample_history(&key).await? else { return Ok(None) };
            let is_restored = seen.content.as_ref().is_some_and(|known| {
                known.cluster_id.parse().is_ok_and(|cluster_id| sample.contradicts(cluster_id, known.least_lead))
            });
            let noticed = Restore { revision: sample.after.0, offset: offset_by_clock() };
            let restored = if is_restored { Some(noticed) } else { seen.content.as_ref().and_then(|it| it.restored) };
            let mut had_record = seen.content.as_ref().map(|_| root.to_owned()).or(verified.had_record.clone());
            if is_restored || (keeps_keys && seen.content.is_none()) {
                let history =
                    History { cluster_id: sample.cluster_id.to_string(), least_lead: sample.least_lead(), restored };
                let written = self.put(&seen.guard, &history).await;
                had_record = had_record.or(written.is_ok().then(|| root.to_owned()));
                match written {
                    Ok(None) => continue,
                    Err(error) if !error.is_refused_write() => return Err(error),
                    _ if is_restored => tracing::warn!(
                        "cluster {} was restored or replaced, so its resources get higher versions, and their watchers list again",
                        self.settings.name
                    ),
                    _ => {}
                }
            }
            *verified = Verified { when, is_recorded: keeps_keys || seen.content.is_some(), had_record, restored };
        }
    }
}
