//! A backend's watch that tells nothing of a place once the resource has left it.
//!
//! A watch cannot carry a guard, and the clean-up of an old copy looks like the deletion of every object. So an update
//! passes only if the fence was seen standing a moment ago, and nobody touches a place until `QUARANTINE` after it was left.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::sleep;

use super::place::Place;
use crate::backend::{Error, Update, Watch};

const TRUST: Duration = Duration::from_millis(500);
/// Longer than `TRUST` by what two clocks may differ in speed.
pub const QUARANTINE: Duration = Duration::from_millis(600);
/// Only a replica that is cut off from the default cluster learns of a move this way.
const IDLE_CHECK: Duration = Duration::from_secs(30);
const ATTEMPTS: usize = 20;
const PAUSE: Duration = Duration::from_millis(250);

pub struct FencedWatch {
    place: Arc<Place>,
    inner: Box<dyn Watch>,
    /// An update that waits for the fence to be confirmed. Kept here, so that `next` is safe to cancel.
    held: Option<BoxFuture<'static, Result<Update, Error>>>,
}

impl FencedWatch {
    pub fn new(place: Arc<Place>, inner: Box<dyn Watch>) -> Self {
        Self { place, inner, held: None }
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
                () = self.place.stay.0.cancelled() => return Err(Error::Fenced),
                () = sleep(IDLE_CHECK) => {
                    let _ = self.place.latest().await;
                    continue;
                }
            };
            if self.place.is_confirmed_within(TRUST) {
                return Ok(update);
            }
            self.held = Some(confirm(self.place.clone()).map(|outcome| outcome.map(|()| update)).boxed());
        }
    }

    fn request_progress(&self) -> bool {
        self.inner.request_progress()
    }

    fn take_resumed(&self) -> bool {
        self.inner.take_resumed()
    }
}

async fn confirm(place: Arc<Place>) -> Result<(), Error> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        match place.latest().await {
            Ok(_) => return Ok(()),
            Err(_) if place.stay.is_over() => return Err(Error::Fenced),
            Err(error) if attempts == ATTEMPTS => return Err(Error::Unavailable(error.to_string())),
            Err(_) => sleep(PAUSE).await,
        }
    }
}
