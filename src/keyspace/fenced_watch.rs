//! A backend's watch that follows a keyspace through its moves, and tells nothing of a place once that has been left.
//!
//! It waits at a move's marker, and then goes on in the next epoch or where it is. A place can also be given up without a
//! marker, and the clean-up of an old copy looks like the deletion of every object. A watch cannot carry a guard, so an
//! update passes only if the fence was seen standing a moment ago, and nobody touches a place until `QUARANTINE` after it
//! was left.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::sleep;

use super::binding::Binding;
use super::epoch::Epoch;
use super::error::Error;
use super::handle::Proof;
use crate::backend::{self, Change, KeyRange, Revision, Update, Watch};

const TRUST: Duration = Duration::from_millis(500);
/// Longer than `TRUST` by what two clocks may differ in speed.
pub const QUARANTINE: Duration = Duration::from_millis(600);
/// Only a replica that is cut off from the default cluster learns of a move without a marker this way.
const IDLE_CHECK: Duration = Duration::from_secs(30);
const ATTEMPTS: usize = 20;
const PAUSE: Duration = Duration::from_millis(250);

/// The watch of one epoch's whole directory, so that its marker is seen.
struct EpochWatch {
    epoch: Arc<Epoch>,
    inner: Box<dyn Watch>,
    /// The cut of the marker that it stands at.
    waits_at: Option<Revision>,
}

/// What has been waited for.
enum Step {
    Confirmed(Update),
    StillFrozen(Revision, Arc<Proof>),
    Thawed,
    Moved(EpochWatch),
}

struct FencedWatch {
    binding: Binding,
    range: KeyRange,
    current: EpochWatch,
    /// Kept here, so that `next` is safe to cancel.
    step: Option<BoxFuture<'static, Result<Step, Error>>>,
    /// What came with a marker and after it. It counts only if the move fails.
    after_marker: Vec<Change>,
    /// At a marker, the cluster's own progress is of no use.
    wants_progress: AtomicBool,
}

