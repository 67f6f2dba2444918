//! The history that the clusters still have of a keyspace, through the moves that kept its versions.

use std::sync::Arc;

use super::binding::Binding;
use super::epoch::Epoch;
use super::error::Error;
use crate::backend::{self, Change, KeyRange, Replay, Revision};

pub struct Retained {
    /// The oldest state that can be read. The changes follow it.
    pub oldest: Revision,
    range: KeyRange,
    /// The latest first, each with its cluster's revisions.
    epochs: Vec<(Arc<Epoch>, Revision, Revision)>,
    current: Option<(Arc<Epoch>, Replay)>,
}

impl Retained {
    pub async fn of(binding: &Binding, range: KeyRange) -> Result<Self, Error> {
        let (proof, latest) = binding.confirm().await?;
        let (mut epoch, mut epochs) = (proof.epochs.last.clone(), Vec::new());
        let (mut cuts, mut oldest) = (proof.epochs.cuts().rev(), latest);
        loop {
            let kept = match backend::retained(&*epoch.at.cluster.backend, epoch.marker()).await {
                Ok((kept, _)) => kept.max(epoch.first),
                Err(error) if epochs.is_empty() => return Err(epoch.error(error)),
                Err(_) => break,
            };
            let last = if epochs.is_empty() { epoch.stored(latest) } else { epoch.cut.get().copied().unwrap_or(kept) };
            oldest = epoch.shown(kept.min(last));
            epochs.push((epoch.clone(), kept, last));
            let Some(cut) = cuts.next().filter(|_| kept <= epoch.first) else { break };
            let Ok((earlier, _)) = binding.holding(&proof, Revision(cut.0 - 1)).await else { break };
            epoch = earlier;
        }
        Ok(Self { oldest, range, epochs, current: None })
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Change>>, Error> {
        loop {
            if let Some((epoch, replay)) = &mut self.current
                && let Some(mut changes) = replay.next().await.map_err(|error| epoch.error(error))?
            {
                changes.retain(|it| it.key != epoch.marker());
                for change in &mut changes {
                    change.revision = epoch.shown(change.revision);
                    change
                        .previous
                        .iter_mut()
                        .try_for_each(|entry| epoch.show(entry))
                        .map_err(|error| epoch.error(error))?;
                }
                return Ok(Some(changes));
            }
            let Some((epoch, after, through)) = self.epochs.pop() else { return Ok(None) };
            let replay = Replay::open(&*epoch.at.cluster.backend, self.range.clone(), after, through).await;
            self.current = Some((epoch.clone(), replay.map_err(|error| epoch.error(error))?));
        }
    }
}
