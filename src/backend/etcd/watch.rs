//! A watch that outlives its member. It resumes from what it has delivered, never from the revision in a header.
//!
//! etcd sends a watcher that lags only some of its events, under the current revision's header. etcd's grpc-proxy trusts
//! that header, and merges the watcher with those of the same range that are up to date, which skips the other events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::proto::PbEvent;
use etcd_client::{EventType, GetOptions, WatchOptions};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::cluster::Cluster;
use super::kv;
use super::member::Member;
use super::restore_detector::History;
use super::status::HistorySample;
use super::version::Version;
use super::watch_stream::{Received, Subscription};
use crate::backend::shared_watch::{CompactedWatch, Open, Purpose, SharedWatches, Start};
use crate::backend::{Change, Error, KeyRange, Revision, Update, Watch};

/// How long a watch tries to resume.
const OUTAGE: Duration = Duration::from_secs(5);
const RESUME_PAUSE: Duration = Duration::from_millis(100);
/// A session that lasts this long has ended the outage.
const STABLE: Duration = Duration::from_secs(1);
/// The most revisions that etcd puts in one response.
const BATCH_REVISIONS: usize = 1000;

pub async fn start(
    shared: &SharedWatches,
    cluster: Arc<Cluster>,
    range: KeyRange,
    after: Revision,
    closed: CancellationToken,
) -> Result<Box<dyn Watch>, Error> {
    let sample = cluster.repeatable(|member| Sample::of(&cluster, member, &range)).await?;
    if !sample.version.is_advised() && !cluster.warned_of_version.swap(true, Relaxed) {
        tracing::warn!(
            "etcd at {} is of a release that can answer with stale data; use 3.4.42, 3.5.28, 3.6.9 or later",
            sample.member.url
        );
    }
    if sample.latest < after {
        return Err(Error::FutureRevision);
    }
    if after.0 < sample.history.floor {
        return Err(sample.restored());
    }
    let (history, connections) = (sample.history.number, cluster.connections());
    let source = Arc::new(Source { cluster, range: range.clone(), history, connections, closed });
    if after < sample.latest {
        match source.check_kept(after).await {
            Err(Error::Compacted) => return Ok(Box::new(CompactedWatch)),
            outcome => outcome?,
        }
    }
    let reports_progress = sample.version.reports_progress();
    // Both only grow. A restore that is not noticed still breaks the connections.
    let start = Start { after, latest: sample.latest, history: history + connections, reports_progress };
    let open: Open = Box::new(move |after, purpose| EtcdWatch::open(source.clone(), after, purpose).boxed());
    shared.watch(range, start, open).await
}

/// What a member says before a watch starts or resumes on it.
struct Sample {
    member: Arc<Member>,
    version: Version,
    latest: Revision,
    history: History,
}

impl Sample {
    async fn of(cluster: &Cluster, member: &Arc<Member>, range: &KeyRange) -> Result<Self, etcd_client::Error> {
        let known = cluster.restores.history();
        let (sample, version) = HistorySample::of(member, kv::bounds(range).0).await?;
        let history = cluster.restores.observe(known, sample);
        Ok(Self { member: member.clone(), version: Version::parse(&version), latest: sample.after, history })
    }

    fn restored(&self) -> Error {
        Error::Restored(format!(
            "etcd at {} was restored or replaced, and is now at revision {}",
            self.member.url, self.latest
        ))
    }
}

/// One range, in one history of a cluster.
struct Source {
    cluster: Arc<Cluster>,
    range: KeyRange,
    history: u64,
    connections: u64,
    closed: CancellationToken,
}

/// One watch on one member.
struct Session {
    sample: Sample,
    subscription: Subscription,
    opened: Instant,
}

impl Source {
    /// A watch would tell too, but only at etcd's next round of catching up.
    async fn check_kept(&self, after: Revision) -> Result<(), Error> {
        let (key, options) =
            (kv::bounds(&self.range).0, &GetOptions::new().with_count_only().with_revision(after.0.max(1)));
        self.cluster
            .repeatable(|member| async move { member.kv().get(key, Some(options.clone())).await.map(drop) })
            .await
    }

    /// `reached` is the latest revision that the cluster is known to have had.
    async fn open(&self, after: Revision, reached: Revision, purpose: Purpose) -> Result<Session, Error> {
        let session = self.cluster.repeatable(|member| self.open_on(member, after, purpose)).await?;
        match session.sample.latest < reached || session.sample.history.number != self.history {
            true => Err(session.sample.restored()),
            false => Ok(session),
        }
    }

