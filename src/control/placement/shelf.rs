//! Single records in one cluster, read and swapped.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::records::FORMAT;
use crate::backend::{Backend, Expect, Guard, KeyRange, Mutation, Page, Read, Revision, Swap, Write};
use crate::control::records::Record;
use crate::object::Status;
use crate::routing::Cluster;
use crate::store::backend_status;

#[derive(Clone)]
pub struct Shelf {
    pub cluster: Arc<Cluster>,
    pub backend: Arc<dyn Backend>,
}

/// A record, or its absence, and what a write has to expect in order to replace it.
#[derive(Clone)]
pub struct Seen<T> {
    pub content: Option<T>,
    pub guard: Guard,
    /// The cluster's revision at the time.
    pub latest: Revision,
}

impl Shelf {
    pub async fn read(&self, read: Read) -> Result<Page, Status> {
        self.backend.read(read).await.map_err(|error| backend_status(&self.cluster.name, error))
    }

    pub async fn count(&self, range: KeyRange) -> Result<Page, Status> {
        self.read(Read { limit: Some(0), ..Read::of(range) }).await
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Seen<T>, Status> {
        let mut page = self.read(Read::of(KeyRange::single(key.as_bytes()))).await?;
        let record = page.entries.pop().map(|entry| Record { revision: entry.modified, value: entry.value });
        let expect = record.as_ref().map_or(Expect::Absent, |record| Expect::Modified(record.revision));
        let content = record.map(|record| record.decode(FORMAT)).transpose();
        let illegible = |why| Status::unavailable(format_args!("{key} in cluster {}: {why}", self.cluster.name));
        Ok(Seen {
            content: content.map_err(illegible)?,
            guard: Guard { key: key.to_owned().into(), expect },
            latest: page.latest,
        })
    }

    /// Gives the guard of what it wrote, or `None` if the record is no longer as it was seen.
    pub async fn put(&self, seen: &Guard, content: &impl Serialize) -> Result<Option<Guard>, Status> {
        let mutation = Mutation::Put { value: Record::encode(FORMAT, content)?, ttl: None };
        let written = self.swap(seen, mutation).await?;
        Ok(written.map(|revision| Guard { key: seen.key.clone(), expect: Expect::Modified(revision) }))
    }

    /// False if the record is no longer as it was seen.
    pub async fn remove(&self, seen: &Guard) -> Result<bool, Status> {
        Ok(self.swap(seen, Mutation::Delete).await?.is_some())
    }

    pub async fn still_holds(&self, seen: &Guard) -> Result<bool, Status> {
        let page = self.read(Read { keys_only: true, ..Read::of(KeyRange::single(&seen.key)) }).await?;
        Ok(page.entries.first().map_or(Expect::Absent, |entry| Expect::Modified(entry.modified)) == seen.expect)
    }

    async fn swap(&self, Guard { key, expect }: &Guard, mutation: Mutation) -> Result<Option<Revision>, Status> {
        match self.backend.swap(Write { key: key.clone(), expect: *expect, mutation, guard: None }).await {
            Ok(Swap::Committed(revision)) => Ok(Some(revision)),
            Ok(Swap::Lost { .. }) => Ok(None),
            Err(error) => Err(backend_status(&self.cluster.name, error)),
        }
    }
}
