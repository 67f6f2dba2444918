//! Compacts in turn with every kube-apiserver and stowage on the cluster, through the key that they all share.
//!
//! The key's version is the turn. A server that finds it as it was one interval ago compacts, to the revision that it
//! saw then. It advances the key only afterwards, so a server that may not compact takes no turn from the others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use etcd_client::proto::PbKeyValue;
use etcd_client::{Compare, CompareOp, Txn, TxnOp};
use futures::TryFutureExt;

use super::cluster::Cluster;
use super::failure::{Failure, is_denial};
use super::kv;
use crate::backend::{Error, Gate, Revision};

pub const KEY: &str = "compact_rev_key";

#[derive(Clone, Copy, Default)]
struct Record {
    turn: i64,
    compacted: Option<Revision>,
}

impl Record {
    fn of(kv: Option<&PbKeyValue>) -> Self {
        let Some(kv) = kv else { return Self::default() };
        let revision = str::from_utf8(&kv.value).ok().and_then(|text| text.parse().ok());
        Self { turn: kv.version, compacted: revision.filter(|&revision| revision > 0).map(Revision) }
    }
}

/// What one server knows between two intervals.
#[derive(Default)]
pub struct Compactor {
    turn: i64,
    seen: Option<Revision>,
}

impl Compactor {
    pub async fn take_turn(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let (record, latest) = read(cluster).await?;
        let is_free = std::mem::replace(&mut self.turn, record.turn) == record.turn;
        let Some(revision) = self.seen.replace(latest).filter(|_| is_free) else { return Ok(()) };
        discard_history(cluster, revision).await?;
        match advance(cluster, record.turn, revision).await {
            Ok(record) => self.turn = record.turn,
            // Under the NOSPACE alarm etcd compacts, but takes no write.
            Err(Error::Full(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

pub async fn run(cluster: Arc<Cluster>, interval: Duration, gate: Arc<dyn Gate>) {
    let mut compactor = Compactor::default();
    loop {
        tokio::time::sleep(interval).await;
        match gate.check_periodic_compaction().and_then(|()| compactor.take_turn(&cluster)).await {
            Ok(()) | Err(Error::Refused(_)) => {}
            Err(error) => {
                cluster.failed_compactions.fetch_add(1, Relaxed);
                tracing::warn!("cannot compact etcd: {error}");
            }
        }
    }
}

/// Compacts out of turn. The record never goes back.
pub async fn compact(cluster: &Cluster, revision: Revision) -> Result<(), Error> {
    if revision.0 < 1 {
        return Ok(());
    }
    discard_history(cluster, revision).await?;
    let record = async {
        let mut record = read(cluster).await?.0;
        while record.compacted < Some(revision) {
            record = advance(cluster, record.turn, revision).await?;
        }
        Ok::<_, Error>(())
    };
    // The history is gone, as the caller asked, even if etcd is full or this user may not write the key.
    if let Err(error) = record.await {
        tracing::warn!("etcd is compacted to revision {revision}, but {KEY} does not say so: {error}");
    }
    Ok(())
}

/// `None` also for a user who is confined to a prefix, since the key has none.
pub async fn compacted(cluster: &Cluster) -> Result<Option<Revision>, Error> {
    let read = cluster.repeatable(|member| async move {
        match member.kv().get(KEY, None).await {
            Err(error) if is_denial(&error) => Ok(None),
            response => Ok(Record::of(response?.0.kvs.first()).compacted),
        }
    });
    read.await
}

/// With the cluster's latest revision.
async fn read(cluster: &Cluster) -> Result<(Record, Revision), Error> {
    let response = cluster.repeatable(|member| async move { member.kv().get(KEY, None).await }).await?.0;
    Ok((Record::of(response.kvs.first()), kv::revision(response.header.as_ref())))
}

/// Returns another server's record if that has taken the turn meanwhile.
async fn advance(cluster: &Cluster, turn: i64, revision: Revision) -> Result<Record, Error> {
    let txn = || {
        Txn::new()
            .when([Compare::version(KEY, CompareOp::Equal, turn)])
            .and_then([TxnOp::put(KEY, revision.to_string(), None)])
            .or_else([TxnOp::get(KEY, None)])
    };
    let call = cluster.once(|member| async move { member.kv().txn(txn()).await });
    let response = call.await.map_err(Failure::of_write)?.0;
    Ok(match kv::ranges(response.responses).next() {
        Some(range) => Record::of(range.kvs.first()),
        None => Record { turn: turn + 1, compacted: Some(revision) },
    })
}

async fn discard_history(cluster: &Cluster, revision: Revision) -> Result<(), Error> {
    match cluster.repeatable(|member| async move { member.kv().compact(revision.0, None).await }).await {
        Ok(_) | Err(Error::Compacted) => Ok(()),
        Err(error) => Err(error),
    }
}
