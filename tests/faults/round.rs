//! One round: clients and watchers work in a fresh namespace while faults are inflicted, and then all is read once more.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use rand::prelude::*;
use tokio::runtime::Handle;
use tokio::sync::RwLock;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::caller::Caller;
use crate::client::Client;
use crate::faults::Fault;
use crate::history::{Expiry, Failure, History, List, Snapshot, Span, Verb, WriteId};
use crate::support::*;
use crate::world::{Entrance, REPLICAS, World};
use crate::{checks, expiring, watcher};

const CLIENTS: usize = 8;
const WATCHERS: usize = 3;
/// How many writes each replica must acknowledge after a fault, before the next.
const RECOVERY_WRITES: usize = 5;
/// The object whose creation tells the watchers that they have seen everything.
pub const END: &str = "end";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plant {
    Nothing,
    /// Each client answers its gets from the first copy that it saw.
    StaleReads,
}

/// What the clients of a round work on.
#[derive(Clone, Copy)]
pub struct Workload {
    /// What they ask each replica for.
    pub kinds: [Kind; REPLICAS],
    /// Whether Events are created beside that, and left to expire.
    pub has_events: bool,
    pub plant: Plant,
}

impl Workload {
    pub fn of(world: &World) -> Self {
        Self { kinds: world.plan.kinds, has_events: false, plant: Plant::Nothing }
    }
}

pub struct Round {
    pub history: Mutex<History>,
    kinds: [Kind; REPLICAS],
    entrance: Entrance,
    /// Until the first fault.
    is_calm: AtomicBool,
    /// Each call that began in the calm holds this.
    calm_calls: RwLock<()>,
    namespace: String,
    started: Instant,
    last_write: AtomicU64,
}

impl Round {
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn next_write(&self) -> WriteId {
        self.last_write.fetch_add(1, Relaxed) + 1
    }

    /// A new connection to each replica.
    pub fn connect(&self) -> Vec<Caller> {
        self.entrance.connect(self.kinds, &self.namespace)
    }

    pub fn connect_to(&self, kind: Kind) -> Vec<Caller> {
        self.entrance.connect([kind; REPLICAS], &self.namespace)
    }

    /// In the calm a caller waits for its answer, since a slow machine is no failure.
    pub async fn call<T>(
        &self,
        patience: Duration,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let calm = self.calm_calls.try_read().ok().filter(|_| self.is_calm.load(Relaxed));
        let outcome = timeout(if calm.is_some() { PATIENCE } else { patience }, call).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Failure::Unknown("no answer".into())));
        outcome.inspect_err(|failure| self.note_failure("a call", failure))
    }

    pub fn note_failure(&self, of: &str, failure: &Failure) {
        if self.is_calm.load(Relaxed) && !failure.is_an_answer() {
            self.history.lock().failures_in_calm.push(format!("{of} at {:.2?}: {failure:?}", self.now()));
        }
    }

    /// Must come before the first fault.
    pub async fn end_calm(&self) {
        let _no_calm_call_is_left = self.calm_calls.write().await;
        self.is_calm.store(false, Relaxed);
    }

    /// A consistent list, in pages of `limit` unless that is 0. It is recorded.
    pub async fn list(&self, objects: &Caller, replica: usize, limit: i64) -> Result<Page, Failure> {
        let called = self.now();
        let first = objects.page(limit, "").await?;
        let version = Snapshot::of(&first).version;
        let whole = objects.rest_of(first, limit).await.inspect_err(|failure| {
            if failure.is("Expired") {
                self.history.lock().expiries.push(Expiry { at: self.now(), version });
            }
        })?;
        let span = Span { replica, called, returned: self.now() };
        self.history.lock().lists.push(List { span, snapshot: Snapshot::of(&whole) });
        Ok(whole)
    }

    pub async fn recover(&self, fault: impl Debug) {
        self.recover_at(&Vec::from_iter(0..REPLICAS), fault).await;
    }

    pub async fn recover_at(&self, replicas: &[usize], fault: impl Debug) {
        let since = self.now();
        eventually(&format!("replicas {replicas:?} take writes after {fault:?}"), async || {
            let history = self.history.lock();
            let since_by = |replica| {
                history
                    .acknowledged()
                    .filter(|write| write.span.replica == replica && write.span.called > since)
                    .count()
            };
            replicas.iter().all(|&replica| since_by(replica) >= RECOVERY_WRITES).then_some(())
        })
        .await;
    }

    async fn finish(&self) {
        let replicas = self.connect();
        for (replica, objects) in replicas.iter().enumerate() {
            let read = async || timeout(PATIENCE, self.list(objects, replica, 0)).await.ok()?.ok();
            let page = eventually("the final read succeeds", read).await;
            self.history.lock().final_reads.push(Snapshot::of(&page));
        }
        eventually("the end is marked", async || {
            let outcome = timeout(PATIENCE, replicas[0].write(Verb::Create, END, 0, None)).await.ok()?;
            outcome.err().is_none_or(|failure| failure.is("AlreadyExists")).then_some(())
        })
        .await;
    }
}

