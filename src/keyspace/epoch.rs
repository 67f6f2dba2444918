//! Translates between the revisions that are shown and those of the cluster that had the keyspace at the time.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::FutureExt;
use tokio::sync::OnceCell;

use super::cluster::Record;
use super::error::Error;
use super::location::OpenLocation;
use super::origins::Origins;
use super::placement::Resolver;
use super::records::{Assignment, EndedEpoch, FORMAT, Fence};
use crate::backend::{self, Entry, Guard, KeyRange, Page, Read, Revision};

/// The time for which the keyspace is in one place, with one offset.
pub struct Epoch {
    pub at: OpenLocation,
    offset: i64,
    /// The cluster's revisions before this one are of a copy that was being made, or of another history.
    pub first: Revision,
    /// Its last revision, once a later epoch is known to continue it.
    pub cut: OnceLock<Revision>,
    marker: Bytes,
    /// Of the keys that were last written at `first` or before. `None` if a move did not keep their versions.
    origins: Option<Origins>,
}

/// Versions below the offset are of an earlier epoch.
fn first_of(offset: i64, first_revision: i64) -> Revision {
    Revision(first_revision.max(offset.signum()))
}

impl Epoch {
    /// `None` if its origins are lost. `guard` keeps them from being confused with those of a later move.
    pub async fn open(at: &OpenLocation, assignment: &Assignment, guard: &Guard) -> Result<Option<Self>, Error> {
        let Assignment { offset, first_revision, origin_chunks, .. } = *assignment;
        let origins = Origins::read(at, origin_chunks, None, Some(guard)).await?;
        Ok(origins.map(|origins| Self::new(at.clone(), offset, first_revision, (origin_chunks > 0).then_some(origins))))
    }

    /// As it was at a revision of its cluster. If its origins are lost, every key shows the offset.
    pub async fn as_of(at: &OpenLocation, assignment: &Assignment, revision: Revision) -> Result<Self, Error> {
        let Assignment { offset, first_revision, origin_chunks, .. } = *assignment;
        let origins = Origins::read(at, origin_chunks, Some(revision), None).await?;
        Ok(Self::new(at.clone(), offset, first_revision, origins.filter(|_| origin_chunks > 0)))
    }

    fn new(at: OpenLocation, offset: i64, first_revision: i64, origins: Option<Origins>) -> Self {
        let (first, marker) = (first_of(offset, first_revision), at.marker());
        Self { at, offset, first, cut: OnceLock::new(), marker, origins }
    }

    /// `None` if its cluster is not declared, or no longer has that history.
    async fn open_ended(resolver: &Resolver, ended: &EndedEpoch) -> Result<Option<Self>, Error> {
        let (Some(at), cut) = (resolver.open_old_copy(&ended.location)?, Revision(ended.cut)) else { return Ok(None) };
        let read = Read { at: Some(cut), ..Read::of(KeyRange::single(at.fence_key.as_bytes())) };
        let fence = at.cluster.read(read).await?.entries.pop().filter(|entry| entry.modified == cut);
        let fence = fence.and_then(|entry| Record { revision: cut, value: entry.value }.decode(FORMAT).ok());
        if !matches!(fence, Some(Fence::Frozen { assignment, .. }) if assignment.offset == ended.offset) {
            return Ok(None);
        }
        let origins = Origins::read(&at, ended.origin_chunks, Some(cut), None).await?;
        Ok(origins.map(|origins| Self {
            cut: cut.into(),
            ..Self::new(at, ended.offset, ended.first_revision, (ended.origin_chunks > 0).then_some(origins))
        }))
    }

    pub fn is(&self, at: &OpenLocation, assignment: &Assignment) -> bool {
        (self.offset, self.first) == (assignment.offset, first_of(assignment.offset, assignment.first_revision))
            && self.marker == at.marker()
            && self.at.cluster.settings.has_backend_of(&at.cluster.settings)
    }

    /// Where this one ends, if `later` continues it. The mover may know the cluster by other addresses, and they count only
    /// for an epoch that was never recorded, since any cluster could have had that.
    pub fn cut_in(&self, later: &Assignment, is_placed: bool) -> Option<Revision> {
        let is_this = |it: &&EndedEpoch| {
            (self.offset, self.first) == (it.offset, first_of(it.offset, it.first_revision))
                && (is_placed || self.at.cluster.settings.has_any_of(&it.location.endpoints))
                && self.marker == it.location.directory.path()
        };
        later.earlier.iter().find(is_this).map(|it| Revision(it.cut))
    }

    pub fn shown(&self, revision: Revision) -> Revision {
        Revision(revision.0.saturating_add(self.offset))
    }

