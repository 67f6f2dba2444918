//! With one cluster frozen, the p99 of another stays within twice its usual.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::quantile;
use crate::support::*;

/// Usual and frozen periods alternate, so that the machine's noise falls on both.
const PAIRS: usize = 12;
/// Longer than the 2 s in which a member is found down, so that calls first pile up and are then refused.
const PERIOD: Duration = Duration::from_secs(5);
const MEASURING_CLIENTS: usize = 4;
const KEYS: usize = 16;
const VERBS: [&str; 3] = ["get", "patch", "list"];

/// The load has the worker thread, so that it does not delay the clients that measure.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_frozen_cluster_does_not_slow_another() {
    let (healthy, victim) = (Etcd::start(), Etcd::start());
    let clusters = [etcd_cluster("healthy", &healthy), etcd_cluster("victim", &victim)];
    let rules = "default: {cluster: healthy}\noverrides: [{resource: gadgets.example.com, cluster: victim}]";
    let server = Setup::default().config(&storage_configuration(&clusters, rules)).test_kinds().start();
    // One connection for both, as a frontend would have.
    let widgets = server.objects(WIDGETS);
    let gadgets = Objects::new(widgets.raw(), GADGETS);
    for key in 0..KEYS {
        widgets.add(&format!("k{key}"), json!({})).await;
        gadgets.add(&format!("k{key}"), json!({})).await;
    }
    let load = tokio::spawn(load(gadgets.clone()));
    measure(&widgets).await;

    let (mut usual, mut frozen) = (Vec::new(), Vec::new());
    for _ in 0..PAIRS {
        usual.extend(measure(&widgets).await);
        victim.freeze(0);
        frozen.extend(measure(&widgets).await);
        assert!(!matches!(timeout(PERIOD, gadgets.get("k0")).await, Ok(Ok(_))), "the frozen cluster answered");
        victim.thaw(0);
        eventually("the cluster is back", async || gadgets.get("k0").await.ok()).await;
        // Its backlog must not count as usual.
        sleep(Duration::from_secs(1)).await;
    }
    load.abort();

    println!("| Call | Calls, usual | p50 | p99 | Calls, frozen | p50 | p99 | Ratio of p99 |");
    let ratios = [0, 1, 2].map(|verb| {
        let [(usual, usual_p99), (frozen, frozen_p99)] = [&usual, &frozen].map(|samples| {
            let times: Vec<_> = samples.iter().filter(|(of, _)| *of == verb).map(|(_, time)| *time).collect();
            let (p50, p99) = (quantile(&times, 0.5), quantile(&times, 0.99));
            (format!("{} | {p50:.1?} | {p99:.1?}", times.len()), p99)
        });
        let ratio = frozen_p99.div_duration_f64(usual_p99);
        println!("| {} | {usual} | {frozen} | {ratio:.2} |", VERBS[verb]);
        ratio
    });
    assert!(ratios.iter().all(|&ratio| ratio <= 2.0), "a p99 more than doubled");
}

/// The verb and the latency of each call in one period. None may fail.
async fn measure(objects: &Objects) -> Vec<(usize, Duration)> {
    let end = Instant::now() + PERIOD;
    let client = async |first: usize| {
        let mut samples = Vec::new();
        while Instant::now() < end {
            let (turn, began) = (first + samples.len(), Instant::now());
            call(objects, turn).await.expect("the healthy cluster answers");
            samples.push((turn % VERBS.len(), began.elapsed()));
            sleep(Duration::from_millis(15)).await;
        }
        samples
    };
    join_all((0..MEASURING_CLIENTS).map(client)).await.concat()
}

/// 100 calls a second, whether or not the earlier ones have been answered.
async fn load(objects: Objects) {
    let mut ticks = interval(Duration::from_millis(10));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for turn in 0..usize::MAX {
        ticks.tick().await;
        let objects = objects.clone();
        tokio::spawn(async move { timeout(PERIOD, call(&objects, turn)).await });
    }
}

async fn call(objects: &Objects, turn: usize) -> Result<(), tonic::Status> {
    let name = format!("k{}", turn % KEYS);
    match VERBS[turn % VERBS.len()] {
        "get" => objects.get(&name).await.map(drop),
        "patch" => objects.patch(&name, json!({"spec": {"value": rand::random::<u32>()}})).await.map(drop),
        _ => objects.list_with(|request| request.limit = 4).await.map(drop),
    }
}
