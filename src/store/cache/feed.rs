//! One watcher's changes: from the cache where its history reaches, and from the backend until it does.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::timeout;

use super::Cache;
use super::inbox::End;
use super::state::CacheState;
use super::watchers::Watcher;
use crate::backend::{KeyRange, Revision};
use crate::object::Status;
use crate::store::filter_hint::FilterHint;
use crate::store::reader::{Feed, FeedBatch, Reader};

/// How often a watcher on the backend looks whether it can join the cache.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub struct CacheFeed {
    pub cache: Arc<Cache>,
    pub range: KeyRange,
    pub hint: FilterHint,
    /// Everything up to here has been handed out.
    pub position: Revision,
    pub source: Source,
}

pub enum Source {
    Cache(Subscription),
    Backend(Box<dyn Feed>),
    /// On its way to the backend. Kept here, so that a frequent bookmark does not start it over.
    Detached(BoxFuture<'static, Result<Box<dyn Feed>, Status>>),
}

pub struct Subscription {
    live: Arc<CacheState>,
    watcher: Arc<Watcher>,
}

impl Subscription {
    pub fn to(live: Arc<CacheState>, range: &KeyRange, hint: &FilterHint, after: Revision) -> Option<Self> {
        Some(Self { watcher: live.subscribe(range, hint, after)?, live })
    }

    fn next(&self) -> impl Future<Output = Result<FeedBatch, End>> {
        self.watcher.inbox.next(|| self.live.released())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.live.unsubscribe(&self.watcher);
    }
}

#[async_trait]
impl Feed for CacheFeed {
    async fn next(&mut self) -> Result<FeedBatch, Status> {
        let step = loop {
            match &mut self.source {
                Source::Cache(subscription) => match subscription.next().await {
                    Ok(step) => break step,
                    Err(End::Failed(status)) => return Err(status),
                    Err(End::Detached) => {
                        self.position = self.position.max(subscription.live.through());
                        let (direct, range, after) = (self.cache.direct(), self.range.clone(), Some(self.position));
                        let follow = async move { Ok(direct.follow(range, after, &FilterHint::default()).await?.1) };
                        self.source = Source::Detached(follow.boxed());
                    }
                },
                Source::Detached(follow) => self.source = Source::Backend(follow.await?),
                Source::Backend(feed) => {
                    // A failure that is waiting, as after a restore, must not be left behind.
                    if let Some(step) = feed.next().now_or_never() {
                        break step?;
                    }
                    if let Some(live) = self.cache.live() {
                        if live.through() < self.position {
                            live.progress_wanted.notify_one();
                        } else if let Some(joined) = Subscription::to(live, &self.range, &self.hint, self.position) {
                            self.source = Source::Cache(joined);
                            continue;
                        }
                        feed.request_progress();
                    }
                    if let Ok(step) = timeout(LOOK_INTERVAL, feed.next()).await {
                        break step?;
                    }
                }
            }
        };
        self.position = self.position.max(step.through);
        Ok(step)
    }

    fn request_progress(&self) {
        match &self.source {
            Source::Cache(subscription) => subscription.live.progress_wanted.notify_one(),
            Source::Backend(feed) => feed.request_progress(),
            Source::Detached(_) => {}
        }
    }

    fn idle_through(&self) -> Option<Revision> {
        let Source::Cache(Subscription { live, watcher }) = &self.source else { return None };
        Some(live.through()).filter(|_| watcher.inbox.is_idle())
    }
}
