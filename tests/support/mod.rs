//! What the end-to-end tests share. `use crate::support::*` brings in all that most of them need.

mod backend;
mod client;
pub mod etcd;
pub mod etcd_messages;
mod kinds;
pub mod kube;
mod postgres;
pub mod programs;
pub mod proxy;
mod refusal;
mod server;
mod snapshot;
mod watch;

use std::time::{Duration, Instant};

pub use backend::{Backend, etcd_cluster, postgres_cluster, storage_configuration};
pub use client::{Objects, Page, document, name_of, names, number, number_of, parse, version_of};
pub use etcd::Etcd;
use etcd::Port;
pub use kinds::{GADGETS, Kind, LEGACY_WIDGETS, WIDGETS, ZONES};
pub use postgres::Postgres;
pub use refusal::{Refusal, Refused};
pub use serde_json::{Value, json};
pub use server::{Finished, Server, Setup};
pub use snapshot::EtcdSnapshot;
pub use stowage::api;
pub use tonic::Code;
pub use watch::{Change, Watcher};

pub use crate::on_every_backend;

/// How long anything may take before a test gives up on it. Generous, since tests share the machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Repeats `attempt` until it gives a value.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> Option<T>) -> T {
    within(PATIENCE, what, attempt).await
}

pub async fn within<T>(patience: Duration, what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
