//! The PostgreSQL backend: one schema in one database, for any number of processes. See docs/internals/postgres.md.

mod connection;
mod contact;
mod database;
mod fault;
mod history;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod upkeep;
mod write;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Row;
use tokio_postgres::types::Type;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::connection::Connector;
use self::database::{Arguments, Database};
use self::fault::Fault;
use self::read::Changes;
use self::schema::Needs;
use self::upkeep::Upkeep;
use self::write::{Operation, Outcome, Request};
use self::writer::Writer;
use super::shared_watch::SharedWatches;
use super::tail_watch::{Log, LogRead, TailSource};
use super::{
    Backend, BatchWrite, EndpointHealth, Entry, Error, Guard, HistorySample, KeyRange, Mutation, Page,
    PostgresSettings, Read, Revision, Space, Swap, ValueWithTtl, Watch, Write,
};
use crate::budget::Pool;

/// Further writes wait their turn.
const MAX_QUEUED: usize = 1024;
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Postgres {
    database: Arc<Database>,
    writes: mpsc::Sender<Request>,
    watches: SharedWatches,
    failed_compactions: Arc<AtomicU64>,
    closed: CancellationToken,
}

impl Postgres {
    /// Needs a tokio runtime, and does not wait for the network. Without `may_write`, it changes nothing by itself.
    pub fn new(settings: PostgresSettings, may_write: bool) -> Result<Self, String> {
        let PostgresSettings { url, password_file, tls, compaction_interval, skip_durability_checks } = settings;
        let connector = Connector { url, password_file, tls };
        connector.load()?;
        let needs = Needs { writes: may_write, durability: may_write && !skip_durability_checks };
        let database = Arc::new(Database::new(connector, needs));
        let ((writes, inbox), closed, failures) = (mpsc::channel(MAX_QUEUED), CancellationToken::new(), Arc::default());
        tokio::spawn(closed.clone().run_until_cancelled_owned(Writer::run(database.clone(), inbox)));
        if may_write {
            let (kept, failures) = (compaction_interval.filter(|it| !it.is_zero()), Arc::clone(&failures));
            let upkeep = Upkeep { database: database.clone(), writes: writes.clone(), kept, failures };
            tokio::spawn(closed.clone().run_until_cancelled_owned(upkeep.run()));
        }
        Ok(Self { database, writes, watches: SharedWatches::default(), failed_compactions: failures, closed })
    }

    /// The changes that are held for watches count toward this pool.
    pub fn count_watches_in(&self, pool: &Arc<Pool>) {
        self.watches.count_in(pool);
    }

    /// How many restores this process has noticed.
    pub fn restores(&self) -> u64 {
        self.database.history_number()
    }

    pub async fn sample_history(&self) -> Result<HistorySample, Error> {
        let Changes { latest, history, .. } = self.span().await?;
        let cluster_id = history.identity.cluster_id.cast_unsigned();
        Ok(HistorySample { cluster_id, before: latest, raft_index: None, after: latest })
    }

    /// How often a key has been written since its creation, and when last.
    pub async fn key_version(&self, key: &[u8]) -> Result<Option<(i64, Revision)>, Error> {
        let read = |row: &Row| Ok((row.try_get(0)?, Revision(row.try_get(1)?)));
        self.first_row("SELECT * FROM stowage.key_version($1, $2, $3)", &[(&key, Type::BYTEA)], read).await
    }

    /// The server's version, and the bytes that the schema takes.
    pub async fn status(&self) -> Result<(String, u64), Error> {
        let sql = "SELECT current_setting('server_version'), pg_total_relation_size('stowage.log') \
                   + pg_total_relation_size('stowage.keys') FROM stowage.latest($1, $2)";
        let read = |row: &Row| Ok((row.try_get(0)?, row.try_get::<_, i64>(1)?.unsigned_abs()));
        let silent = |_| Error::Unavailable(format!("{}: it does not answer", self.database.endpoint));
        let status = tokio::time::timeout(HEALTH_TIMEOUT, self.first_row(sql, &[], read)).await.map_err(silent)?;
        Ok(status?.unwrap_or_default())
    }

