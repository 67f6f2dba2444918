//! The records by which every replica knows that a kube-apiserver's lease was written through etcd's API of one of them.
//!
//! A note is written before the lease, and must be read after it. It goes by the bytes, which a move keeps.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::backend::{self, Backend, Entry, Expect, Guard, KeyRange, Read};
use crate::keyspace::cluster::{OpenCluster, Record};
use crate::keyspace::error::Error;
use crate::keyspace::table::PrefixTable;

const FORMAT: u64 = 1;
/// At a renewal every 10 seconds, more than a lease with a TTL can lag behind in an old copy.
const MAX_VALUES: usize = 16;
/// Each kube-apiserver has two. Beyond so many, those that have been silent the longest go.
const MAX_NOTES: usize = 200;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    /// In seconds since 1970, by the clock of the replica.
    renewed_at: i64,
    /// Digests of the lease's last values, the newest first.
    values: Vec<String>,
}

impl Note {
    fn of(entry: &Entry) -> Option<Self> {
        Record { revision: entry.modified, value: entry.value.clone() }.decode(FORMAT).ok()
    }

    pub fn renewed_at(&self) -> Timestamp {
        Timestamp::from_second(self.renewed_at).unwrap_or_default()
    }

    pub fn has(&self, value: &[u8]) -> bool {
        self.values.contains(&digest_of(value))
    }
}

fn digest_of(value: &[u8]) -> String {
    digest(&SHA256, value).as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A lease's key, which starts with a slash, follows this.
fn folder(table: &PrefixTable) -> String {
    format!("{}kube-apiservers", table.root)
}

/// By the key of the lease.
pub async fn read(default: &dyn Backend, table: &PrefixTable) -> Result<BTreeMap<Bytes, Note>, backend::Error> {
    let folder = folder(table);
    let entries = match default.read(Read::of(KeyRange::under(folder.as_bytes()))).await {
        // Then we could not have written one either.
        Err(error) if error.is_denial() => Vec::new(),
        page => page?.entries,
    };
    Ok(entries.iter().filter_map(|entry| Some((entry.key.slice(folder.len()..), Note::of(entry)?))).collect())
}

pub async fn write(default: &OpenCluster, table: &PrefixTable, lease: &[u8], value: &[u8]) -> Result<(), Error> {
    let (folder, newest) = (folder(table), digest_of(value));
    let key = Bytes::from([folder.as_bytes(), lease].concat());
    loop {
        let before = default.read(Read::of(KeyRange::single(&key))).await?.entries.pop();
        let earlier = before.as_ref().and_then(Note::of).unwrap_or_default().values;
        let values = [newest.clone()].into_iter().chain(earlier).take(MAX_VALUES).collect();
        let note = Record::encode(FORMAT, &Note { renewed_at: Timestamp::now().as_second(), values });
        let expect = before.map_or(Expect::Absent, |entry| Expect::Modified(entry.modified));
        if default.swap(&Guard { key: key.clone(), expect }, Some(note)).await?.is_some() {
            return if expect == Expect::Absent { prune(default, &folder).await } else { Ok(()) };
        }
    }
}

async fn prune(default: &OpenCluster, folder: &str) -> Result<(), Error> {
    let all = Read { keys_only: true, ..Read::of(KeyRange::under(folder.as_bytes())) };
    let mut notes = default.read(all).await?.entries;
    notes.sort_by_key(|entry| entry.modified);
    for entry in notes.into_iter().rev().skip(MAX_NOTES) {
        default.swap(&Guard { key: entry.key, expect: Expect::Modified(entry.modified) }, None).await?;
    }
    Ok(())
}
