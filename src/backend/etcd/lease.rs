//! Shares leases between keys of one TTL. A lease is longer than the TTL by the time for which it is handed out, so no
//! key goes early.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::cluster::Cluster;
use crate::backend::Error;

/// etcd deletes a lease's keys in one step, during which it serves no write.
const MAX_KEYS: usize = 1000;
const MAX_SLACK_SECONDS: u64 = 60;
/// etcd refuses a longer lease.
const MAX_SECONDS: u64 = 9_000_000_000;
const CONCURRENT_QUESTIONS: usize = 32;

pub type Grant = Shared<BoxFuture<'static, Result<i64, Error>>>;

struct Lease {
    grant: Grant,
    open_until: Instant,
    keys: usize,
}

pub struct Leases {
    cluster: Arc<Cluster>,
    by_seconds: Mutex<HashMap<u64, Lease>>,
    /// By the second after `start` in which they end.
    by_end: Mutex<HashMap<u64, Lease>>,
    start: Instant,
}

impl Leases {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, by_seconds: Mutex::default(), by_end: Mutex::default(), start: Instant::now() }
    }

    /// The ID of a lease with room for one more key.
    pub async fn take(&self, ttl: Duration) -> Result<i64, Error> {
        let seconds = whole_seconds(ttl);
        let slack = (seconds / 20).min(MAX_SLACK_SECONDS);
        self.reserve(&self.by_seconds, seconds, seconds + slack, slack).await
    }

    /// As `take`, of a lease that ends within a second of `ttl`. For copies, which must not outlive their originals.
    pub fn take_exact(&self, ttl: Duration) -> Grant {
        let (seconds, end) = (whole_seconds(ttl).max(1), self.start.elapsed().saturating_add(ttl).as_secs());
        self.reserve(&self.by_end, end, seconds, (seconds / 2).min(MAX_SLACK_SECONDS))
    }

    pub fn forget(&self, id: i64) {
        for leases in [&self.by_seconds, &self.by_end] {
            leases.lock().retain(|_, lease| lease.grant.peek() != Some(&Ok(id)));
        }
    }

    /// A new lease lasts `seconds`, and takes more keys for `open_seconds`.
    fn reserve(&self, leases: &Mutex<HashMap<u64, Lease>>, class: u64, seconds: u64, open_seconds: u64) -> Grant {
        let now = Instant::now();
        let has_room = |lease: &Lease| {
            now < lease.open_until && lease.keys < MAX_KEYS && !matches!(lease.grant.peek(), Some(Err(_)))
        };
        let mut leases = leases.lock();
        if let Some(lease) = leases.get_mut(&class).filter(|lease| has_room(lease)) {
            lease.keys += 1;
            return lease.grant.clone();
        }
        leases.retain(|_, lease| has_room(lease));
        let grant = grant(self.cluster.clone(), seconds.cast_signed()).boxed().shared();
        let open_until = now + Duration::from_secs(open_seconds);
        leases.insert(class, Lease { grant: grant.clone(), open_until, keys: 1 });
        grant
    }
}

fn whole_seconds(ttl: Duration) -> u64 {
    ttl.as_secs().min(MAX_SECONDS - MAX_SLACK_SECONDS - 1) + u64::from(ttl.subsec_nanos() > 0)
}

/// What is left of each of these leases, rounded up. Zero stands for no lease.
pub async fn remaining(cluster: &Cluster, ids: &[i64]) -> Result<Vec<Option<Duration>>, Error> {
    let ask = |id: i64| async move {
        let answer = cluster.repeatable(|member| async move { member.client().lease_time_to_live(id, None).await });
        // One that has just ended has -1.
        Ok::<_, Error>((id, Duration::from_secs(answer.await?.ttl().saturating_add(1).try_into().unwrap_or(0))))
    };
    let distinct: BTreeSet<i64> = ids.iter().copied().filter(|&id| id != 0).collect();
    let questions = stream::iter(Vec::from_iter(distinct.into_iter().map(ask)));
    let left: HashMap<_, _> = questions.buffer_unordered(CONCURRENT_QUESTIONS).try_collect().await?;
    Ok(ids.iter().map(|id| left.get(id).copied()).collect())
}

/// Safe to repeat: a lease that no one hears of stays empty, and expires.
async fn grant(cluster: Arc<Cluster>, seconds: i64) -> Result<i64, Error> {
    Ok(cluster.repeatable(|member| async move { member.client().lease_grant(seconds, None).await }).await?.id())
}
