//! Keeps a change of configuration from taking a resource away from its data.

use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::Control;
use super::published::Published;
use crate::backend::{KeyRange, Read};
use crate::config::Snapshot;
use crate::routing::Route;
use crate::store::{Hold, Tenure};

const PATIENCE: Duration = Duration::from_secs(5);
const CONCURRENT_CHECKS: usize = 64;
const MAX_NAMED: usize = 10;

/// An empty place that a resource is about to leave. It stays empty while this lives.
pub struct Vacancy {
    tenure: Tenure,
    pub hold: Hold,
}

impl Vacancy {
    pub fn vacate(self) {
        self.tenure.vacate();
    }
}

impl Control {
    /// Fails, naming each, if any resource that `next` drops or routes elsewhere has objects.
    pub(super) async fn clear_the_way(&self, now: &Published, next: &Snapshot) -> Result<Vec<Vacancy>, String> {
        let mut seen = HashSet::new();
        let mut displaced = Vec::new();
        for name in now.snapshot.catalog.iter().map(|resource| &resource.name) {
            let Ok(from) = now.snapshot.route(name) else { continue };
            let to = next.catalog.get(name).and_then(|_| next.route(name).ok());
            let stays =
                to.as_ref().is_some_and(|to| to.directory() == from.directory() && to.shares_endpoint_with(&from));
            if !stays && seen.insert(from.stored_as.value.name.clone()) {
                displaced.push((from, to));
            }
        }
        let checks: Vec<_> =
            displaced.iter().map(|(from, to)| self.check_displaced(now, next, from, to.as_ref())).collect();
        let mut checks = stream::iter(checks).buffered(CONCURRENT_CHECKS);
        let (mut vacancies, mut faults) = (Vec::new(), Vec::new());
        while faults.len() < MAX_NAMED
            && let Some(result) = checks.next().await
        {
            match result {
                Ok(vacancy) => vacancies.extend(vacancy),
                Err(fault) => faults.push(fault),
            }
        }
        if faults.is_empty() { Ok(vacancies) } else { Err(faults.join("; ")) }
    }

    async fn check_displaced(
        &self,
        now: &Published,
        next: &Snapshot,
        from: &Route,
        to: Option<&Route>,
    ) -> Result<Option<Vacancy>, String> {
        let name = &from.requested.name;
        let change = match to {
            None => format!("{name} would be dropped"),
            Some(to) => format!("{name} would go from {} to {}", from.place(), to.place()),
        };
        let (count, vacancy) =
            self.hold_and_count(now, from).await.map_err(|why| format!("{change}, and may have objects: {why}"))?;
        if count == 0 {
            // A cohabitant that stays goes on writing there.
            let stored = next.route(&from.stored_as.value.name);
            return Ok(Some(vacancy).filter(|_| !stored.is_ok_and(|stored| stored.has_place_of(from))));
        }
        match to {
            Some(to) if self.shows_same_data(from, to).await => Ok(None),
            _ => Err(format!("{change}, but it has {count} stored object{}", if count == 1 { "" } else { "s" })),
        }
    }

    pub(super) async fn hold_and_count(&self, now: &Published, route: &Route) -> Result<(u64, Vacancy), String> {
        let opened = now.open(route, &self.clusters).map_err(|error| error.to_string())?;
        let store = opened.ok_or("the configuration has just changed")?.store;
        let count = async {
            let vacancy = Vacancy { tenure: store.tenure().clone(), hold: store.tenure().hold_writes().await };
            Ok((store.count().await.map_err(|error| error.to_string())?, vacancy))
        };
        timeout(PATIENCE, count).await.map_err(|_| format!("cluster {} does not answer", route.cluster.value.name))?
    }

    /// Other addresses may lead to the same cluster. Then its first object is there, at the same revision.
    async fn shows_same_data(&self, from: &Route, to: &Route) -> bool {
        let sample = async |route: &Route| {
            let read = Read { limit: Some(1), ..Read::of(KeyRange::under(route.directory().as_bytes())) };
            let backend = self.clusters.backend(&route.cluster.value).ok()?;
            let page = timeout(PATIENCE, backend.read(read)).await.ok()?.ok()?;
            Some((page.count, page.entries))
        };
        let before = sample(from).await;
        before.is_some() && before == sample(to).await
    }
}
