//! Streams a backup. A task of its own reads it, so that a caller who stops reading cannot hold the snapshot for ever.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::proto::BackupResponse;
use crate::backend::Backup;
use crate::object::{Reason, Status};
use crate::server::deadline::Deadline;
use crate::store::backend_status;

const PATIENCE: Duration = Duration::from_secs(60);

pub type Parts = BoxStream<'static, Result<BackupResponse, tonic::Status>>;

pub fn parts(backup: Backup, deadline: Deadline, stopping: CancellationToken) -> Parts {
    let (sender, receiver) = mpsc::channel(1);
    let task = tokio::spawn(async move {
        let sent = stopping.run_until_cancelled(deadline.read(send(backup, sender))).await;
        sent.unwrap_or_else(|| Err(Status::unavailable("the server is stopping")))
    });
    let parts = stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
        match receiver.recv().await {
            Some(part) => Ok(Some((part, (receiver, task)))),
            None => task.await.unwrap_or_else(|error| Err(Status::internal(error))).map(|()| None).map_err(Into::into),
        }
    });
    parts.boxed()
}

async fn send(backup: Backup, sender: mpsc::Sender<BackupResponse>) -> Result<(), Status> {
    let (header, mut rest) = (backup.header.clone(), Some(backup));
    while let Some(backup) = rest {
        let data;
        (data, rest) = backup.next().await.map_err(|error| backend_status(&header.cluster, error))?;
        let keys_sent = rest.as_ref().map_or(header.keys, |rest| rest.keys_read);
        let part = BackupResponse { data, done: rest.is_none(), keys_sent, keys: header.keys };
        sender.send_timeout(part, PATIENCE).await.map_err(|_| {
            Status::new(
                Reason::Timeout,
                format_args!("the backup was given up: its caller read nothing for {PATIENCE:?}"),
            )
        })?;
    }
    Ok(())
}
