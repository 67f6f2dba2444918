//! Serves each read from the cache where that is proven fresh, and otherwise from the backend.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use bytes::Bytes;

use super::Cache;
use super::feed::{CacheFeed, Source, Subscription};
use crate::backend::{KeyRange, Revision};
use crate::object::{Freshness, Status};
use crate::store::filter_hint::FilterHint;
use crate::store::reader::{Feed, Held, Reader, Scan};

#[async_trait]
impl Reader for Arc<Cache> {
    async fn get(&self, key: &Bytes, freshness: Freshness) -> Result<Option<Held>, Status> {
        if let Some(live) = self.live()
            && let Some(answer) = self.proven_get(&live, key, freshness).await?
        {
            return Ok(answer);
        }
        self.direct().get(key, freshness).await
    }

    async fn scan(
        &self,
        range: KeyRange,
        freshness: Freshness,
        expected: Option<usize>,
        hint: &FilterHint,
    ) -> Result<Box<dyn Scan>, Status> {
        let live = if expected.is_some() { self.live() } else { self.filled().await };
        if let Some(live) = live
            && let Some((objects, revision)) = self.proven_snapshot(&live, &range, freshness, hint.is_paged).await?
        {
            return Ok(objects.scan(&range, revision, hint.labels, expected));
        }
        self.direct().scan(range, freshness, expected, hint).await
    }

    async fn follow(
        &self,
        range: KeyRange,
        after: Option<Revision>,
        hint: &FilterHint,
    ) -> Result<(Revision, Box<dyn Feed>), Status> {
        let mut joined = None;
        if let Some(live) = self.filled().await
            && let Some(start) = self.start_of_watch(&live, after).await?
        {
            joined = Subscription::to(live, &range, hint, start).map(|joined| (start, Source::Cache(joined)));
        } else if self.live().is_some() {
            // The backend is about to refuse it, and the cache must not step in.
            return self.direct().follow(range, after, hint).await;
        }
        let (position, source) = match joined {
            Some(joined) => joined,
            None => {
                self.direct().follow(range.clone(), after, hint).await.map(|(at, feed)| (at, Source::Backend(feed)))?
            }
        };
        Ok((position, Box::new(CacheFeed { cache: self.clone(), range, hint: hint.clone(), position, source })))
    }

    async fn guess(&self, key: &Bytes) -> Option<Option<Held>> {
        Some(self.live()?.guess(key, &self.place).await)
    }

    fn announce(&self, key: &Bytes, value: &Bytes) {
        self.live().inspect(|live| live.announce(key, value));
    }

    fn note_commit(&self, key: &Bytes, value: Option<Bytes>, revision: Revision) {
        let live = self.live();
        self.last_written.fetch_max(revision.0, Relaxed);
        live.inspect(|live| live.note_commit(key, value, revision));
    }
}
