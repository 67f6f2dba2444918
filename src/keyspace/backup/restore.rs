//! Fills empty clusters of any kind from a backup. As in an import, nothing is served until all is there.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::layout::{CARRIED, ENCRYPTION, fence_record, placement_records};
use super::saved::Saved;
use crate::backend::{
    Backend, BackupHeader, Cluster, Guard, KeyRange, Pages, Read, Revision, SnapshotFile, ValueWithTtl,
};
use crate::keyspace::batches::{batches, delete_all, write};
use crate::keyspace::cluster::OpenCluster;
use crate::keyspace::contents::readable;
use crate::keyspace::error::Error;
use crate::keyspace::pool::Pool;
use crate::keyspace::records::{Assignment, FORMAT, ImportRecord, UNKNOWN_REVISION, offset_by_clock};
use crate::keyspace::table::PrefixTable;

pub struct Restoring<'a> {
    pub file: &'a SnapshotFile,
    pub header: &'a BackupHeader,
    /// For every resource, whichever had it.
    pub cluster: Option<Arc<Cluster>>,
    /// Whether to delete what an unfinished restore has left.
    pub starts_over: bool,
    /// Is given how many keys are written.
    pub report: &'a dyn Fn(u64),
}

pub struct Restored {
    /// How many each cluster has got, by its name.
    pub keys: BTreeMap<String, u64>,
    pub offset: i64,
}

struct Keyspace {
    names: Vec<String>,
    assignment: Assignment,
    cluster: Arc<Cluster>,
}

/// A cluster that is marked as being filled.
struct Target {
    open: OpenCluster,
    guard: Guard,
    keys: Cell<u64>,
}

impl Target {
    async fn put(&self, records: impl IntoIterator<Item = (String, Bytes)>) -> Result<(), Error> {
        let changes = records.into_iter().map(|(key, value)| (key.into(), Some(ValueWithTtl { value, ttl: None })));
        write(&self.open, batches(&self.guard, changes.collect())).await
    }
}

