//! Admin's calls on whole clusters: Backup, Usage and CompactCluster.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;

use super::options::known;
use super::proto::compact_cluster_response::Step;
use super::proto::usage_request::By;
use super::proto::usage_response::Row;
use super::proto::{BackupResponse, CompactClusterRequest, CompactClusterResponse, UsageRequest, UsageResponse};
use super::streamed::Responder;
use crate::backend::{Maintenance, Revision};
use crate::control::{Backup, BackupPart, Control, Grouping, Question, Subject, Usage, UsageProgress, cluster_named};
use crate::object::{GroupResource, Status};

/// Under what a client takes in one message by default.
const BACKUP_PART_BYTES: usize = 1 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const DEFAULT_ROWS: usize = 20;
const MAX_ROWS: usize = 5000;
const MAX_WINDOW: Duration = Duration::from_secs(300);

pub async fn backup(mut backup: Backup, out: Responder<BackupResponse>) -> Result<(), Status> {
    loop {
        let BackupPart { data, is_last, keys_read, keys, write_pause } = backup.next().await?;
        let mut pieces = data.chunks(BACKUP_PART_BYTES).peekable();
        while let Some(piece) = pieces.next() {
            let (done, write_pause) = (is_last && pieces.peek().is_none(), write_pause.try_into().ok());
            out.send(BackupResponse { data: piece.to_vec(), done, keys_sent: keys_read, keys, write_pause }).await?;
        }
        if is_last {
            return Ok(());
        }
    }
}

pub async fn usage(control: Arc<Control>, request: UsageRequest, out: Responder<UsageResponse>) -> Result<(), Status> {
    let UsageRequest { by, cluster, mut resource, namespace, limit, window } = request;
    let by = match known(by, "by")? {
        By::Unspecified => Grouping::Resource,
        By::Namespace => Grouping::Namespace,
        By::Object => Grouping::Object,
        By::Manager => Grouping::Manager,
        By::EncryptionKey => Grouping::EncryptionKey,
    };
    let window = window.map_or(Some(Duration::ZERO), |it| it.try_into().ok()).filter(|it| *it <= MAX_WINDOW);
    let window =
        window.ok_or_else(|| Status::bad_request(format_args!("`window` must be from zero to {MAX_WINDOW:?}")))?;
    let limit = Some(limit as usize).filter(|it| *it <= MAX_ROWS);
    let limit = limit.ok_or_else(|| Status::bad_request(format_args!("`limit` must be at most {MAX_ROWS}")))?;
    let (snapshot, mut gaps) = match control.whole_snapshot().await {
        Ok(snapshot) => (snapshot, Vec::new()),
        // Without its CRD, a resource's keys are still counted, but its cohabitants and their encryption are not known.
        Err((snapshot, why)) => (snapshot, Vec::from_iter((by == Grouping::EncryptionKey).then(|| why.to_string()))),
    };
    if !resource.is_empty() {
        resource = snapshot
            .route(&GroupResource::parse(&resource))
            .map_err(Status::unknown_resource)?
            .stored_as
            .value
            .name
            .to_string();
    }
    let clusters = if cluster.is_empty() {
        &snapshot.rules.clusters
    } else {
        std::slice::from_ref(cluster_named(&snapshot.rules, &cluster)?)
    };
    let (question, progress) = (Question { by, resource, namespace, window }, UsageProgress::default());
    let mut measure = Box::pin(control.usage(
        &snapshot,
        clusters,
        &question,
        if limit == 0 { DEFAULT_ROWS } else { limit },
        &progress,
    ));
    let so_far = || UsageResponse {
        read: progress.done.load(Relaxed),
        total: progress.total.load(Relaxed),
        ..Default::default()
    };
    let report = loop {
        match timeout(PROGRESS_INTERVAL, &mut measure).await {
            Ok(report) => break report?,
            Err(_) => out.send(so_far()).await?,
        }
    };
    gaps.extend(report.gaps);
    let rows = report.rows.into_iter().map(|(subject, usage)| row(subject, &usage)).collect();
    out.send(UsageResponse { done: true, rows, gaps, uncertain_bytes: report.uncertain_bytes, ..so_far() }).await
}

fn row(Subject { cluster, resource, is_copy, namespace, name, is_old_key }: Subject, usage: &Usage) -> Row {
    let Usage { objects, live_bytes, old_values, history_bytes, writes_per_second, .. } = *usage;
    let (copy, old_key, writer) = (is_copy, is_old_key, usage.main_writer().to_owned());
    Row {
        cluster,
        resource,
        copy,
        namespace,
        name,
        old_key,
        objects,
        live_bytes,
        old_values,
        history_bytes,
        writes_per_second,
        writer,
    }
}

pub async fn compact(
    control: Arc<Control>,
    request: CompactClusterRequest,
    out: Responder<CompactClusterResponse>,
) -> Result<(), Status> {
    let cluster = cluster_named(&control.snapshot().rules, &request.cluster)?.clone();
    if !request.dry_run {
        control.check_writable()?;
    }
    let compaction = control.keyspaces().plan_compaction(&cluster).await?;
    let (Revision(oldest_revision), Revision(latest)) = compaction.retained;
    let revision = if request.revision == 0 { latest } else { request.revision };
    if !(1..=latest).contains(&revision) {
        return Err(Status::bad_request(format_args!(
            "cluster {} has not reached revision {revision}; its latest is {latest}",
            cluster.name
        )));
    }
    let defragments = request.defragment && compaction.can_defragment();
    let step = |step: Step| CompactClusterResponse {
        cluster: cluster.name.clone(),
        step: step.into(),
        oldest_revision,
        revision,
        defragments,
        ..Default::default()
    };
    out.send(step(Step::Planned)).await?;
    if request.dry_run {
        return Ok(());
    }
    let (sender, mut reports) = mpsc::unbounded_channel();
    let run = async move { compaction.run(Revision(revision), defragments, &move |done| _ = sender.send(done)).await };
    let forward = async {
        while let Some(done) = reports.recv().await {
            let response = match done {
                Maintenance::AlarmCleared => step(Step::AlarmCleared),
                Maintenance::Defragmented(endpoint, size_before, size_after) => {
                    CompactClusterResponse { endpoint, size_before, size_after, ..step(Step::Defragmented) }
                }
            };
            out.send(response).await?;
        }
        Ok::<_, Status>(())
    };
    let (ran, forwarded) = tokio::join!(run, forward);
    ran.map_err(Status::from).and(forwarded)?;
    out.send(step(Step::Done)).await
}
