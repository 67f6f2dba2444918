//! Clients work on two replicas and a cluster while things break or move, and what they saw is checked.
//! See docs/internals/testing.md.

#[path = "../support/mod.rs"]
pub mod support;

mod caller;
mod checks;
mod client;
mod expiring;
mod faults;
mod history;
mod kube;
mod link;
mod model;
mod moves;
mod planted;
mod round;
mod watcher;
mod world;

use std::collections::BTreeMap;
use std::io::Write;

use rand::prelude::*;

use faults::Fault;
use history::History;
use round::Plant;
use world::{Plan, World};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs etcd"]
async fn every_promise_holds_under_faults() {
    under_faults(Plan { members: 3, ..Plan::ONE_CLUSTER }, faults::ALL.to_vec()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PostgreSQL"]
async fn every_promise_holds_on_postgres() {
    let faults = faults::ALL.iter().copied().filter(Fault::befalls_postgres).collect();
    under_faults(Plan { is_postgres: true, ..Plan::ONE_CLUSTER }, faults).await;
}

async fn under_faults(plan: Plan, all: Vec<Fault>) {
    let count = setting("STOWAGE_TEST_FAULTS").unwrap_or(all.len());
    let seed = setting("STOWAGE_TEST_SEED").unwrap_or(1);
    let mut random = StdRng::seed_from_u64(seed as u64);
    let caches = [true, !seed.is_multiple_of(4)];
    let mut world = World::start(&Plan { caches, ..plan });
    let mut totals = BTreeMap::new();
    // A round has each fault once, and keys of its own, which keeps the checker's search short.
    for done in (0..count).step_by(all.len()) {
        let mut faults = all.clone();
        faults.shuffle(&mut random);
        faults.truncate(count - done);
        let history = round::run(&mut world, &faults, Plant::Nothing, &mut random).await;
        check(&history, seed);
        history.add_to(&mut totals);
        println!("seed {seed}: {} of {count} faults passed: {totals:?}", done + faults.len());
    }
}

fn check(history: &History, seed: usize) {
    let breaches = checks::breaches(history);
    if !breaches.is_empty() {
        let (mut file, path) = tempfile::NamedTempFile::with_prefix("history-").unwrap().keep().unwrap();
        file.write_all(history.dump().as_bytes()).unwrap();
        panic!("seed {seed}, history in {}: {breaches:#?}", path.display());
    }
}

fn setting(variable: &str) -> Option<usize> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}
