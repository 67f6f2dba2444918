//! stowage as kube-apiserver's etcd, beside etcd and kine.
//!
//! All stores run at once, and take short turns at each kind of work, so that a slow spell of the machine hits them all.

mod config_maps;
mod store;

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use self::config_maps::{COLLECTION, Stored, key};
use self::store::{Direct, Store};
use crate::client::{CLIENTS, Frontend};
use crate::kube::Kube;
use crate::process::Process;
use crate::support::postgres::Postgres;
use crate::timing::{Latencies, together};
use crate::{Args, Result, machine};

const TURNS: usize = 9;
const DIRECT_CLIENTS: usize = 64;
const EVENTS: usize = 300;
/// A store puts off some of the work of a write, for up to a second. That is counted too.
const SETTLE: Duration = Duration::from_millis(1200);

/// A store, and what is known of it so far.
struct Peer {
    store: Store,
    figures: Value,
}

impl Peer {
    fn new(store: Store) -> Self {
        Self { store, figures: json!({}) }
    }
}

pub async fn measure(args: &Args, kine: &Path) -> Result<Value> {
    let machine = machine::describe(args)?;
    let mut peers = Vec::from_iter(Store::start_all(args, kine).await?.into_iter().map(Peer::new));
    let (servers, stored) = through_kube_apiserver(args, &mut peers).await?;
    lists(&mut peers, &servers, args.objects, "list from the cache, ms").await?;
    drop(servers);
    let servers = start_servers(args, &peers, &["--watch-cache-sizes=configmaps#0"]).await?;
    lists(&mut peers, &servers, args.objects, "list from the store, ms").await?;
    drop(servers);
    ranges(&mut peers, args.objects).await?;
    let written = direct(&mut peers, &stored, args.objects).await?;
    fill_all(&peers, &stored, written..10 * args.objects).await?;
    starts(args, &mut peers).await?;

    Ok(report(args, machine, &stored, peers))
}

/// Both keep their tables in one database, all of whose CPU time counts for the one whose turn it is.
pub async fn measure_on_postgres(args: &Args, kine: &Path) -> Result<Value> {
    let (mut machine, postgres) = (machine::describe(args)?, Postgres::create(&[], &[]));
    machine["PostgreSQL"] = postgres.sql("SHOW server_version").split(' ').next().into();
    let mut peers = Vec::from_iter(Store::start_on(&postgres, args, kine).await?.into_iter().map(Peer::new));
    let stored = through_kube_apiserver(args, &mut peers).await?.1;
    pages(&mut peers, args.objects, "page, ms").await?;
    let written = direct(&mut peers, &stored, args.objects).await?;
    fill_all(&peers, &stored, written..10 * args.objects).await?;
    // The database is still busy with what it has just taken, so only turns with a small collection show the growth.
    let small = Vec::from_iter(Store::start_small_on(&postgres, args).await?.into_iter().map(Peer::new));
    fill_all(&small, &stored, 0..args.objects).await?;
    peers.extend(small);
    pages(&mut peers, args.objects, "later page, ms").await?;
    Ok(report(args, machine, &stored, peers))
}

/// Measures writes and events, and then fills the collection. Gives the servers.
async fn through_kube_apiserver(args: &Args, peers: &mut [Peer]) -> Result<(Vec<Process>, Stored)> {
    let servers = start_servers(args, peers, &[]).await?;
    let written = writes(peers, &servers, args.objects / 20).await?;
    let watched = written..written + EVENTS.min(args.objects / 2);
    events(peers, &servers, watched.clone()).await?;
    let stored = Stored::new(peers[0].store.connect().await?.get(&key(0)).await?)?;
    fill_all(peers, &stored, watched.end..args.objects).await?;
    Ok((servers, stored))
}

fn report(args: &Args, mut machine: Value, stored: &Stored, peers: Vec<Peer>) -> Value {
    machine["object bytes"] = stored.bytes.len().into();
    let stores: Value = peers.into_iter().map(|peer| (peer.store.name, peer.figures)).collect();
    json!({"machine": machine, "objects": args.objects, "writes": 2 * TURNS * (args.objects / 20), "stores": stores})
}

