//! The CPU time of a write that no watcher wants: on a server without watchers, and on one with many.

use std::time::Duration;

use serde_json::{Value, json};
use stowage::api::WatchRequest;
use tempfile::TempDir;

use super::server::{Server, crd, watch_of};
use crate::workload::{Object, RESOURCE};
use crate::{Args, Result};

/// The two servers take turns, so that a slow spell of the machine hits both.
const TURNS: usize = 5;
const WRITES_IN_A_TURN: usize = 300;

pub async fn of_other_resources(args: &Args, resources: usize) -> Result<Value> {
    eprintln!("load: writes with {resources} other resources watched");
    let requests = (0..resources).map(watch_of);
    measure(args, &Vec::from_iter((0..resources).map(crd)), requests.collect()).await
}

pub async fn with_selectors(args: &Args, watchers: usize, selector: impl Fn(usize) -> String) -> Result<Value> {
    eprintln!("load: writes with {watchers} watchers such as {}", selector(0));
    let request =
        |number| WatchRequest { resource: RESOURCE.into(), label_selector: selector(number), ..Default::default() };
    measure(args, &[], (0..watchers).map(request).collect()).await
}

async fn measure(args: &Args, crds: &[Value], requests: Vec<WatchRequest>) -> Result<Value> {
    let data = [TempDir::new()?, TempDir::new()?];
    let quiet = Server::start(args, data[0].path(), &[], crds).await?;
    let watched = Server::start(args, data[1].path(), &[], crds).await?;
    let watches = watched.watch_all(requests).await?;

    let mut cpu = [Duration::ZERO; 2];
    for turn in 0..TURNS {
        for (server, cpu) in [&quiet, &watched].into_iter().zip(&mut cpu) {
            let before = server.process.cpu()?;
            for index in turn * WRITES_IN_A_TURN..(turn + 1) * WRITES_IN_A_TURN {
                server.create(RESOURCE, &Object::new("default", index).json).await?;
            }
            *cpu += server.process.cpu()? - before;
        }
    }
    let figures = |size, cpu: Duration| json!({"size": size, "CPU, ms": cpu.as_secs_f64() * 1e3 / (TURNS * WRITES_IN_A_TURN) as f64});
    Ok(json!([figures(0, cpu[0]), figures(watches.len(), cpu[1])]))
}
