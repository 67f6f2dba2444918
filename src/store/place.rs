//! Where one resource's data is, and the only translation between a backend's terms and a caller's.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Unreadable;
use super::encryption_guard::EncryptionGuard;
use super::fenced_watch::FencedWatch;
use super::keys::Keys;
use super::seat::{Intent, Known, Seat, Stay};
use super::shared_key::SharedKeyGuard;
use crate::backend::{self, Backend, Entry, Expect, KeyRange, Mutation, Page, Read, Revision, Swap, Watch, Write};
use crate::codec::{Codec, Decoded, Undecodable};
use crate::object::{Reason, ResourceVersion, Status};
use crate::routing::Route;

/// Long enough to spare the cluster, and short beside the pause of a move.
const FROZEN_POLL: Duration = Duration::from_millis(5);

pub struct Place {
    /// For errors.
    pub cluster: String,
    pub backend: Arc<dyn Backend>,
    pub route: Arc<Route>,
    pub keys: Keys,
    pub codec: Arc<Codec>,
    /// Added to a revision to give a resource version. Zero until the resource has been moved.
    offset: i64,
    /// The revisions before this one are of a copy that was being made.
    pub since: Revision,
    seat: Arc<Seat>,
    encryption_guard: EncryptionGuard,
    pub shared_key: SharedKeyGuard,
    pub stay: Arc<Stay>,
    /// When the last call was made that found the fence standing.
    confirmed: Mutex<Option<Instant>>,
    /// Held by the watcher that is calling a webhook, so that the others can use its answer.
    pub converting: tokio::sync::Mutex<()>,
}

/// What a key holds.
#[derive(Clone, Debug)]
pub struct Stored {
    pub key: Bytes,
    pub revision: Revision,
    pub decoded: Decoded,
}

impl Place {
    pub fn new(seat: Arc<Seat>, Known { berth, stay }: &Known, codec: Arc<Codec>) -> Self {
        Self {
            cluster: berth.route.cluster.value.name.clone(),
            backend: berth.backend.clone(),
            keys: Keys::new(berth.route.directory()),
            route: berth.route.clone(),
            encryption_guard: EncryptionGuard::default(),
            shared_key: SharedKeyGuard::new(berth.kube_apiserver.clone()),
            codec,
            offset: berth.offset,
            since: berth.since,
            seat,
            stay: stay.clone(),
            confirmed: Mutex::default(),
            converting: Default::default(),
        }
    }

    /// Fails for a version from before the resource came here.
    pub fn revision_here(&self, version: ResourceVersion) -> Result<Revision, Status> {
        Some(self.revision(version)).filter(|revision| *revision >= self.since).ok_or_else(moved)
    }

    pub fn version(&self, revision: Revision) -> ResourceVersion {
        ResourceVersion(revision.0.saturating_add(self.offset).try_into().unwrap_or(0))
    }

    pub fn revision(&self, version: ResourceVersion) -> Revision {
        Revision(i64::try_from(version.0).unwrap_or(i64::MAX).saturating_sub(self.offset))
    }

    pub fn decode(&self, entry: Entry) -> Result<Stored, Unreadable> {
        match self.codec.decode(&entry.key, &entry.value, self.version(entry.modified)) {
            Ok(decoded) => Ok(Stored { key: entry.key, revision: entry.modified, decoded }),
            Err(Undecodable { why, is_intact }) => {
                self.encryption_guard.note_unreadable(self, &entry);
                let (cluster, version) = (self.cluster.clone(), self.version(entry.modified));
                let why = if entry.value == backend::DAMAGED_VALUE { "it fails its checksum".into() } else { why };
                Err(Unreadable { cluster, key: entry.key, version, why, is_intact })
            }
        }
    }

    /// For a value that this process made of a draft that [reads as written](crate::codec::Draft::reads_as_written).
    pub fn decode_own(&self, entry: Entry) -> Result<Stored, Unreadable> {
        match self.codec.decode_own(&entry.key, &entry.value, self.version(entry.modified)) {
            Some(decoded) => Ok(Stored { key: entry.key, revision: entry.modified, decoded }),
            None => self.decode(entry),
        }
    }

    pub fn revision_of(&self, held: &Result<Stored, Unreadable>) -> Revision {
        held.as_ref().map_or_else(|value| self.revision(value.version), |stored| stored.revision)
    }

    /// Like every call below, it fails as Expired if the resource has left.
    pub async fn read(&self, read: Read) -> Result<Page, Status> {
        let mut known = self.here(self.seat.current())?;
        loop {
            let asked = Instant::now();
            match known.berth.read(read.clone()).await {
                Err(backend::Error::Fenced) => known = self.look_again(&known, Intent::Read).await?,
                outcome => return self.confirm(asked, outcome),
            }
        }
    }

