//! Shows that a cache is fresh enough for a read. Where that fails, the backend answers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Cache;
use super::objects::Objects;
use super::state::CacheState;
use crate::backend::{KeyRange, Read, Revision};
use crate::object::{Freshness, Status};
use crate::store::reader::Held;

/// How long the watch is given to bring a change that is known to be on its way.
const DELIVERY: Duration = Duration::from_millis(100);
/// etcd drops a request for progress while the watch is behind, so it is made again after each of these.
const PROGRESS_WAITS: [Duration; 3] = [Duration::from_millis(10), Duration::from_millis(30), Duration::from_millis(60)];
/// etcd's gRPC proxy drops them all.
const REST_WITHOUT_PROGRESS: Duration = Duration::from_secs(10);

/// An answer from the cache, or none.
type Proven<T> = Result<Option<T>, Status>;

impl Cache {
    pub(super) async fn proven_get(
        &self,
        live: &CacheState,
        key: &Bytes,
        freshness: Freshness,
    ) -> Proven<Option<Held>> {
        match freshness {
            Freshness::Latest => {}
            Freshness::Exactly(_) => return Ok(None),
            _ if self.floor(freshness) <= live.through() => return Ok(Some(live.get(key))),
            _ => return Ok(None),
        }
        // For a key that is not here, the backend's answer costs no more than a proof.
        let Some(cached) = live.get(key) else { return Ok(None) };
        let through = live.through();
        let page = self.place.read(Read { keys_only: true, ..Read::of(KeyRange::single(key)) }).await?;
        if !is_plausible(live, through, page.latest) {
            return Ok(None);
        }
        let Some(entry) = page.entries.first() else { return Ok(Some(None)) };
        let is_latest = |held: &Held| self.place.revision_of(held) == entry.modified;
        Ok(Some(cached).filter(is_latest).or_else(|| live.get(key).filter(is_latest)).map(Some))
    }

    /// The objects in `range` as they are at the revision given with them.
    pub(super) async fn proven_snapshot(
        &self,
        live: &CacheState,
        range: &KeyRange,
        freshness: Freshness,
        is_paged: bool,
    ) -> Proven<(Objects, Revision)> {
        if let Freshness::Exactly(version) = freshness {
            let at = self.place.revision(version);
            return if self.is_kept(at).await { self.proven_at(live, range, at, is_paged).await } else { Ok(None) };
        }
        let own = Revision(self.last_written.load(Relaxed));
        live.reaches(own, Instant::now() + DELIVERY).await;
        let floor = self.floor(freshness);
        // An idle cache may be at a revision that the backend has compacted, and a next page would be Expired.
        if freshness != Freshness::Latest && !is_paged && floor <= live.through() {
            return Ok(Some(live.snapshot()));
        }
        let through = live.through();
        let latest = self.place.latest().await?;
        if !is_plausible(live, through, latest) || latest < floor {
            return Ok(None);
        }
        if self.progresses_to(live, latest).await {
            return Ok(Some(live.snapshot()));
        }
        self.unchanged_until(live, range, latest, is_paged).await
    }

    /// Even a read of any version sees what this process has written.
    fn floor(&self, freshness: Freshness) -> Revision {
        let own = Revision(self.last_written.load(Relaxed));
        match freshness {
            Freshness::NotOlderThan(version) => own.max(self.place.revision(version)),
            Freshness::Any | Freshness::Latest | Freshness::Exactly(_) => own,
        }
    }

    async fn proven_at(
        &self,
        live: &CacheState,
        range: &KeyRange,
        at: Revision,
        is_paged: bool,
    ) -> Proven<(Objects, Revision)> {
        if !self.progresses_to(live, at).await {
            return self.unchanged_until(live, range, at, is_paged).await;
        }
        Ok(live.snapshot_at(at).map(|objects| (objects, at)))
    }

    /// Whether the backend could serve this revision. What it has compacted is Expired with the cache as without.
    pub(super) async fn is_kept(&self, at: Revision) -> bool {
        self.place.binding.latest(Some(at)).await.is_ok()
    }

    async fn progresses_to(&self, live: &CacheState, wanted: Revision) -> bool {
        if live.through() >= wanted {
            return true;
        }
        if Instant::now() < *self.without_progress_until.lock() {
            return false;
        }
        let before = live.through();
        for wait in PROGRESS_WAITS {
            live.progress_wanted.notify_one();
            if !live.has_progress.load(Relaxed) {
                return false;
            }
            if live.reaches(wanted, Instant::now() + wait).await {
                return true;
            }
        }
        // A watch that is only busy does move.
        if live.through() == before {
            *self.without_progress_until.lock() = Instant::now() + REST_WITHOUT_PROGRESS;
        }
        false
    }

    /// No key is newer than the cache, so none was written; as many are there, so none was deleted. That is no proof
    /// for a watch, since a key may have come and gone, so the cache itself does not advance.
    async fn unchanged_until(
        &self,
        live: &CacheState,
        range: &KeyRange,
        at: Revision,
        is_paged: bool,
    ) -> Proven<(Objects, Revision)> {
        let (objects, through) = live.snapshot();
        if through >= at {
            return Ok(live.snapshot_at(at).map(|objects| (objects, at)));
        }
        // etcd reads every value of the range for this, which costs it more than a page does.
        if is_paged {
            return Ok(None);
        }
        let read = Read {
            at: Some(at),
            limit: Some(1),
            keys_only: true,
            modified_after: Some(through),
            ..Read::of(range.clone())
        };
        // The backend's own answer will say what is wrong.
        let Ok(page) = self.place.read(read).await else { return Ok(None) };
        Ok((page.entries.is_empty() && page.count == objects.count(range) as u64).then_some((objects, at)))
    }
}

/// `through` is from before the backend was asked.
fn is_plausible(live: &CacheState, through: Revision, latest: Revision) -> bool {
    if latest < through {
        live.refuted.notify_one();
    }
    latest >= through
}
