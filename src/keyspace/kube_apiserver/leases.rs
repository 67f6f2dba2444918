//! Where a kube-apiserver says that it is running, and how to tell those that write to an etcd directly.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::detector::{Renewal, Sightings};
use super::notes::Note;
use crate::backend::{Backend, Entry, Error, KeyRange, Read, Revision};
use crate::keyspace::cluster::Record;
use crate::keyspace::records::{FORMAT, Fence};
use crate::keyspace::table::{LeaseState, PrefixTable};

const DEFAULT_PREFIX: &str = "/registry";
/// A directory below its prefix, and how the keys go on. The first is absent with `--endpoint-reconciler-type=none`.
const KEYS: [(&str, &str); 2] = [("/masterleases", "/"), ("/leases", "/kube-system/apiserver-")];
/// Far more than a control plane has servers, with the dead ones of the last hour.
const MAX_LEASES: usize = 1000;

/// Any that we use, and kube-apiserver's default one.
fn prefixes(table: &PrefixTable) -> impl Iterator<Item = &str> {
    table.prefixes.iter().map(String::as_str).chain([DEFAULT_PREFIX])
}

pub fn is_lease(table: &PrefixTable, key: &[u8]) -> bool {
    let has_start = |key: &[u8], (directory, rest): &(&str, &str)| {
        key.strip_prefix(directory.as_bytes()).is_some_and(|it| it.starts_with(rest.as_bytes()))
    };
    let mut below = prefixes(table).filter_map(|prefix| key.strip_prefix(prefix.as_bytes()));
    below.any(|key| KEYS.iter().any(|start| has_start(key, start)))
}

/// What the notes say of one value of a lease.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Noted {
    Value,
    /// Only other values, which may all be newer.
    Key,
    Nothing,
}

/// Reads the leases of one etcd.
#[derive(Default)]
pub struct Leases {
    /// So that the notes are read once for each renewal, and a verdict outlasts them.
    noted: Mutex<HashMap<(Bytes, Revision), Noted>>,
}

impl Leases {
    /// Of every kube-apiserver, live or dead. `notes` is awaited only if a lease has changed.
    pub async fn read(
        &self,
        etcd: &dyn Backend,
        table: &PrefixTable,
        notes: impl Future<Output = Result<BTreeMap<Bytes, Note>, Error>>,
    ) -> Result<Sightings, Error> {
        let starts = BTreeSet::from_iter(prefixes(table).flat_map(|prefix| KEYS.map(|keys| (prefix, keys))));
        let reads = starts.into_iter().map(|(prefix, keys)| read_directory(etcd, table, prefix, keys));
        let leases = Vec::from_iter(try_join_all(Vec::from_iter(reads)).await?.into_iter().flatten());
        let (before, id) = (self.noted.lock().clone(), |entry: &Entry| (entry.key.clone(), entry.modified));
        let is_known = leases.iter().all(|(_, entry)| before.contains_key(&id(entry)));
        let notes = if is_known { BTreeMap::new() } else { notes.await? };
        let (mut sightings, mut after) = (Sightings::new(), HashMap::new());
        for (is_left_behind, entry) in leases {
            let noted = before.get(&id(&entry)).copied().unwrap_or_else(|| match notes.get(&entry.key) {
                Some(note) if note.has(&entry.value) => Noted::Value,
                Some(_) => Noted::Key,
                None => Noted::Nothing,
            });
            after.insert(id(&entry), noted);
            let renewal = match (table.read_lease)(&entry) {
                _ if noted == Noted::Value || (noted == Noted::Key && is_left_behind) => None,
                LeaseState::RenewedAt(time) => Some(Renewal::At(time)),
                LeaseState::Unreadable => Some(Renewal::Write(entry.modified)),
                LeaseState::OfAnotherProgram => continue,
            };
            sightings.insert(entry.key, renewal);
        }
        *self.noted.lock() = after;
        Ok(sightings)
    }
}

/// Each with whether a move has left it behind as it is. One that a move has brought here is no renewal, and is left out.
async fn read_directory(
    etcd: &dyn Backend,
    table: &PrefixTable,
    prefix: &str,
    (directory, rest): (&str, &str),
) -> Result<Vec<(bool, Entry)>, Error> {
    let start = format!("{prefix}{directory}{rest}");
    // The directory itself is the key of a move's marker.
    let range = KeyRange { start: format!("{start}\0").into(), end: format!("{start}\u{10ffff}").into() };
    let leases = entries(etcd, range).await?;
    if leases.is_empty() {
        return Ok(Vec::new());
    }
    let fence_key = table.fence_key(&format!("{prefix}{directory}/"));
    let fence = entries(etcd, KeyRange::single(fence_key.as_bytes())).await?.pop();
    let fence = fence.map(|entry| Record { revision: entry.modified, value: entry.value });
    let (arrived, left) = match fence.map(|record| (record.decode::<Fence>(FORMAT), record.revision.0)) {
        Some((Ok(Fence::MovedTo { .. }), written)) => (0, written),
        Some((Ok(fence), _)) if fence.is_serving() && fence.assignment().epoch > 1 => {
            (fence.assignment().first_revision, 0)
        }
        _ => (0, 0),
    };
    let written_here = leases.into_iter().filter(|entry| entry.modified.0 > arrived);
    Ok(written_here.map(|entry| (entry.modified.0 <= left, entry)).collect())
}

async fn entries(etcd: &dyn Backend, range: KeyRange) -> Result<Vec<Entry>, Error> {
    match etcd.read(Read { limit: Some(MAX_LEASES), ..Read::of(range) }).await {
        // etcd's administrator has confined our user to other keys than those of this prefix.
        Err(error) if error.is_denial() => Ok(Vec::new()),
        outcome => Ok(outcome?.entries),
    }
}
