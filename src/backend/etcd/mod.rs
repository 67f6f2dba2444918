//! The etcd backend. etcd's types stay in this module.

mod calls;
mod cluster;
mod compaction;
mod connect;
mod failure;
mod kv;
mod lease;
mod login;
mod maintenance;
mod member;
mod options;
mod read_batcher;
mod restore_detector;
mod source;
mod status;
#[cfg(test)]
mod tests;
mod version;
mod watch;
mod watch_stream;
#[cfg(test)]
mod watch_tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::GetOptions;
use futures::FutureExt;
use futures::future::{OptionFuture, join_all, try_join_all};
use tokio_util::sync::CancellationToken;

use self::cluster::Cluster;
use self::failure::{Failure, is_denial};
use self::lease::Leases;
pub use self::maintenance::Maintenance;
pub use self::options::EtcdOptions;
use self::read_batcher::{ReadBatcher, is_batchable};
pub use self::source::{EtcdSource, Scan};
pub use self::status::HistorySample;
pub use self::version::Version as EtcdVersion;
use super::shared_watch::SharedWatches;
use super::{
    Backend, BatchWrite, EndpointHealth, Error, Gate, KeyRange, Mutation, Page, Read, Revision, Space, Swap, Watch,
    Write,
};
use crate::budget::Pool;

pub struct Etcd {
    cluster: Arc<Cluster>,
    leases: Leases,
    batcher: Arc<ReadBatcher>,
    watches: SharedWatches,
    closed: CancellationToken,
}

impl Etcd {
    /// Needs a tokio runtime, and does not wait for the network.
    pub fn new(options: EtcdOptions) -> Result<Self, String> {
        let cluster = Arc::new(Cluster::new(&options)?);
        let closed = CancellationToken::new();
        tokio::spawn(closed.clone().run_until_cancelled_owned(cluster.clone().monitor()));
        Ok(Self {
            leases: Leases::new(cluster.clone()),
            batcher: ReadBatcher::new(cluster.clone()),
            watches: SharedWatches::default(),
            cluster,
            closed,
        })
    }

    /// The changes that are held for watches count toward this pool.
    pub fn count_watches_in(&self, pool: &Arc<Pool>) {
        self.watches.count_in(pool);
    }

