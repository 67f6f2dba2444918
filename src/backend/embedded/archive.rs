//! The bytes of a backup: a header, each key with its value, and the SHA-256 of all that. See docs/reference/stored-formats.md.

use std::io::{self, BufReader, ErrorKind, Read};

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use super::format::{self, MAX_WRITE_BYTES};
use super::rows::KeyRow;
use super::timeline::Timeline;

const MAGIC: &[u8; 16] = b"stowage-backup\r\n";
const VERSION: u32 = 2;
/// Leaves room to raise a revision, and to count on from there.
pub const MAX_REVISION: i64 = 1 << 62;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackupHeader {
    /// Empty for a whole installation.
    pub cluster: String,
    pub revision: i64,
    /// In milliseconds since 1970.
    pub taken: u64,
    pub keys: u64,
    /// Empty in format 1.
    pub(super) timeline: Timeline,
}

impl BackupHeader {
    /// `keyspaces` are the ID of each, and the latest revision that it has shown.
    pub fn of_installation(revision: i64, keys: u64, keyspaces: impl IntoIterator<Item = (u128, i64)>) -> Self {
        let mut timeline = Timeline::default();
        keyspaces.into_iter().for_each(|(id, latest)| timeline.branch(id, latest));
        Self { cluster: String::new(), revision, taken: format::milliseconds(format::now()), keys, timeline }
    }

    pub fn is_of_installation(&self) -> bool {
        self.cluster.is_empty()
    }

    /// What a store that is restored from this backup starts with. Without a timeline, it names this very backup.
    pub(super) fn identity(&self) -> Timeline {
        if !self.timeline.is_empty() {
            return self.timeline.clone();
        }
        Timeline::of(u128::from(self.taken) << 64 | u128::from(self.revision.cast_unsigned()), self.revision)
    }
}

pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub modified: i64,
    /// In milliseconds since 1970, or 0.
    pub deadline: u64,
    pub created: i64,
    pub version: u64,
}

impl<'a> Record<'a> {
    pub(super) fn new(key: &'a [u8], value: &'a [u8], row: KeyRow) -> Self {
        let KeyRow { modified, deadline, created, version, .. } = row;
        Self { key, value, modified, deadline, created, version }
    }

    pub(super) fn row(&self) -> KeyRow {
        let mut row = KeyRow::new(None, self.modified, self.value, self.deadline);
        (row.created, row.version) = (self.created, self.version);
        row
    }
}

pub struct Encoder {
    pending: Vec<u8>,
    digest: Context,
}

impl Encoder {
    pub fn new(header: &BackupHeader) -> Self {
        let numbers = [header.revision.to_be_bytes(), header.taken.to_be_bytes(), header.keys.to_be_bytes()];
        let pending = [&MAGIC[..], &VERSION.to_be_bytes(), numbers.as_flattened()].concat();
        let mut encoder = Self { pending, digest: Context::new(&SHA256) };
        encoder.sized(header.cluster.as_bytes());
        encoder.sized(&header.timeline.encode());
        encoder
    }

    pub fn push(&mut self, record: &Record) {
        self.pending.extend(record.modified.to_be_bytes());
        self.pending.extend(record.deadline.to_be_bytes());
        self.pending.extend(record.created.to_be_bytes());
        self.pending.extend(record.version.to_be_bytes());
        self.sized(record.key);
        self.sized(record.value);
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    pub fn take(&mut self, is_last: bool) -> Vec<u8> {
        self.digest.update(&self.pending);
        if is_last {
            self.pending.extend_from_slice(self.digest.clone().finish().as_ref());
        }
        std::mem::take(&mut self.pending)
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.pending.extend((bytes.len() as u32).to_be_bytes());
        self.pending.extend_from_slice(bytes);
    }
}

/// Each text follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("is not a backup that `stowage backup` wrote, or was changed since: {0}")]
    Foreign(&'static str),
    #[error(
        "is not a backup: it does not start with `stowage-backup`. For a snapshot of etcd, use `etcdutl snapshot restore`"
    )]
    Unknown,
    #[error("has backup format {0}, and this release reads formats 1 to {VERSION}: use the release that wrote it")]
    Version(u32),
    #[error("is truncated or damaged: it ends before its checksum")]
    Truncated,
    #[error("is damaged: {0}")]
    Damaged(&'static str),
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
}

impl From<io::Error> for BackupError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Unreadable(error) }
    }
}

