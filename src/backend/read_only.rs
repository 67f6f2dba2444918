//! A backend that passes reads on, and nothing else.

use async_trait::async_trait;

use super::{
    Backend, Backup, Embedded, EndpointHealth, Error, Etcd, EtcdOptions, KeyRange, Load, Page, Read, Revision, Swap,
    Watch, Write,
};

/// Opens the backend itself, so that its background work writes nothing either.
pub struct ReadOnly(Box<dyn Backend>);

impl ReadOnly {
    pub fn etcd(options: EtcdOptions) -> Result<Self, String> {
        Ok(Self(Box::new(Etcd::new(EtcdOptions { compaction_interval: None, ..options })?)))
    }

    /// A missing file reads as an empty one. Blocks.
    pub fn embedded(path: std::path::PathBuf) -> Result<Self, String> {
        Ok(Self(Box::new(Embedded::open_untouched(path)?)))
    }
}

#[async_trait]
impl Backend for ReadOnly {
    async fn read(&self, read: Read) -> Result<Page, Error> {
        self.0.read(read).await
    }

    async fn swap(&self, _: Write) -> Result<Swap, Error> {
        Err(Error::ReadOnly)
    }

    async fn load(&self, _: Load) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Error> {
        self.0.watch(range, after).await
    }

    async fn compact(&self, _: Revision) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    async fn compacted(&self) -> Result<Option<Revision>, Error> {
        self.0.compacted().await
    }

    async fn backup(&self, cluster: &str) -> Result<Option<Backup>, Error> {
        self.0.backup(cluster).await
    }

    async fn health(&self) -> Vec<EndpointHealth> {
        self.0.health().await
    }

    async fn denies(&self, key: &[u8]) -> bool {
        self.0.denies(key).await
    }

    async fn close(&self) {
        self.0.close().await;
    }
}
