//! The part of the configuration that is kept in the cluster, in ConfigMaps that are read through our own storage.

use std::sync::Arc;

use super::backoff::Backoff;
use super::reload::{Check, Reloader};
use crate::config::{CONFIG_MAPS, FromCluster};
use crate::object::json::{self, Value};
use crate::object::{Reason, Status};
use crate::registry::{Address, ResourceHandler, WatchOptions};
use crate::store::Event;

const NAMESPACE: &str = "kube-system";
const KEY: &str = "config.yaml";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigMapMode {
    Optional,
    Required,
}

/// The inner error is the configuration's. The outer one is the cluster's, and says nothing about it.
type Fetched = Result<Result<Vec<FromCluster>, String>, Status>;

/// A cluster that does not answer is an error whatever the mode: its routes could differ from those of the files.
pub async fn load_from_cluster(reloader: &Reloader, mode: ConfigMapMode) -> Result<(), String> {
    let fetched = async { fetch(&handler(reloader).await?, mode).await };
    let fetched = fetched.await.map_err(|error| format!("the configuration in the cluster cannot be read: {error}"));
    let mut last = reloader.read.lock().await;
    last.config_maps = fetched?;
    for name in last.config_maps.iter().flat_map(|found| missing(found)) {
        tracing::warn!("ConfigMap {NAMESPACE}/{name} is missing or forbidden; going on without it");
    }
    reloader.load_again(&mut last, Check::Nothing).await
}

async fn handler(reloader: &Reloader) -> Result<ResourceHandler, Status> {
    reloader.definitions.registry("configmaps").await?.endpoint_in("v1")
}

fn missing(found: &[FromCluster]) -> impl Iterator<Item = &str> {
    CONFIG_MAPS.iter().copied().filter(|name| found.iter().all(|text| text.config_map != *name))
}

async fn fetch(config_maps: &ResourceHandler, mode: ConfigMapMode) -> Fetched {
    let (mut texts, mut faults) = (Vec::new(), Vec::new());
    for &name in CONFIG_MAPS {
        let fault = |why: &dyn std::fmt::Display| format!("ConfigMap {NAMESPACE}/{name} {why}");
        match config_maps.get(Address { namespace: NAMESPACE, name, subresource: "" }, "").await {
            Ok(object) => match json::at(&object.tree()?, &["data", KEY]).and_then(Value::as_str) {
                Some(text) => texts.push(FromCluster { config_map: name.into(), text: text.into() }),
                None => faults.push(fault(&format_args!("has no key {KEY:?}"))),
            },
            Err(error) => match (error.reason, mode) {
                (Reason::NotFound | Reason::Forbidden, ConfigMapMode::Optional) => {}
                (Reason::NotFound | Reason::Forbidden, ConfigMapMode::Required) | (Reason::StorageReadError, _) => {
                    faults.push(fault(&format_args!("is required, and cannot be read: {error}")));
                }
                _ => return Err(error),
            },
        }
    }
    Ok(if faults.is_empty() { Ok(texts) } else { Err(faults.join("; ")) })
}

pub async fn follow(reloader: Arc<Reloader>, mode: ConfigMapMode) {
    let mut backoff = Backoff::new("the configuration in the cluster");
    loop {
        let Err(error) = follow_until_error(&reloader, mode, &mut backoff).await;
        backoff.after(&error).await;
    }
}

async fn follow_until_error(
    reloader: &Reloader,
    mode: ConfigMapMode,
    backoff: &mut Backoff,
) -> Result<std::convert::Infallible, Status> {
    let config_maps = handler(reloader).await?;
    let options = WatchOptions { namespace: NAMESPACE, send_initial_events: Some(false), ..Default::default() };
    let mut watch = config_maps.watch(&options).await?;
    loop {
        let fetched = fetch(&config_maps, mode).await?;
        backoff.reset();
        if std::mem::replace(&mut reloader.read.lock().await.config_maps, fetched.clone()) != fetched {
            reloader.reload("the cluster's copy has changed").await;
        }
        let is_ours = |event: &Event| match event {
            Event::Added(object) | Event::Modified(object, _) | Event::Deleted(object) => {
                CONFIG_MAPS.contains(&object.name())
            }
            Event::Bookmark(_) | Event::InitialEventsEnd(_) => false,
        };
        while !watch.next().await?.events.iter().any(is_ours) {}
    }
}
