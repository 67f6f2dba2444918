//! The one task of a cache: it lists the resource, and then applies its one backend watch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::time::{Instant, sleep_until};

use super::inbox::End;
use super::objects::{self, Objects};
use super::pacing::Pacing;
use super::state::{CacheState, Gap};
use crate::backend::{Entry, KeyRange, Read, Revision, Update, Watch};
use crate::budget::{Pool, Share};
use crate::object::{Freshness, Reason, Status};
use crate::offload;
use crate::store::KeyScope;
use crate::store::direct::Direct;
use crate::store::filter_hint::FilterHint;
use crate::store::place::{Place, before_decoding_changes};
use crate::store::reader::Reader;

pub enum Phase {
    /// The first use after this moment starts it.
    Cold {
        until: Instant,
    },
    Filling,
    Live(Arc<CacheState>),
}

const AUDIT_PAGE: usize = 10_000;
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);
const REST_WITHOUT_ROOM: Duration = Duration::from_secs(300);

pub async fn keep(place: Arc<Place>, budget: Arc<Pool>, phase: tokio::sync::watch::Sender<Phase>) {
    let mut share = budget.empty_share();
    let (live, end) = match fill(&place, &mut share).await {
        Err(end) => (None, end),
        Ok((live, watch)) => {
            phase.send_replace(Phase::Live(live.clone()));
            let end = follow(&place, &live, watch, &mut share).await;
            (Some(live), end)
        }
    };
    let directory = place.keys.directory(&KeyScope::All);
    let rest = match &end {
        End::Detached => {
            tracing::warn!("{directory} does not fit the watch cache, and is served from its cluster");
            REST_WITHOUT_ROOM
        }
        End::Failed(why) => {
            tracing::debug!("the cache of {directory} is dropped: {why}");
            REST_AFTER_FAILURE
        }
    };
    phase.send_replace(Phase::Cold { until: Instant::now() + rest });
    live.inspect(|live| live.end(&end));
}

async fn fill(place: &Arc<Place>, share: &mut Share) -> Result<(Arc<CacheState>, Box<dyn Watch>), End> {
    let range = place.keys.range(&KeyScope::All);
    let scan = Direct(place.clone()).scan(range.clone(), Freshness::Latest, None, &FilterHint::default()).await;
    let mut scan = scan.map_err(End::Failed)?;
    let (mut objects, all) = (Objects::default(), scan.remaining() as usize);
    while scan.remaining() > 0 {
        for held in scan.next().await.map_err(End::Failed)? {
            objects.set(&objects::key_of(&held).clone(), Some(held));
        }
        // Room for all is taken at once, so that a resource that will not fit is given up early.
        let read = all.saturating_sub(scan.remaining() as usize).max(1);
        if share.resize((objects.bytes() / read).saturating_mul(all)).is_err() {
            return Err(End::Detached);
        }
    }
    let watch = place.watch(range, scan.revision()).await.map_err(End::Failed)?;
    let live = Arc::new(CacheState::new(objects, scan.revision()));
    live.has_progress.store(watch.request_progress(), Relaxed);
    Ok((live, watch))
}

async fn follow(place: &Place, live: &CacheState, mut watch: Box<dyn Watch>, share: &mut Share) -> End {
    let relist =
        |why| End::Failed(Status::new(Reason::Expired, format_args!("cluster {} {why}; list again", place.cluster)));
    let mut pacing = Pacing::default();
    loop {
        offload::come_back();
        let held_until = pacing.holds_until();
        if held_until.is_none() {
            pacing.note_release(live.release());
        }
        let update = tokio::select! {
            update = watch.next() => update,
            Some(()) = OptionFuture::from(held_until.map(sleep_until)) => continue,
            () = live.refuted.notified() => return relist("has gone back to an earlier state"),
            () = live.progress_wanted.notified() => {
                live.has_progress.store(watch.request_progress(), Relaxed);
                continue;
            }
        };
        let (through, changes) = match update {
            Ok(Update::Progress(through)) => (through, Vec::new()),
            Ok(Update::Changes(changes)) => (changes.last().map_or(Revision(0), |last| last.revision), changes),
            Err(error) => return End::Failed(place.status(error)),
        };
        if watch.take_resumed() && !is_in_history(place, live).await {
            return relist("may have been restored to an earlier state");
        }
        let bytes = changes.iter().filter_map(|change| change.value.as_ref()).map(|it| it.len()).sum();
        if let Err(why) = before_decoding_changes(&place.codec, &changes).await {
            return End::Failed(why);
        }
        pacing.gather(changes.len(), bytes);
        if let Err(Gap) = live.apply(changes, through, place) {
            return relist("has skipped a change in its watch");
        }
        if share.resize(live.bytes()).is_err() {
            return End::Detached;
        }
    }
}

/// Whether the cluster has had the cache's state. One that was restored may since have passed the cache's revision.
async fn is_in_history(place: &Place, live: &CacheState) -> bool {
    let ((objects, at), mut rest) = (live.snapshot(), place.keys.range(&KeyScope::All));
    loop {
        let read = Read { at: Some(at), limit: Some(AUDIT_PAGE), keys_only: true, ..Read::of(rest.clone()) };
        let Ok(page) = place.read(read).await else { return false };
        let is_cached =
            |entry: &Entry| objects.get(&entry.key).is_some_and(|held| place.revision_of(held) == entry.modified);
        if page.count != objects.count(&rest) as u64 || !page.entries.iter().all(is_cached) {
            return false;
        }
        match page.entries.last().filter(|_| page.count > page.entries.len() as u64) {
            Some(last) => rest.start = KeyRange::single(&last.key).end,
            None => return true,
        }
    }
}