pub async fn run(world: &mut World, faults: &[Fault], plant: Plant, random: &mut StdRng) -> History {
    let script = async |world: &mut World, round: &Round, random: &mut StdRng| {
        for &fault in faults {
            round.end_calm().await;
            let began = round.now();
            // Some compact etcd, and what a watcher then misses may show much later.
            round.history.lock().losses.push(began..Duration::MAX);
            fault.inflict(world, random).await;
            let repaired = round.now();
            round.recover(fault).await;
            println!("{began:>8.2?} {fault:?}: repaired at {repaired:.2?}, serving at {:.2?}", round.now());
        }
    };
    run_script(world, Workload { plant, ..Workload::of(world) }, random, script).await
}

pub async fn run_script(
    world: &mut World,
    Workload { kinds, has_events, plant }: Workload,
    random: &mut StdRng,
    script: impl AsyncFnOnce(&mut World, &Round, &mut StdRng),
) -> History {
    let round = Arc::new(Round {
        history: Mutex::new(History { retention: world.plan.retention, ..History::default() }),
        kinds,
        entrance: world.entrance(),
        is_calm: AtomicBool::new(true),
        calm_calls: RwLock::default(),
        namespace: format!("round-{:x}", random.random::<u64>()),
        started: Instant::now(),
        last_write: AtomicU64::new(0),
    });
    round.history.lock().verbs = round.connect()[0].verbs();
    let (stop_clients, stop_watchers) = (CancellationToken::new(), CancellationToken::new());
    let _also_at_a_panic = (stop_clients.clone().drop_guard(), stop_watchers.clone().drop_guard());

    let (shared, stop, mut seeds) = (round.clone(), stop_clients.clone(), StdRng::from_rng(random));
    let clients = on_a_thread(async move || {
        let client = |index| Client::new(&shared, index, plant, StdRng::from_rng(&mut seeds)).run(&stop);
        join_all((0..CLIENTS).map(client)).await;
    });
    let (shared, stop, mut seeds) = (round.clone(), stop_watchers.clone(), StdRng::from_rng(random));
    let watchers = on_a_thread(async move || {
        let watcher = |index| stop.run_until_cancelled(watcher::run(&shared, index, StdRng::from_rng(&mut seeds)));
        let ends = join_all((0..WATCHERS).map(watcher)).await;
        shared.history.lock().stuck_watchers = ends.iter().filter(|end| end.is_none()).count();
    });

    let (shared, stop) = (round.clone(), stop_clients.clone());
    let events = has_events.then(|| on_a_thread(async move || expiring::run(&shared, &stop).await));

    script(world, &round, random).await;
    // A busy machine gets more time, not a lower bar.
    let deadline = Instant::now() + PATIENCE;
    while checks::enough_succeeded(&round.history.lock()).is_err() && Instant::now() < deadline {
        sleep(Duration::from_millis(100)).await;
    }
    stop_clients.cancel();
    clients.await.expect("the clients ran to their end");
    round.finish().await;
    tokio::spawn(async move {
        sleep(PATIENCE).await;
        stop_watchers.cancel();
    });
    watchers.await.expect("the watchers ran to their end");
    if let Some(events) = events {
        events.await.expect("the client of Events ran to its end");
    }
    std::mem::take(&mut *round.history.lock())
}

/// Faults block their thread while a process starts, and the clients must go on meanwhile.
fn on_a_thread(work: impl AsyncFnOnce() + Send + 'static) -> JoinHandle<()> {
    spawn_blocking(move || Handle::current().block_on(work()))
}