    /// Takes turns with the cluster's other users, whenever the gate allows it.
    pub fn compact_every(&self, interval: Duration, gate: Arc<dyn Gate>) {
        let compactor = compaction::run(self.cluster.clone(), interval, gate);
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(compactor));
    }

    /// `key` is one that our user may read.
    pub async fn sample_history(&self, key: &[u8]) -> Result<HistorySample, Error> {
        Ok(self.cluster.repeatable(|member| HistorySample::of(member, key)).await?.0)
    }

    /// Of one member. `None` if it does not tell.
    pub async fn space(&self) -> Result<Option<Space>, Error> {
        let (member, status) =
            self.cluster.repeatable(|member| async move { Ok((member, member.status().await?)) }).await?;
        let Some(status) = status else { return Ok(None) };
        Ok(Some(member.space(&status.0).await))
    }

    /// Compacts, has one member after the other return its free pages, and clears the NOSPACE alarm.
    pub async fn defragment(&self, revision: Revision, report: &(dyn Fn(Maintenance) + Sync)) -> Result<(), Error> {
        maintenance::compact_physically(&self.cluster, revision).await?;
        maintenance::defragment(&self.cluster, report).await
    }

    /// The version and the size of each member that answers in time. Both are empty if it tells only an administrator.
    pub async fn members(&self, patience: Duration) -> Vec<(String, u64)> {
        let asked = self.cluster.members().iter().map(|member| tokio::time::timeout(patience, member.status()));
        let answers = join_all(Vec::from_iter(asked)).await.into_iter().flatten().flatten();
        answers.map(|it| it.map(|it| (it.0.version, it.0.db_size.unsigned_abs())).unwrap_or_default()).collect()
    }

    /// How often a key has been written since its creation, and when last.
    pub async fn key_version(&self, key: &[u8]) -> Result<Option<(i64, Revision)>, Error> {
        let found = self.cluster.repeatable(|member| async move { member.kv().get(key, None).await }).await?;
        Ok(found.0.kvs.first().map(|kv| (kv.version, Revision(kv.mod_revision))))
    }

    /// How many connections have been made so far. A cluster cannot be restored under one that stays open.
    pub fn connections(&self) -> u64 {
        self.cluster.connections()
    }

    /// Makes any connection that the next write would need.
    pub async fn connect(&self) -> Result<(), Error> {
        self.cluster.writable().await.map(drop)
    }

    async fn swap_with_ttl(&self, write: &Write, ttl: Duration) -> Result<Swap, Error> {
        let mut attempts_left = 3;
        loop {
            attempts_left -= 1;
            let lease = self.leases.take(ttl).await?;
            match kv::swap(&self.cluster, write, Some(lease)).await {
                Err(Failure::LeaseNotFound(_)) if attempts_left > 0 => self.leases.forget(lease),
                outcome => return outcome.map_err(Failure::of_write),
            }
        }
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

#[async_trait]
impl Backend for Etcd {
    async fn read(&self, mut read: Read) -> Result<Page, Error> {
        if is_batchable(&read) {
            return self.batcher.read(read).await;
        }
        // etcd limits a page only by count. One that turns out too large is dropped unread, and a shorter one asked for.
        loop {
            match (kv::read(&self.cluster, &read).await, read.limit) {
                (Err(Error::TooLarge), Some(limit @ 2..)) => read.limit = Some(limit.div_ceil(4)),
                (outcome, _) => return outcome,
            }
        }
    }

    async fn swap(&self, write: Write) -> Result<Swap, Error> {
        match write.mutation {
            Mutation::Put { ttl: Some(ttl), .. } => self.swap_with_ttl(&write, ttl).await,
            Mutation::Put { ttl: None, .. } | Mutation::Replace(_) | Mutation::Delete => {
                kv::swap(&self.cluster, &write, None).await.map_err(Failure::of_write)
            }
        }
    }

    async fn load(&self, load: BatchWrite) -> Result<Revision, Error> {
        let lease = |(_, value): &(_, Option<super::ValueWithTtl>)| {
            let grant = value.as_ref().and_then(|it| it.ttl).map(|ttl| self.leases.take_exact(ttl));
            OptionFuture::from(grant).map(Option::transpose)
        };
        let leases = try_join_all(load.changes.iter().map(lease).collect::<Vec<_>>()).await?;
        kv::load(&self.cluster, &load, &leases).await.map_err(|failure| {
            leases.iter().flatten().for_each(|&lease| self.leases.forget(lease));
            failure.of_write()
        })
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Error> {
        watch::start(&self.watches, self.cluster.clone(), range, after, self.closed.child_token()).await
    }

    async fn compact(&self, revision: Revision) -> Result<(), Error> {
        compaction::compact(&self.cluster, revision).await
    }

    async fn compacted(&self) -> Result<Option<Revision>, Error> {
        compaction::compacted(&self.cluster).await
    }

    fn failed_compactions(&self) -> u64 {
        self.cluster.failed_compactions.load(Relaxed)
    }

    async fn health(&self) -> Vec<EndpointHealth> {
        join_all(self.cluster.members().iter().map(|member| member.report())).await
    }

    async fn denies(&self, key: &[u8]) -> bool {
        let read = self.cluster.repeatable(|member| async move {
            match member.kv().get(key, Some(GetOptions::new().with_count_only())).await {
                Err(error) if is_denial(&error) => Ok(true),
                answer => answer.map(|_| false),
            }
        });
        read.await == Ok(true)
    }

    async fn close(&self) {
        self.closed.cancel();
    }
}
