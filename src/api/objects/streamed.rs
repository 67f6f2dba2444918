//! Long work that answers as it goes. It has a task of its own, so that a caller who stops reading cannot hold it up for ever.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::object::{Reason, Status};
use crate::offload;

const PATIENCE: Duration = Duration::from_secs(60);

pub type Responses<T> = BoxStream<'static, Result<T, tonic::Status>>;

pub struct Responder<T>(mpsc::Sender<T>);

impl<T> Responder<T> {
    pub async fn send(&self, response: T) -> Result<(), Status> {
        let unread = |_| {
            Status::new(
                Reason::Timeout,
                format_args!("the call was given up: its caller read nothing for {PATIENCE:?}"),
            )
        };
        self.0.send_timeout(response, PATIENCE).await.map_err(unread)
    }
}

pub fn streamed<T: Send + 'static, F: Future<Output = Result<(), Status>> + Send + 'static>(
    stopping: &CancellationToken,
    work: impl FnOnce(Responder<T>) -> F,
) -> Responses<T> {
    let (sender, receiver) = mpsc::channel(1);
    let work = stopping.clone().run_until_cancelled_owned(offload::movable(work(Responder(sender))));
    let responses =
        stream::try_unfold((receiver, AbortOnDropHandle::new(tokio::spawn(work))), async |(mut receiver, task)| {
            if let Some(response) = receiver.recv().await {
                return Ok(Some((response, (receiver, task))));
            }
            let outcome = task
                .await
                .map_err(Status::internal)?
                .unwrap_or_else(|| Err(Status::unavailable("the server is stopping")));
            Ok(outcome.map(|()| None)?)
        });
    responses.boxed()
}
