//! The task of a group. It reads the backend's watches: the live one, which never waits for a reader, and the catch-ups.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until, timeout};

use super::group::{Group, Id, Signals, Step};
use super::groups::Groups;
use crate::backend::{Error, Revision, Update, Watch};

/// After this, a request for progress is taken to have been dropped.
const ANSWER_TIME: Duration = Duration::from_millis(5);
/// A catch-up that has had the last change of its gap learns that from progress, and etcd drops a request that is early.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// etcd's gRPC proxy answers none, and logs each.
const PROGRESS_REQUESTS: u32 = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It is read at once, for as long as the range is watched.
    Live,
    /// It starts far back, and is read only as fast as its readers go.
    CatchUp,
}

/// Opens a watch of the backend that is not shared, after a revision.
pub type Open = Box<dyn Fn(Revision, Purpose) -> BoxFuture<'static, Result<Box<dyn Watch>, Error>> + Send + Sync>;

pub struct Upstream {
    pub groups: Arc<Groups>,
    pub id: Id,
    pub signals: Arc<Signals>,
    pub open: Open,
}

impl Upstream {
    pub async fn run(self, head: Revision) {
        tokio::select! {
            biased;
            () = self.follow(head) => {}
            () = self.run_catch_ups() => {}
        }
    }

    fn group<T>(&self, work: impl FnOnce(&mut Group) -> T) -> Option<T> {
        self.groups.with(self.id, work)
    }

    async fn follow(&self, mut head: Revision) {
        loop {
            let error = match (self.open)(head, Purpose::Live).await {
                Ok(watch) => {
                    self.signals.opened.cancel();
                    self.read_live(watch).await
                }
                Err(error) => error,
            };
            let restart = self.group(|group| group.fail_head(error)).flatten();
            self.signals.opened.cancel();
            let Some(restart) = restart else { return };
            head = restart;
        }
    }

    async fn read_live(&self, mut watch: Box<dyn Watch>) -> Error {
        // One request at a time, so that no reader takes the answer to an earlier one for its own.
        let mut answer_due = None;
        loop {
            let may_ask = async move {
                OptionFuture::from(answer_due.map(sleep_until)).await;
                self.signals.progress_wanted.notified().await;
            };
            tokio::select! {
                update = watch.next() => match update {
                    Ok(update) => {
                        answer_due = answer_due.filter(|due| matches!(update, Update::Changes(_)) && *due > Instant::now());
                        self.groups.fill(self.id, |group| {
                            group.resumptions += u64::from(watch.take_resumed());
                            group.advance_head(update)
                        });
                    }
                    Err(error) => return error,
                },
                () = may_ask => {
                    answer_due = Some(Instant::now() + ANSWER_TIME);
                    self.group(|group| group.note_progress_request(watch.request_progress()));
                }
            }
        }
    }

    async fn run_catch_ups(&self) {
        let mut running = FuturesUnordered::new();
        while let Some((planned, expiry)) = self.group(|group| (group.plan(), group.expire())) {
            running.extend(planned.map(|(id, after)| async move {
                if let Err(error) = Box::pin(self.catch_up(id, after)).await {
                    self.group(|group| group.fail_catch_up(id, &error));
                }
            }));
            tokio::select! {
                () = self.signals.replan.notified() => {}
                Some(()) = running.next() => {}
                Some(()) = OptionFuture::from(expiry.map(sleep_until)) => {}
            }
        }
    }

    async fn catch_up(&self, id: Id, after: Revision) -> Result<(), Error> {
        let mut watch = (self.open)(after, Purpose::CatchUp).await?;
        let (mut moved, mut waits) = (Instant::now(), 0_u32);
        loop {
            let read_on = pin!(self.signals.read_on.notified());
            match self.group(|group| group.next_step(id, moved.elapsed())).unwrap_or(Step::Stop) {
                Step::Stop => return Ok(()),
                Step::Pause(at_most) => drop(timeout(at_most, read_on).await),
                Step::Read => {
                    if waits < PROGRESS_REQUESTS {
                        watch.request_progress();
                    }
                    waits = waits.saturating_add(1);
                    let wait = LONGEST_WAIT.min(FIRST_WAIT.saturating_mul(waits.div_ceil(3)));
                    let Ok(update) = timeout(wait, watch.next()).await else { continue };
                    let update = update?;
                    self.groups.fill(self.id, |group| {
                        group.resumptions += u64::from(watch.take_resumed());
                        group.advance_catch_up(id, update)
                    });
                    (moved, waits) = (Instant::now(), 0);
                }
            }
        }
    }
}
