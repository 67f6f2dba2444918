//! Carries any number of watches on a few HTTP/2 streams, since etcd may limit the streams of a connection.
//!
//! A stream that is shared never waits for a watch: one whose queue is full is cancelled, and resumes by itself. Only a
//! stream of one catch-up waits, and only on releases that lose nothing when a stream backs up.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use etcd_client::proto::{PbEvent, PbWatchResponse};
use etcd_client::{WatchClient, WatchOptions, WatchRequestSender};
use futures::future::OptionFuture;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::failure::cause;
use crate::backend::Revision;

/// Several, because a watch that is behind holds up the events and the progress of its whole stream.
const SHARED_STREAMS: usize = 8;
/// Further catch-ups go on the shared streams.
const EXCLUSIVE_STREAMS: usize = 8;
const SHARED_QUEUE_BYTES: u32 = 8 << 20;
const EXCLUSIVE_QUEUE_BYTES: u32 = 1 << 20;
/// How long a stream whose token has died waits for a last progress notice, so that its watches resume from there.
const RETIREMENT: Duration = Duration::from_millis(500);
/// The ID under which etcd reports the progress of all the watches of a stream.
const ALL_WATCHES: i64 = -1;

pub enum Received {
    /// Without events it is progress.
    Events {
        events: Vec<PbEvent>,
        latest: Revision,
        is_fragment: bool,
    },
    Compacted,
    /// The stream has failed.
    Broken(String),
    /// etcd has ended the watch.
    Canceled(String),
    /// We have ended it, and nothing is wrong with the member.
    Evicted,
}

type Queued = (Received, Option<OwnedSemaphorePermit>);

/// The streams of one connection.
pub struct WatchStreams {
    client: WatchClient,
    open: Mutex<Vec<Weak<Stream>>>,
    /// A stream keeps the token that it was opened with.
    logins: Arc<AtomicU64>,
}

/// It is closed with its last watch.
struct Stream {
    commands: mpsc::UnboundedSender<Command>,
    is_exclusive: bool,
    is_retired: Arc<AtomicBool>,
    next_key: AtomicU64,
}

/// A watch has our key from the start, and etcd's ID once it has been created.
enum Command {
    Create(Box<Creation>),
    Cancel(u64),
    RequestProgress(u64),
}

struct Creation {
    key: u64,
    options: (Vec<u8>, WatchOptions),
    queue: mpsc::UnboundedSender<Queued>,
    created: oneshot::Sender<Result<Revision, String>>,
}

/// One watch on a stream. Dropping it cancels that.
pub struct Subscription {
    stream: Arc<Stream>,
    key: u64,
    queue: mpsc::UnboundedReceiver<Queued>,
}

impl Subscription {
    pub async fn next(&mut self) -> Received {
        self.queue.recv().await.map_or(Received::Evicted, |(received, _room)| received)
    }

    pub fn request_progress(&self) {
        let _ = self.stream.commands.send(Command::RequestProgress(self.key));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let _ = self.stream.commands.send(Command::Cancel(self.key));
    }
}

/// What a new stream needs to know.
pub struct Placement<F> {
    pub wants_own_stream: bool,
    pub reports_progress: bool,
    /// Returns when the member has been found down.
    pub down: F,
}

impl WatchStreams {
    pub fn new(client: WatchClient) -> Self {
        Self { client: client.max_decoding_message_size(usize::MAX), open: Mutex::default(), logins: Arc::default() }
    }

    pub fn note_login(&self) {
        self.logins.fetch_add(1, Relaxed);
    }

    /// Also gives a revision that the member had when it had created the watch. `options` begin with the key.
    pub async fn subscribe(
        &self,
        options: (Vec<u8>, WatchOptions),
        placement: Placement<impl Future<Output = ()> + Send + 'static>,
    ) -> Result<(Subscription, Revision), etcd_client::Error> {
        let stream = self.choose(placement);
        let key = stream.next_key.fetch_add(1, Relaxed);
        let ((sender, queue), (created, answer)) = (mpsc::unbounded_channel(), oneshot::channel());
        let _ = stream.commands.send(Command::Create(Box::new(Creation { key, options, queue: sender, created })));
        let subscription = Subscription { stream, key, queue };
        let revision = answer.await.unwrap_or_else(|_| Err("the watch was closed".to_owned()));
        Ok((subscription, revision.map_err(etcd_client::Error::WatchError)?))
    }

