//! Reads and swaps a keyspace. Revisions here are those that are shown, which [`Epoch`] translates.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::cluster::Record;
use super::epoch::{Epoch, Epochs};
use super::error::Error;
use super::handle::{Caller, History, Intent, Keyspace, Proof, nothing};
use super::pool::Access;
use super::records::{FORMAT, Fence, Location};
use crate::backend::{self, Cluster, Expect, Mutation, Page, Read, Revision, Swap, Write};

/// Long enough to spare the cluster, and short beside the pause of a move.
const FROZEN_POLL: Duration = Duration::from_millis(5);
/// Time stands still behind a marker, so a reader too has to notice a mover that has died.
const FROZEN_RECHECK: Duration = Duration::from_millis(250);
/// No key has it, so a swap that expects it only tells what is there.
const NO_REVISION: Revision = Revision(-1);

/// A keyspace for as long as its revisions keep their meaning, which they do when only its cluster changes. Afterwards
/// every call fails as [`Error::Moved`].
#[derive(Clone)]
pub struct Binding {
    keyspace: Arc<Keyspace>,
    history: Arc<History>,
    /// As they were when it was made.
    epochs: Arc<Epochs>,
}

/// A fence as it was when it admitted writes.
pub struct SeenFence {
    proof: Arc<Proof>,
    has_changed: AtomicBool,
}

impl SeenFence {
    /// Whether a swap behind it has failed for that reason, and so has written nothing.
    pub fn has_changed(&self) -> bool {
        self.has_changed.load(Relaxed)
    }
}

impl Binding {
    pub async fn of(keyspace: &Arc<Keyspace>) -> Result<Self, Error> {
        let mut proof = keyspace.look_again(None, Intent::Read).await?;
        // kube-apiserver's cache keeps the first revision that it sees, so only a move may change the cluster after that.
        if matches!(keyspace.caller, Caller::EtcdApi) && !proof.is_placed() && keyspace.shared.resolver().is_writable()
        {
            match keyspace.look_again(Some(&proof), Intent::Write).await {
                Err(error) if error.is_refused_write() || matches!(error, Error::NoRoom(_)) => {}
                placed => proof = placed?,
            }
        }
        Ok(Self { keyspace: keyspace.clone(), history: proof.history.clone(), epochs: proof.epochs.clone() })
    }

    /// When it was made, as is [`Self::cluster`].
    pub fn location(&self) -> &Location {
        &self.epochs.last.at.location
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.epochs.last.at.cluster.settings
    }

    /// Whether the keyspace is still where it was when this was made.
    pub fn is_in_place(&self) -> bool {
        self.epochs.last.cut.get().is_none() && !self.moved().is_cancelled()
    }

