//! Where a kube-apiserver says that it is running, and how to read that.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::future::try_join_all;
use jiff::Timestamp;

use crate::backend::{Backend, Entry, Error, KeyRange, Read, Revision};
use crate::keyspace::table::{LeaseState, PrefixTable};

const DEFAULT_PREFIX: &str = "/registry";
/// Below its prefix. The first is absent with `--endpoint-reconciler-type=none`.
const KEYS: [&str; 2] = ["masterleases/", "leases/kube-system/apiserver-"];
/// Far more than a control plane has servers, with the dead ones of the last hour.
const MAX_LEASES: usize = 1000;

/// What changes when a lease is renewed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    /// By its holder's clock. A rewrite of the lease leaves this as it is.
    At(Timestamp),
    /// Of a lease that has no time, or that we cannot decrypt.
    Write(Revision),
}

/// The leases of every kube-apiserver, live or dead, under any prefix that we use and under its default one.
pub async fn read(etcd: &dyn Backend, table: &PrefixTable) -> Result<BTreeMap<Bytes, Renewal>, Error> {
    let prefixes = BTreeSet::from_iter(table.prefixes.iter().map(String::as_str).chain([DEFAULT_PREFIX]));
    let starts = prefixes.iter().flat_map(|prefix| KEYS.map(|keys| format!("{prefix}/{keys}")));
    let entries = try_join_all(Vec::from_iter(starts.map(|start| starting_with(etcd, start)))).await?.concat();
    let renewal = |entry: Entry| match (table.read_lease)(&entry) {
        LeaseState::RenewedAt(time) => Some((entry.key, Renewal::At(time))),
        LeaseState::Unreadable => Some((entry.key, Renewal::Write(entry.modified))),
        LeaseState::OfAnotherProgram => None,
    };
    Ok(entries.into_iter().filter_map(renewal).collect())
}

async fn starting_with(etcd: &dyn Backend, start: String) -> Result<Vec<Entry>, Error> {
    let range = KeyRange { end: format!("{start}\u{10ffff}").into(), start: start.into() };
    match etcd.read(Read { limit: Some(MAX_LEASES), ..Read::of(range) }).await {
        // etcd's administrator has confined our user to other keys than those of this prefix.
        Err(error) if error.is_denial() => Ok(Vec::new()),
        outcome => Ok(outcome?.entries),
    }
}
