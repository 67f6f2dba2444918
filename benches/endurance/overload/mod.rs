//! Under every load that takes much memory, all at once, the server stays within its budget and refuses the excess.

mod loads;
mod tally;

use std::fs;
use std::time::Duration;

use futures::future::join_all;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use tokio::time::sleep;

use crate::support::*;
use loads::{Loads, Scene};
use tally::Tally;

/// What the allocator may map beyond the budget before the system refuses it. It uses far less than it maps.
const MAPPED_BEYOND: u64 = 3 << 30;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}

#[tokio::test]
async fn on_etcd() {
    overload("etcd", &Backend::Etcd(Etcd::builder().flag("--quota-backend-bytes=8000000000").start())).await;
}

#[tokio::test]
async fn on_embedded() {
    overload("embedded", &Backend::Embedded).await;
}

async fn overload(name: &str, backend: &Backend) {
    let (budget, seconds) = (setting("STOWAGE_TEST_BUDGET_MIB", 512), setting("STOWAGE_TEST_SECONDS", 30));
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let setup = backend.setup("").test_kinds().etcd_api().serve_arg(format!("--memory-budget={budget}Mi"));
    let server = setup.serve_arg("--admin-listen=unix:admin.sock").start();
    cap(&server, budget);
    let history = loads::prepare(&server).await;
    // So that the watchers resume from before what the caches have.
    let server = server.crash_and_restart();
    cap(&server, budget);

    let scene = Scene::new(&server, history, Duration::from_secs(seconds));
    let apart = scene.clone();
    let lone = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { run(loads::lone(&apart)).await })
    });
    let both = async {
        let crowds = run(loads::crowds(&scene)).await;
        Vec::from_iter(lone.await.unwrap().into_iter().chain(crowds))
    };
    let watch = async {
        while peak_mebibytes(&server).is_some_and(|peak| peak < 2 * budget) {
            sleep(Duration::from_millis(50)).await;
        }
    };
    let tallies = tokio::select! {
        tallies = both => tallies,
        () = watch => panic!("the server has crashed, or has taken twice its budget"),
    };
    let peak = peak_mebibytes(&server).expect("the server has crashed");
    println!("\n{name}: the peak resident memory was {peak} MiB, of a budget of {budget} MiB, in {seconds} s\n");
    tally::print(&tallies);

    let widgets = server.objects(WIDGETS);
    eventually("a large write passes again", async || widgets.create(&loads::large("after")).await.ok()).await;
    let faults = Vec::from_iter(tallies.iter().flat_map(|(name, tally)| tally.faults().map(move |it| (name, it))));
    assert!(faults.is_empty(), "calls failed other than by a refusal: {faults:#?}");
    assert!(!server.log().contains("is down"), "a live cluster was declared down");
    assert!(peak <= budget, "the server overran its budget");
}

async fn run(mut loads: Loads<'_>) -> Vec<(&'static str, Tally)> {
    if let Ok(only) = std::env::var("STOWAGE_TEST_LOADS") {
        loads.retain(|(name, _)| only.split(',').any(|word| name.contains(word)));
    }
    join_all(loads.into_iter().map(async |(name, load)| (name, load.await))).await
}

/// So that a server which ignores its budget ends, and not the machine.
fn cap(server: &Server, budget: u64) {
    let most = Some((budget << 20) + MAPPED_BEYOND);
    let process = Pid::from_raw(server.process_id().cast_signed());
    prlimit(process, Resource::Data, Rlimit { current: most, maximum: most }).unwrap();
}

/// `None` once it has ended.
fn peak_mebibytes(server: &Server) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", server.process_id())).ok()?;
    let kibibytes = |line: &str| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok();
    Some(status.lines().find_map(kibibytes)?.div_ceil(1024))
}