    pub fn shares_history_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.history, &other.history)
    }

    pub fn moved(&self) -> &CancellationToken {
        &self.history.ended
    }

    /// Earlier revisions are of another history, or forgotten.
    pub fn first_revision(&self) -> Revision {
        self.latest_epochs().first_shown()
    }

    pub fn error(&self, error: backend::Error) -> Error {
        if error == backend::Error::Fenced { Error::Moved } else { self.latest_epochs().last.at.cluster.error(error) }
    }

    pub async fn read(&self, read: Read) -> Result<Page, Error> {
        let is_earlier = |epochs: &Epochs| read.at.is_some_and(|at| epochs.is_earlier(at));
        let wanted = |epoch: &Epoch| read.at.map(|at| epoch.stored(at).max(epoch.first));
        let stored = |Proof { epochs, cut, .. }: &Proof| match is_earlier(epochs) {
            true => nothing(epochs.last.marker()),
            false => epochs.last.stored_read(&read, wanted(&epochs.last).into_iter().chain(*cut).min()),
        };
        let (proof, page) = self.guarded(stored).await?;
        let (epoch, is_earlier) = (&proof.epochs.last, is_earlier(&proof.epochs));
        if wanted(epoch) > Some(page.latest) && !is_earlier {
            return Err(self.error(backend::Error::FutureRevision));
        }
        let page = epoch.shown_page(page).map_err(|error| self.error(error))?;
        match is_earlier {
            true => Ok(Page { latest: page.latest, ..Box::pin(self.read_on(read)).await? }),
            false => Ok(page),
        }
    }

    /// For the later pages of a read at one revision, which stays as it is whatever becomes of the fence.
    pub async fn read_on(&self, read: Read) -> Result<Page, Error> {
        let resolver = self.keyspace.shared.resolver();
        let (epoch, at) = self.latest_epochs().holding(&resolver, read.at.unwrap_or(NO_REVISION)).await?;
        let page = epoch.at.cluster.backend.read(epoch.stored_read(&read, Some(at))).await;
        page.and_then(|page| epoch.shown_page(page)).map_err(|error| epoch.error(error))
    }

    /// The latest revision, at the cost of the smallest read. Fails if the keyspace cannot be read at `at`.
    pub async fn latest(&self, at: Option<Revision>) -> Result<Revision, Error> {
        match at {
            None => Ok(self.confirm().await?.1),
            Some(_) => Ok(self.read(Read { at, ..nothing(self.epochs.last.marker()) }).await?.latest),
        }
    }

    /// Waits while the fence is frozen.
    pub async fn swap(&self, key: &Bytes, expect: Expect, mutation: Mutation) -> Result<Swap, Error> {
        self.check_own_write(key).await?;
        let intent = if matches!(mutation, Mutation::Delete) { Intent::Delete } else { Intent::Write };
        let (mut proof, mut pause) = (self.here(self.keyspace.proof.load_full())?, None);
        loop {
            if proof.admits >= intent {
                let asked = Instant::now();
                match swap(&proof, key, expect, &mutation).await {
                    Err(backend::Error::Fenced) => {}
                    outcome => return self.note_answer(asked, outcome),
                }
            } else if let Some(pause) = pause.replace(FROZEN_POLL) {
                sleep(pause).await;
            }
            proof = self.look_again(&proof, intent).await?;
        }
    }

    /// Waits while the fence is frozen.
    pub async fn open_fence(&self, key: &Bytes) -> Result<SeenFence, Error> {
        self.check_own_write(key).await?;
        let (mut proof, mut pause) = (self.here(self.keyspace.proof.load_full())?, None);
        while proof.admits < Intent::Write {
            if let Some(pause) = pause.replace(FROZEN_POLL) {
                sleep(pause).await;
            }
            proof = self.look_again(&proof, Intent::Write).await?;
        }
        Ok(SeenFence { proof, has_changed: false.into() })
    }

    /// A swap that fails if the fence has been written since it was seen.
    pub async fn swap_behind(
        &self,
        fence: &SeenFence,
        key: &Bytes,
        expect: Expect,
        mutation: Mutation,
    ) -> Result<Swap, Error> {
        let (asked, outcome) = (Instant::now(), swap(&fence.proof, key, expect, &mutation).await);
        if outcome == Err(backend::Error::Fenced) {
            self.look_again(&fence.proof, Intent::Write).await?;
            fence.has_changed.store(true, Relaxed);
        }
        self.note_answer(asked, outcome)
    }

    /// Of the whole cluster, and so only of one in which this installation keeps something.
    pub async fn compact(&self, revision: Revision) -> Result<(), Error> {
        self.check_own_write(b"").await?;
        let (epoch, root) = (self.latest_epochs().last.clone(), self.keyspace.shared.table.borrow().fences());
        let (at, revision) = (&epoch.at, epoch.stored(revision));
        // A cluster that has been left has other resources' histories to keep.
        if revision < epoch.first {
            return Ok(());
        }
        let is_serving = |record: &Record| record.decode::<Fence>(FORMAT).is_ok_and(|it| it.is_serving());
        if at.cluster.embedded().is_none()
            && !at.has_keys().await?
            && !at.cluster.list(&root).await?.1.values().any(is_serving)
        {
            let why = "this installation keeps no objects there, and the history of others is theirs to compact";
            return Err(self.error(backend::Error::Refused(why.to_owned())));
        }
        at.cluster.backend.compact(revision).await.map_err(|error| self.error(error))
    }

    /// A revision before which nothing can be read, if there is one. A cluster that has been left may have compacted more.
    pub async fn compacted(&self) -> Result<Option<Revision>, Error> {
        let epochs = self.latest_epochs();
        let epoch = &epochs.last;
        let compacted = epoch.at.cluster.backend.compacted().await.map_err(|error| self.error(error))?;
        let here = compacted.filter(|it| *it >= epoch.first).map(|it| epoch.shown(it));
        Ok(here.or(Some(epochs.first_shown()).filter(|first| first.0 > 0)))
    }

    /// Whether our writes would stand beside those of a live kube-apiserver.
    pub async fn is_shared_with_kube_apiserver(&self) -> Result<bool, Error> {
        let pool = &self.keyspace.shared.pool;
        Ok(pool.access == Access::SharedWithKubeApiserver
            && Box::pin(pool.kube_apiservers.sign(self.cluster(), &self.epochs.last.at.range().start)).await?.is_some())
    }

    async fn check_own_write(&self, key: &[u8]) -> Result<(), Error> {
        match self.keyspace.caller {
            Caller::OwnApi(_) => {
                self.keyspace.shared.pool.check_own_write(&self.latest_epochs().last.at.cluster.settings, key).await
            }
            Caller::EtcdApi => Ok(()),
        }
    }

    /// A proof that holds now, and the latest revision.
    pub(super) async fn confirm(&self) -> Result<(Arc<Proof>, Revision), Error> {
        let (proof, page) = self.guarded(|proof| nothing(proof.epochs.last.marker())).await?;
        let latest = proof.epochs.last.shown(page.latest);
        Ok((proof, latest))
    }

    pub(super) fn is_confirmed_within(&self, time: Duration) -> bool {
        self.history.confirmed.lock().is_some_and(|asked| asked.elapsed() < time)
    }

    pub(super) async fn holding(&self, proof: &Proof, shown: Revision) -> Result<(Arc<Epoch>, Revision), Error> {
        proof.epochs.holding(&self.keyspace.shared.resolver(), shown).await
    }

    /// For one who waits for a move to end.
    pub(super) async fn look_soon(&self, seen: &Arc<Proof>) -> Result<Arc<Proof>, Error> {
        sleep(FROZEN_POLL).await;
        self.look_again(seen, Intent::Read).await
    }

    /// The read and its page have the cluster's own revisions.
    async fn guarded(&self, read: impl Fn(&Proof) -> Read) -> Result<(Arc<Proof>, Page), Error> {
        let mut proof = self.here(self.keyspace.proof.load_full())?;
        if proof.cut.is_some() && proof.seen.elapsed() > FROZEN_RECHECK {
            proof = self.look_again(&proof, Intent::Read).await?;
        }
        loop {
            let (asked, read) = (Instant::now(), read(&proof));
            let is_at_cut = read.at.is_some() && read.at == proof.cut;
            match proof.read(read).await {
                Err(backend::Error::Fenced) => proof = self.look_again(&proof, Intent::Read).await?,
                Err(backend::Error::Compacted) if is_at_cut && self.keyspace.shared.resolver().is_writable() => {
                    proof = self.look_soon(&proof).await?
                }
                outcome => {
                    let page = self.note_answer(asked, outcome)?;
                    let latest = proof.cut.unwrap_or(page.latest);
                    return Ok((proof, Page { latest, ..page }));
                }
            }
        }
    }

    fn note_answer<T>(&self, asked: Instant, outcome: Result<T, backend::Error>) -> Result<T, Error> {
        let answer = outcome.map_err(|error| self.error(error))?;
        let mut confirmed = self.history.confirmed.lock();
        *confirmed = (*confirmed).max(Some(asked));
        Ok(answer)
    }

    fn latest_epochs(&self) -> Arc<Epochs> {
        self.here(self.keyspace.proof.load_full()).map_or_else(|_| self.epochs.clone(), |proof| proof.epochs.clone())
    }

    async fn look_again(&self, seen: &Arc<Proof>, intent: Intent) -> Result<Arc<Proof>, Error> {
        self.here(Some(Box::pin(self.keyspace.look_again(Some(seen), intent)).await?))
    }

    fn here(&self, proof: Option<Arc<Proof>>) -> Result<Arc<Proof>, Error> {
        proof.filter(|proof| Arc::ptr_eq(&proof.history, &self.history)).ok_or(Error::Moved)
    }
}

/// A key that has not been written since it was moved takes two attempts: the first learns its revision in this cluster.
async fn swap(proof: &Proof, key: &Bytes, expect: Expect, mutation: &Mutation) -> Result<Swap, backend::Error> {
    let epoch = &proof.epochs.last;
    let mut stored = match expect {
        Expect::Modified(version) => Expect::Modified(epoch.stored_version(key, version).unwrap_or(NO_REVISION)),
        Expect::Absent => Expect::Absent,
    };
    loop {
        let write =
            Write { key: key.clone(), expect: stored, mutation: mutation.clone(), guard: Some(proof.guard.clone()) };
        match proof.swap(write).await? {
            Swap::Committed(revision) => return Ok(Swap::Committed(epoch.shown(revision))),
            Swap::Lost { current: Some(entry), .. } if Expect::Modified(epoch.version(&entry)?) == expect => {
                stored = Expect::Modified(entry.modified)
            }
            Swap::Lost { mut current, latest } => {
                current.iter_mut().try_for_each(|entry| epoch.show(entry))?;
                return Ok(Swap::Lost { current, latest: epoch.shown(latest) });
            }
        }
    }
}