    /// For the key of an object.
    pub async fn swap(&self, key: &Bytes, expect: Expect, mutation: Mutation) -> Result<Swap, Status> {
        if let Mutation::Put { value, .. } | Mutation::Replace(value) = &mutation {
            self.shared_key.admit(self, value).await?;
            self.encryption_guard.admit(self).await?;
        }
        self.swap_bytes(key, expect, mutation).await
    }

    /// Waits while the fence is frozen.
    pub(super) async fn swap_bytes(&self, key: &Bytes, expect: Expect, mutation: Mutation) -> Result<Swap, Status> {
        let (mut known, mut pause) = (self.here(self.seat.current())?, None);
        let intent = if matches!(mutation, Mutation::Delete) { Intent::Delete } else { Intent::Write };
        loop {
            if known.berth.admits >= intent {
                let (asked, guard) = (Instant::now(), Some(known.berth.guard.clone()));
                match self.backend.swap(Write { key: key.clone(), expect, mutation: mutation.clone(), guard }).await {
                    Err(backend::Error::Fenced) => {}
                    outcome => return self.confirm(asked, outcome),
                }
            } else if let Some(pause) = pause.replace(FROZEN_POLL) {
                sleep(pause).await;
            }
            known = self.look_again(&known, intent).await?;
        }
    }

    pub async fn watch(self: &Arc<Self>, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Status> {
        let watch = self.backend.watch(range, after).await.map_err(|error| self.status(error))?;
        Ok(Box::new(FencedWatch::new(self.clone(), watch)))
    }

    pub fn is_confirmed_within(&self, time: Duration) -> bool {
        self.confirmed.lock().is_some_and(|asked| asked.elapsed() < time)
    }

    fn confirm<T>(&self, asked: Instant, outcome: Result<T, backend::Error>) -> Result<T, Status> {
        let answer = outcome.map_err(|error| self.status(error))?;
        let mut confirmed = self.confirmed.lock();
        *confirmed = (*confirmed).max(Some(asked));
        Ok(answer)
    }

    async fn look_again(&self, seen: &Arc<Known>, intent: Intent) -> Result<Arc<Known>, Status> {
        self.here(Some(Box::pin(self.seat.look_again(Some(seen), intent)).await?))
    }

    fn here(&self, known: Option<Arc<Known>>) -> Result<Arc<Known>, Status> {
        known.filter(|known| Arc::ptr_eq(&known.stay, &self.stay)).ok_or_else(moved)
    }

    /// The backend's latest revision, at the cost of the smallest read.
    pub async fn latest(&self) -> Result<Revision, Status> {
        self.latest_beside(None).await
    }

    /// Fails if the backend cannot be read at `at`.
    pub async fn latest_beside(&self, at: Option<Revision>) -> Result<Revision, Status> {
        let nothing = KeyRange::single(self.keys.directory(&super::KeyScope::All).as_bytes());
        Ok(self.read(Read { at, limit: Some(0), ..Read::of(nothing) }).await?.latest)
    }

    pub fn status(&self, error: backend::Error) -> Status {
        backend_status(&self.cluster, error)
    }
}

fn moved() -> Status {
    Status::new(Reason::Expired, "too old resource version: the resource has been moved; list again")
}

pub fn backend_status(cluster: &str, error: backend::Error) -> Status {
    let message = format!("cluster {cluster}: {error}");
    match error {
        backend::Error::Unavailable(_) => Status::unavailable(message),
        backend::Error::Fenced => moved(),
        backend::Error::OutcomeUnknown(_) => Status::new(Reason::Timeout, message).with(|it| it.outcome_unknown = true),
        backend::Error::Full(_) => Status::new(Reason::TooManyRequests, message).with(|it| it.outcome_unknown = true),
        backend::Error::Damaged(_) => Status::new(Reason::StorageReadError, message),
        backend::Error::ReadOnly | backend::Error::Refused(_) => Status::new(Reason::MethodNotAllowed, message),
        backend::Error::TooLarge => {
            Status::too_large(format_args!("{message}; etcd's --max-request-bytes must be above limits.objectBytes"))
        }
        backend::Error::Compacted => {
            Status::new(Reason::Expired, "too old resource version: its history has been compacted; list again")
        }
        backend::Error::Restored(_) => Status::new(Reason::Expired, format_args!("{message}; list again")),
        backend::Error::FutureRevision => {
            Status::new(Reason::Expired, format_args!("{message}, as after a restore; list again"))
        }
    }
}
