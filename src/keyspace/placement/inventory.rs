//! What each cluster has of ours, as read at the start and after a reload. It shows what the records do not know of.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, try_join3};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

use crate::backend::{Cluster, KeyRange};
use crate::keyspace::cluster::{OpenCluster, Restore};
use crate::keyspace::error::Error;
use crate::keyspace::pool::Pool;
use crate::keyspace::records::{FORMAT, Fence};
use crate::keyspace::table::PrefixTable;

/// How long a cluster gets to answer, where a record can speak for it. Without one, its silence is an error.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(1);
pub const TABLE_STATE: &str = "directory";
pub const REGISTRATIONS: &str = "resources/";

/// Only a placement table that has had to do with another has this record.
#[derive(Default, Serialize, Deserialize)]
pub struct TableState {
    #[serde(rename = "heir", default, skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<Successor>,
    /// It began blank in an installation that had keyspaces already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Successor {
    pub cluster: String,
    pub endpoints: Vec<String>,
}

pub struct Inventory {
    cluster: OpenCluster,
    /// By the path of their keys.
    pub fences: BTreeMap<String, Fence>,
    /// The paths of the serving ones, by the resource that is stored there.
    serving: HashMap<String, Vec<String>>,
    /// Whether it has placements or registrations, and if so whether they still count.
    pub table_is_live: Option<bool>,
    unfenced: OnceCell<Vec<String>>,
}

impl Inventory {
    async fn read(cluster: OpenCluster, table: Arc<PrefixTable>) -> Result<Arc<Self>, Error> {
        let (root, folder, key) = (&table.root, table.fences(), format!("{}{TABLE_STATE}", table.root));
        // `placements/` and `resources/` are neighbours.
        let end = KeyRange::under(format!("{root}{REGISTRATIONS}").as_bytes()).end;
        let records = cluster.count(KeyRange { start: table.placements().into(), end });
        let ((_, fences), state, records) =
            try_join3(cluster.list(&folder), cluster.get::<TableState>(&key), records).await?;
        let fences =
            fences.into_iter().filter_map(|(path, it)| Some((format!("/{path}/"), it.decode::<Fence>(FORMAT).ok()?)));
        let (fences, mut serving) = (BTreeMap::from_iter(fences), HashMap::<_, Vec<_>>::new());
        for (path, fence) in fences.iter().filter(|(_, fence)| fence.is_serving()) {
            serving.entry(fence.assignment().stored_as().to_owned()).or_default().push(path.clone());
        }
        let table_is_live = (records.count > 0).then(|| state.content.is_none_or(|it| it.superseded_by.is_none()));
        Ok(Arc::new(Self { cluster, fences, serving, table_is_live, unfenced: OnceCell::new() }))
    }

    pub fn serving(&self, stored_as: &str) -> impl Iterator<Item = &Fence> {
        self.serving.get(stored_as).into_iter().flatten().filter_map(|path| self.fences.get(path))
    }

    /// The paths that have keys and no fence, by their spelling. It reads one key of each, and only once.
    pub async fn unfenced(&self, table: &PrefixTable) -> Result<&Vec<String>, Error> {
        let scan = async || {
            let (mut found, mut known) = (Vec::new(), Vec::from_iter(self.fences.keys().chain([&table.root])));
            known.sort();
            for prefix in table.prefixes.iter().map(|prefix| format!("{prefix}/")) {
                let whole = KeyRange::under(prefix.as_bytes());
                let mut start = whole.start;
                let skipped =
                    known.iter().filter(|it| it.starts_with(&prefix)).map(|it| KeyRange::under(it.as_bytes()));
                for next in Vec::from_iter(skipped.chain([KeyRange { start: whole.end.clone(), end: whole.end }])) {
                    while start < next.start
                        && let Some(key) =
                            self.first_key(KeyRange { start: start.clone(), end: next.start.clone() }).await?
                    {
                        let path = path_of(&prefix, &String::from_utf8_lossy(&key));
                        let end = path.as_ref().map(|path| KeyRange::under(path.as_bytes()).end);
                        start = KeyRange::single(&key).end.max(end.unwrap_or_default());
                        found.extend(path);
                    }
                    start = start.max(next.end);
                }
            }
            Ok(found)
        };
        self.unfenced.get_or_try_init(scan).await
    }

