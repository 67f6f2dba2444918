//! A Watch call, on which a client creates and cancels watches and asks for their progress.
//!
//! Each watch has a task. One that was polled only when the client reads could hold up its keyspace for all others.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};

use super::errors;
use super::grpc::{self, Messages, Response};
use super::router::Router;
use super::watch_frames;
use super::watcher::{Outbox, Signals, Watcher};
use super::wire::{WatchCommand, WatchCreateRequest, WatchRequest, WatchResponse, header};
use crate::backend::Revision;
use crate::budget::WATCH_BYTES;
use crate::server::{Requests, frames};

/// What etcd answers under when it creates no watch.
const NO_WATCH: i64 = -1;

struct WatchStream {
    router: Arc<Router>,
    metrics: Arc<Requests>,
    outbox: Outbox,
    watches: HashMap<i64, Arc<Signals>>,
    /// Each gives its watch's ID and signals when it ends.
    tasks: JoinSet<(i64, Arc<Signals>)>,
    next_id: i64,
}

pub fn serve(router: Arc<Router>, metrics: Arc<Requests>, requests: Messages, stopping: CancellationToken) -> Response {
    let (sender, mut responses) = mpsc::channel(1);
    let outbox = Outbox(sender);
    let (watches, tasks) = Default::default();
    let stream = WatchStream { router, metrics, outbox: outbox.clone(), watches, tasks, next_id: 0 };
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        // UNAVAILABLE has the client resume its watches on another replica, unseen.
        let end = stopping.run_until_cancelled(stream.converse(requests)).await;
        if let Err(error) = end.unwrap_or_else(|| Err(Status::unavailable("etcdserver: server stopped"))) {
            outbox.fail(error).await;
        }
    }));
    let responses = stream::poll_fn(move |cx| {
        let _held = &task;
        responses.poll_recv(cx)
    });
    grpc::respond(frames::body(responses.map(|response| watch_frames::frame(response?)).boxed()))
}

impl WatchStream {
    async fn converse(mut self, mut requests: Messages) -> Result<(), Status> {
        let mut is_open = true;
        loop {
            tokio::select! {
                request = requests.next::<WatchRequest>(), if is_open => match request? {
                    Some(request) => self.obey(request).await?,
                    // As on etcd, the watches go on.
                    None => is_open = false,
                },
                Some(ended) = self.tasks.join_next() => {
                    let (id, signals) = ended.map_err(|error| Status::unavailable(error.to_string()))?;
                    // The client may have given the ID to another watch already.
                    if self.watches.get(&id).is_some_and(|it| Arc::ptr_eq(it, &signals)) {
                        self.watches.remove(&id);
                    }
                }
                else => return Ok(()),
            }
        }
    }

    async fn obey(&mut self, request: WatchRequest) -> Result<(), Status> {
        match request.command {
            Some(WatchCommand::Create(request)) => match self.create(request).await {
                Err(error) if error.code() != Code::Unavailable => {
                    let refusal = WatchResponse {
                        header: Some(Default::default()),
                        watch_id: NO_WATCH,
                        created: true,
                        canceled: true,
                        cancel_reason: error.message().to_owned(),
                        ..Default::default()
                    };
                    self.outbox.send(refusal).await;
                }
                outcome => outcome?,
            },
            Some(WatchCommand::Cancel(request)) => {
                self.watches.remove(&request.watch_id).inspect(|it| it.cancel.cancel());
            }
            // Each answers under its own ID, since resources do not share their revisions.
            Some(WatchCommand::Progress(())) => self.watches.values().for_each(|it| it.progress.notify_one()),
            None => {}
        }
        Ok(())
    }

    /// One at a time, since a client tells the answers apart only by their order.
    async fn create(&mut self, request: WatchCreateRequest) -> Result<(), Status> {
        let id = self.choose_id(request.watch_id)?;
        let (place, range) = self.router.for_range(&request.key, &request.range_end).await?;
        if range.start == range.end {
            return Err(Status::invalid_argument("mvcc: watcher range is empty"));
        }
        let quota = place.quota();
        let held = (
            quota.watchers.take(1)?,
            quota.memory.standing.take(WATCH_BYTES)?,
            self.metrics.begin_watch(place.resource_name()),
        );
        let after = (request.start_revision != 0).then(|| Revision(request.start_revision.saturating_sub(1)));
        let started = place.watch(&range, after).await.map_err(errors::of_keyspace)?;
        let created =
            WatchResponse { header: header(started.latest), watch_id: id, created: true, ..Default::default() };
        self.outbox.send(created).await;

        let (position, signals) = (after.unwrap_or(started.latest), Arc::<Signals>::default());
        self.watches.insert(id, signals.clone());
        let watcher = Watcher { id, request, place, position, signals: signals.clone(), outbox: self.outbox.clone() };
        self.tasks.spawn(async move {
            let _held = held;
            watcher.run(started.watch.filter(|_| position.0 >= 0)).await;
            (id, signals)
        });
        Ok(())
    }

    fn choose_id(&mut self, asked: i64) -> Result<i64, Status> {
        match asked {
            0 => {
                while self.watches.contains_key(&self.next_id) {
                    self.next_id += 1;
                }
                self.next_id += 1;
                Ok(self.next_id - 1)
            }
            ..0 => Err(Status::invalid_argument("the ID of a watch cannot be negative")),
            _ if self.watches.contains_key(&asked) => {
                Err(Status::invalid_argument("mvcc: duplicate watch ID provided on the WatchStream"))
            }
            _ => Ok(asked),
        }
    }
}
