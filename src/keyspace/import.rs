//! Copies a stopped cluster into an empty one of ours. Until its record says that all keys are there, none is served.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join;

use super::batches::{batches, delete_all, write};
use super::cluster::OpenCluster;
use super::error::Error;
use super::pool::Pool;
use super::records::{ImportRecord, offset_above};
use super::table::PrefixTable;
use crate::backend::{self, Cluster, Entry, EtcdSource, Guard, KeyRange, Revision, Scan, ValueWithTtl};

/// A kube-apiserver renews a lease in one of these every 10 seconds.
const LEASES: [&str; 2] = ["masterleases", "leases"];
const QUIET: Duration = Duration::from_secs(12);

pub struct Import<'a> {
    pub source: &'a EtcdSource,
    /// Of the keys to copy. It ends in `/`.
    pub prefix: &'a str,
    /// Whether to delete what an unfinished import has left.
    pub starts_over: bool,
    /// Is given how many keys are copied, and how many there are.
    pub report: &'a dyn Fn(u64, u64),
}

pub struct Imported {
    pub cluster: String,
    pub keys: u64,
    /// How many of them have a TTL.
    pub expiring: u64,
    /// The source's.
    pub revision: Revision,
    pub offset: i64,
}

impl Import<'_> {
    pub async fn run(&self, pool: &Pool, table: &PrefixTable, cluster: &Arc<Cluster>) -> Result<Imported, Error> {
        // Before the target is opened, which creates a file or a schema.
        let before = self.check_source(table).await?;
        let target = pool.open(cluster)?;
        let seen = target.get::<ImportRecord>(&table.import_key()).await?;
        let known = seen.content.clone().unwrap_or_default();
        self.check_target(&target, table, known.unfinished.as_deref()).await?;
        let default = pool.open(&table.default)?;
        check_nothing_placed(&default, table).await?;
        if table.default != *cluster {
            imported_offset(&default, table).await?;
        }
        self.check_stopped(table, before).await?;

        let record = async |seen: &Guard, unfinished: Option<&str>, offset| {
            let overtaken = || Error::Conflict(format!("another import into cluster {} has begun", cluster.name));
            target
                .put(seen, &ImportRecord { unfinished: unfinished.map(str::to_owned), offset })
                .await?
                .ok_or_else(overtaken)
        };
        let mut guard = seen.guard;
        if let Some(prefix) = &known.unfinished {
            guard = record(&guard, Some(prefix), known.offset).await?;
            for range in beside_records(prefix, table) {
                delete_all(&target, range, &guard).await?;
            }
        }
        let guard = record(&guard, Some(self.prefix), known.offset).await?;
        // Only the record keeps a server from writing. What one has written meanwhile must not pass for a copy.
        if let Err(error) =
            try_join(self.check_target(&target, table, None), check_nothing_placed(&default, table)).await
        {
            return record(&guard, None, known.offset).await.and(Err(error));
        }
        let copy = async {
            let imported = self.copy(&target, &guard, known.offset).await?;
            while table.default != *cluster && !raise_offset(&default, table, imported.offset).await? {}
            check_nothing_placed(&default, table).await?;
            record(&guard, None, imported.offset).await.map(|_| imported)
        };
        copy.await.map_err(|error| {
            Error::Conflict(format!(
                "{error}. Cluster {} serves no resource until you import with --start-over",
                cluster.name
            ))
        })
    }

    /// Gives its revision.
    async fn check_source(&self, table: &PrefixTable) -> Result<Revision, Error> {
        let (url, objects) = (&self.source.url, format!("{}/", table.default_prefix));
        if !objects.starts_with(self.prefix) {
            return Err(Error::Conflict(format!(
                "the objects under {objects} are not among the keys under {}",
                self.prefix
            )));
        }
        let mut scan = self.source.scan(&objects);
        if next(&mut scan).await?.unwrap_or_default().is_empty() {
            return Err(Error::Conflict(format!(
                "{url} has no key under {objects}; if its kube-apiserver has an --etcd-prefix, give the same one"
            )));
        }
        if let Err(error) = next(&mut self.source.scan(self.prefix)).await {
            return Err(Error::Unavailable(format!("{error}; to copy only the objects, give --from-prefix {objects}")));
        }
        if !next(&mut self.source.scan(&table.root)).await?.unwrap_or_default().is_empty() {
            return Err(Error::Conflict(format!(
                "{url} has stowage's records under {}, which say where its resources and versions are. Declare it as a \
                 cluster, and use `stowage move`",
                table.root
            )));
        }
        Ok(scan.revision)
    }

    async fn check_target(
        &self,
        target: &OpenCluster,
        table: &PrefixTable,
        unfinished: Option<&str>,
    ) -> Result<(), Error> {
        let name = &target.settings.name;
        match unfinished {
            Some(_) if self.starts_over => return Ok(()),
            Some(prefix) => {
                return Err(Error::Conflict(format!(
                    "an import into cluster {name} has not finished. --start-over deletes all its keys under {prefix}, \
                     and copies again"
                )));
            }
            None => {}
        }
        for range in beside_records(self.prefix, table) {
            if let Some(key) = target.first_key(range).await? {
                return Err(Error::Conflict(format!(
                    "cluster {name} is not empty: it has {}. Import into a new one",
                    key.escape_ascii()
                )));
            }
        }
        Ok(())
    }

    /// A copy can be over between two renewals.
    async fn check_stopped(&self, table: &PrefixTable, before: Revision) -> Result<(), Error> {
        let directories = LEASES.map(|it| format!("{}/{it}/", table.default_prefix));
        let mut has_leases = false;
        for directory in &directories {
            has_leases |= next(&mut self.source.scan(directory)).await?.is_some_and(|it| !it.is_empty());
        }
        if has_leases {
            tracing::info!(
                "waiting {} seconds to see that nobody renews a lease in {}",
                QUIET.as_secs(),
                self.source.url
            );
            tokio::time::sleep(QUIET).await;
        }
        for directory in &directories {
            self.count_unchanged(directory, before).await?;
        }
        Ok(())
    }

    /// Gives how many keys have no TTL, or `None` if the source has had no write at all.
    async fn count_unchanged(&self, directory: &str, since: Revision) -> Result<Option<u64>, Error> {
        let (mut scan, mut lasting) = (self.source.scan(directory), 0);
        while let Some(page) = next(&mut scan).await? {
            if scan.revision == since {
                return Ok(None);
            }
            if let Some((entry, _)) = page.iter().find(|(entry, _)| entry.modified > since) {
                return Err(self.in_use(format_args!("{} has just been written", String::from_utf8_lossy(&entry.key))));
            }
            lasting += page.iter().filter(|(_, ttl)| ttl.is_none()).count() as u64;
        }
        Ok(Some(lasting))
    }

    fn in_use(&self, sign: std::fmt::Arguments) -> Error {
        Error::Conflict(format!("{} is in use: {sign}. Stop every kube-apiserver that writes to it", self.source.url))
    }

    async fn copy(&self, target: &OpenCluster, guard: &Guard, least_offset: i64) -> Result<Imported, Error> {
        let (mut scan, mut keys, mut expiring) = (self.source.scan(self.prefix), 0, 0);
        let mut page = next(&mut scan).await?;
        while let Some(entries) = page {
            keys += entries.len() as u64;
            expiring += entries.iter().filter(|(_, ttl)| ttl.is_some()).count() as u64;
            let changes = entries.into_iter().map(|(it, ttl)| (it.key, Some(ValueWithTtl { value: it.value, ttl })));
            ((), page) = try_join(write(target, batches(guard, changes.collect())), next(&mut scan)).await?;
            (self.report)(keys, scan.count);
        }
        // Old releases of kine count no further than the page.
        if keys < scan.count {
            let url = &self.source.url;
            return Err(Error::Conflict(format!("{url} counts {} keys, but gave only {keys}", scan.count)));
        }
        if self.count_unchanged(self.prefix, scan.revision).await?.is_some_and(|lasting| lasting != keys - expiring) {
            return Err(self.in_use(format_args!("a key has just been deleted")));
        }
        let (cluster, revision) = (target.settings.name.clone(), scan.revision);
        Ok(Imported { cluster, keys, expiring, revision, offset: offset_above(revision.0).max(least_offset) })
    }
}

