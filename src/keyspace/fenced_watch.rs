//! A backend's watch that tells nothing of a place once the resource has left it.
//!
//! A watch cannot carry a guard, and the clean-up of an old copy looks like the deletion of every object. So an update
//! passes only if the fence was seen standing a moment ago, and nobody touches a place until `QUARANTINE` after it was left.

use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::sleep;

use super::binding::Binding;
use crate::backend::{Error, KeyRange, Revision, Update, Watch};

const TRUST: Duration = Duration::from_millis(500);
/// Longer than `TRUST` by what two clocks may differ in speed.
pub const QUARANTINE: Duration = Duration::from_millis(600);
/// Only a replica that is cut off from the default cluster learns of a move this way.
const IDLE_CHECK: Duration = Duration::from_secs(30);
const ATTEMPTS: usize = 20;
const PAUSE: Duration = Duration::from_millis(250);

struct FencedWatch {
    binding: Binding,
    inner: Box<dyn Watch>,
    /// An update that waits for the fence to be confirmed. Kept here, so that `next` is safe to cancel.
    held: Option<BoxFuture<'static, Result<Update, Error>>>,
}

/// Follows the changes later than `after`. [`Binding::error`] translates its errors.
pub async fn watch(binding: &Binding, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, super::error::Error> {
    let inner = binding
        .backend()
        .watch(range, binding.stored(after).max(Revision(0)))
        .await
        .map_err(|error| binding.error(error))?;
    Ok(Box::new(FencedWatch { binding: binding.clone(), inner, held: None }))
}

impl FencedWatch {
    fn shown(&self, update: Update) -> Update {
        match update {
            Update::Progress(through) => Update::Progress(self.binding.shown(through)),
            Update::Changes(mut changes) => {
                for change in &mut changes {
                    change.revision = self.binding.shown(change.revision);
                    change.previous.iter_mut().for_each(|entry| self.binding.show(entry));
                }
                Update::Changes(changes)
            }
        }
    }
}

#[async_trait]
impl Watch for FencedWatch {
    async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(held) = &mut self.held {
                let outcome = held.await;
                self.held = None;
                return outcome;
            }
            let update = tokio::select! {
                biased;
                update = self.inner.next() => update?,
                () = self.binding.moved().cancelled() => return Err(Error::Fenced),
                () = sleep(IDLE_CHECK) => {
                    let _ = self.binding.latest(None).await;
                    continue;
                }
            };
            let update = self.shown(update);
            if self.binding.is_confirmed_within(TRUST) {
                return Ok(update);
            }
            self.held = Some(confirm(self.binding.clone()).map(|outcome| outcome.map(|()| update)).boxed());
        }
    }

    fn request_progress(&self) -> bool {
        self.inner.request_progress()
    }

    fn take_resumed(&self) -> bool {
        self.inner.take_resumed()
    }
}

async fn confirm(binding: Binding) -> Result<(), Error> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        match binding.latest(None).await {
            Ok(_) => return Ok(()),
            Err(_) if binding.moved().is_cancelled() => return Err(Error::Fenced),
            Err(error) if attempts == ATTEMPTS => return Err(Error::Unavailable(error.to_string())),
            Err(_) => sleep(PAUSE).await,
        }
    }
}
