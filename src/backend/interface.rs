//! What every backend offers: ranges, guarded compare-and-swap, watches and expiry.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

/// What a backend gives in place of a value that fails its checksum. No serializer reads it, and it must never be served.
pub const DAMAGED_VALUE: &[u8] = b"\0stowage: this value was damaged on the disk";

/// A point in one backend's history. An empty backend is at revision 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub i64);

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The keys from `start` up to, but without, `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRange {
    pub start: Bytes,
    pub end: Bytes,
}

impl KeyRange {
    pub fn single(key: &[u8]) -> Self {
        Self { start: Bytes::copy_from_slice(key), end: [key, &[0]].concat().into() }
    }

    /// Every key under `directory`, which ends in `/`.
    pub fn under(directory: &[u8]) -> Self {
        let stem = directory.strip_suffix(b"/").unwrap_or(directory);
        Self { start: [stem, b"/"].concat().into(), end: [stem, b"0"].concat().into() }
    }

    /// No key is empty, and none that is text starts with this byte.
    pub fn all() -> Self {
        Self { start: Bytes::from_static(b"\0"), end: Bytes::from_static(b"\xff\xff") }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && key < &self.end[..]
    }

    /// What is left of it, in order.
    pub fn without(self, taken: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let (mut taken, mut start, mut gaps) = (Vec::from_iter(taken), self.start, Vec::new());
        taken.sort_by(|a, b| a.start.cmp(&b.start));
        for next in taken.into_iter().chain([Self { start: self.end.clone(), end: self.end.clone() }]) {
            let end = next.start.min(self.end.clone());
            if start < end {
                gaps.push(Self { start: start.clone(), end });
            }
            start = start.max(next.end);
        }
        gaps
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: Bytes,
    /// Empty in a read of keys only.
    pub value: Bytes,
    /// The revision of the key's last write.
    pub modified: Revision,
}

/// The state that a key must be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Absent,
    Modified(Revision),
}

impl Expect {
    /// The revision of the key's last write, which every backend gives as 0 for an absent key.
    pub fn modified(self) -> i64 {
        match self {
            Self::Absent => 0,
            Self::Modified(revision) => revision.0,
        }
    }
}

/// Another key that is checked in the same transaction, against the latest state. A failed guard is [`Error::Fenced`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guard {
    pub key: Bytes,
    pub expect: Expect,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub range: KeyRange,
    /// `None` is a linearizable read of the latest state.
    pub at: Option<Revision>,
    /// The most entries to return. `Some(0)` only counts.
    pub limit: Option<usize>,
    /// Fewer entries come if their values would be larger than this, but never none.
    pub max_bytes: Option<usize>,
    pub keys_only: bool,
    /// Leaves out the entries that were last written at this revision or before. They are still counted.
    pub modified_after: Option<Revision>,
    /// Fills in [`Page::ttls`].
    pub with_ttls: bool,
    pub guard: Option<Guard>,
}

impl Read {
    pub fn of(range: KeyRange) -> Self {
        Self {
            range,
            at: None,
            limit: None,
            max_bytes: None,
            keys_only: false,
            modified_after: None,
            with_ttls: false,
            guard: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// In key order.
    pub entries: Vec<Entry>,
    /// What is left of each entry's time now, rounded up. Empty unless it was asked for.
    pub ttls: Vec<Option<Duration>>,
    /// The keys in the whole range, whatever the limit.
    pub count: u64,
    /// The backend's latest revision, also in a read of an older one.
    pub latest: Revision,
}

#[derive(Clone, Debug)]
pub enum Mutation {
    /// Without `ttl` the key stays for ever, whatever an earlier write said.
    Put {
        value: Bytes,
        ttl: Option<Duration>,
    },
    /// A new value, which goes when the old one would have gone.
    Replace(Bytes),
    Delete,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub key: Bytes,
    pub expect: Expect,
    pub mutation: Mutation,
    pub guard: Option<Guard>,
}

/// A value, and how long it is to stay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueWithTtl {
    pub value: Bytes,
    pub ttl: Option<Duration>,
}

/// Sets or deletes distinct keys, whatever they hold, all or none. Several may share a revision.
#[derive(Clone, Debug)]
pub struct BatchWrite {
    pub changes: Vec<(Bytes, Option<ValueWithTtl>)>,
    pub guard: Guard,
}

impl BatchWrite {
    /// etcd takes 128 operations in a transaction.
    pub const MAX_CHANGES: usize = 100;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swap {
    Committed(Revision),
    /// The key was not as expected. `current` is its state at revision `latest`.
    Lost {
        current: Option<Entry>,
        latest: Revision,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: Bytes,
    pub revision: Revision,
    /// `None` for a deletion.
    pub value: Option<Bytes>,
    /// `None` for a creation, and only then: a watch that cannot tell ends as [`Error::Compacted`].
    pub previous: Option<Entry>,
}

impl Change {
    /// Roughly the memory that it holds, for bounding a queue.
    pub fn weight(&self) -> usize {
        let previous = self.previous.as_ref().map_or(0, |entry| entry.value.len());
        size_of::<Self>() + self.key.len() + self.value.as_ref().map_or(0, Bytes::len) + previous
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// Never empty, in order, and never a part of a revision.
    Changes(Vec<Change>),
    /// Every change up to this revision has been delivered.
    Progress(Revision),
}

/// Delivers every change once and in order, or fails. Dropping it ends it.
#[async_trait]
pub trait Watch: Send {
    /// Safe to cancel: no update is lost. After an error the watch is over.
    async fn next(&mut self) -> Result<Update, Error>;

    /// Asks for an [`Update::Progress`], which may never come. False where this backend's answer cannot be trusted,
    /// and so nothing was asked.
    fn request_progress(&self) -> bool;

    /// Whether it has lost its connection and resumed, since this was last asked. The cluster may then be a restored one.
    fn take_resumed(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndpointHealth {
    pub endpoint: String,
    /// The server's version, or why it is not healthy.
    pub state: Result<String, String>,
    /// `None` if it does not tell.
    pub space: Option<Space>,
}

/// In bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub size: u64,
    /// Without the free pages, which later writes use first.
    pub in_use: Option<u64>,
    /// The size at which it takes no more writes.
    pub quota: Option<u64>,
    /// By etcd's names.
    pub alarms: Vec<String>,
}

impl Space {
    pub const FULL: &str = "NOSPACE";
}

/// Sorted by what the caller must do next. Texts name the endpoint or the file, and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was written.
    #[error("{0}")]
    Unavailable(String),
    /// The write may have been applied. Never repeated here.
    #[error("{0}; the write may have been applied")]
    OutcomeUnknown(String),
    /// The write may have been applied: etcd can say this after the fact.
    #[error("{0}")]
    Full(String),
    #[error("the value is larger than the backend accepts")]
    TooLarge,
    #[error("the revision has been compacted")]
    Compacted,
    #[error("the revision has not been reached")]
    FutureRevision,
    /// Revisions from before may now mean something else.
    #[error("{0}")]
    Restored(String),
    /// The stored data has changed since it was written. Nothing was written now.
    #[error("{0}")]
    Damaged(String),
    #[error("the guard key has changed")]
    Fenced,
    #[error("it is open only for reading")]
    ReadOnly,
    /// Nothing was written, and nothing will be until somebody acts.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Unavailable(why) if why.ends_with("permission denied"))
    }
}

#[async_trait]
pub trait Backend: Send + Sync {
    async fn read(&self, read: Read) -> Result<Page, Error>;

    async fn swap(&self, write: Write) -> Result<Swap, Error>;

    /// Gives the revision of the last change.
    async fn load(&self, load: BatchWrite) -> Result<Revision, Error>;

    /// Follows the changes later than `after`, which the backend has reached. Returns once the watch is established.
    /// If `after` is compacted, the watch's first update is that error.
    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Error>;

    /// Forgets the history before `revision`. Reads at it, and watches after it, go on working.
    async fn compact(&self, revision: Revision) -> Result<(), Error>;

    /// The revision of the last known compaction.
    async fn compacted(&self) -> Result<Option<Revision>, Error>;

    /// How many periodic compactions have failed, where such a failure shows in no call.
    fn failed_compactions(&self) -> u64 {
        0
    }

    /// Asks each endpoint now, and waits only briefly.
    async fn health(&self) -> Vec<EndpointHealth>;

    /// Whether the cluster answers that this server may not read the key.
    async fn denies(&self, _key: &[u8]) -> bool {
        false
    }

    /// Stops the background work, and returns once any file is released.
    async fn close(&self);
}
