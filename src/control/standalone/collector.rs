//! Takes each object that needs a look from the queue, and does what is due for it.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::admission::Admission;
use super::feeds::Feeds;
use super::node::{NAMESPACES, Uid};
use super::objects::Live;
use super::{contents, owners};
use crate::control::definitions::Definitions;
use crate::object::meta::{FOREGROUND, ORPHAN};
use crate::object::{CRDS, Reason, Status};
use crate::offload;
use crate::registry::CRD_CLEANUP;

const WORKERS: usize = 16;
const REMEMBERED_FAILURES: usize = 100;

#[derive(Clone)]
pub struct Collector(Feeds);

impl Collector {
    pub fn new(definitions: Arc<Definitions>, admission: &Admission) -> Self {
        Self(Feeds { definitions, graph: admission.graph.clone(), queue: Arc::default() })
    }

    pub async fn run(self) {
        tokio::join!(self.0.clone().follow_catalog(), self.work());
    }

    async fn work(&self) {
        let (mut workers, mut logged) = (JoinSet::new(), HashSet::new());
        loop {
            tokio::select! {
                uid = self.0.queue.take(), if workers.len() < WORKERS => {
                    workers.spawn(offload::movable(self.clone().turn(uid)));
                }
                Some(done) = workers.join_next() => {
                    if logged.len() >= REMEMBERED_FAILURES {
                        logged.clear();
                    }
                    // An outage fails many objects in the same words, and each of them again and again.
                    if let Ok(Some((what, why))) = done
                        && logged.insert(why.to_string())
                    {
                        tracing::warn!("cannot clean up after {what} yet: {why}");
                    }
                }
            }
        }
    }

    /// Gives a failure that is worth a word, with the object's name.
    async fn turn(self, uid: Uid) -> Option<(String, Status)> {
        let Feeds { definitions, graph, queue } = &self.0;
        let node = {
            let graph = graph.lock();
            graph.get(&uid).filter(|node| node.is_terminating || !graph.is_held(node)).cloned()
        };
        let Some(node) = node else {
            queue.give_back(uid, true);
            return None;
        };
        let outcome = match Live::read(definitions, &node.resource, &node.namespace, &node.name).await {
            Ok(Some(live)) if *live.object.uid() == *uid => Box::pin(self.clean_up(&live)).await,
            outcome => outcome.map(|_| true),
        };
        queue.give_back(uid, outcome == Ok(true));
        let why = outcome.err().filter(|error| !matches!(error.reason, Reason::Conflict | Reason::NotFound))?;
        Some((node.to_string(), why))
    }

    /// One step. False if it has to be looked at again although nothing changes.
    async fn clean_up(&self, live: &Live) -> Result<bool, Status> {
        let (Feeds { definitions, graph, .. }, node) = (&self.0, &live.node);
        match &*node.resource {
            _ if !node.is_terminating => owners::collect(definitions, graph, live).await,
            _ if node.has_finalizer(ORPHAN) => owners::orphan_dependents(definitions, live).await.map(|()| true),
            _ if node.has_finalizer(FOREGROUND) => owners::await_dependents(definitions, graph, live).await,
            NAMESPACES => contents::empty_namespace(definitions, live).await,
            CRDS if node.has_finalizer(CRD_CLEANUP) => contents::empty_crd(definitions, graph, live).await,
            _ => Ok(true),
        }
    }
}
