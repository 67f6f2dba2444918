//! Counts what callers hold at once. Nobody waits for room: a caller has it now, or is refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::object::{Limits, Status};

pub struct Pool {
    /// What is wrong when it is full.
    complaint: String,
    setting: &'static str,
    size: usize,
    used: AtomicUsize,
}

/// A part of a pool, which goes back when this is dropped.
pub struct Share {
    pool: Arc<Pool>,
    held: usize,
}

impl Pool {
    pub fn new(complaint: impl Into<String>, setting: &'static str, size: usize) -> Arc<Self> {
        Arc::new(Self { complaint: complaint.into(), setting, size, used: AtomicUsize::new(0) })
    }

    pub fn take(self: &Arc<Self>, amount: usize) -> Result<Share, Status> {
        let mut share = self.empty_share();
        share.grow_to(amount).map(|()| share)
    }

    pub fn empty_share(self: &Arc<Self>) -> Share {
        Share { pool: self.clone(), held: 0 }
    }
}

impl Share {
    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    pub fn grow_to(&mut self, amount: usize) -> Result<(), Status> {
        let (pool, more) = (&self.pool, amount.saturating_sub(self.held));
        let grown = |used: usize| used.checked_add(more).filter(|&used| used <= pool.size);
        if more > 0 && pool.used.try_update(Relaxed, Relaxed, grown).is_err() {
            return Err(Status::busy(&pool.complaint, pool.setting, pool.size));
        }
        self.held += more;
        Ok(())
    }

    pub fn give_back(&mut self) {
        self.pool.used.fetch_sub(std::mem::take(&mut self.held), Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.give_back();
    }
}

/// What the callers of one cluster share. The server's own work takes nothing from it.
pub struct ClusterQuota {
    pub limits: Limits,
    pub requests: Arc<Pool>,
    pub watchers: Arc<Pool>,
    pub list_streams: Arc<Pool>,
}

impl ClusterQuota {
    pub fn new(cluster: &str, limits: Limits) -> Arc<Self> {
        let pool = |what, setting, size| Pool::new(format!("cluster {cluster} has too many {what}"), setting, size);
        Arc::new(Self {
            requests: pool("requests in flight", "requestsPerCluster", limits.requests_per_cluster),
            watchers: pool("watchers", "watchersPerCluster", limits.watchers_per_cluster),
            list_streams: pool("open list streams", "listStreamsPerCluster", limits.list_streams_per_cluster),
            limits,
        })
    }
}
