//! Compacts in turn with every kube-apiserver and stowage on the cluster, through the key that they all share.
//!
//! The key's version is the turn. Whoever advances it compacts, to a revision that it saw one interval ago.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use etcd_client::proto::PbKeyValue;
use etcd_client::{Compare, CompareOp, Txn, TxnOp};

use super::cluster::Cluster;
use super::failure::Failure;
use super::kv;
use crate::backend::{Error, Revision};

pub const KEY: &str = "compact_rev_key";

#[derive(Clone, Copy, Default)]
pub struct Record {
    turn: i64,
    pub compacted: Option<Revision>,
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
        let claim = claim(cluster, self.turn, self.seen).await?;
        self.turn = claim.record.turn;
        match self.seen.replace(claim.latest) {
            Some(revision) if claim.won => discard_history(cluster, revision).await,
            _ => Ok(()),
        }
    }
}

pub async fn run(cluster: Arc<Cluster>, interval: Duration) {
    let mut compactor = Compactor::default();
    loop {
        tokio::time::sleep(interval).await;
        if let Err(error) = compactor.take_turn(&cluster).await {
            cluster.failed_compactions.fetch_add(1, Relaxed);
            tracing::warn!("cannot compact etcd: {error}");
        }
    }
}

/// Compacts out of turn. The record never goes back.
pub async fn compact(cluster: &Cluster, revision: Revision) -> Result<(), Error> {
    if revision.0 < 1 {
        return Ok(());
    }
    discard_history(cluster, revision).await?;
    let mut record = record(cluster).await?;
    while record.compacted < Some(revision) {
        record = claim(cluster, record.turn, Some(revision)).await?.record;
    }
    Ok(())
}

pub async fn record(cluster: &Cluster) -> Result<Record, Error> {
    let response = cluster.repeatable(|member| async move { member.kv().get(KEY, None).await }).await?;
    Ok(Record::of(response.0.kvs.first()))
}

struct Claim {
    won: bool,
    record: Record,
    latest: Revision,
}

async fn claim(cluster: &Cluster, turn: i64, revision: Option<Revision>) -> Result<Claim, Error> {
    let txn = || {
        Txn::new()
            .when([Compare::version(KEY, CompareOp::Equal, turn)])
            .and_then([TxnOp::put(KEY, revision.unwrap_or(Revision(0)).to_string(), None)])
            .or_else([TxnOp::get(KEY, None)])
    };
    let call = cluster.once(|member| async move { member.kv().txn(txn()).await });
    let response = call.await.map_err(Failure::of_write)?.0;
    let record = match kv::ranges(response.responses).next() {
        Some(range) => Record::of(range.kvs.first()),
        None => Record { turn: turn + 1, compacted: revision },
    };
    Ok(Claim { won: response.succeeded, record, latest: kv::revision(response.header.as_ref()) })
}

async fn discard_history(cluster: &Cluster, revision: Revision) -> Result<(), Error> {
    match cluster.repeatable(|member| async move { member.kv().compact(revision.0, None).await }).await {
        Ok(_) | Err(Error::Compacted) => Ok(()),
        Err(error) => Err(error),
    }
}
