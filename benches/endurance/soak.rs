//! Under a steady load whose keys, namespaces, watches and connections keep changing, memory stays flat.

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::quantile;
use crate::support::*;

const SAMPLES: u32 = 120;
const WORKERS: usize = 4;
/// How many objects a worker makes before it drops its connection, its watches and its namespace.
const BATCH: usize = 10;
/// What the last quarter's median may be, against the second's. In the first, the caches' histories fill.
const MAX_GROWTH: f64 = 1.1;

#[tokio::test]
async fn memory_stays_flat() {
    let minutes: u64 = std::env::var("STOWAGE_TEST_MINUTES").map_or(20, |text| text.parse().expect("whole minutes"));
    let etcd = Etcd::start();
    let clusters = [
        format!("{{name: main, etcd: {{servers: {:?}, compactionInterval: 10s}}}}", etcd.urls()),
        "{name: file, embedded: {compactionInterval: 10s}}".to_owned(),
    ];
    let rules = "default: {cluster: main}\noverrides: [{resource: gadgets.example.com, cluster: file}]";
    let server = Setup::default().config(&storage_configuration(&clusters, rules)).test_kinds().start();
    let batches = Cell::new(0_usize);
    let worker = async |index: usize| {
        let kind = [WIDGETS, GADGETS][index % 2];
        loop {
            let namespace = format!("n{}", batches.replace(batches.get() + 1));
            batch(&server.objects(kind).namespace(&namespace), kind).await;
        }
    };
    let sample = async {
        let (mut samples, step) = (Vec::new(), Duration::from_secs(60 * minutes) / SAMPLES);
        for number in 1..=SAMPLES {
            sleep(step).await;
            let (resident, files) = usage(server.process_id());
            println!("{:?}: {resident} KiB resident, {files} open files, {} batches", step * number, batches.get());
            samples.push(resident);
        }
        samples
    };
    let samples = tokio::select! {
        samples = sample => samples,
        _ = join_all((0..WORKERS).map(worker)) => unreachable!("the workers never end"),
    };
    let medians: Vec<_> = samples.chunks(samples.len() / 4).map(|quarter| quantile(quarter, 0.5)).collect();
    println!("median KiB of each quarter: {medians:?}; peak: {}", quantile(&samples, 1.0));
    assert!(medians[3] as f64 <= medians[1] as f64 * MAX_GROWTH, "memory grew");
}

/// No call may fail.
async fn batch(objects: &Objects, kind: Kind) {
    let mut watcher = objects.watch("").await.unwrap();
    let selector = format!("batch={}", rand::random::<u32>());
    let _idle = objects.watch_with(|request| request.label_selector = selector).await.unwrap();
    for _ in 0..BATCH {
        let name = format!("o{}", rand::random::<u64>());
        objects.create(&kind.object(&name, json!({"padding": "x".repeat(1000)}))).await.unwrap();
        objects.create(&kind.object(&name, json!({}))).await.refused("AlreadyExists");
        objects.get(&name).await.unwrap();
        objects.patch(&name, json!({"spec": {"patched": true}})).await.unwrap();
        let propose = async |mut current: Value| {
            current["spec"]["proposed"] = true.into();
            current
        };
        objects.update_stream(&name, |_| (), propose).await.unwrap();
        objects.list_with(|request| request.limit = 3).await.unwrap();
        for expected in [api::EventType::Added, api::EventType::Modified, api::EventType::Modified] {
            watcher.expect(expected, &name).await;
        }
        // A stream that its caller abandons.
        let abandoned = objects.update_stream(&name, |_| (), async |_| std::future::pending().await);
        timeout(Duration::from_millis(150), abandoned).await.expect_err("it waits for a proposal");
    }
    assert_eq!(objects.delete_all().await.unwrap().deleted, BATCH as i64);
}

/// Resident KiB, and open files.
fn usage(process: u32) -> (u64, usize) {
    let status = fs::read_to_string(format!("/proc/{process}/status")).expect("Linux's /proc");
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    (resident.expect("a resident size"), fs::read_dir(format!("/proc/{process}/fd")).expect("Linux's /proc").count())
}
