//! Txn, Put and DeleteRange. Each is a compare-and-swap of one key.

use bytes::Bytes;
use tokio::sync::SemaphorePermit;
use tonic::Status;

use super::place::Place;
use super::router::Router;
use super::wire::{self, Answer, DeleteRangeRequest, DeleteRangeResponse, KeyValue, Operation, PutRequest};
use super::wire::{PutResponse, RangeRequest, RangeResponse, RequestOp, ResponseOp, TxnRequest, TxnResponse, header};
use super::{compaction, errors, leases};
use crate::backend::{Entry, Expect, Mutation, Revision, Swap};
use crate::budget::Share;

/// A put or a deletion that has been checked.
pub struct Change {
    pub key: Bytes,
    pub mutation: Mutation,
    wants_previous: bool,
}

impl TryFrom<PutRequest> for Change {
    type Error = Status;

    fn try_from(put: PutRequest) -> Result<Self, Status> {
        if put.ignore_value || put.ignore_lease {
            return Err(errors::unserved("ignore_value and ignore_lease", "send the value and the lease"));
        }
        let mutation = Mutation::Put { value: put.value, ttl: leases::ttl_of(put.lease)? };
        Ok(Self { key: put.key, mutation, wants_previous: put.prev_kv })
    }
}

impl TryFrom<DeleteRangeRequest> for Change {
    type Error = Status;

    fn try_from(delete: DeleteRangeRequest) -> Result<Self, Status> {
        if !delete.range_end.is_empty() {
            return Err(errors::unserved("the deletion of a range", "delete one key at a time"));
        }
        Ok(Self { key: delete.key, mutation: Mutation::Delete, wants_previous: delete.prev_kv })
    }
}

enum Condition {
    Modified(Expect),
    /// The version of `compact_rev_key`.
    Turn(i64),
}

/// One of the transactions that kube-apiserver sends.
pub struct Txn {
    condition: Condition,
    pub change: Change,
    gets_otherwise: bool,
}

impl TryFrom<TxnRequest> for Txn {
    type Error = Status;

    fn try_from(TxnRequest { compare, success, failure }: TxnRequest) -> Result<Self, Status> {
        let unserved = || {
            let shape = "a Txn must compare one key's mod_revision for equality, then put or delete that key without \
                         prev_kv, and otherwise get that key or do nothing";
            errors::unserved("this transaction", shape)
        };
        let (Ok([compare]), Ok([success])) = (<[_; 1]>::try_from(compare), <[_; 1]>::try_from(success)) else {
            return Err(unserved());
        };
        let change = match success.request {
            Some(Operation::Put(put)) => Change::try_from(put)?,
            Some(Operation::DeleteRange(delete)) => Change::try_from(delete)?,
            Some(Operation::Range(_)) | None => return Err(unserved()),
        };
        let is_plain_get = |get: &RangeRequest| {
            matches!(get.limit, 0 | 1)
                && *get == RangeRequest { key: change.key.clone(), limit: get.limit, ..Default::default() }
        };
        let gets_otherwise = match &failure[..] {
            [] => false,
            [RequestOp { request: Some(Operation::Range(get)) }] if is_plain_get(get) => true,
            _ => return Err(unserved()),
        };
        let is_of_the_key = compare.key == change.key && compare.range_end.is_empty();
        let is_put = matches!(change.mutation, Mutation::Put { .. });
        let condition = match compare.target {
            _ if !is_of_the_key || compare.result != wire::COMPARE_EQUAL || change.wants_previous => None,
            wire::COMPARE_MOD if compare.mod_revision == 0 => Some(Condition::Modified(Expect::Absent)),
            wire::COMPARE_MOD => Some(Condition::Modified(Expect::Modified(Revision(compare.mod_revision)))),
            wire::COMPARE_VERSION if is_put && change.key == compaction::KEY => Some(Condition::Turn(compare.version)),
            _ => None,
        };
        Ok(Self { condition: condition.ok_or_else(unserved)?, change, gets_otherwise })
    }
}

/// What a write holds while it is in flight.
type InFlight<'a> = ([Share; 2], (Option<Share>, SemaphorePermit<'a>));

