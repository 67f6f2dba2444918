//! etcd's keys and their revisions in a bbolt file. A snapshot is such a file, followed by its SHA-256.

use bytes::{Buf, Bytes};
use prost::Message;
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use super::bolt::{Bolt, Fault, Source};
use super::index::{Index, Version, Versions};

/// A revision is a main one, `_`, and a place in its transaction. A `t` after that marks a deletion.
const REVISION_BYTES: usize = 17;
const HASHED_AT_ONCE: usize = 1 << 20;
const MAX_REVISION: i64 = 1 << 62;

#[derive(Message)]
struct Head {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(int64, tag = 3)]
    mod_revision: i64,
}

#[derive(Message)]
struct Tail {
    #[prost(bytes = "bytes", tag = 5)]
    value: Bytes,
}

/// Of a record that [`index`] has given the place of.
pub fn value_of(record: Bytes) -> Result<Bytes, Fault> {
    Tail::decode(record).map(|it| it.value).map_err(|_| Fault::Damaged("a record does not parse"))
}

fn main_revision(bytes: &[u8]) -> Result<i64, Fault> {
    let main = bytes.get(..REVISION_BYTES).filter(|it| it[8] == b'_').map(|mut it| it.get_i64());
    main.filter(|it| (0..MAX_REVISION).contains(it)).ok_or(Fault::Damaged("a revision does not parse"))
}

pub fn index(source: &impl Source) -> Result<Index, Fault> {
    let bolt = Bolt::open(source)?;
    match (source.size() % bolt.page_size) as usize {
        0 => {}
        SHA256_OUTPUT_LEN => check_hash(source)?,
        _ => return Err(Fault::Damaged("it ends amid a page or a hash")),
    }
    let (mut oldest, mut versions, mut last) = (1, Versions::default(), Vec::new());
    bolt.walk(&bolt.bucket(b"meta")?, &mut |name, revision, _| {
        // One that is under way has deleted some versions already.
        if name == b"scheduledCompactRev" || name == b"finishedCompactRev" {
            oldest = main_revision(revision)?.max(oldest);
        }
        Ok(())
    })?;
    let mut latest = oldest;
    bolt.walk(&bolt.bucket(b"key")?, &mut |name, record, offset| {
        let (revision, is_deletion) = (main_revision(name)?, name.get(REVISION_BYTES) == Some(&b't'));
        let Head { key, mod_revision } = Head::decode(record).map_err(|_| Fault::Damaged("a record does not parse"))?;
        // A restore that raises the revision leaves an empty record.
        if name <= &last[..] || !(is_deletion || record.is_empty() || mod_revision == revision) {
            return Err(Fault::Damaged("its revisions are out of order"));
        }
        name.clone_into(&mut last);
        latest = latest.max(revision);
        if !record.is_empty() {
            versions.push(
                &key,
                Version { revision, offset, length: (!is_deletion).then_some(record.len() as u32), deadline: 0 },
            );
        }
        Ok(())
    })?;
    Ok(Index::new(versions, oldest, latest))
}

fn check_hash(source: &impl Source) -> Result<(), Fault> {
    let (end, mut hash) = (source.size() - SHA256_OUTPUT_LEN as u64, Context::new(&SHA256));
    for offset in (0..end).step_by(HASHED_AT_ONCE) {
        hash.update(&source.bytes(offset, HASHED_AT_ONCE.min((end - offset) as usize))?);
    }
    match source.bytes(end, SHA256_OUTPUT_LEN)? == hash.finish().as_ref() {
        true => Ok(()),
        false => Err(Fault::Damaged("its hash does not match")),
    }
}