/// The least that a new placement in this cluster may have. Fails while an import has not finished.
pub async fn imported_offset(cluster: &OpenCluster, table: &PrefixTable) -> Result<i64, Error> {
    match cluster.get::<ImportRecord>(&table.import_key()).await?.content.unwrap_or_default() {
        ImportRecord { unfinished: None, offset } => Ok(offset),
        ImportRecord { unfinished: Some(_), .. } => Err(Error::Unavailable(format!(
            "an import or a restore into cluster {} has not finished. If none is running, run `stowage import --start-over` \
             or `stowage restore --force`",
            cluster.settings.name
        ))),
    }
}

/// False if its record has changed meanwhile.
async fn raise_offset(default: &OpenCluster, table: &PrefixTable, offset: i64) -> Result<bool, Error> {
    let seen = default.get::<ImportRecord>(&table.import_key()).await?;
    let known = seen.content.unwrap_or_default();
    Ok(default.put(&seen.guard, &ImportRecord { offset: known.offset.max(offset), ..known }).await?.is_some())
}

async fn next(scan: &mut Scan<'_>) -> Result<Option<Vec<(Entry, Option<Duration>)>>, Error> {
    scan.next().await.map_err(|error| match error {
        backend::Error::Compacted => Error::Retry("the source was compacted while it was read".to_owned()),
        error => Error::Unavailable(format!("cannot read the source: {error}")),
    })
}

/// A placement would hide the imported keys, or show them with lower versions.
async fn check_nothing_placed(default: &OpenCluster, table: &PrefixTable) -> Result<(), Error> {
    let Some(key) = default.first_key(KeyRange::under(table.placements().as_bytes())).await? else { return Ok(()) };
    Err(Error::Conflict(format!(
        "this installation has been in use: cluster {} has {}. Import into new clusters, before any server starts",
        default.settings.name,
        key.escape_ascii()
    )))
}

fn beside_records(prefix: &str, table: &PrefixTable) -> Vec<KeyRange> {
    KeyRange::under(prefix.as_bytes()).without([KeyRange::under(table.root.as_bytes())])
}
