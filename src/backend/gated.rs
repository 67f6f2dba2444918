//! A backend that asks a gate before each write and each compaction, and passes all else on.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Backend, BatchWrite, EndpointHealth, Error, KeyRange, Page, Read, Revision, Swap, Watch, Write};

/// An error means that nothing is written.
#[async_trait]
pub trait Gate: Send + Sync {
    /// The key of a compaction is empty.
    async fn check_write(&self, key: &[u8]) -> Result<(), Error>;

    async fn check_periodic_compaction(&self) -> Result<(), Error>;
}

/// The gate of `--read-only`.
pub struct ReadOnly;

#[async_trait]
impl Gate for ReadOnly {
    async fn check_write(&self, _: &[u8]) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    async fn check_periodic_compaction(&self) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }
}

pub struct Gated {
    pub inner: Arc<dyn Backend>,
    pub gate: Arc<dyn Gate>,
}

#[async_trait]
impl Backend for Gated {
    async fn read(&self, read: Read) -> Result<Page, Error> {
        self.inner.read(read).await
    }

    async fn swap(&self, write: Write) -> Result<Swap, Error> {
        self.gate.check_write(&write.key).await?;
        self.inner.swap(write).await
    }

    async fn load(&self, load: BatchWrite) -> Result<Revision, Error> {
        self.gate.check_write(&load.guard.key).await?;
        self.inner.load(load).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Error> {
        self.inner.watch(range, after).await
    }

    async fn compact(&self, revision: Revision) -> Result<(), Error> {
        self.gate.check_write(b"").await?;
        self.inner.compact(revision).await
    }

    async fn compacted(&self) -> Result<Option<Revision>, Error> {
        self.inner.compacted().await
    }

    fn failed_compactions(&self) -> u64 {
        self.inner.failed_compactions()
    }

    async fn health(&self) -> Vec<EndpointHealth> {
        self.inner.health().await
    }

    async fn denies(&self, key: &[u8]) -> bool {
        self.inner.denies(key).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
