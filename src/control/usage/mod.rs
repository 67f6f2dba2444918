//! What fills the clusters: live values and retained history, whoever wrote them.

mod survey;
mod tally;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::future::join_all;

pub use self::survey::Question;
use self::survey::Survey;
use self::tally::Tally;
pub use self::tally::{Grouping, Subject, Usage};
use super::stores::Stores;
use crate::backend::{self, Cluster};
use crate::codec::encryption::Kms;
use crate::config::Snapshot;
use crate::keyspace;
use crate::object::Status;

const ATTEMPTS: usize = 3;

/// However many ask, a server reads its clusters for one at a time.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// In keys and revisions.
#[derive(Default)]
pub struct UsageProgress {
    pub done: AtomicU64,
    pub total: AtomicU64,
}

pub struct UsageReport {
    /// Largest first.
    pub rows: Vec<(Subject, Usage)>,
    pub uncertain_bytes: u64,
    /// What could not be read.
    pub gaps: Vec<String>,
}

pub async fn measure(
    stores: &Stores,
    snapshot: &Snapshot,
    clusters: &[Arc<Cluster>],
    question: &Question,
    limit: usize,
    progress: &UsageProgress,
) -> Result<UsageReport, Status> {
    let (_turn, mut tally, mut gaps) = (TURN.lock().await, Tally::default(), Vec::new());
    if question.by == Grouping::EncryptionKey {
        gaps = unprovable(stores, snapshot, question).await?;
    }
    let surveys = clusters
        .iter()
        .filter(|it| stores.keyspaces.pool().has(it))
        .map(|cluster| of_cluster(stores, snapshot, cluster, question, progress));
    for outcome in join_all(Vec::from_iter(surveys)).await {
        match outcome {
            Ok((own, gap)) => {
                tally.add(own);
                gaps.extend(gap);
            }
            Err(error) => gaps.push(error.to_string()),
        }
    }
    Ok(UsageReport { rows: tally.largest(limit), uncertain_bytes: tally.uncertain_bytes, gaps })
}

/// Also has each KMS plugin say which key ID is the current one.
async fn unprovable(stores: &Stores, snapshot: &Snapshot, question: &Question) -> Result<Vec<String>, Status> {
    let mut gaps = Vec::new();
    for kms in snapshot.rules.encryption.kms_providers().iter().map(Kms::of) {
        gaps.extend(kms.health_now().await.err().map(|why| kms.failure(why)));
    }
    let copies = stores.keyspaces.copies_out_of_reach().await?.into_iter();
    let copies = copies.filter(|(resource, _)| question.resource.is_empty() || question.resource == *resource);
    gaps.extend(
        copies.map(|(resource, at)| format!("a move left an old copy of {resource} at {at}, which is not declared")),
    );
    gaps.dedup();
    Ok(gaps)
}

/// With what it leaves out.
async fn of_cluster(
    stores: &Stores,
    snapshot: &Snapshot,
    cluster: &Arc<Cluster>,
    question: &Question,
    progress: &UsageProgress,
) -> Result<(Tally, Option<String>), keyspace::Error> {
    let (contents, mut restore, mut attempts) = (stores.keyspaces.contents(cluster).await?, None, 0);
    loop {
        let (oldest, latest) = contents.retained().await?;
        progress.total.fetch_add(contents.keys + latest.0.abs_diff(oldest.0), Relaxed);
        let advance = |more| _ = progress.done.fetch_add(more, Relaxed);
        let (codecs, tally) = Default::default();
        let survey = Survey { question, snapshot, contents: &contents, advance: &advance, codecs, tally };
        let error = match survey.run(oldest.max(restore.unwrap_or(oldest))).await {
            Ok(tally) => {
                let gap = restore.map(|_| {
                    format!("cluster {}: its history from before its restore or failover is not counted", cluster.name)
                });
                return Ok((tally, gap));
            }
            Err(error) => error,
        };
        attempts += 1;
        match error.of_backend() {
            Some(backend::Error::Compacted) if attempts < ATTEMPTS => {}
            Some(backend::Error::Restored(_)) if attempts < ATTEMPTS => restore = contents.last_restore().await?,
            _ => return Err(error),
        }
    }
}