    fn choose(&self, placement: Placement<impl Future<Output = ()> + Send + 'static>) -> Arc<Stream> {
        let mut open = self.open.lock();
        open.retain(|stream| {
            stream.upgrade().is_some_and(|it| !it.commands.is_closed() && !it.is_retired.load(Relaxed))
        });
        let (exclusive, shared): (Vec<_>, Vec<_>) =
            open.iter().filter_map(Weak::upgrade).partition(|it| it.is_exclusive);
        let is_exclusive = placement.wants_own_stream && exclusive.len() < EXCLUSIVE_STREAMS;
        if !is_exclusive
            && shared.len() >= SHARED_STREAMS
            && let Some(least_used) = shared.into_iter().min_by_key(Arc::strong_count)
        {
            return least_used;
        }
        let (commands, inbox) = mpsc::unbounded_channel();
        let stream = Arc::new(Stream { commands, is_exclusive, is_retired: Arc::default(), next_key: 0.into() });
        open.push(Arc::downgrade(&stream));
        let (requests, outbox) = mpsc::unbounded_channel();
        let router = Router {
            requests,
            creations: VecDeque::new(),
            asked_before_creation: 0,
            routes: HashMap::new(),
            ids: HashMap::new(),
            asked: 0,
            settled: 0,
            waits: is_exclusive && placement.reports_progress,
            reports_progress: placement.reports_progress,
            logins: (self.logins.load(Relaxed), self.logins.clone()),
            is_retired: stream.is_retired.clone(),
            closes_at: None,
        };
        tokio::spawn(router.run(self.client.clone(), inbox, outbox, placement.down));
        stream
    }
}

enum Request {
    Create(Box<(Vec<u8>, WatchOptions)>),
    Cancel(i64),
    Progress,
}

struct Route {
    key: u64,
    queue: mpsc::UnboundedSender<Queued>,
    room: Arc<Semaphore>,
    created_at: Revision,
    /// The requests for progress that went out before its creation. An answer to one of them says nothing of it.
    asked_before: u64,
    /// One for each request, since the answer to an earlier one may be out of date.
    progress_owed: u32,
}

/// The task of a stream.
struct Router {
    requests: mpsc::UnboundedSender<Request>,
    /// Only the first has been sent, since etcd's gRPC proxy ignores a chosen ID and may answer in any order.
    creations: VecDeque<Creation>,
    asked_before_creation: u64,
    routes: HashMap<i64, Route>,
    ids: HashMap<u64, i64>,
    /// The requests for progress, and how many of them at least have been answered or dropped.
    asked: u64,
    settled: u64,
    waits: bool,
    reports_progress: bool,
    /// How many there had been when it was opened, and now.
    logins: (u64, Arc<AtomicU64>),
    is_retired: Arc<AtomicBool>,
    closes_at: Option<Instant>,
}

impl Router {
    async fn run(
        mut self,
        client: WatchClient,
        mut commands: mpsc::UnboundedReceiver<Command>,
        requests: mpsc::UnboundedReceiver<Request>,
        down: impl Future<Output = ()>,
    ) {
        let outcome = tokio::select! {
            outcome = self.converse(client, &mut commands, requests) => outcome,
            () = down => Err("it does not answer".to_owned()),
        };
        commands.close();
        if let Err(cause) = outcome {
            self.routes.values().for_each(|route| drop(route.queue.send((Received::Broken(cause.clone()), None))));
            self.creations.into_iter().for_each(|creation| drop(creation.created.send(Err(cause.clone()))));
        }
    }

