//! Keeps a second mover from interrupting one that is alive. The fences, not this, keep two from doing harm.

use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::backend::Guard;
use crate::keyspace::cluster::OpenCluster;
use crate::keyspace::error::Error;
use crate::keyspace::placement::Resolver;
use crate::keyspace::table::KeyspaceSpec;

const BEAT: Duration = Duration::from_millis(400);
/// A mover that has missed so many beats is taken for dead.
const MISSED_BEATS: usize = 5;

/// The record has nothing but its format. Its revision is what tells.
type Beat = Map<String, Value>;

pub struct MoverLease {
    _end: DropGuard,
}

impl MoverLease {
    pub async fn take(resolver: &Resolver, spec: &KeyspaceSpec, keyspace_id: &str) -> Result<Self, Error> {
        let (cluster, free) = (resolver.default_cluster()?, Self::check_free(resolver, spec, keyspace_id).await?);
        let guard = cluster.put(&free, &Beat::new()).await?.ok_or_else(|| busy(spec))?;
        let end = CancellationToken::new();
        tokio::spawn(beat(cluster, guard, end.clone()));
        Ok(Self { _end: end.drop_guard() })
    }

    /// Gives the guard of a lease that no living mover holds.
    pub async fn check_free(resolver: &Resolver, spec: &KeyspaceSpec, keyspace_id: &str) -> Result<Guard, Error> {
        let (cluster, key) = (&resolver.default_cluster()?, format!("{}moves/{keyspace_id}", resolver.table.root));
        let mut seen = cluster.get::<Beat>(&key).await?;
        for _ in 0..MISSED_BEATS {
            if seen.content.is_none() {
                break;
            }
            sleep(BEAT).await;
            let later = cluster.get::<Beat>(&key).await?;
            if later.content.is_some() && later.guard != seen.guard {
                return Err(busy(spec));
            }
            seen = later;
        }
        Ok(seen.guard)
    }
}

fn busy(spec: &KeyspaceSpec) -> Error {
    Error::Conflict(format!("{} is being moved already", spec.name()))
}

async fn beat(cluster: OpenCluster, mut guard: Guard, end: CancellationToken) {
    while end.run_until_cancelled(sleep(BEAT)).await.is_some() {
        match cluster.put(&guard, &Beat::new()).await {
            Ok(Some(next)) => guard = next,
            Ok(None) => return,
            Err(_) => {}
        }
    }
    let _ = cluster.swap(&guard, None).await;
}