/// What it gives is not to be trusted until [`Self::next`] has given `None`.
pub struct Decoder<R> {
    input: Digested<R>,
    pub header: BackupHeader,
    format: u32,
    left: u64,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<R: Read> Decoder<R> {
    pub fn new(input: R) -> Result<Self, BackupError> {
        let mut input = Digested {
            input: BufReader::with_capacity(256 << 10, input),
            digest: Context::new(&SHA256),
            position: MAGIC.len() as u64,
        };
        input.magic()?;
        let format = u32::from_be_bytes(input.array()?);
        if !(1..=VERSION).contains(&format) {
            return Err(BackupError::Version(format));
        }
        let revision = i64::from_be_bytes(input.array()?);
        let (taken, keys) = (u64::from_be_bytes(input.array()?), u64::from_be_bytes(input.array()?));
        if !(1..=MAX_REVISION).contains(&revision) {
            return Err(BackupError::Damaged("its revision is out of range"));
        }
        let (mut cluster, mut timeline) = (Vec::new(), Vec::new());
        input.sized(&mut cluster)?;
        if format > 1 {
            input.sized(&mut timeline)?;
        }
        let timeline = Timeline::decode(&timeline).ok_or(BackupError::Damaged("its timeline is cut short"))?;
        let cluster = String::from_utf8_lossy(&cluster).into_owned();
        let header = BackupHeader { cluster, revision, taken, keys, timeline };
        Ok(Self { input, header, format, left: keys, key: Vec::new(), value: Vec::new() })
    }

    /// Where in the file the last record ends, and so its value.
    pub fn position(&self) -> u64 {
        self.input.position
    }

    pub fn next(&mut self) -> Result<Option<Record<'_>>, BackupError> {
        let Some(left) = self.left.checked_sub(1) else { return self.input.finish().map(|()| None) };
        self.left = left;
        let (modified, deadline) = (i64::from_be_bytes(self.input.array()?), u64::from_be_bytes(self.input.array()?));
        let (created, version) = match self.format {
            1 => (modified, 1),
            _ => (i64::from_be_bytes(self.input.array()?), u64::from_be_bytes(self.input.array()?)),
        };
        if !(1..=self.header.revision).contains(&modified) {
            return Err(BackupError::Damaged("a key's revision is out of range"));
        }
        self.input.sized(&mut self.key)?;
        self.input.sized(&mut self.value)?;
        Ok(Some(Record { key: &self.key, value: &self.value, modified, deadline, created, version }))
    }
}

/// Reads a backup to its end. `progress` is told how many keys have been read, and how many there are.
pub fn verify_backup(input: impl Read, mut progress: impl FnMut(u64, u64)) -> Result<BackupHeader, BackupError> {
    let mut decoder = Decoder::new(input)?;
    while decoder.next()?.is_some() {
        progress(decoder.header.keys - decoder.left, decoder.header.keys);
    }
    Ok(decoder.header)
}

/// Whether it starts as a backup does, of any format and however short.
pub fn looks_like_backup(input: impl Read) -> io::Result<bool> {
    Ok(MAGIC.starts_with(&start_of(input)?))
}

fn start_of(input: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(start)
}

struct Digested<R> {
    input: BufReader<R>,
    digest: Context,
    position: u64,
}

impl<R: Read> Digested<R> {
    fn magic(&mut self) -> Result<(), BackupError> {
        let start = start_of(&mut self.input)?;
        self.digest.update(&start);
        Err(BackupError::Foreign(match &start[..] {
            [] => "it is empty",
            start if MAGIC.starts_with(start) => return Ok(()),
            [b'r', b'e', b'd', b'b', ..] => "it is a data file, which a server opens as it is",
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] | [b'P', b'K', 3, 4, ..] => {
                "it is compressed, so unpack it first"
            }
            start if start.starts_with(b"stowage-backup") => "its line ends were converted, so copy it as binary",
            _ => return Err(BackupError::Unknown),
        }))
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        self.digest.update(&bytes);
        self.position += N as u64;
        Ok(bytes)
    }

    fn sized(&mut self, bytes: &mut Vec<u8>) -> Result<(), BackupError> {
        let length = u32::from_be_bytes(self.array()?) as usize;
        if length > MAX_WRITE_BYTES {
            return Err(BackupError::Damaged("a length is out of range"));
        }
        bytes.resize(length, 0);
        self.input.read_exact(bytes)?;
        self.digest.update(bytes);
        self.position += length as u64;
        Ok(())
    }

    fn finish(&mut self) -> Result<(), BackupError> {
        let computed = self.digest.clone().finish();
        if self.array::<SHA256_OUTPUT_LEN>()? != computed.as_ref() {
            return Err(BackupError::Damaged("its checksum does not match"));
        }
        if self.input.read(&mut [0])? > 0 {
            Err(BackupError::Damaged("there are bytes after its checksum"))
        } else {
            Ok(())
        }
    }
}
