//! The record that an installation has had an AuthorizationPolicy. A server that has a policy writes it, and one that
//! has none follows it. Its presence counts, whatever its format.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::backoff::Backoff;
use super::policy_file::PolicyFile;
use super::stores::Stores;
use crate::backend::{Expect, KeyRange, Mutation, Page, Read, Swap, Update, Write};
use crate::config::Snapshot;
use crate::keyspace::{Access, Pool, Record};
use crate::object::Status;
use crate::routing::{Cluster, Rules};
use crate::store::backend_status;

const FORMAT: u64 = 1;
const NAME: &str = "access/policy";
/// For a cluster other than the default, which must not hold up the rest.
const OTHERS_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);

pub const POLICY_IS_MISSING: &str = "this installation has had an AuthorizationPolicy, and this server has none, so it \
    serves only Unix sockets. Give it the policy again, or run `stowage forget-policy` with its configuration \
    and data directory";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PolicyRecord {
    /// The first try has not ended.
    Loading,
    /// It has never been read, for this reason.
    Unreadable(String),
    Absent,
    Present,
}

/// Where the record is, or was left when the default cluster changed.
#[derive(PartialEq)]
struct Places {
    default: Arc<Cluster>,
    others: Vec<Arc<Cluster>>,
    in_use: Vec<Arc<Cluster>>,
    directory: String,
}

impl Places {
    fn of(rules: &Rules) -> Self {
        let default = rules.default.cluster.value.clone();
        let others = rules.clusters.iter().filter(|it| !it.has_any_of(&default.endpoints())).cloned().collect();
        Self { default, others, in_use: rules.clusters_in_use(), directory: rules.reserved_directory() }
    }

    fn key(&self) -> String {
        format!("{}{NAME}", self.directory)
    }

    async fn read(&self, pool: &Pool, cluster: &Arc<Cluster>) -> Result<Page, Status> {
        first_of(pool, cluster, KeyRange::single(self.key().as_bytes())).await
    }

    /// False if another writer came first.
    async fn swap(
        &self,
        pool: &Pool,
        cluster: &Arc<Cluster>,
        expect: Expect,
        mutation: Mutation,
    ) -> Result<bool, Status> {
        let write = Write { key: self.key().into(), expect, mutation, guard: None };
        let swap = pool.open(cluster)?.backend.swap(write).await;
        Ok(matches!(swap.map_err(|error| backend_status(&cluster.name, error))?, Swap::Committed(_)))
    }

    /// Whether another cluster has the record, and those that did not answer.
    async fn ask_others(&self, pool: &Pool) -> (bool, Vec<Arc<Cluster>>) {
        let others = Vec::from_iter(self.others.iter().filter(|it| it.exists()));
        let reads = Vec::from_iter(others.iter().map(|it| timeout(OTHERS_TIMEOUT, self.read(pool, it))));
        let (mut is_found, mut silent) = (false, Vec::new());
        for (cluster, answer) in others.into_iter().zip(join_all(reads).await) {
            match answer {
                Ok(Ok(page)) => is_found |= !page.entries.is_empty(),
                Ok(Err(_)) | Err(_) => silent.push(cluster.clone()),
            }
        }
        (is_found, silent)
    }
}

async fn first_of(pool: &Pool, cluster: &Arc<Cluster>, range: KeyRange) -> Result<Page, Status> {
    let backend = pool.open(cluster)?.backend;
    backend.read(Read { limit: Some(1), ..Read::of(range) }).await.map_err(|error| backend_status(&cluster.name, error))
}

pub async fn follow(stores: Arc<Stores>, record: watch::Sender<PolicyRecord>, file: PolicyFile) {
    let (mut changes, mut backoff) =
        (stores.changes.subscribe(), Backoff::new("the record of the AuthorizationPolicy"));
    let concern = |snapshot: &Snapshot| (snapshot.policy.is_some(), Places::of(&snapshot.rules));
    loop {
        let snapshot = stores.snapshot();
        let now = concern(&snapshot);
        let follower = Follower { stores: &stores, record: &record, file: &file, snapshot: &snapshot, places: &now.1 };
        let reloaded = async { while changes.changed().await.is_ok() && concern(&stores.snapshot()) == now {} };
        let Err(error) = tokio::select! {
            biased;
            () = reloaded => continue,
            ended = follower.run(&mut backoff) => ended,
        };
        if matches!(follower.state(), PolicyRecord::Loading | PolicyRecord::Unreadable(_)) {
            follower.publish(follower.by_copies().await.unwrap_or(PolicyRecord::Unreadable(error.to_string())));
        }
        backoff.after(&error).await;
    }
}

struct Follower<'a> {
    stores: &'a Stores,
    record: &'a watch::Sender<PolicyRecord>,
    file: &'a PolicyFile,
    snapshot: &'a Snapshot,
    places: &'a Places,
}

