//! One round: clients and watchers work in a fresh namespace while faults are inflicted, and then all is read once more.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use rand::prelude::*;
use stowage::api::storage_client::StorageClient;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::transport::Endpoint;

use crate::client::Client;
use crate::faults::Fault;
use crate::history::{History, List, Snapshot, Span, WriteId};
use crate::support::*;
use crate::world::{REPLICAS, World};
use crate::{checks, watcher};

const CLIENTS: usize = 8;
const WATCHERS: usize = 3;
/// How many writes each replica must acknowledge after a fault, before the next.
const RECOVERY_WRITES: usize = 5;
/// The object whose creation tells the watchers that they have seen everything.
pub const END: &str = "end";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plant {
    Nothing,
    /// One client answers its gets from the first copy that it saw.
    StaleReads,
}

pub struct Round {
    pub history: Mutex<History>,
    pub kinds: [Kind; REPLICAS],
    urls: Vec<String>,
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
    pub fn connect(&self) -> Vec<Objects> {
        let connect = |(url, kind): (&String, Kind)| {
            let channel = Endpoint::from_shared(url.clone()).unwrap().connect_lazy();
            Objects::new(StorageClient::new(channel), kind).namespace(&self.namespace)
        };
        self.urls.iter().zip(self.kinds).map(connect).collect()
    }

    pub fn watch_request(&self) -> api::WatchRequest {
        api::WatchRequest { resource: WIDGETS.resource(), namespace: self.namespace.clone(), ..Default::default() }
    }

    /// A consistent list, in pages of `limit` unless that is 0. It is recorded.
    pub async fn list(&self, objects: &Objects, replica: usize, limit: i64) -> Result<Page, Status> {
        let called = self.now();
        let mut whole = objects.list_with(|request| request.limit = limit).await?;
        while !whole.continue_token.is_empty() {
            let token = whole.continue_token;
            let page = objects.list_with(|request| (request.limit, request.continue_token) = (limit, token)).await?;
            whole.items.extend(page.items);
            whole.continue_token = page.continue_token;
        }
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
            let outcome = timeout(PATIENCE, replicas[0].create(&WIDGETS.object(END, json!({})))).await.ok()?;
            outcome.err().is_none_or(|error| error.code() == Code::AlreadyExists).then_some(())
        })
        .await;
    }
}

pub async fn run(world: &mut World, faults: &[Fault], plant: Plant, random: &mut StdRng) -> History {
    let script = async |world: &mut World, round: &Round, random: &mut StdRng| {
        for &fault in faults {
            let began = round.now();
            fault.inflict(world, random).await;
            let repaired = round.now();
            round.recover(fault).await;
            println!("{began:>8.2?} {fault:?}: repaired at {repaired:.2?}, serving at {:.2?}", round.now());
        }
    };
    run_script(world, plant, random, script).await
}

pub async fn run_script(
    world: &mut World,
    plant: Plant,
    random: &mut StdRng,
    script: impl AsyncFnOnce(&mut World, &Round, &mut StdRng),
) -> History {
    let round = Arc::new(Round {
        history: Mutex::default(),
        kinds: world.plan.kinds,
        urls: world.urls(),
        namespace: format!("round-{:x}", random.random::<u64>()),
        started: Instant::now(),
        last_write: AtomicU64::new(0),
    });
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
    std::mem::take(&mut *round.history.lock())
}

/// Faults block their thread while a process starts, and the clients must go on meanwhile.
fn on_a_thread(work: impl AsyncFnOnce() + Send + 'static) -> JoinHandle<()> {
    spawn_blocking(move || Handle::current().block_on(work()))
}
