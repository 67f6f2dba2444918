//! Shares leases between keys of one TTL. A lease is longer than the TTL by the time for which it is handed out, so no
//! key goes early.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::cluster::Cluster;
use crate::backend::Error;

/// etcd deletes a lease's keys in one step, during which it serves no write.
const MAX_KEYS: usize = 1000;
const MAX_SLACK_SECONDS: u64 = 60;
/// etcd refuses a longer lease.
const MAX_SECONDS: u64 = 9_000_000_000;

type Grant = Shared<BoxFuture<'static, Result<i64, Error>>>;

struct Lease {
    grant: Grant,
    open_until: Instant,
    keys: usize,
}

pub struct Leases {
    cluster: Arc<Cluster>,
    by_seconds: Mutex<HashMap<u64, Lease>>,
}

impl Leases {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, by_seconds: Mutex::default() }
    }

    /// The ID of a lease with room for one more key.
    pub async fn take(&self, ttl: Duration) -> Result<i64, Error> {
        let seconds = ttl.as_secs().min(MAX_SECONDS - MAX_SLACK_SECONDS - 1) + u64::from(ttl.subsec_nanos() > 0);
        self.reserve(seconds).await
    }

    pub fn forget(&self, id: i64) {
        self.by_seconds.lock().retain(|_, lease| lease.grant.peek() != Some(&Ok(id)));
    }

    fn reserve(&self, seconds: u64) -> Grant {
        let now = Instant::now();
        let has_room = |lease: &Lease| {
            now < lease.open_until && lease.keys < MAX_KEYS && !matches!(lease.grant.peek(), Some(Err(_)))
        };
        let mut leases = self.by_seconds.lock();
        if let Some(lease) = leases.get_mut(&seconds).filter(|lease| has_room(lease)) {
            lease.keys += 1;
            return lease.grant.clone();
        }
        leases.retain(|_, lease| has_room(lease));
        let slack = (seconds / 20).min(MAX_SLACK_SECONDS);
        let grant = grant(self.cluster.clone(), (seconds + slack).cast_signed()).boxed().shared();
        leases.insert(seconds, Lease { grant: grant.clone(), open_until: now + Duration::from_secs(slack), keys: 1 });
        grant
    }
}

/// Safe to repeat: a lease that no one hears of stays empty, and expires.
async fn grant(cluster: Arc<Cluster>, seconds: i64) -> Result<i64, Error> {
    Ok(cluster.repeatable(|member| async move { member.client().lease_grant(seconds, None).await }).await?.id())
}
