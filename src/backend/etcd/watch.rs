//! A watch that outlives its member. It resumes from what it has delivered, never from the revision in a header.
//!
//! Old releases of etcd skip events of a stream that backs up. So a task reads the stream at once, and when the queue
//! is full it closes the stream, and opens another when there is room.
//!
//! etcd sends a watcher that lags only some of its events, under the current revision's header. etcd's grpc-proxy trusts
//! that header, and merges the watcher with those of the same range that are up to date, which skips the other events.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::proto::{PbEvent, PbWatchResponse};
use etcd_client::{EventType, WatchOptions, WatchStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::cluster::Cluster;
use super::kv;
use super::member::Member;
use super::restore_detector::{History, RestoreDetector};
use super::status::HistorySample;
use super::version::Version;
use crate::backend::{Change, Error, KeyRange, Revision, Update, Watch};

const QUEUE_BYTES: u32 = 16 << 20;
/// How long a watch tries to resume.
const OUTAGE: Duration = Duration::from_secs(5);
const RESUME_PAUSE: Duration = Duration::from_millis(100);
/// A stream that lasts this long has ended the outage.
const STABLE: Duration = Duration::from_secs(1);
/// The most revisions that etcd puts in one response.
const BATCH_REVISIONS: usize = 1000;

/// An update with the room that it takes up in the queue, or the end of the watch.
type Queued = Result<(Update, OwnedSemaphorePermit), Error>;

#[derive(Default)]
struct Progress {
    trusted: AtomicBool,
    wanted: Notify,
    has_resumed: AtomicBool,
}

pub struct EtcdWatch {
    queue: mpsc::UnboundedReceiver<Queued>,
    progress: Arc<Progress>,
    _stop: DropGuard,
}

#[async_trait]
impl Watch for EtcdWatch {
    async fn next(&mut self) -> Result<Update, Error> {
        let queued =
            self.queue.recv().await.ok_or_else(|| Error::Unavailable("the etcd watch is closed".to_owned()))?;
        queued.map(|(update, _room)| update)
    }

    fn request_progress(&self) -> bool {
        let trusted = self.progress.trusted.load(Relaxed);
        if trusted {
            self.progress.wanted.notify_one();
        }
        trusted
    }

    fn take_resumed(&self) -> bool {
        self.progress.has_resumed.swap(false, Relaxed)
    }
}

pub async fn start(
    cluster: Arc<Cluster>,
    range: KeyRange,
    after: Revision,
    stop: CancellationToken,
) -> Result<EtcdWatch, Error> {
    let session = Session::open(&cluster, &range, after).await?;
    if session.latest < after {
        return Err(Error::FutureRevision);
    }
    if after.0 < session.history.floor {
        return Err(session.restored());
    }
    let (sender, queue) = mpsc::unbounded_channel();
    let progress = Arc::new(Progress { trusted: session.version.reports_progress().into(), ..Progress::default() });
    let mut follower = Follower {
        cluster,
        range,
        delivered: after,
        reached: session.latest,
        history: session.history.number,
        queue: sender,
        room: Arc::new(Semaphore::new(QUEUE_BYTES as usize)),
        progress: progress.clone(),
    };
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        let error = follower.run(session).await;
        let _ = follower.queue.send(Err(error));
    }));
    Ok(EtcdWatch { queue, progress, _stop: stop.drop_guard() })
}

/// One stream on one member.
struct Session {
    member: Arc<Member>,
    stream: WatchStream,
    version: Version,
    /// The cluster's revision just before the stream was opened.
    latest: Revision,
    history: History,
}

impl Session {
    async fn open(cluster: &Cluster, range: &KeyRange, after: Revision) -> Result<Self, Error> {
        let session = cluster.repeatable(|member| Self::open_on(member, &cluster.restores, range, after)).await?;
        if !session.version.is_advised() && !cluster.warned_of_version.swap(true, Relaxed) {
            tracing::warn!(
                "etcd at {} is of a release that can answer with stale data; use 3.4.42, 3.5.28, 3.6.9 or later",
                session.member.url
            );
        }
        Ok(session)
    }