    async fn first_row<T>(
        &self,
        sql: &str,
        arguments: Arguments<'_>,
        read: impl FnOnce(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Option<T>, Error> {
        let answer = self.database.ask(None, sql, arguments).await.map_err(|fault| self.database.error(fault))?;
        answer.rows.first().map(read).transpose().map_err(|error| self.database.error(error))
    }

    async fn span(&self) -> Result<Changes, Error> {
        detached(&self.database, |database| async move { Changes::span(&database).await }).await
    }

    async fn submit(&self, operations: Vec<Operation>, guard: Option<Guard>) -> Result<Outcome, Error> {
        if operations.iter().any(Operation::is_too_large) {
            return Err(Error::TooLarge);
        }
        let ((reply, answer), history) = (oneshot::channel(), self.restores());
        let closed = || format!("{}: it has been closed", self.database.endpoint);
        let request = Request { operations, guard, history, reply };
        self.writes.send(request).await.map_err(|_| Error::Unavailable(closed()))?;
        answer.await.unwrap_or_else(|_| Err(Error::OutcomeUnknown(closed())))
    }

    fn stop(&self) {
        self.closed.cancel();
        self.database.disconnect();
        self.database.history().inspect(|history| history.end_watches());
    }
}

/// In a task of its own, so that a caller who is not polled for a while holds up no connection.
fn detached<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
    database: &Arc<Database>,
    read: impl FnOnce(Arc<Database>) -> F,
) -> BoxFuture<'static, Result<T, Error>> {
    let task = AbortOnDropHandle::new(tokio::spawn(read(database.clone())));
    task.map(|done| done.unwrap_or_else(|error| Err(Error::Unavailable(error.to_string())))).boxed()
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

#[derive(Clone)]
struct LogOfHistory {
    database: Arc<Database>,
    number: u64,
}

impl Log for LogOfHistory {
    fn changes(&self, range: KeyRange, after: Revision) -> LogRead {
        let number = self.number;
        let read = |database: Arc<Database>| async move {
            match Changes::read(&database, Some(number), &range, after).await? {
                Changes { compacted, .. } if after < compacted => Err(Error::Compacted),
                Changes { changes, through, .. } => Ok((changes, through)),
            }
        };
        detached(&self.database, read)
    }

    fn why_ended(&self) -> Error {
        match self.database.history_number() == self.number {
            true => Error::Unavailable(format!("{}: its changes cannot be followed", self.database.endpoint)),
            false => self.database.error(Fault::OtherHistory),
        }
    }
}

#[async_trait]
impl Backend for Postgres {
    async fn read(&self, read: Read) -> Result<Page, Error> {
        detached(&self.database, |database| async move { read::page(&database, read).await }).await
    }

    async fn swap(&self, Write { key, expect, mutation, guard }: Write) -> Result<Swap, Error> {
        let operation = Operation { key: key.clone(), expect: Some(expect), mutation };
        let (latest, current) = match self.submit(vec![operation], guard).await? {
            Outcome::Committed(revision) => return Ok(Swap::Committed(revision)),
            Outcome::Lost { latest, modified: Some(_), value: None } => {
                let page = self.read(Read { at: Some(latest), ..Read::of(KeyRange::single(&key)) }).await;
                let unread = |why| Error::Unavailable(format!("the key has changed, and cannot be read: {why}"));
                (latest, page.map_err(unread)?.entries.pop())
            }
            Outcome::Lost { latest, modified, value } => {
                (latest, modified.zip(value).map(|(modified, value)| Entry { key, value, modified }))
            }
        };
        Ok(Swap::Lost { current, latest })
    }

    async fn load(&self, BatchWrite { mut changes, guard }: BatchWrite) -> Result<Revision, Error> {
        if changes.is_empty() {
            // No key is empty, so this only checks the guard.
            changes.push((Bytes::new(), None));
        }
        let operation = |(key, new): (_, Option<ValueWithTtl>)| {
            let mutation = new.map_or(Mutation::Delete, |ValueWithTtl { value, ttl }| Mutation::Put { value, ttl });
            Operation { key, expect: None, mutation }
        };
        let (Outcome::Committed(latest) | Outcome::Lost { latest, .. }) =
            self.submit(changes.into_iter().map(operation).collect(), Some(guard)).await?;
        Ok(latest)
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Error> {
        let Changes { latest, compacted, history, .. } = self.span().await?;
        let log = LogOfHistory { database: self.database.clone(), number: history.number };
        let (number, tail) = history.tail(latest);
        // After the tail was taken, which nobody would end now.
        if self.closed.is_cancelled() || history.number != self.restores() {
            history.end_watches();
            return Err(log.why_ended());
        }
        if after < history.floor {
            return Err(self.database.error(Fault::OtherHistory));
        }
        TailSource { log, tail, latest, compacted, history: number }.watch(&self.watches, range, after).await
    }

    async fn compact(&self, revision: Revision) -> Result<(), Error> {
        let arguments: Arguments = &[(&revision.0, Type::INT8)];
        let latest = self.first_row("SELECT stowage.compact($1, $2, $3)", arguments, |row| row.try_get(0)).await?;
        if latest < Some(revision.0) { Err(Error::FutureRevision) } else { Ok(()) }
    }

    async fn compacted(&self) -> Result<Option<Revision>, Error> {
        Ok(Some(self.span().await?.compacted).filter(|compacted| compacted.0 > 0))
    }

    fn failed_compactions(&self) -> u64 {
        self.failed_compactions.load(Relaxed)
    }

    async fn health(&self) -> Vec<EndpointHealth> {
        let status = self.status().await.map_err(|it| it.to_string());
        let space = status.as_ref().ok().map(|&(_, size)| Space { size, ..Space::default() });
        let state = status.map(|(version, _)| format!("PostgreSQL {version}"));
        vec![EndpointHealth { endpoint: self.database.endpoint.clone(), state, space }]
    }

    async fn close(&self) {
        self.stop();
    }
}
