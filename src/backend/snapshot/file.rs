//! Opens a snapshot or a backup, and reads its values.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use rustix::fs::{FlockOperation, flock};

use super::bolt::{self, Fault, Source};
use super::index::{Index, Version, Versions};
use super::mvcc;
use crate::backend::embedded::{BackupDecoder, BackupError, BackupHeader};
use crate::backend::{Change, Entry, Error, KeyRange, Page, Read, Revision};

const CHANGE_BYTES: usize = 4 << 20;

struct OnDisk(File, u64);

impl Source for OnDisk {
    fn size(&self) -> u64 {
        self.1
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }
}

pub struct IndexedFile {
    pub name: String,
    source: OnDisk,
    pub index: Index,
    /// `None` for a file of etcd.
    pub backup: Option<BackupHeader>,
}

impl IndexedFile {
    /// Reads and checks all of it. The error follows the file's name.
    pub fn open(path: &Path) -> Result<Self, String> {
        let unreadable = |error: io::Error| Fault::Unreadable(error).to_string();
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err("is not a regular file. A member's database is member/snap/db in its data directory".into());
        }
        let file = File::open(path).map_err(unreadable)?;
        // A running etcd reuses the pages that would be read. Not every file system has locks.
        if flock(&file, FlockOperation::NonBlockingLockShared).is_err_and(|it| it.kind() == ErrorKind::WouldBlock) {
            return Err("is in use by a server: stop that, or save a snapshot of it".into());
        }
        let size = file.metadata().map_err(unreadable)?.len();
        let source = OnDisk(file, size);
        let (index, backup) = match bolt::is_bolt(&source) {
            true => (mvcc::index(&source).map_err(|fault| fault.to_string())?, None),
            false => {
                index_backup(&source.0).map(|(index, header)| (index, Some(header))).map_err(|fault| match fault {
                    BackupError::Unknown => {
                        "is neither a snapshot of etcd nor a backup: it starts as neither does".to_owned()
                    }
                    BackupError::Foreign(why) => format!("is neither a snapshot of etcd nor a backup: {why}"),
                    fault => fault.to_string(),
                })?
            }
        };
        Ok(Self { name: path.display().to_string(), source, index, backup })
    }

    fn entry(&self, key: &Bytes, version: &Version) -> Result<Option<Entry>, Error> {
        let Some(length) = version.length else { return Ok(None) };
        let bytes = self.source.bytes(version.offset, length as usize).map(Bytes::from);
        let value = if self.backup.is_some() { bytes } else { bytes.and_then(mvcc::value_of) };
        let value = value.map_err(|fault| Error::Damaged(format!("{} {fault}", self.name)))?;
        Ok(Some(Entry { key: key.clone(), value, modified: Revision(version.revision) }))
    }

    pub fn page(&self, read: &Read) -> Result<Page, Error> {
        let index = &self.index;
        let modified = |key| index.at(&KeyRange::single(key), index.latest).next().map_or(0, |(_, it)| it.revision);
        let at = match read.at.map_or(index.latest, |at| at.0) {
            _ if read.guard.as_ref().is_some_and(|it| modified(&it.key) != it.expect.modified()) => {
                return Err(Error::Fenced);
            }
            at if at < index.oldest => return Err(Error::Compacted),
            at if at > index.latest => return Err(Error::FutureRevision),
            at => at,
        };
        let (count, latest, mut bytes) = (index.count(&read.range, at), Revision(index.latest), 0);
        let mut page = Page { entries: Vec::new(), ttls: Vec::new(), count, latest };
        let found = index.at(&read.range, at).filter(|(_, it)| Some(Revision(it.revision)) > read.modified_after);
        for (key, version) in found.take(read.limit.unwrap_or(usize::MAX)) {
            let version = Version { length: version.length.filter(|_| !read.keys_only), ..*version };
            bytes += version.length.unwrap_or(0) as usize;
            if read.max_bytes.is_some_and(|most| bytes > most) && !page.entries.is_empty() {
                break;
            }
            let bare = || Entry { key: key.clone(), value: Bytes::new(), modified: Revision(version.revision) };
            page.entries.push(self.entry(key, &version)?.unwrap_or_else(bare));
            if read.with_ttls {
                let left = version.deadline.saturating_sub(jiff::Timestamp::now().as_millisecond().unsigned_abs());
                page.ttls.push((version.deadline > 0).then_some(Duration::from_secs(left.div_ceil(1000))));
            }
        }
        Ok(page)
    }

    /// The next few, from a place in the log, which it advances.
    pub fn changes(&self, range: &KeyRange, place: &mut usize) -> Result<Vec<Change>, Error> {
        let (mut changes, mut bytes) = (Vec::<Change>::new(), 0);
        while let Some(&(revision, key, nth)) = self.index.log.get(*place)
            && (bytes < CHANGE_BYTES || changes.last().is_some_and(|it| it.revision.0 == revision))
        {
            *place += 1;
            let (key, versions) = &self.index.keys[key];
            if range.contains(key) {
                let previous = versions[..nth].last().map_or(Ok(None), |it| self.entry(key, it))?;
                let value = self.entry(key, &versions[nth])?.map(|entry| entry.value);
                bytes += changes
                    .push_mut(Change { key: key.clone(), revision: Revision(revision), value, previous })
                    .weight();
            }
        }
        Ok(changes)
    }
}

fn index_backup(file: &File) -> Result<(Index, BackupHeader), BackupError> {
    let (mut decoder, mut versions, mut has_repeat) = (BackupDecoder::new(file)?, Versions::default(), false);
    while let Some(record) = decoder.next()? {
        let (key, revision, deadline, length) =
            (record.key.to_vec(), record.modified, record.deadline, record.value.len());
        let offset = decoder.position() - length as u64;
        has_repeat |= versions.push(&key, Version { revision, offset, length: Some(length as u32), deadline }) > 1;
    }
    match has_repeat {
        true => Err(BackupError::Damaged("it has a key twice")),
        false => Ok((Index::new(versions, decoder.header.revision, decoder.header.revision), decoder.header)),
    }
}