    fn restored(&self) -> Error {
        Error::Restored(format!(
            "etcd at {} was restored or replaced, and is now at revision {}",
            self.member.url, self.latest
        ))
    }

    async fn open_on(
        member: &Arc<Member>,
        restores: &RestoreDetector,
        range: &KeyRange,
        after: Revision,
    ) -> Result<Self, etcd_client::Error> {
        let (key, end) = kv::bounds(range);
        let known = restores.history();
        let (sample, version) = HistorySample::of(member, key).await?;
        let (history, latest, version) = (restores.observe(known, sample), sample.after, Version::parse(&version));
        // Starting one revision early turns a deletion that compaction would hide into an error.
        let start = after.0.saturating_add(version.keeps_every_event().into()).max(1);
        let end = unshared_end(key, end);
        let options =
            WatchOptions::new().with_range(end).with_start_revision(start).with_prev_key().with_progress_notify();
        let mut client = member.client().watch_client().max_decoding_message_size(usize::MAX);
        let mut stream = client.watch(key, Some(options)).await?;
        match stream.message().await? {
            Some(first) if first.created() && !first.canceled() => {
                Ok(Self { member: member.clone(), stream, version, latest, history })
            }
            first => Err(etcd_client::Error::WatchError(first.map(|first| first.0.cancel_reason).unwrap_or_default())),
        }
    }
}

/// An end for a directory's range that no other watcher has, and that leaves out no key that is UTF-8.
///
/// A watcher that grpc-proxy has merged with one that lags loses events too, and no response to it shows that.
fn unshared_end(start: &[u8], end: &[u8]) -> Vec<u8> {
    match start.strip_suffix(b"/").is_some_and(|stem| end.strip_suffix(b"0") == Some(stem)) {
        true => [start, &[0xff; 4], &rand::random::<[u8; 8]>()].concat(),
        false => end.to_vec(),
    }
}

enum Interruption {
    Lost(Error),
    /// The last response was cut short, so the stream may skip what follows.
    Lagging,
    QueueFull(Update),
    Compacted,
}

struct Follower {
    cluster: Arc<Cluster>,
    range: KeyRange,
    /// Every change up to here is in the queue, or has been.
    delivered: Revision,
    /// The latest revision that the cluster is known to have had.
    reached: Revision,
    history: u64,
    queue: mpsc::UnboundedSender<Queued>,
    room: Arc<Semaphore>,
    progress: Arc<Progress>,
}

impl Follower {
    async fn run(&mut self, mut session: Session) -> Error {
        let mut outage_began = None;
        loop {
            let opened = Instant::now();
            let interruption = self.follow(session).await;
            if opened.elapsed() > STABLE {
                outage_began = None;
            }
            match interruption {
                Interruption::Compacted => return Error::Compacted,
                Interruption::Lagging => outage_began = None,
                Interruption::QueueFull(update) => {
                    let room = self.room.clone().acquire_many_owned(weight(&update)).await;
                    let _ = self.queue.send(Ok((update, room.expect("the semaphore is never closed"))));
                    outage_began = None;
                }
                Interruption::Lost(error) if outage_began.get_or_insert_with(Instant::now).elapsed() > OUTAGE => {
                    return error;
                }
                Interruption::Lost(_) => self.progress.has_resumed.store(true, Relaxed),
            }
            session = match self.resume(outage_began.unwrap_or_else(Instant::now) + OUTAGE).await {
                Ok(session) => session,
                Err(error) => return error,
            };
        }
    }