async fn admit<'a>(router: &Router, place: &'a Place, change: &Change) -> Result<InFlight<'a>, Status> {
    router.control.check_writable()?;
    let share = place.quota().requests.take(1)?;
    if let Mutation::Put { value, .. } = &change.mutation {
        if value.len() > place.quota().limits.object_bytes {
            return Err(errors::too_large());
        }
        router.control.keyspaces().note_write_through_us(&change.key, value).await;
    }
    let sent = place.quota().admit_write(&change.mutation).await?;
    // The backend copies the value on its way out.
    let mut copies = place.quota().memory.other.empty_share();
    copies.force_to(2 * sent.1.num_permits());
    Ok(([share, copies], sent))
}

pub async fn txn(router: &Router, place: &Place, txn: Txn) -> Result<TxnResponse, Status> {
    let Txn { condition, change, gets_otherwise } = txn;
    let _in_flight = admit(router, place, &change).await?;
    let lost = |latest, current: Option<KeyValue>| {
        let kvs = Vec::from_iter(current);
        let found = RangeResponse { header: header(latest), count: kvs.len() as u64, kvs, more: false };
        answer(latest, false, gets_otherwise.then_some(Answer::Range(found)))
    };
    let won = |revision, existed: bool| {
        let header = header(revision);
        let done = match change.mutation {
            Mutation::Delete => {
                Answer::DeleteRange(DeleteRangeResponse { header, deleted: existed.into(), prev_kvs: Vec::new() })
            }
            Mutation::Put { .. } | Mutation::Replace(_) => Answer::Put(PutResponse { header, prev_kv: None }),
        };
        answer(revision, true, Some(done))
    };
    Ok(match condition {
        Condition::Modified(expect) => {
            match place.swap(&change.key, expect, &change.mutation).await.map_err(errors::of_keyspace)? {
                Swap::Committed(revision) => won(revision, expect != Expect::Absent),
                Swap::Lost { current, latest } => lost(latest, served(current.filter(|_| gets_otherwise))?),
            }
        }
        Condition::Turn(version) => {
            let cluster = router.default_cluster()?;
            let turn = Box::pin(compaction::take_turn(&cluster, version, &change.mutation));
            match turn.await.map_err(errors::of_keyspace)? {
                (revision, None) => won(revision, version > 0),
                (latest, current) => lost(latest, current),
            }
        }
    })
}

fn answer(revision: Revision, succeeded: bool, response: Option<Answer>) -> TxnResponse {
    let responses = Vec::from_iter(response.map(|it| ResponseOp { response: Some(it) }));
    TxnResponse { header: header(revision), succeeded, responses }
}

fn served(entry: Option<Entry>) -> Result<Option<KeyValue>, Status> {
    entry.map(|entry| errors::check_undamaged(&entry).map(|()| entry.into())).transpose()
}

pub async fn put(router: &Router, place: &Place, change: Change) -> Result<PutResponse, Status> {
    let (revision, _, prev_kv) = overwrite(router, place, change).await?;
    Ok(PutResponse { header: header(revision), prev_kv })
}

pub async fn delete(router: &Router, place: &Place, change: Change) -> Result<DeleteRangeResponse, Status> {
    let (revision, existed, previous) = overwrite(router, place, change).await?;
    Ok(DeleteRangeResponse { header: header(revision), deleted: existed.into(), prev_kvs: Vec::from_iter(previous) })
}

/// Swaps until it wins. Gives the revision, whether the key existed, and what it held if that was asked for.
async fn overwrite(
    router: &Router,
    place: &Place,
    change: Change,
) -> Result<(Revision, bool, Option<KeyValue>), Status> {
    let _in_flight = admit(router, place, &change).await?;
    let (mut expect, mut previous) = (Expect::Absent, None);
    loop {
        match place.swap(&change.key, expect, &change.mutation).await.map_err(errors::of_keyspace)? {
            Swap::Committed(revision) => return Ok((revision, expect != Expect::Absent, previous)),
            Swap::Lost { current, .. } => {
                expect = current.as_ref().map_or(Expect::Absent, |entry| Expect::Modified(entry.modified));
                previous = served(current.filter(|_| change.wants_previous))?;
            }
        }
    }
}
