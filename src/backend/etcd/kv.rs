//! Reads and swaps as etcd's requests, and their answers as ours.

use etcd_client::proto::{PbKeyValue, PbRangeResponse, PbResponseHeader, PbResponseOp, PbTxnOpResponse};
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};

use super::cluster::Cluster;
use super::failure::Failure;
use crate::backend::{Entry, Error, Expect, KeyRange, Mutation, Page, Read, Revision, Swap, Write};

pub async fn read(cluster: &Cluster, read: &Read) -> Result<Page, Error> {
    // etcd would take these for "the latest".
    if read.at.is_some_and(|at| at.0 < 1) {
        return Err(Error::Compacted);
    }
    let (key, end) = bounds(&read.range);
    let Some(guard) = &read.guard else {
        let call = cluster.repeatable(|member| async move { member.kv().get(key, Some(options(read, end))).await });
        let response = call.await?.0;
        return Ok(page(revision(response.header.as_ref()), response));
    };
    let txn =
        || Txn::new().when([compare(&guard.key, guard.expect)]).and_then([TxnOp::get(key, Some(options(read, end)))]);
    let response = cluster.repeatable(|member| async move { member.kv().txn(txn()).await }).await?.0;
    if !response.succeeded {
        return Err(Error::Fenced);
    }
    let range = ranges(response.responses).next().ok_or_else(incomplete_answer)?;
    Ok(page(revision(response.header.as_ref()), range))
}

/// For reads of the latest state that have no guard.
pub async fn read_together(cluster: &Cluster, reads: &[Read]) -> Result<Vec<Page>, Error> {
    let get = |read: &Read| {
        let (key, end) = bounds(&read.range);
        TxnOp::get(key, Some(options(read, end)))
    };
    let txn = || Txn::new().and_then(reads.iter().map(get).collect::<Vec<_>>());
    let response = cluster
        .repeatable(|member| {
            let txn = txn();
            async move { member.kv().txn(txn).await }
        })
        .await?
        .0;
    let latest = revision(response.header.as_ref());
    let pages: Vec<_> = ranges(response.responses).map(|range| page(latest, range)).collect();
    if pages.len() == reads.len() { Ok(pages) } else { Err(incomplete_answer()) }
}

pub async fn swap(cluster: &Cluster, write: &Write, lease: Option<i64>) -> Result<Swap, Failure> {
    let response = cluster.once(|member| async move { member.kv().txn(transaction(write, lease)).await }).await?.0;
    let latest = revision(response.header.as_ref());
    if response.succeeded {
        return Ok(Swap::Committed(latest));
    }
    let mut found = ranges(response.responses).map(|mut range| range.kvs.pop());
    let mut next = || found.next().ok_or_else(|| Failure::Final(incomplete_answer()));
    let current = next()?.map(entry);
    match &write.guard {
        Some(guard) if next()?.map_or(0, |kv| kv.mod_revision) != guard.expect.modified() => {
            Err(Failure::Final(Error::Fenced))
        }
        _ => Ok(Swap::Lost { current, latest }),
    }
}

/// A range as etcd spells it: the end is empty for one key, and the start is never empty.
pub fn bounds(range: &KeyRange) -> (&[u8], &[u8]) {
    let start: &[u8] = if range.start.is_empty() { b"\0" } else { &range.start };
    match &range.end[..] {
        // An end of "" or "\0" has a meaning of its own.
        end if end <= start => (b"\x01", b"\x01"),
        end if end.strip_suffix(b"\0") == Some(start) => (start, b""),
        end => (start, end),
    }
}

pub fn entry(kv: PbKeyValue) -> Entry {
    Entry { key: kv.key.into(), value: kv.value.into(), modified: Revision(kv.mod_revision) }
}

pub fn revision(header: Option<&PbResponseHeader>) -> Revision {
    Revision(header.map_or(0, |header| header.revision))
}

pub fn ranges(responses: Vec<PbResponseOp>) -> impl Iterator<Item = PbRangeResponse> {
    responses.into_iter().filter_map(|operation| match operation.response {
        Some(PbTxnOpResponse::ResponseRange(range)) => Some(range),
        _ => None,
    })
}

fn options(read: &Read, end: &[u8]) -> GetOptions {
    let options = GetOptions::new()
        .with_range(end)
        .with_revision(read.at.map_or(0, |at| at.0))
        .with_min_mod_revision(read.modified_after.map_or(0, |after| after.0.saturating_add(1)));
    let options = if read.keys_only { options.with_keys_only() } else { options };
    match read.limit {
        None => options,
        Some(0) => options.with_count_only(),
        // etcd adds one to the limit.
        Some(limit) => options.with_limit(i32::try_from(limit).unwrap_or(i32::MAX).into()),
    }
}

fn page(latest: Revision, range: PbRangeResponse) -> Page {
    Page { count: range.count.unsigned_abs(), entries: range.kvs.into_iter().map(entry).collect(), latest }
}

fn transaction(write: &Write, lease: Option<i64>) -> Txn {
    let key = &write.key[..];
    let mutation = match &write.mutation {
        Mutation::Put { value, .. } => TxnOp::put(key, &value[..], lease.map(|id| PutOptions::new().with_lease(id))),
        // etcd refuses to keep the lease of a key that is not there.
        Mutation::Replace(value) => {
            TxnOp::put(key, &value[..], (write.expect != Expect::Absent).then(|| PutOptions::new().with_ignore_lease()))
        }
        Mutation::Delete => TxnOp::delete(key, None),
    };
    let (expected, current) = (compare(key, write.expect), TxnOp::get(key, None));
    match &write.guard {
        None => Txn::new().when([expected]).and_then([mutation]).or_else([current]),
        Some(guard) => Txn::new()
            .when([expected, compare(&guard.key, guard.expect)])
            .and_then([mutation])
            .or_else([current, TxnOp::get(&guard.key[..], Some(GetOptions::new().with_keys_only()))]),
    }
}

fn compare(key: &[u8], expect: Expect) -> Compare {
    Compare::mod_revision(key, CompareOp::Equal, expect.modified())
}

fn incomplete_answer() -> Error {
    Error::Unavailable("etcd left a read out of its answer to a transaction".to_owned())
}