impl Restoring<'_> {
    pub async fn run(&self, pool: &Pool, table: &PrefixTable) -> Result<Restored, Error> {
        let saved = Saved::read(self.file, Some(&table.root)).await.map_err(Error::Conflict)?;
        let offset = self.offset(&saved);
        let keyspaces = self.keyspaces(table, &saved, offset)?;
        let clusters = BTreeMap::from_iter(
            keyspaces.iter().map(|it| &it.cluster).chain([&table.default]).map(|it| (&it.name, it)),
        );
        let mut checked = Vec::new();
        for cluster in clusters.values() {
            let open = pool.open(cluster)?;
            checked.push((self.check(&open, table).await?, open));
        }
        let mut targets = BTreeMap::new();
        for ((seen, starts_over), open) in checked {
            targets.insert(open.settings.name.clone(), mark(open, table, &seen, starts_over, offset).await?);
        }
        self.fill(table, &saved, &keyspaces, &targets, offset).await.map_err(|error| {
            Error::Conflict(format!("{error}. The clusters serve no resource until you restore again with --force"))
        })?;
        Ok(Restored { keys: targets.into_iter().map(|(name, it)| (name, it.keys.get())).collect(), offset })
    }

    /// Only the clock knows what was served after the backup. Each margin that is added to a restored store's own
    /// versions would put the next store beyond the reach of an older backup, so only the clock gets one.
    fn offset(&self, saved: &Saved) -> i64 {
        let imported =
            saved.records.get("import").and_then(|it| it.decode::<ImportRecord>(FORMAT).ok()).map(|it| it.offset);
        let highest = saved.fences.values().map(|it| it.assignment().offset).chain(imported).max().unwrap_or(0);
        let (now, taken) = (offset_by_clock(), i64::try_from(self.header.taken).unwrap_or(0).saturating_mul(1000));
        let aged = highest.saturating_add(self.header.revision).saturating_add(now.saturating_sub(taken).max(1));
        aged.max(now + UNKNOWN_REVISION.0)
    }

    /// Each has a new ID, so that a cluster which has survived with the old one is a second store, and blocks it.
    fn keyspaces(&self, table: &PrefixTable, saved: &Saved, offset: i64) -> Result<Vec<Keyspace>, Error> {
        let serving = || saved.fences.values().filter(|it| it.is_serving()).map(|it| it.assignment());
        let elsewhere = saved.placements.iter().find(|(_, it)| {
            it.opened != Some(false) && serving().all(|own| own.keyspace_id != it.assignment.keyspace_id)
        });
        if let Some(name) = elsewhere.map(|(name, _)| name.as_str()).or(saved.stray().map(Assignment::stored_as)) {
            return Err(Error::Conflict(format!(
                "the backup holds one of several clusters, and lacks the objects or the placement of {name}. Restore it into an \
                 embedded cluster beside the others, and then use `stowage move`"
            )));
        }
        let restored = |was: &Assignment| {
            let placed = saved.placements.iter().filter(|(_, it)| it.assignment.keyspace_id == was.keyspace_id);
            let (names, directory) = (Vec::from_iter(placed.map(|(name, _)| name.clone())), &was.location.directory);
            let namesake = table.clusters.iter().find(|it| it.name == was.location.cluster);
            let cluster =
                self.cluster.as_ref().or(namesake).cloned().unwrap_or_else(|| match table.specs.get(was.stored_as()) {
                    Some(spec) => spec.cluster.clone(),
                    None => (table.unlisted)(was.stored_as(), &directory.resource_prefix).cluster,
                });
            Keyspace { names, assignment: Assignment::first(table.location(&cluster, directory), offset, 0), cluster }
        };
        Ok(serving().map(restored).collect())
    }

    /// Gives the guard of its import record, and whether it has to be emptied.
    async fn check(&self, cluster: &OpenCluster, table: &PrefixTable) -> Result<(Guard, bool), Error> {
        let seen = cluster.get::<ImportRecord>(&table.import_key()).await?;
        match seen.content.is_some_and(|it| it.unfinished.is_some()) {
            true if self.starts_over => Ok((seen.guard, true)),
            true => Err(Error::Conflict(format!(
                "a restore or an import into cluster {} has not finished. --force deletes all its keys, and starts again",
                cluster.settings.name
            ))),
            false => check_empty(cluster, table).await.map(|()| (seen.guard, false)),
        }
    }

    async fn fill(
        &self,
        table: &PrefixTable,
        saved: &Saved,
        keyspaces: &[Keyspace],
        targets: &BTreeMap<String, Target>,
        offset: i64,
    ) -> Result<(), Error> {
        let default = &targets[&table.default.name];
        let own = keyspaces.iter().map(|it| (it.assignment.location.directory.range(), &targets[&it.cluster.name]));
        let taken = saved.fences.keys().chain([&table.root]).map(|path| KeyRange::under(path.as_bytes()));
        let others = KeyRange::under(b"/").without(taken);
        for (range, target) in own.chain(others.into_iter().map(|range| (range, default))) {
            let mut pages = Pages::over(range);
            while let Some(read) = pages.read() {
                let page = self
                    .file
                    .read(Read { with_ttls: true, ..read })
                    .await
                    .map_err(|it| Error::Unreadable(it.to_string()))?;
                pages.advance(&page);
                let lasting =
                    page.entries.into_iter().zip(page.ttls).filter(|(_, ttl)| ttl.is_none_or(|it| !it.is_zero()));
                let changes =
                    Vec::from_iter(lasting.map(|(it, ttl)| (it.key, Some(ValueWithTtl { value: it.value, ttl }))));
                target.keys.update(|keys| keys + changes.len() as u64);
                write(&target.open, batches(&target.guard, changes)).await?;
                (self.report)(targets.values().map(|it| it.keys.get()).sum());
            }
        }
        for (name, record) in
            saved.records.iter().filter(|(name, _)| CARRIED.iter().any(|folder| name.starts_with(folder)))
        {
            let holder = keyspaces.iter().find(|it| name.strip_prefix(ENCRYPTION) == Some(it.assignment.stored_as()));
            holder
                .map_or(default, |it| &targets[&it.cluster.name])
                .put([(format!("{}{name}", table.root), record.value.clone())])
                .await?;
        }
        for (name, target) in targets {
            // The copying is no part of their history.
            let Revision(first) = target.open.count(KeyRange::single(table.root.as_bytes())).await?.latest;
            let here = keyspaces.iter().filter(|it| it.cluster.name == *name);
            let here = Vec::from_iter(
                here.map(|it| (&it.names, Assignment { first_revision: first, ..it.assignment.clone() })),
            );
            target.put(here.iter().map(|(_, assignment)| fence_record(table, assignment))).await?;
            default
                .put(here.iter().flat_map(|(names, assignment)| placement_records(table, names, assignment)))
                .await?;
        }
        for Target { open, guard, .. } in targets.values() {
            open.put(guard, &ImportRecord { unfinished: None, offset }).await?.ok_or_else(Error::fence_changed)?;
        }
        Ok(())
    }
}

async fn all_but(cluster: &OpenCluster, table: &PrefixTable, kept: KeyRange) -> Result<Vec<KeyRange>, Error> {
    Ok(readable(cluster, table, KeyRange::under(b"/")).await?.0.without([kept]))
}

/// A server that has found nothing to store may have left records that place nothing.
async fn check_empty(cluster: &OpenCluster, table: &PrefixTable) -> Result<(), Error> {
    let objects = all_but(cluster, table, KeyRange::under(table.root.as_bytes())).await?;
    for range in
        objects.into_iter().chain([table.fences(), table.placements()].map(|it| KeyRange::under(it.as_bytes())))
    {
        if let Some(key) = cluster.first_key(range).await? {
            return Err(Error::Conflict(format!(
                "cluster {} ({}) is not empty: it has {}. Stop every server, and give the cluster a new file, database or etcd",
                cluster.settings.name,
                cluster.settings.endpoints().join(","),
                key.escape_ascii()
            )));
        }
    }
    Ok(())
}

async fn mark(
    open: OpenCluster,
    table: &PrefixTable,
    seen: &Guard,
    starts_over: bool,
    offset: i64,
) -> Result<Target, Error> {
    let guard = open
        .put(seen, &ImportRecord { unfinished: Some("/".to_owned()), offset })
        .await?
        .ok_or_else(Error::fence_changed)?;
    // Only the record keeps a server from writing, and --force must never delete what one has written before that.
    if !starts_over && let Err(error) = check_empty(&open, table).await {
        return open.swap(&guard, None).await.and(Err(error));
    }
    if starts_over {
        for range in all_but(&open, table, KeyRange::single(table.import_key().as_bytes())).await? {
            delete_all(&open, range, &guard).await?;
        }
    }
    Ok(Target { open, guard, keys: Cell::new(0) })
}
