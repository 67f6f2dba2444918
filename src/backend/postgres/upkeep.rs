//! Compaction and expiry, in small steps. Every replica offers to take the next one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::types::Type;

use super::database::{Answer, Database};
use super::fault::Fault;
use super::read::bytes;
use super::write::{Operation, Request};
use crate::backend::{Expect, Mutation, Revision};

const PAUSE: Duration = Duration::from_millis(500);
const EXPIRED_AT_ONCE: i64 = 200;

pub struct Upkeep {
    pub database: Arc<Database>,
    pub writes: mpsc::Sender<Request>,
    /// For how long history is kept. Without it, only what callers compact goes.
    pub kept: Option<Duration>,
    pub failures: Arc<AtomicU64>,
}

impl Upkeep {
    pub async fn run(self) {
        let mut logged = None;
        loop {
            let (swept, expired) = (self.sweep().await, self.expire().await);
            // An outage shows in every call, but this would show in none.
            if let Err(Fault::Rejected(why) | Fault::Full(why)) = &swept {
                self.failures.fetch_add(1, Relaxed);
                if logged.replace(why.clone()).as_ref() != Some(why) {
                    tracing::warn!("cannot compact {}: {why}", self.database.endpoint);
                }
            }
            if !matches!((swept, expired), (Ok(true), _) | (_, Ok(true))) {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    /// Like the next, true if more is due.
    async fn sweep(&self) -> Result<bool, Fault> {
        let kept = self.kept.map(|kept| kept.as_millis().min(1 << 44) as i64);
        let answer = self.database.ask(None, "SELECT stowage.sweep($1, $2, $3)", &[(&kept, Type::INT8)]).await?;
        Ok(answer.rows.first().map(|row| row.try_get(0)).transpose()? == Some(true))
    }

    /// By deletions like any other, so of two replicas only one succeeds.
    async fn expire(&self) -> Result<bool, Fault> {
        let sql = "SELECT * FROM stowage.expired($1, $2, $3)";
        let Answer { rows, history } = self.database.ask(None, sql, &[(&EXPIRED_AT_ONCE, Type::INT8)]).await?;
        let mut answers = Vec::new();
        for row in &rows {
            let (key, expect) = (bytes(row, 0)?.unwrap_or_default(), Expect::Modified(Revision(row.try_get(1)?)));
            let operations = vec![Operation { key, expect: Some(expect), mutation: Mutation::Delete }];
            let (reply, answer) = oneshot::channel();
            let _ = self.writes.send(Request { operations, guard: None, history: history.number, reply }).await;
            answers.push(answer);
        }
        let has_worked = join_all(answers).await.iter().all(|answer| matches!(answer, Ok(Ok(_))));
        Ok(has_worked && rows.len() as i64 == EXPIRED_AT_ONCE)
    }
}