    /// Never 0, which the backends take for absence or for the latest.
    pub fn stored(&self, shown: Revision) -> Revision {
        Some(Revision(shown.0.saturating_sub(self.offset))).filter(|it| it.0 > 0).unwrap_or(Revision(-1))
    }

    /// The origins, if a key that was last written at this revision of the cluster shows its origin.
    fn origins_for(&self, key: &[u8], modified: Revision) -> Option<&Origins> {
        self.origins.as_ref().filter(|_| modified <= self.first && key.starts_with(&self.marker))
    }

    /// The revision that a key must have in order to show this version. `None` if only the key itself can tell.
    pub fn stored_version(&self, key: &[u8], version: Revision) -> Option<Revision> {
        Some(self.stored(version)).filter(|stored| self.origins_for(key, *stored).is_none())
    }

    pub fn version(&self, entry: &Entry) -> Result<Revision, backend::Error> {
        let Some(origins) = self.origins_for(&entry.key, entry.modified) else { return Ok(self.shown(entry.modified)) };
        origins.get(&entry.key).ok_or_else(|| {
            let key = String::from_utf8_lossy(&entry.key);
            backend::Error::Damaged(format!(
                "{key} has no version, since somebody else wrote it while a move was copying there: put or delete it \
                 straight in that cluster"
            ))
        })
    }

    pub fn show(&self, entry: &mut Entry) -> Result<(), backend::Error> {
        self.version(entry).map(|version| entry.modified = version)
    }

    /// `at` is the cluster's own revision. Keys that show their origins may pass `modified_after` though they are older.
    pub fn stored_read(&self, read: &Read, at: Option<Revision>) -> Read {
        let mut read = Read { at, modified_after: read.modified_after.map(|it| self.stored(it)), ..read.clone() };
        if read.range.start == self.marker {
            read.range.start = KeyRange::single(&self.marker).end;
        }
        read
    }

    pub fn shown_page(&self, mut page: Page) -> Result<Page, backend::Error> {
        page.entries.iter_mut().try_for_each(|entry| self.show(entry))?;
        Ok(Page { latest: self.shown(page.latest), ..page })
    }

    /// Whatever fails in a place that has been left, the caller can do without it by listing again.
    pub fn error(&self, error: backend::Error) -> Error {
        match error {
            backend::Error::Fenced => Error::Moved,
            _ if self.cut.get().is_some() => self.at.cluster.error(backend::Error::Compacted),
            error => self.at.cluster.error(error),
        }
    }

    pub fn marker(&self) -> &Bytes {
        &self.marker
    }
}

/// An epoch, and those that it continues.
pub struct Epochs {
    pub last: Arc<Epoch>,
    /// Oldest first. Each is opened when it is first needed.
    earlier: Vec<(EndedEpoch, OnceCell<Arc<Epoch>>)>,
}

impl Epochs {
    pub fn new(last: Epoch, earlier: &[EndedEpoch]) -> Self {
        Self { last: Arc::new(last), earlier: earlier.iter().map(|it| (it.clone(), OnceCell::new())).collect() }
    }

    /// Where each earlier one ends, as shown, oldest first.
    pub fn cuts(&self) -> std::vec::IntoIter<Revision> {
        Vec::from_iter(self.earlier.iter().map(|(it, _)| it.shown_cut())).into_iter()
    }

    pub fn first_shown(&self) -> Revision {
        let of_ended = |it: &EndedEpoch| Revision(first_of(it.offset, it.first_revision).0.saturating_add(it.offset));
        self.earlier.first().map_or(self.last.shown(self.last.first), |(it, _)| of_ended(it))
    }

    /// Whether the state at this revision can be had only from an earlier epoch, if at all.
    pub fn is_earlier(&self, shown: Revision) -> bool {
        shown < self.earlier.last().map_or(self.last.shown(self.last.first), |(it, _)| it.shown_cut())
    }

    /// The epoch that has the state at a revision, and its cluster's revision for that. All from a cut to the start of the
    /// next epoch mean the same state, and the later place is the likelier to last.
    pub async fn holding(&self, resolver: &Resolver, shown: Revision) -> Result<(Arc<Epoch>, Revision), Error> {
        let compacted = || self.last.at.cluster.error(backend::Error::Compacted);
        if shown < self.first_shown() {
            return Err(compacted());
        }
        let epoch = match self.earlier.iter().find(|(it, _)| shown < it.shown_cut()) {
            None => &self.last,
            // An old cluster may be gone for good, and a new list does not need it.
            Some((ended, open)) => {
                let open_it = Epoch::open_ended(resolver, ended).map(|it| it.ok().flatten().map(Arc::new).ok_or(()));
                open.get_or_try_init(|| open_it.boxed()).await.map_err(|()| compacted())?
            }
        };
        Ok((epoch.clone(), Revision(shown.0.saturating_sub(epoch.offset)).max(epoch.first)))
    }
}
