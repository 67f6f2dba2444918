//! One watch for each resource, which keeps the graph up to date and fills the queue.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};

use super::graph::Graph;
use super::node::{Node, Uid};
use super::queue::Queue;
use crate::catalog::{Lifecycle, Resource};
use crate::config::Snapshot;
use crate::control::backoff::Backoff;
use crate::control::definitions::Definitions;
use crate::object::Status;
use crate::offload;
use crate::registry::WatchOptions;
use crate::store::Event;

/// So that the first calls after a start do not wait behind the first read of every resource.
const PAUSE_BETWEEN_STARTS: Duration = Duration::from_millis(5);
const PAUSE_BETWEEN_WATCHES: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Feeds {
    pub definitions: Arc<Definitions>,
    pub graph: Arc<Mutex<Graph>>,
    pub queue: Arc<Queue>,
}

/// Of cohabitants, only the one that stores the objects.
fn is_followed(snapshot: &Snapshot, resource: &Resource) -> bool {
    let cohabits = snapshot.rules.cohabitation.iter().any(|list| list.value.contains(&resource.name));
    resource.lifecycle != Lifecycle::Passthrough
        && (!cohabits || snapshot.route(&resource.name).is_ok_and(|it| it.stored_as.value.name == resource.name))
}

impl Feeds {
    pub async fn follow_catalog(self) {
        let (mut changes, mut tasks) = (self.definitions.stores.changes.subscribe(), JoinSet::new());
        let mut running: HashMap<String, AbortHandle> = HashMap::new();
        loop {
            let snapshot = self.definitions.stores.snapshot();
            let wanted = snapshot.catalog.iter().filter(|resource| is_followed(&snapshot, resource));
            let wanted = BTreeSet::from_iter(wanted.map(|resource| resource.name.to_string()));
            drop(snapshot);
            for (resource, task) in running.extract_if(|resource, _| !wanted.contains(resource)) {
                task.abort();
                self.queue.add(self.graph.lock().retain(&resource, &HashSet::new()));
            }
            let mut delay = Duration::ZERO;
            for resource in wanted {
                let start = |resource: &String| {
                    delay += PAUSE_BETWEEN_STARTS;
                    tasks.spawn(offload::movable(self.clone().follow(resource.as_str().into(), delay)))
                };
                running.entry(resource).or_insert_with_key(start);
            }
            while tasks.try_join_next().is_some() {}
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn follow(self, resource: Arc<str>, delay: Duration) {
        tokio::time::sleep(delay).await;
        let mut backoff = Backoff::new(format!("{resource}, whose garbage stays meanwhile"));
        loop {
            match self.follow_once(&resource).await {
                Ok(()) => backoff.reset(),
                Err(error) => backoff.after(&error).await,
            }
        }
    }

    /// That a watch ends, as at each change of its CRD, is no failure unless it ends before its initial events do.
    async fn follow_once(&self, resource: &Arc<str>) -> Result<(), Status> {
        let options = WatchOptions {
            send_initial_events: Some(true),
            send_previous: true,
            allow_bookmarks: true,
            bookmark_interval: Some(Duration::ZERO),
            bookmark_group: "stowage.dev/standalone",
            ..Default::default()
        };
        let mut watch = self.definitions.registry(resource).await?.stored_endpoint()?.watch(&options).await?;
        let mut listed = Some(HashSet::new());
        loop {
            offload::come_back();
            let batch = match watch.next().await {
                Err(_) if listed.is_none() => {
                    tokio::time::sleep(PAUSE_BETWEEN_WATCHES).await;
                    return Ok(());
                }
                batch => batch?,
            };
            for event in batch.events {
                // A write past stowage can put another object under the same key.
                if let Event::Modified(object, Some(previous)) = &event
                    && previous.uid() != object.uid()
                {
                    self.queue.add(self.graph.lock().remove(previous.uid()));
                }
                self.queue.add(match event {
                    Event::Added(object) | Event::Modified(object, _) if !object.uid().is_empty() => {
                        let (uid, node) = (Uid::from(object.uid()), Node::of(resource, &object));
                        listed.iter_mut().for_each(|listed| _ = listed.insert(uid.clone()));
                        self.graph.lock().put(uid, node)
                    }
                    Event::Deleted(object) => self.graph.lock().remove(object.uid()),
                    Event::InitialEventsEnd(_) => {
                        self.graph.lock().retain(resource, &listed.take().unwrap_or_default())
                    }
                    Event::Added(_) | Event::Modified(..) | Event::Bookmark(_) => continue,
                });
            }
        }
    }
}