/// Follows the changes later than `after`. [`Binding::error`] translates its errors.
pub async fn watch(binding: &Binding, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Error> {
    let (current, binding) = (start(binding, after).await?, binding.clone());
    let (step, after_marker, wants_progress) = Default::default();
    Ok(Box::new(FencedWatch { binding, range, current, step, after_marker, wants_progress }))
}

async fn start(binding: &Binding, after: Revision) -> Result<EpochWatch, Error> {
    // The revision may be of an epoch that this process has not heard of, or lie beyond a marker that is yet to be put.
    let (proof, latest) = binding.confirm().await?;
    if after > latest {
        return Err(binding.error(backend::Error::FutureRevision));
    }
    let (epoch, after) = binding.holding(&proof, after).await?;
    let cut = if Arc::ptr_eq(&epoch, &proof.epochs.last) { proof.cut } else { epoch.cut.get().copied() };
    let inner = epoch.at.cluster.backend.watch(KeyRange::under(epoch.marker()), after).await;
    let inner = inner.map_err(|error| epoch.error(error))?;
    Ok(EpochWatch { waits_at: cut.filter(|cut| epoch.at.cut_of(after) >= *cut), epoch, inner })
}

/// `frozen` is the last proof that the fence was frozen at `cut`.
async fn outcome(binding: &Binding, epoch: &Epoch, cut: Revision, frozen: Option<&Arc<Proof>>) -> Result<Step, Error> {
    let proof = match frozen {
        Some(frozen) => binding.look_soon(frozen).await?,
        None => binding.confirm().await?.0,
    };
    Ok(match epoch.cut.get() {
        Some(end) if *end == cut => Step::Moved(start(binding, epoch.shown(cut)).await?),
        None if proof.cut == Some(cut) => Step::StillFrozen(cut, proof),
        _ => Step::Thawed,
    })
}

/// Outlasts a short outage.
async fn patiently<T, F: Future<Output = Result<T, Error>>>(
    binding: &Binding,
    work: impl Fn() -> F,
) -> Result<T, Error> {
    for _ in 1..ATTEMPTS {
        match work().await {
            Err(_) if binding.moved().is_cancelled() => return Err(Error::Moved),
            Err(error) if error.of_backend() != Some(&backend::Error::Compacted) => sleep(PAUSE).await,
            outcome => return outcome,
        }
    }
    work().await
}

impl FencedWatch {
    fn wait_at(&mut self, cut: Revision, frozen: Option<Arc<Proof>>) {
        let (binding, epoch) = (self.binding.clone(), self.current.epoch.clone());
        let wait = async move { patiently(&binding, || outcome(&binding, &epoch, cut, frozen.as_ref())).await };
        self.step = Some(wait.boxed());
    }

    /// `None` if none of it is for the caller.
    fn shown(&mut self, update: Update) -> Result<Option<Update>, backend::Error> {
        let epoch = &self.current.epoch;
        let (mut changes, mut through) = match update {
            Update::Progress(through) => (Vec::new(), Some(through)),
            Update::Changes(changes) => (changes, None),
        };
        if let Some(index) = changes.iter().position(|it| it.key == epoch.marker() && it.value.is_some()) {
            self.after_marker = changes.split_off(index + 1);
            self.current.waits_at = Some(epoch.at.cut_of(changes[index].revision));
        }
        // The marker has been skipped, and so may other changes have been.
        if changes.last().map(|it| it.revision).or(through).zip(epoch.cut.get()).is_some_and(|(it, cut)| it > *cut) {
            return Err(backend::Error::Compacted);
        }
        changes.retain(|it| it.key != epoch.marker() && self.range.contains(&it.key));
        for change in &mut changes {
            change.revision = epoch.shown(change.revision);
            change.previous.iter_mut().try_for_each(|entry| epoch.show(entry))?;
        }
        through = through.map(|it| epoch.shown(it));
        Ok(if changes.is_empty() { through.map(Update::Progress) } else { Some(Update::Changes(changes)) })
    }

    async fn advance(&mut self) -> Result<Option<Update>, backend::Error> {
        if let Some(cut) = self.current.waits_at.filter(|_| self.step.is_none()) {
            self.wait_at(cut, None);
        }
        if let Some(step) = &mut self.step {
            let step = step.await;
            self.step = None;
            return self.take(step.map_err(of_watch)?);
        }
        let update = tokio::select! {
            biased;
            update = self.current.inner.next() => update?,
            () = self.binding.moved().cancelled() => return Err(backend::Error::Fenced),
            () = sleep(IDLE_CHECK) => {
                let _ = self.binding.confirm().await;
                return Ok(None);
            }
        };
        if let Update::Progress(_) = update {
            *self.wants_progress.get_mut() = false;
        }
        if self.binding.is_confirmed_within(TRUST) {
            return self.shown(update);
        }
        let binding = self.binding.clone();
        let confirm = async move { patiently(&binding, || binding.confirm()).await.map(|_| Step::Confirmed(update)) };
        self.step = Some(confirm.boxed());
        Ok(None)
    }

    fn take(&mut self, step: Step) -> Result<Option<Update>, backend::Error> {
        match step {
            Step::Confirmed(update) => self.shown(update),
            Step::StillFrozen(cut, proof) => {
                self.wait_at(cut, Some(proof));
                let is_wanted = std::mem::take(self.wants_progress.get_mut());
                Ok(is_wanted.then(|| Update::Progress(self.current.epoch.shown(cut))))
            }
            Step::Thawed => {
                self.current.waits_at = None;
                let changes = std::mem::take(&mut self.after_marker);
                self.shown(Update::Changes(changes))
            }
            Step::Moved(next) => {
                (self.current, self.after_marker) = (next, Vec::new());
                // So that a caller who has to resume does not need the old cluster.
                Ok(Some(Update::Progress(self.current.epoch.shown(self.current.epoch.first))))
            }
        }
    }
}

fn of_watch(error: Error) -> backend::Error {
    match error {
        Error::Moved => backend::Error::Fenced,
        Error::Backend { error: backend::Error::Compacted, .. } => backend::Error::Compacted,
        error => backend::Error::Unavailable(error.to_string()),
    }
}

#[async_trait]
impl Watch for FencedWatch {
    async fn next(&mut self) -> Result<Update, backend::Error> {
        loop {
            if let Some(update) = self.advance().await? {
                return Ok(update);
            }
        }
    }

    fn request_progress(&self) -> bool {
        let is_trusted = self.current.inner.request_progress();
        self.wants_progress.fetch_or(is_trusted, Relaxed);
        is_trusted
    }

    fn take_resumed(&self) -> bool {
        self.current.inner.take_resumed()
    }
}
