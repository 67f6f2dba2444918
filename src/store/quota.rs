//! What the callers of one cluster share. The server's own work takes nothing from it.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::queue::Queues;
use crate::backend::{Mutation, Read};
use crate::budget::{Memory, Pool, Share};
use crate::object::{Limits, Status};

/// What is sent at once, of the small writes and of the large ones. More would only queue in the cluster, ahead of the
/// probes by which we tell that it is alive, and be left in doubt if it fails.
const SENT_BYTES: usize = 8 << 20;
const SMALL_WRITE_BYTES: usize = 32 << 10;

pub struct ClusterQuota {
    pub limits: Limits,
    pub memory: Arc<Memory>,
    pub requests: Arc<Pool>,
    pub watchers: Arc<Pool>,
    pub list_streams: Arc<Pool>,
    /// Where large updates wait for each other before their trees are built.
    pub unread_updates: Queues,
    write_bytes: Arc<Pool>,
    small_writes: Semaphore,
    large_writes: Semaphore,
    /// The size of an answer is not known until it is in memory, so only so many are asked for at once.
    gets: Semaphore,
    pages: Semaphore,
    _backend: Share,
}

impl ClusterQuota {
    /// `backend_bytes` is the memory that the cluster's backend keeps for itself.
    pub fn new(cluster: &str, limits: Limits, memory: Arc<Memory>, backend_bytes: usize) -> Arc<Self> {
        let pool = |what, setting, size| Pool::new(format!("cluster {cluster} has too many {what}"), setting, size);
        let mut backend = memory.backends.empty_share();
        backend.force_to(backend_bytes);
        Arc::new(Self {
            requests: pool("requests in flight", "requestsPerCluster", limits.requests_per_cluster),
            watchers: pool("watchers", "watchersPerCluster", limits.watchers_per_cluster),
            list_streams: pool("open list streams", "listStreamsPerCluster", limits.list_streams_per_cluster),
            unread_updates: Queues::default(),
            write_bytes: pool("bytes waiting to be written", "writeBytesPerCluster", limits.write_bytes_per_cluster),
            small_writes: Semaphore::new(SENT_BYTES),
            large_writes: Semaphore::new(SENT_BYTES),
            gets: Semaphore::new((limits.memory_budget / 32 / limits.object_bytes).clamp(4, 1024)),
            pages: Semaphore::new((limits.memory_budget >> 27).clamp(2, 8)),
            _backend: backend,
            limits,
            memory,
        })
    }

    /// Waits until the write may be sent. What this gives is kept until the cluster has answered.
    pub async fn admit_write(&self, mutation: &Mutation) -> Result<(Option<Share>, SemaphorePermit<'_>), Status> {
        let bytes = match mutation {
            Mutation::Put { value, .. } | Mutation::Replace(value) => value.len(),
            Mutation::Delete => 0,
        };
        let (share, line) = match bytes {
            ..=SMALL_WRITE_BYTES => (None, &self.small_writes),
            _ => (Some(self.write_bytes.take(bytes)?), &self.large_writes),
        };
        Ok((share, line.acquire_many(bytes.min(SENT_BYTES) as u32).await.map_err(Status::internal)?))
    }

    /// The most that one read of many keys should bring.
    pub fn page_bytes(&self) -> usize {
        (self.limits.memory_budget / 128).clamp(4 << 20, 64 << 20)
    }

    /// Bounds the read, and waits until it may be sent. What this gives is kept until the cluster has answered.
    pub async fn admit_read(&self, read: &mut Read) -> Option<SemaphorePermit<'_>> {
        let line = match read.limit {
            Some(0) => return None,
            _ if read.keys_only => return None,
            _ if read.limit == Some(1) || read.range.end.strip_suffix(b"\0") == Some(&read.range.start) => &self.gets,
            _ => {
                read.max_bytes = Some(read.max_bytes.unwrap_or(usize::MAX).min(self.page_bytes()));
                &self.pages
            }
        };
        line.acquire().await.ok()
    }
}
