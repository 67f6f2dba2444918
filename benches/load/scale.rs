//! stowage alone with a collection of a given size. Two sizes show what grows with it.

use serde_json::{Value, json};
use stowage::api::WatchRequest;

use crate::client::{CLIENTS, Client, Frontend, Write};
use crate::etcd::Etcd;
use crate::grpc::Stowage;
use crate::timing::{Latencies, together};
use crate::workload::{FEW, Object, SMALL_NAMESPACE, Sample};
use crate::{Args, Result};

const GETS: usize = 2000;
const PAGES: usize = 200;
const PAGE_SIZE: usize = 500;
const WATCHES: usize = 300;
const EVENTS: usize = 300;
const FULL_LISTS: usize = 7;

pub async fn measure(args: &Args, sample: &Sample, objects: usize) -> Result<Value> {
    eprintln!("load: stowage with {objects} objects");
    let etcd = Etcd::start(args).await?;
    let stored_bytes = Etcd::connect(&etcd).await?.preload(sample, objects).await?;
    let server = Stowage::start(args, &etcd).await?;
    let mut clients = Stowage::connect_all(&server).await?;

    clients[0].list("", objects).await?;
    let peak_when_filled = server.peak_bytes()?;
    together(&mut clients, &[(); CLIENTS], async |client, ()| client.list("", objects).await).await?;
    let peak = server.peak_bytes()?;

    let client = &mut clients[0];
    Ok(json!({
        "objects": objects,
        "stored bytes": stored_bytes,
        "peak bytes after one list": peak_when_filled,
        "peak bytes": peak,
        "list, ms": full_lists(client, objects).await?,
        "get, ms": gets(client, sample, objects).await?,
        "page, ms": pages(client, objects).await?,
        "watch start, ms": watch_starts(client).await?,
        "event, ms": events(client).await?,
    }))
}

async fn full_lists(client: &mut Stowage, objects: usize) -> Result<f64> {
    let mut latencies = Latencies::default();
    for _ in 0..FULL_LISTS {
        latencies.time(client.list("", objects)).await?;
    }
    Ok(latencies.median_ms())
}

async fn gets(client: &mut Stowage, sample: &Sample, objects: usize) -> Result<f64> {
    let mut latencies = Latencies::default();
    for turn in 0..GETS {
        // A prime stride reaches every part of the collection.
        let object = sample.member(turn * 7919 % objects);
        latencies.time(client.get(&object)).await?;
    }
    Ok(latencies.median_ms())
}

/// Follows the continue tokens, and starts again at the end.
async fn pages(client: &mut Stowage, objects: usize) -> Result<f64> {
    let (mut latencies, mut token, mut seen) = (Latencies::default(), String::new(), 0);
    for _ in 0..PAGES {
        let page = latencies.time(client.page(PAGE_SIZE, token)).await?;
        if page.items.len() != PAGE_SIZE.min(objects - seen) {
            return Err(format!("the page after {seen} of {objects} objects held {}", page.items.len()).into());
        }
        (seen, token) = ((seen + page.items.len()) % objects, page.continue_token);
    }
    Ok(latencies.median_ms())
}

/// From asking for a watch of the small namespace to its last initial event.
async fn watch_starts(client: &mut Stowage) -> Result<f64> {
    let mut latencies = Latencies::default();
    for _ in 0..WATCHES {
        let request = WatchRequest { namespace: SMALL_NAMESPACE.into(), ..Default::default() };
        latencies.time(client.watch(request, FEW)).await?;
    }
    Ok(latencies.median_ms())
}

/// From sending a create to its event, on a watch of all namespaces that selects one object in a hundred.
async fn events(client: &mut Stowage) -> Result<f64> {
    let request =
        WatchRequest { label_selector: "shard=7".into(), send_initial_events: Some(false), ..Default::default() };
    let (mut watch, mut latencies) = (client.watch(request, 0).await?, Latencies::default());
    for turn in 0..EVENTS {
        let object = Object::new("watched", 100 * turn + 7);
        latencies.time(futures::future::try_join(client.write(Write::Create, &object), watch.receive(1))).await?;
    }
    Ok(latencies.median_ms())
}