impl Follower<'_> {
    async fn run(&self, backoff: &mut Backoff) -> Result<Infallible, Status> {
        let (pool, default) = (self.stores.keyspaces.pool(), &self.places.default);
        let failed = |error| backend_status(&default.name, error);
        loop {
            let page = self.places.read(pool, default).await?;
            if !page.entries.is_empty() {
                self.publish(PolicyRecord::Present);
                if !self.spread().await {
                    sleep(RETRY * 10).await;
                    continue;
                }
            } else if !self.settle_absence().await? {
                sleep(RETRY).await;
                continue;
            }
            let (backend, key) = (pool.open(default)?.backend, self.places.key());
            let mut watch = backend.watch(KeyRange::single(key.as_bytes()), page.latest).await.map_err(failed)?;
            backoff.reset();
            while !matches!(watch.next().await.map_err(failed)?, Update::Changes(changes) if !changes.is_empty()) {}
        }
    }

    /// Copies the record to the clusters that the rules name, which may have to be served without the default one.
    async fn spread(&self) -> bool {
        let (pool, places) = (self.stores.keyspaces.pool(), self.places);
        let is_due = self.snapshot.policy.is_some() && pool.access != Access::ReadOnly;
        let copy = async |cluster| {
            let put = Mutation::Put { value: Record::encode(FORMAT, &serde_json::Map::new()), ttl: None };
            places.swap(pool, cluster, Expect::Absent, put).await
        };
        let copies = self.named_others().filter(|_| is_due).map(|cluster| timeout(OTHERS_TIMEOUT, copy(cluster)));
        join_all(Vec::from_iter(copies)).await.iter().all(|outcome| matches!(outcome, Ok(Ok(_))))
    }

    fn named_others(&self) -> impl Iterator<Item = &Arc<Cluster>> {
        self.places.others.iter().filter(|it| self.places.in_use.contains(it))
    }

    /// What the copies say while the default cluster is down, if every one of their clusters answers.
    async fn by_copies(&self) -> Option<PolicyRecord> {
        if self.snapshot.policy.is_none() && self.file.exists() {
            return Some(PolicyRecord::Present);
        }
        let (is_found, silent) = self.places.ask_others(self.stores.keyspaces.pool()).await;
        let is_whole = self.named_others().next().is_some() && self.named_others().all(|it| !silent.contains(it));
        if is_found { Some(PolicyRecord::Present) } else { is_whole.then_some(PolicyRecord::Absent) }
    }

    /// The default cluster has no record. False if the answer can change without a write to that cluster.
    async fn settle_absence(&self) -> Result<bool, Status> {
        let (pool, places) = (self.stores.keyspaces.pool(), self.places);
        let has_policy = self.snapshot.policy.is_some();
        if !has_policy && self.file.exists() {
            self.publish(PolicyRecord::Present);
            return Ok(false);
        }
        if !has_policy {
            let (is_found, silent) = places.ask_others(pool).await;
            if !is_found {
                if silent.is_empty() || self.state() != PolicyRecord::Present {
                    self.rule_out_former_default(&silent).await?;
                    self.publish(PolicyRecord::Absent);
                }
                return Ok(silent.is_empty());
            }
            self.publish(PolicyRecord::Present);
        }
        let is_writable = pool.access != Access::ReadOnly;
        if is_writable {
            let put = Mutation::Put { value: Record::encode(FORMAT, &serde_json::Map::new()), ttl: None };
            let outcome = places.swap(pool, &places.default, Expect::Absent, put).await;
            if outcome.is_err() && has_policy {
                self.file.keep();
            }
            outcome?;
        } else if has_policy {
            self.file.keep();
        }
        self.publish(PolicyRecord::Present);
        Ok(is_writable || has_policy)
    }

    /// A default cluster without placements may be new, and a cluster that no rule names may be declared for that reason.
    async fn rule_out_former_default(&self, silent: &[Arc<Cluster>]) -> Result<(), Status> {
        let Some(cluster) = silent.iter().find(|it| !self.places.in_use.contains(it)) else { return Ok(()) };
        let placements = KeyRange::under(format!("{}placements/", self.places.directory).as_bytes());
        if !first_of(self.stores.keyspaces.pool(), &self.places.default, placements).await?.entries.is_empty() {
            return Ok(());
        }
        Err(Status::unavailable(format_args!(
            "cluster {} may have been the default, and does not answer. If it has nothing, remove it from `clusters`",
            cluster.name
        )))
    }

    fn state(&self) -> PolicyRecord {
        self.record.borrow().clone()
    }

    fn publish(&self, state: PolicyRecord) {
        let is_missing = state == PolicyRecord::Present && self.snapshot.policy.is_none();
        let is_new = self.record.send_if_modified(|it| std::mem::replace(it, state) != *it);
        if is_new && is_missing {
            tracing::warn!("{POLICY_IS_MISSING}");
            self.stores.access_changes.send_replace(());
        }
    }
}

pub async fn until_tried(mut record: watch::Receiver<PolicyRecord>) {
    let _ = record.wait_for(|state| *state != PolicyRecord::Loading).await;
}

/// Removes the record from every declared cluster. False if none had it.
pub async fn forget(pool: &Pool, rules: &Rules) -> Result<bool, Status> {
    let (places, mut had_it) = (Places::of(rules), false);
    // The default comes last, or a running server would copy the record back to it.
    for cluster in places.others.iter().chain([&places.default]).filter(|it| it.exists()) {
        while let Some(entry) = places.read(pool, cluster).await?.entries.first() {
            had_it |= places.swap(pool, cluster, Expect::Modified(entry.modified), Mutation::Delete).await?;
        }
    }
    Ok(had_it)
}