    pub fn known_unfenced(&self) -> Option<&Vec<String>> {
        self.unfenced.get()
    }

    async fn first_key(&self, range: KeyRange) -> Result<Option<bytes::Bytes>, Error> {
        match self.cluster.first_key(range).await {
            // A user who may read only some resources finds theirs when they are first used.
            Err(error) if error.of_backend().is_some_and(|it| it.is_denial()) => Ok(None),
            key => key,
        }
    }
}

/// Below the prefix, a resource has two segments if the first is a group or `services`, and otherwise one.
fn path_of(prefix: &str, key: &str) -> Option<String> {
    let (first, rest) = key.strip_prefix(prefix)?.split_once('/')?;
    Some(match rest.split_once('/').filter(|_| first.contains('.') || first == "services") {
        Some((second, _)) => format!("{prefix}{first}/{second}/"),
        None => format!("{prefix}{first}/"),
    })
}

type Reading = Shared<BoxFuture<'static, Result<Arc<Inventory>, Error>>>;

/// Each with the time until which callers wait for it.
#[derive(Default)]
pub struct Inventories {
    readings: Mutex<HashMap<Arc<Cluster>, (Instant, Reading)>>,
    /// The offsets of the restores that they are known to be newer than.
    restores: Mutex<HashSet<i64>>,
}

impl Inventories {
    /// A reading that has failed is begun again. It runs to its end even if no one waits.
    pub async fn of(
        &self,
        pool: &Pool,
        table: &Arc<PrefixTable>,
        cluster: &Arc<Cluster>,
    ) -> Result<Arc<Inventory>, Error> {
        let (deadline, reading) = {
            let mut all = self.readings.lock();
            if all.get(cluster).is_none_or(|(_, reading)| matches!(reading.peek(), Some(Err(_)))) {
                let reading = Inventory::read(pool.open(cluster)?, table.clone()).boxed().shared();
                tokio::spawn(reading.clone());
                all.insert(cluster.clone(), (Instant::now() + SILENCE_TIMEOUT, reading));
            }
            all[cluster].clone()
        };
        // A file may be slow, but it is never silent.
        let deadline = if pool.opened(cluster).is_some_and(|it| it.is_file()) { None } else { Some(deadline) };
        match deadline {
            Some(deadline) => timeout_at(deadline, reading).await.map_err(|_| Error::silent(&cluster.name))?,
            None => reading.await,
        }
    }

    /// Reads the fences again, without making any caller wait. What a scan has found stays.
    pub async fn refresh(&self, pool: &Pool, table: &Arc<PrefixTable>) {
        let known = Vec::from_iter(
            self.readings
                .lock()
                .iter()
                .filter_map(|(it, (_, reading))| Some((it.clone(), reading.peek()?.clone().ok()?))),
        );
        for (cluster, before) in known {
            let Ok(open) = pool.open(&cluster) else { continue };
            let Ok(Ok(next)) = timeout_at(Instant::now() + SILENCE_TIMEOUT, Inventory::read(open, table.clone())).await
            else {
                continue;
            };
            let _ = before.known_unfenced().map(|paths| next.unfenced.set(paths.clone()));
            let reading = futures::future::ready(Ok(next)).boxed().shared();
            let _ = reading.clone().await;
            if let Some((_, current)) = self
                .readings
                .lock()
                .get_mut(&cluster)
                .filter(|(_, it)| matches!(it.peek(), Some(Ok(it)) if Arc::ptr_eq(it, &before)))
            {
                *current = reading;
            }
        }
    }

    /// What was read before a restore cannot show where its keyspaces have moved since.
    pub fn note_restore(&self, restore: Restore) {
        let mut restores = self.restores.lock();
        if restores.insert(restore.offset) {
            self.forget();
        }
    }

    pub fn forget(&self) {
        self.readings.lock().clear();
    }
}