/// Returns once the cache of ConfigMaps, if there is one, is full.
async fn start_server(args: &Args, store: &Store, flags: &[&str]) -> Result<Process> {
    let server = Kube::spawn(args, &store.process, flags)?;
    let is_ready = async || {
        let mut kube = Kube::connect(&server).await?;
        kube.read("/readyz").await?;
        kube.read("/api/v1/namespaces/none/configmaps?resourceVersion=0").await.map(drop)
    };
    server.wait_until(is_ready).await?;
    Ok(server)
}

async fn start_servers(args: &Args, peers: &[Peer], flags: &[&str]) -> Result<Vec<Process>> {
    let mut servers = Vec::new();
    for peer in peers {
        servers.push(start_server(args, &peer.store, flags).await?);
    }
    Ok(servers)
}

/// The calls, time and CPU time of one kind of work, over all its turns.
#[derive(Clone, Default)]
struct Total {
    calls: usize,
    time: Duration,
    cpu: Duration,
    /// A part of `cpu`.
    database_cpu: Duration,
}

impl Total {
    async fn add(&mut self, store: &Store, calls: usize, work: impl Future<Output = Result<()>>) -> Result<()> {
        let (before, start) = (store.cpu()?, Instant::now());
        work.await?;
        self.time += start.elapsed();
        sleep(SETTLE).await;
        let after = store.cpu()?;
        let [own, database] = [0, 1].map(|part| after[part].saturating_sub(before[part]));
        self.cpu += own + database;
        self.database_cpu += database;
        self.calls += calls;
        Ok(())
    }

    fn figures(&self) -> Value {
        let per_second = (self.calls as f64 / self.time.as_secs_f64()).round();
        let each = |cpu: Duration| (cpu.as_secs_f64() * 1e6 / self.calls as f64).round();
        json!({"per second": per_second, "CPU us": each(self.cpu), "database CPU us": each(self.database_cpu)})
    }
}

/// In each turn, so many objects are created and then updated. Gives how many there are in the end.
async fn writes(peers: &mut [Peer], servers: &[Process], in_a_turn: usize) -> Result<usize> {
    eprintln!("load: writes through kube-apiserver");
    let mut totals = vec![Total::default(); peers.len()];
    for turn in 0..TURNS {
        let indexes = Vec::from_iter(turn * in_a_turn..(turn + 1) * in_a_turn);
        for ((peer, server), total) in peers.iter().zip(servers).zip(&mut totals) {
            let mut clients = Kube::connect_all(server).await?;
            let write = async |kube: &mut Kube, &index: &usize| {
                let created = config_maps::create(kube, index).await?;
                config_maps::update(kube, index, &created).await
            };
            total
                .add(&peer.store, 2 * in_a_turn, async { together(&mut clients, &indexes, write).await.map(drop) })
                .await?;
        }
    }
    for (peer, total) in peers.iter_mut().zip(totals) {
        peer.figures["write"] = total.figures();
        peer.figures["peak bytes"] = peer.store.process.peak_bytes()?.into();
        eprintln!("load: {}: {}", peer.store.name, peer.figures);
    }
    Ok(TURNS * in_a_turn)
}

/// From the sending of a create until a watcher has its event.
async fn events(peers: &mut [Peer], servers: &[Process], indexes: Range<usize>) -> Result<()> {
    eprintln!("load: from a write to its event");
    let mut sides = Vec::new();
    for server in servers {
        let mut writer = Kube::connect(server).await?;
        let none: Value = serde_json::from_str(&writer.read("/api/v1/namespaces/none/configmaps").await?)?;
        let version = none["metadata"]["resourceVersion"].as_str().ok_or("a list has no version")?;
        let path = format!("{COLLECTION}?watch=true&resourceVersion={version}");
        sides.push((writer, Kube::connect(server).await?.watch(&path).await?, Latencies::default()));
    }
    for index in indexes {
        for (writer, watch, latencies) in &mut sides {
            let name = config_maps::name(index);
            tokio::try_join!(latencies.time(watch.until(&name)), config_maps::create(writer, index))?;
        }
    }
    for (peer, (_, _, latencies)) in peers.iter_mut().zip(&mut sides) {
        peer.figures["event, ms"] = latencies.median_ms().into();
    }
    Ok(())
}

async fn lists(peers: &mut [Peer], servers: &[Process], objects: usize, figure: &str) -> Result<()> {
    eprintln!("load: {figure}");
    let mut clients = try_join_all(servers.iter().map(Kube::connect)).await?;
    medians(peers, &mut clients, figure, async |kube| config_maps::list(kube, objects).await).await
}