    async fn resume(&mut self, deadline: Instant) -> Result<Session, Error> {
        let session = loop {
            sleep(RESUME_PAUSE).await;
            match Session::open(&self.cluster, &self.range, self.delivered).await {
                Err(Error::Unavailable(_)) if Instant::now() < deadline => {}
                session => break session?,
            }
        };
        if session.latest < self.reached || session.history.number != self.history {
            return Err(session.restored());
        }
        self.reached = session.latest;
        self.progress.trusted.store(session.version.reports_progress(), Relaxed);
        Ok(session)
    }

    async fn follow(&mut self, session: Session) -> Interruption {
        let Session { member, stream, version, .. } = session;
        let lost = |cause: &str| Interruption::Lost(Error::Unavailable(format!("etcd at {}: {cause}", member.url)));
        let (mut requests, mut responses) = stream.split();
        let progress = self.progress.clone();
        let mut ask = pin!(async {
            loop {
                progress.wanted.notified().await;
                if requests.request_progress().await.is_err() {
                    return;
                }
            }
        });
        let mut down = pin!(member.found_down());
        loop {
            let response = tokio::select! {
                response = responses.message() => response,
                () = &mut ask, if version.reports_progress() => return lost("the watch was closed"),
                () = &mut down => return lost("it does not answer"),
            };
            let response = match response {
                Ok(Some(response)) => response.0,
                Ok(None) => return lost("the watch was closed"),
                Err(error) => {
                    member.suspect();
                    return lost(&super::failure::cause(&error));
                }
            };
            if response.compact_revision > 0 {
                return Interruption::Compacted;
            }
            if response.canceled {
                return lost(&format!("the watch was canceled: {}", response.cancel_reason));
            }
            if let Err(interruption) = self.deliver(response) {
                return interruption;
            }
        }
    }

    fn deliver(&mut self, response: PbWatchResponse) -> Result<(), Interruption> {
        let latest = kv::revision(response.header.as_ref());
        self.reached = self.reached.max(latest);
        let revision_of = |event: &PbEvent| event.kv.as_ref().map(|kv| kv.mod_revision);
        let revisions = response.events.chunk_by(|a, b| revision_of(a) == revision_of(b)).count();
        let update = if response.events.is_empty() {
            // A member that lags can report less than another has delivered.
            self.delivered = self.delivered.max(latest);
            Update::Progress(self.delivered)
        } else {
            let changes = changes_after(self.delivered, response.events).ok_or(Interruption::Compacted)?;
            let Some(last) = changes.last() else { return Ok(()) };
            self.delivered = last.revision;
            Update::Changes(changes)
        };
        let Ok(room) = self.room.clone().try_acquire_many_owned(weight(&update)) else {
            return Err(Interruption::QueueFull(update));
        };
        let _ = self.queue.send(Ok((update, room)));
        if revisions >= BATCH_REVISIONS && self.delivered < latest { Err(Interruption::Lagging) } else { Ok(()) }
    }
}

/// Drops repeats. `None` if compaction has taken the previous value of a change.
fn changes_after(delivered: Revision, events: Vec<PbEvent>) -> Option<Vec<Change>> {
    let mut changes = Vec::with_capacity(events.len());
    for event in events {
        let kv = event.kv?;
        if kv.mod_revision <= delivered.0 {
            continue;
        }
        let deleted = event.r#type == EventType::Delete as i32;
        let created = !deleted && kv.create_revision == kv.mod_revision;
        changes.push(Change {
            key: kv.key.into(),
            revision: Revision(kv.mod_revision),
            value: (!deleted).then(|| kv.value.into()),
            previous: if created { None } else { Some(kv::entry(event.prev_kv?)) },
        });
    }
    Some(changes)
}

/// An update that is larger than the queue takes all of it.
fn weight(update: &Update) -> u32 {
    let bytes = match update {
        Update::Changes(changes) => changes.iter().map(Change::weight).sum(),
        Update::Progress(_) => size_of::<Queued>(),
    };
    u32::try_from(bytes).unwrap_or(u32::MAX).min(QUEUE_BYTES)
}