    async fn open_on(
        &self,
        member: &Arc<Member>,
        after: Revision,
        purpose: Purpose,
    ) -> Result<Session, etcd_client::Error> {
        let sample = Sample::of(&self.cluster, member, &self.range).await?;
        let ((key, end), version) = (kv::bounds(&self.range), sample.version);
        let subscribe = |start| {
            let options = WatchOptions::new().with_range(unshared_end(key, end)).with_start_revision(start);
            let options = options.with_prev_key().with_progress_notify().with_fragment();
            member.watch((key.to_vec(), options), purpose == Purpose::CatchUp, version.reports_progress())
        };
        // A start that lies in the future blocks all progress of its stream until the next write. A start of 0 is now.
        if version.keeps_every_event() && after == sample.latest {
            let (subscription, created_at) = subscribe(0).await?;
            if created_at == after {
                return Ok(Session { sample, subscription, opened: Instant::now() });
            }
        }
        // Starting one revision early turns a deletion that compaction would hide into an error.
        let (subscription, _) = subscribe(after.0.saturating_add(version.keeps_every_event().into()).max(1)).await?;
        Ok(Session { sample, subscription, opened: Instant::now() })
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

enum State {
    Open(Session),
    /// Kept here, so that `next` is safe to cancel.
    Resuming(BoxFuture<'static, Result<Session, Error>>),
}

struct EtcdWatch {
    source: Arc<Source>,
    purpose: Purpose,
    state: State,
    reports_progress: bool,
    /// Every change up to here has been handed out.
    delivered: Revision,
    /// The latest revision that the cluster is known to have had.
    reached: Revision,
    /// The last revision of a fragment, which may go on in the next.
    partial: Vec<Change>,
    outage_began: Option<Instant>,
    has_resumed: AtomicBool,
}

impl EtcdWatch {
    async fn open(source: Arc<Source>, after: Revision, purpose: Purpose) -> Result<Box<dyn Watch>, Error> {
        if purpose == Purpose::CatchUp {
            source.check_kept(after).await?;
        }
        let session = source.open(after, after, purpose).await?;
        Ok(Box::new(Self {
            purpose,
            reports_progress: session.sample.version.reports_progress(),
            delivered: after,
            reached: session.sample.latest,
            partial: Vec::new(),
            outage_began: None,
            has_resumed: (source.cluster.connections() != source.connections).into(),
            state: State::Open(session),
            source,
        }))
    }

    async fn advance(&mut self) -> Result<Option<Update>, Error> {
        let session = match &mut self.state {
            State::Open(session) => session,
            State::Resuming(resuming) => {
                let session = resuming.await?;
                (self.reached, self.reports_progress) =
                    (session.sample.latest, session.sample.version.reports_progress());
                self.state = State::Open(session);
                return Ok(None);
            }
        };
        let cause = match session.subscription.next().await {
            Received::Events { events, latest, is_fragment } => return self.take(events, latest, is_fragment),
            Received::Compacted => return Err(Error::Compacted),
            Received::Evicted => {
                self.resume(None);
                return Ok(None);
            }
            Received::Canceled(reason) => format!("the watch was canceled: {reason}"),
            Received::Broken(cause) => {
                session.sample.member.suspect();
                cause
            }
        };
        let began = self.outage_began.filter(|_| session.opened.elapsed() <= STABLE).unwrap_or_else(Instant::now);
        if began.elapsed() > OUTAGE {
            return Err(Error::Unavailable(format!("etcd at {}: {cause}", session.sample.member.url)));
        }
        *self.has_resumed.get_mut() = true;
        self.resume(Some(began));
        Ok(None)
    }

    fn resume(&mut self, outage_began: Option<Instant>) {
        let (source, after, reached, purpose) = (self.source.clone(), self.delivered, self.reached, self.purpose);
        let deadline = outage_began.unwrap_or_else(Instant::now) + OUTAGE;
        let resuming = async move {
            loop {
                sleep(RESUME_PAUSE).await;
                match source.open(after, reached, purpose).await {
                    Err(Error::Unavailable(_)) if Instant::now() < deadline => {}
                    session => return session,
                }
            }
        };
        (self.state, self.partial, self.outage_began) = (State::Resuming(resuming.boxed()), Vec::new(), outage_began);
    }

    fn take(&mut self, events: Vec<PbEvent>, latest: Revision, is_fragment: bool) -> Result<Option<Update>, Error> {
        self.reached = self.reached.max(latest);
        if events.is_empty() {
            // A member that lags can report less than another has delivered.
            self.delivered = self.delivered.max(latest);
            return Ok(Some(Update::Progress(self.delivered)));
        }
        let revision_of = |event: &PbEvent| event.kv.as_ref().map(|kv| kv.mod_revision);
        let revisions = events.chunk_by(|a, b| revision_of(a) == revision_of(b)).count();
        let mut changes = std::mem::take(&mut self.partial);
        changes.extend(changes_after(self.delivered, events).ok_or(Error::Compacted)?);
        if is_fragment && let Some(last) = changes.last().map(|change| change.revision) {
            self.partial = changes.split_off(changes.partition_point(|change| change.revision < last));
        }
        let Some(last) = changes.last() else { return Ok(None) };
        self.delivered = last.revision;
        // The response was cut short, so the proxy, which sends no fragments, may skip what follows.
        if revisions >= BATCH_REVISIONS && self.delivered < latest && !is_fragment {
            self.resume(None);
        }
        Ok(Some(Update::Changes(changes)))
    }
}

#[async_trait]
impl Watch for EtcdWatch {
    async fn next(&mut self) -> Result<Update, Error> {
        let source = self.source.clone();
        loop {
            let step = source.closed.run_until_cancelled(self.advance()).await;
            if let Some(update) = step.ok_or_else(|| Error::Unavailable("the etcd watch is closed".to_owned()))?? {
                return Ok(update);
            }
        }
    }

    fn request_progress(&self) -> bool {
        if let (true, State::Open(session)) = (self.reports_progress, &self.state) {
            session.subscription.request_progress();
        }
        self.reports_progress
    }

    fn take_resumed(&self) -> bool {
        self.has_resumed.swap(false, Relaxed)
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