async fn ranges(peers: &mut [Peer], objects: usize) -> Result<()> {
    let mut clients = try_join_all(peers.iter().map(|peer| peer.store.connect())).await?;
    medians(peers, &mut clients, "range, ms", async |direct| direct.list(objects).await).await
}

async fn pages(peers: &mut [Peer], objects: usize, figure: &str) -> Result<()> {
    eprintln!("load: {figure}");
    let mut latencies = Vec::from_iter(peers.iter().map(|_| Latencies::default()));
    for _ in 0..TURNS {
        for (peer, latencies) in peers.iter().zip(&mut latencies) {
            peer.store.connect().await?.pages(objects, latencies).await?;
        }
    }
    for (peer, latencies) in peers.iter_mut().zip(&mut latencies) {
        peer.figures[figure] = latencies.median_ms().into();
    }
    Ok(())
}

async fn medians<C>(
    peers: &mut [Peer],
    clients: &mut [C],
    figure: &str,
    call: impl AsyncFn(&mut C) -> Result<()>,
) -> Result<()> {
    let mut latencies = Vec::from_iter(peers.iter().map(|_| Latencies::default()));
    for _ in 0..2 * TURNS + 1 {
        for (client, latencies) in clients.iter_mut().zip(&mut latencies) {
            latencies.time(call(client)).await?;
        }
    }
    for (peer, latencies) in peers.iter_mut().zip(&mut latencies) {
        peer.figures[figure] = latencies.median_ms().into();
    }
    Ok(())
}

/// With no kube-apiserver. Gives how many objects there are afterwards.
async fn direct(peers: &mut [Peer], stored: &Stored, objects: usize) -> Result<usize> {
    eprintln!("load: {DIRECT_CLIENTS} direct clients");
    let mut totals = vec![(Total::default(), Total::default()); peers.len()];
    let calls = objects / 5;
    for turn in 0..TURNS {
        let indexes = objects + turn * calls..objects + (turn + 1) * calls;
        let keys = Vec::from_iter(indexes.clone().map(key));
        for (peer, (creates, gets)) in peers.iter().zip(&mut totals) {
            let mut clients = connect_all(&peer.store, DIRECT_CLIENTS).await?;
            creates.add(&peer.store, calls, fill(&mut clients, stored, indexes.clone())).await?;
            let get = async |direct: &mut Direct, key: &String| direct.get(key).await.map(drop);
            gets.add(&peer.store, calls, async { together(&mut clients, &keys, get).await.map(drop) }).await?;
        }
    }
    for (peer, (creates, gets)) in peers.iter_mut().zip(totals) {
        (peer.figures["direct create"], peer.figures["direct get"]) = (creates.figures(), gets.figures());
    }
    Ok(objects + TURNS * calls)
}

async fn starts(args: &Args, peers: &mut [Peer]) -> Result<()> {
    eprintln!("load: kube-apiserver's start");
    let mut latencies = Vec::from_iter(peers.iter().map(|_| Latencies::default()));
    for _ in 0..3 {
        for (peer, latencies) in peers.iter().zip(&mut latencies) {
            latencies.time(start_server(args, &peer.store, &[])).await?;
        }
    }
    for (peer, latencies) in peers.iter_mut().zip(&mut latencies) {
        peer.figures["start, ms"] = latencies.median_ms().into();
        peer.figures["peak bytes in the end"] = peer.store.process.peak_bytes()?.into();
    }
    Ok(())
}

async fn connect_all(store: &Store, clients: usize) -> Result<Vec<Direct>> {
    try_join_all((0..clients).map(|_| store.connect())).await
}

/// Not measured. With more clients kine is slower.
async fn fill_all(peers: &[Peer], stored: &Stored, indexes: Range<usize>) -> Result<()> {
    eprintln!("load: filling up to {} objects", indexes.end);
    let fill = async |peer: &Peer| fill(&mut connect_all(&peer.store, CLIENTS).await?, stored, indexes.clone()).await;
    try_join_all(peers.iter().map(&fill)).await.map(drop)
}

async fn fill(clients: &mut [Direct], stored: &Stored, indexes: Range<usize>) -> Result<()> {
    let create = async |direct: &mut Direct, &index: &usize| direct.create(&key(index), stored.renamed(index)).await;
    together(clients, &Vec::from_iter(indexes), create).await.map(drop)
}