    async fn converse(
        &mut self,
        mut client: WatchClient,
        commands: &mut mpsc::UnboundedReceiver<Command>,
        mut requests: mpsc::UnboundedReceiver<Request>,
    ) -> Result<(), String> {
        let Some(first) = commands.recv().await else { return Ok(()) };
        self.obey(first);
        let Ok(Request::Create(first)) = requests.try_recv() else { return Ok(()) };
        let (sender, mut responses) = client.watch(first.0, Some(first.1)).await.map_err(|it| cause(&it))?.split();
        // Beside the reading, since etcd takes no more requests while its answers back up.
        let mut send = pin!(send_all(sender, requests));
        loop {
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(command) => self.obey(command),
                    None => return Ok(()),
                },
                never = &mut send => match never {},
                Some(()) = OptionFuture::from(self.closes_at.map(sleep_until)) => return Ok(()),
                response = responses.message() => match response.map_err(|error| cause(&error))? {
                    Some(response) => self.route(response.0).await,
                    None => return Err("the watch was closed".to_owned()),
                },
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Create(creation) => {
                self.creations.push_back(*creation);
                if self.creations.len() == 1 {
                    self.create_next();
                }
            }
            Command::Cancel(key) => {
                if let Some(&id) = self.ids.get(&key) {
                    self.cancel(id);
                }
            }
            Command::RequestProgress(key) => {
                if let Some(route) = self.ids.get(&key).and_then(|id| self.routes.get_mut(id)) {
                    route.progress_owed = route.progress_owed.saturating_add(1);
                    self.request_progress();
                }
            }
        }
    }

    fn create_next(&mut self) {
        if let Some(next) = self.creations.front() {
            self.asked_before_creation = self.asked;
            let _ = self.requests.send(Request::Create(Box::new(next.options.clone())));
        }
    }

    /// Also for a watch that etcd has ended, which would otherwise block all progress of the stream.
    fn cancel(&mut self, id: i64) {
        if let Some(route) = self.routes.remove(&id) {
            self.ids.remove(&route.key);
            let _ = self.requests.send(Request::Cancel(id));
        }
    }

    fn request_progress(&mut self) {
        self.asked += 1;
        let _ = self.requests.send(Request::Progress);
    }

    async fn route(&mut self, response: PbWatchResponse) {
        let (id, latest) = (response.watch_id, Revision(response.header.as_ref().map_or(0, |it| it.revision)));
        if response.created {
            return self.note_creation(response, latest);
        }
        if id == ALL_WATCHES && !response.canceled {
            return self.note_progress(latest);
        }
        let Some(route) = self.routes.get(&id) else { return };
        if response.compact_revision > 0 || response.canceled {
            let end = if response.compact_revision > 0 {
                Received::Compacted
            } else {
                Received::Canceled(response.cancel_reason)
            };
            let _ = route.queue.send((end, None));
            return self.cancel(id);
        }
        // A response that is larger than the queue takes all of it.
        let bytes = u32::try_from(response.encoded_len()).unwrap_or(u32::MAX).min(self.queue_bytes());
        let room = match self.waits {
            true => route.room.clone().acquire_many_owned(bytes).await.ok(),
            false => route.room.clone().try_acquire_many_owned(bytes).ok(),
        };
        if room.is_none() {
            return self.cancel(id);
        }
        let _ = route
            .queue
            .send((Received::Events { events: response.events, latest, is_fragment: response.fragment }, room));
    }

    fn queue_bytes(&self) -> u32 {
        if self.waits { EXCLUSIVE_QUEUE_BYTES } else { SHARED_QUEUE_BYTES }
    }

    fn note_creation(&mut self, response: PbWatchResponse, created_at: Revision) {
        let Some(Creation { key, queue, created, .. }) = self.creations.pop_front() else { return };
        if response.canceled {
            if self.logins.0 != self.logins.1.load(Relaxed) {
                self.retire();
            }
            let _ = created.send(Err(response.cancel_reason));
        } else {
            let id = response.watch_id;
            let (room, asked_before) = (Semaphore::new(self.queue_bytes() as usize).into(), self.asked_before_creation);
            self.routes.insert(id, Route { key, queue, room, created_at, asked_before, progress_owed: 0 });
            self.ids.insert(key, id);
            if created.send(Ok(created_at)).is_err() {
                self.cancel(id);
            }
        }
        self.create_next();
    }

    fn retire(&mut self) {
        self.is_retired.store(true, Relaxed);
        self.closes_at.get_or_insert_with(|| Instant::now() + RETIREMENT);
        if self.reports_progress {
            self.routes.values_mut().for_each(|route| route.progress_owed = route.progress_owed.max(1));
            self.request_progress();
        }
    }

    /// etcd can announce a watch ahead of progress that it has worked out before that watch began. Such progress is of no
    /// later revision than the announcement, and answers an earlier request.
    fn note_progress(&mut self, through: Revision) {
        let newer = self.routes.values().filter(|route| through > route.created_at).map(|route| route.asked_before);
        self.settled = newer.fold(self.settled, u64::max) + 1;
        let mut is_still_wanted = false;
        for route in self.routes.values_mut().filter(|route| route.progress_owed > 0) {
            if self.settled > route.asked_before {
                route.progress_owed -= 1;
                let _ = route
                    .queue
                    .send((Received::Events { events: Vec::new(), latest: through, is_fragment: false }, None));
            } else {
                is_still_wanted = true;
            }
        }
        if is_still_wanted {
            self.request_progress();
        }
    }
}

/// A stream that takes no more requests also ends its responses, which tell why.
async fn send_all(mut sender: WatchRequestSender, mut requests: mpsc::UnboundedReceiver<Request>) -> Infallible {
    while let Some(request) = requests.recv().await {
        let _ = match request {
            Request::Create(options) => sender.watch(options.0, Some(options.1)).await,
            Request::Cancel(id) => sender.cancel(id).await,
            Request::Progress => sender.request_progress().await,
        };
    }
    std::future::pending().await
}
