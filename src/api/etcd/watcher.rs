//! One watch of a stream. It takes its next update only when the last has been sent, so a slow client holds little.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::errors;
use super::place::{Place, ends_history};
use super::wire::{self, Event, KeyValue, WatchCreateRequest, WatchResponse, header};
use crate::backend::{Change, DAMAGED_VALUE, Revision, Update, Watch};

/// What kubeadm sets for etcd.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// A response ends with the revision that takes it past this.
const RESPONSE_BYTES: usize = 1 << 20;

/// The responses of a stream. An error ends it, and all its watches. Until it is encoded, a response shares its values.
#[derive(Clone)]
pub struct Outbox(pub mpsc::Sender<Result<WatchResponse, Status>>);

impl Outbox {
    pub async fn send(&self, response: WatchResponse) {
        // A stream that has ended stops its tasks.
        let _ = self.0.send(Ok(response)).await;
    }

    pub async fn fail(&self, error: Status) {
        let _ = self.0.send(Err(error)).await;
    }
}

/// What a client can ask of a watch that runs.
#[derive(Default)]
pub struct Signals {
    pub progress: Notify,
    pub cancel: CancellationToken,
}

pub struct Watcher {
    pub id: i64,
    pub request: WatchCreateRequest,
    pub place: Place,
    /// The client has, or does not want, every change up to here. It may lie in the future.
    pub position: Revision,
    pub signals: Arc<Signals>,
    pub outbox: Outbox,
}

enum End {
    Canceled,
    Compacted,
    Failed(Status),
}

impl Watcher {
    /// Without a `watch` it ends as compacted.
    pub async fn run(mut self, watch: Option<Box<dyn Watch>>) {
        let end = match watch {
            Some(watch) => self.follow(watch).await,
            None => End::Compacted,
        };
        let compact_revision = match end {
            End::Failed(error) => return self.outbox.fail(error).await,
            End::Canceled => 0,
            // The first revision from which a watch may work.
            End::Compacted => {
                let missed = self.position.0.saturating_add(1);
                self.place.compacted().await.map_or(missed, |it| it.0.max(missed)).saturating_add(1).max(1)
            }
        };
        self.outbox.send(WatchResponse { canceled: true, compact_revision, ..self.response() }).await;
    }

    async fn follow(&mut self, mut watch: Box<dyn Watch>) -> End {
        let signals = self.signals.clone();
        let mut canceled = std::pin::pin!(signals.cancel.cancelled());
        let mut ticks = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut is_asked, mut is_idle) = (false, true);
        loop {
            let update = tokio::select! {
                biased;
                () = &mut canceled => return End::Canceled,
                () = signals.progress.notified() => {
                    is_asked |= watch.request_progress();
                    continue;
                }
                _ = ticks.tick(), if self.request.progress_notify => {
                    if std::mem::replace(&mut is_idle, true) {
                        watch.request_progress();
                    }
                    continue;
                }
                update = watch.next() => update,
            };
            match update {
                Ok(Update::Changes(changes)) => {
                    is_idle = false;
                    if let Err(end) = self.deliver(changes).await {
                        return end;
                    }
                }
                // A client resumes after the progress that it was told, so that must never lie before its start.
                Ok(Update::Progress(through)) if through >= self.position => {
                    self.position = through;
                    if std::mem::take(&mut is_asked) || self.request.progress_notify {
                        self.outbox.send(self.response()).await;
                    }
                }
                Ok(Update::Progress(_)) => {}
                Err(error) if ends_history(&error) => return End::Compacted,
                // The client resumes by itself, perhaps on a replica that fares better.
                Err(error) => {
                    return End::Failed(Status::unavailable(format!(
                        "the watch of {} was interrupted: {error}",
                        errors::shown(&self.request.key)
                    )));
                }
            }
        }
    }

    async fn deliver(&mut self, changes: Vec<Change>) -> Result<(), End> {
        let (after, mut events, mut bytes) = (self.position, Vec::new(), 0);
        let mut changes = changes.into_iter().filter(|change| change.revision > after).peekable();
        while let Some(change) = changes.next() {
            let revision = change.revision;
            if let Some(event) = self.event(change)? {
                bytes += event.encoded_len();
                events.push(event);
            }
            if changes.peek().is_none_or(|next| next.revision > revision && bytes >= RESPONSE_BYTES) {
                (self.position, bytes) = (revision, 0);
                if !events.is_empty() {
                    self.outbox.send(WatchResponse { events: std::mem::take(&mut events), ..self.response() }).await;
                }
            }
        }
        Ok(())
    }

    /// A damaged value ends the watch, and the list that follows names its key.
    fn event(&self, Change { key, revision, value, previous }: Change) -> Result<Option<Event>, End> {
        let r#type = if value.is_some() { wire::EVENT_PUT } else { wire::EVENT_DELETE };
        if self.request.filters.contains(&r#type) {
            return Ok(None);
        }
        let create_revision = if previous.is_none() { revision.0 } else { 0 };
        let value = value.unwrap_or_default();
        let kv = KeyValue { key, create_revision, mod_revision: revision.0, version: 0, value };
        let prev_kv = previous.filter(|_| self.request.prev_kv).map(KeyValue::from);
        if prev_kv.iter().chain([&kv]).any(|it| it.value == DAMAGED_VALUE) {
            return Err(End::Compacted);
        }
        Ok(Some(Event { r#type, kv, prev_kv }))
    }

    fn response(&self) -> WatchResponse {
        WatchResponse { header: header(self.position), watch_id: self.id, ..Default::default() }
    }
}
