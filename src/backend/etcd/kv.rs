//! Reads and swaps as etcd's requests, and their answers as ours.

use std::collections::BTreeMap;

use bytes::Bytes;
use etcd_client::proto::{
    PbKeyValue, PbRangeResponse, PbResponseHeader, PbResponseOp, PbTxnOpRequest, PbTxnOpResponse,
};
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};

use super::cluster::Cluster;
use super::failure::Failure;
use super::lease;
use crate::backend::{
    BatchWrite, Entry, Error, Expect, Guard, KeyRange, Mutation, Page, Read, Revision, Swap, ValueWithTtl, Write,
};

pub async fn read(cluster: &Cluster, read: &Read) -> Result<Page, Error> {
    // etcd would take these for "the latest".
    if read.at.is_some_and(|at| at.0 < 1) {
        return Err(Error::Compacted);
    }
    let (latest, range) = match &read.guard {
        None => get(cluster, read).await?,
        Some(guard) => get_guarded(cluster, read, guard).await?,
    };
    let mut ttls = Vec::new();
    if read.with_ttls {
        ttls = Box::pin(lease::remaining(cluster, &Vec::from_iter(range.kvs.iter().map(|kv| kv.lease)))).await?;
    }
    Ok(Page { ttls, ..page(latest, range) })
}

fn max_bytes(read: &Read) -> usize {
    read.max_bytes.filter(|_| read.limit > Some(1)).unwrap_or(usize::MAX)
}

async fn get(cluster: &Cluster, read: &Read) -> Result<(Revision, PbRangeResponse), Error> {
    // The client exports this request only as a part of a transaction.
    let PbTxnOpRequest::RequestRange(range) = operation(read).into() else { unreachable!("a read is a range") };
    let response = cluster.repeatable(|member| member.calls().range(range.clone(), max_bytes(read))).await?;
    Ok((revision(response.header.as_ref()), response))
}

async fn get_guarded(cluster: &Cluster, read: &Read, guard: &Guard) -> Result<(Revision, PbRangeResponse), Error> {
    let txn = || Txn::new().when([compare(&guard.key, guard.expect)]).and_then([operation(read)]);
    let response = match cluster.repeatable(|member| member.calls().txn(txn(), max_bytes(read))).await {
        Err(Error::Full(_)) => return Box::pin(get_then_check(cluster, read, guard)).await,
        outcome => outcome?,
    };
    if !response.succeeded {
        return Err(Error::Fenced);
    }
    Ok((revision(response.header.as_ref()), ranges(response.responses).next().ok_or_else(incomplete_answer)?))
}

/// A full etcd refuses every transaction. A key that has its old revision afterwards had it during the read.
async fn get_then_check(cluster: &Cluster, read: &Read, guard: &Guard) -> Result<(Revision, PbRangeResponse), Error> {
    let outcome = get(cluster, read).await;
    if modified(&get(cluster, &revision_of(guard)).await?.1) == guard.expect.modified() {
        outcome
    } else {
        Err(Error::Fenced)
    }
}

/// For reads of the latest state. Each has its own guard, so these are read beside them and compared here.
pub async fn read_together(cluster: &Cluster, reads: &[Read]) -> Result<Vec<Result<Page, Error>>, Error> {
    let guards: BTreeMap<_, _> =
        reads.iter().flat_map(|read| &read.guard).map(|it| (&it.key, revision_of(it))).collect();
    let txn = || Txn::new().and_then(Vec::from_iter(guards.values().chain(reads).map(operation)));
    let response = cluster.repeatable(|member| member.calls().txn(txn(), usize::MAX)).await?;
    let (latest, mut ranges) = (revision(response.header.as_ref()), ranges(response.responses));
    let found: BTreeMap<_, _> = guards.keys().zip(&mut ranges).map(|(&key, range)| (key, modified(&range))).collect();
    let answer = |(read, range): (&Read, _)| match &read.guard {
        Some(guard) if found.get(&guard.key) != Some(&guard.expect.modified()) => Err(Error::Fenced),
        _ => Ok(page(latest, range)),
    };
    let pages: Vec<_> = reads.iter().zip(ranges).map(answer).collect();
    if pages.len() == reads.len() { Ok(pages) } else { Err(incomplete_answer()) }
}

fn revision_of(guard: &Guard) -> Read {
    Read { keys_only: true, ..Read::of(KeyRange::single(&guard.key)) }
}

fn modified(range: &PbRangeResponse) -> i64 {
    range.kvs.first().map_or(0, |kv| kv.mod_revision)
}

fn operation(read: &Read) -> TxnOp {
    let (key, end) = bounds(&read.range);
    TxnOp::get(key, Some(options(read, end)))
}

/// `leases` has an item for each change.
pub async fn load(cluster: &Cluster, load: &BatchWrite, leases: &[Option<i64>]) -> Result<Revision, Failure> {
    let change = |((key, value), lease): (&(Bytes, Option<ValueWithTtl>), &Option<i64>)| match value {
        Some(value) => TxnOp::put(&key[..], &value.value[..], lease.map(|id| PutOptions::new().with_lease(id))),
        None => TxnOp::delete(&key[..], None),
    };
    let txn = || {
        let changes = Vec::from_iter(load.changes.iter().zip(leases).map(change));
        Txn::new().when([compare(&load.guard.key, load.guard.expect)]).and_then(changes)
    };
    let response = cluster.once(|member| member.calls().txn(txn(), usize::MAX)).await?;
    if response.succeeded { Ok(revision(response.header.as_ref())) } else { Err(Failure::Final(Error::Fenced)) }
}

pub async fn swap(cluster: &Cluster, write: &Write, lease: Option<i64>) -> Result<Swap, Failure> {
    let response = cluster.once(|member| member.calls().txn(transaction(write, lease), usize::MAX)).await?;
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
    Page {
        count: range.count.unsigned_abs(),
        entries: range.kvs.into_iter().map(entry).collect(),
        ttls: Vec::new(),
        latest,
    }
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
