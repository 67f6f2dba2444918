//! Reads and swaps a keyspace. Revisions here are those that are shown: the cluster's own, plus the epoch's offset.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::cluster::Record;
use super::error::Error;
use super::handle::{Caller, Epoch, Intent, Keyspace, Proof, nothing};
use super::pool::Access;
use super::records::{FORMAT, Fence, Location};
use crate::backend::{self, Cluster, Entry, Expect, Mutation, Page, Read, Revision, Swap, Write};

/// Long enough to spare the cluster, and short beside the pause of a move.
const FROZEN_POLL: Duration = Duration::from_millis(5);

/// A keyspace for as long as it stays in one place. Afterwards every call fails as [`Error::Moved`].
#[derive(Clone)]
pub struct Binding {
    keyspace: Arc<Keyspace>,
    epoch: Arc<Epoch>,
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
        Ok(Self { epoch: proof.epoch.clone(), keyspace: keyspace.clone() })
    }

    pub fn location(&self) -> &Location {
        &self.epoch.at.location
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.epoch.at.cluster.settings
    }

    pub fn moved(&self) -> &CancellationToken {
        &self.epoch.moved
    }

    /// Earlier revisions are of another place.
    pub fn first_revision(&self) -> Revision {
        self.shown(self.epoch.first)
    }

    pub fn error(&self, error: backend::Error) -> Error {
        if error == backend::Error::Fenced { Error::Moved } else { self.epoch.at.cluster.error(error) }
    }

    pub(super) fn shown(&self, revision: Revision) -> Revision {
        Revision(revision.0.saturating_add(self.epoch.offset))
    }

    /// Never 0, which the backends take for absence or for the latest.
    pub(super) fn stored(&self, shown: Revision) -> Revision {
        Some(Revision(shown.0.saturating_sub(self.epoch.offset))).filter(|it| it.0 > 0).unwrap_or(Revision(-1))
    }

    pub(super) fn show(&self, entry: &mut Entry) {
        entry.modified = self.shown(entry.modified);
    }

    pub(super) fn backend(&self) -> &dyn backend::Backend {
        &*self.epoch.at.cluster.backend
    }

    pub async fn read(&self, read: Read) -> Result<Page, Error> {
        let (mut proof, read) = (self.here(self.keyspace.proof.load_full())?, self.stored_read(read));
        loop {
            let asked = Instant::now();
            match proof.read(read.clone()).await {
                Err(backend::Error::Fenced) => proof = self.look_again(&proof, Intent::Read).await?,
                outcome => return self.confirm(asked, outcome).map(|page| self.shown_page(page)),
            }
        }
    }

    /// For the later pages of a read at one revision, which stays as it is after a move.
    pub async fn read_on(&self, read: Read) -> Result<Page, Error> {
        self.epoch.at.cluster.read(self.stored_read(read)).await.map(|page| self.shown_page(page))
    }

    /// The latest revision, at the cost of the smallest read. Fails if the keyspace cannot be read at `at`.
    pub async fn latest(&self, at: Option<Revision>) -> Result<Revision, Error> {
        Ok(self.read(Read { at, ..nothing(&self.epoch.at.range().start) }).await?.latest)
    }

    /// Waits while the fence is frozen.
    pub async fn swap(&self, key: &Bytes, expect: Expect, mutation: Mutation) -> Result<Swap, Error> {
        self.check_own_write(key).await?;
        let intent = if matches!(mutation, Mutation::Delete) { Intent::Delete } else { Intent::Write };
        let expect = if let Expect::Modified(shown) = expect { Expect::Modified(self.stored(shown)) } else { expect };
        let (mut proof, mut pause) = (self.here(self.keyspace.proof.load_full())?, None);
        loop {
            if proof.admits >= intent {
                let (asked, guard) = (Instant::now(), Some(proof.guard.clone()));
                match self.confirm(
                    asked,
                    proof.swap(Write { key: key.clone(), expect, mutation: mutation.clone(), guard }).await,
                ) {
                    Err(Error::Moved) => {}
                    Err(error) => return Err(error),
                    Ok(Swap::Committed(revision)) => return Ok(Swap::Committed(self.shown(revision))),
                    Ok(Swap::Lost { mut current, latest }) => {
                        current.iter_mut().for_each(|entry| self.show(entry));
                        return Ok(Swap::Lost { current, latest: self.shown(latest) });
                    }
                }
            } else if let Some(pause) = pause.replace(FROZEN_POLL) {
                sleep(pause).await;
            }
            proof = self.look_again(&proof, intent).await?;
        }
    }

    /// Of the whole cluster, and so only of one in which this installation keeps something.
    pub async fn compact(&self, revision: Revision) -> Result<(), Error> {
        self.check_own_write(b"").await?;
        let (at, root) = (&self.epoch.at, self.keyspace.shared.table.borrow().fences());
        let is_serving = |record: &Record| record.decode::<Fence>(FORMAT).is_ok_and(|it| it.is_serving());
        if at.cluster.etcd().is_some()
            && !at.has_keys().await?
            && !at.cluster.list(&root).await?.1.values().any(is_serving)
        {
            let why = "this installation keeps no objects there, and the history of others is theirs to compact";
            return Err(self.error(backend::Error::Refused(why.to_owned())));
        }
        self.backend().compact(self.stored(revision)).await.map_err(|error| self.error(error))
    }

    /// The revision before which nothing can be read here, if there is one.
    pub async fn compacted(&self) -> Result<Option<Revision>, Error> {
        let compacted = self.backend().compacted().await.map_err(|error| self.error(error))?;
        Ok(compacted.max(Some(self.epoch.first).filter(|first| first.0 > 0)).map(|revision| self.shown(revision)))
    }

    /// Whether our writes would stand beside those of a live kube-apiserver.
    pub async fn is_shared_with_kube_apiserver(&self) -> Result<bool, Error> {
        let pool = &self.keyspace.shared.pool;
        Ok(pool.access == Access::SharedWithKubeApiserver
            && Box::pin(pool.kube_apiservers.sign(self.cluster(), &self.epoch.at.range().start)).await?.is_some())
    }

    async fn check_own_write(&self, key: &[u8]) -> Result<(), Error> {
        match self.keyspace.caller {
            Caller::OwnApi(_) => self.keyspace.shared.pool.check_own_write(self.cluster(), key).await,
            Caller::EtcdApi => Ok(()),
        }
    }

    pub(super) fn is_confirmed_within(&self, time: Duration) -> bool {
        self.epoch.confirmed.lock().is_some_and(|asked| asked.elapsed() < time)
    }

    fn stored_read(&self, read: Read) -> Read {
        Read {
            at: read.at.map(|it| self.stored(it)),
            modified_after: read.modified_after.map(|it| self.stored(it)),
            ..read
        }
    }

    fn shown_page(&self, mut page: Page) -> Page {
        page.entries.iter_mut().for_each(|entry| self.show(entry));
        Page { latest: self.shown(page.latest), ..page }
    }

    fn confirm<T>(&self, asked: Instant, outcome: Result<T, backend::Error>) -> Result<T, Error> {
        let answer = outcome.map_err(|error| self.error(error))?;
        let mut confirmed = self.epoch.confirmed.lock();
        *confirmed = (*confirmed).max(Some(asked));
        Ok(answer)
    }

    async fn look_again(&self, seen: &Arc<Proof>, intent: Intent) -> Result<Arc<Proof>, Error> {
        self.here(Some(Box::pin(self.keyspace.look_again(Some(seen), intent)).await?))
    }

    fn here(&self, proof: Option<Arc<Proof>>) -> Result<Arc<Proof>, Error> {
        proof.filter(|proof| Arc::ptr_eq(&proof.epoch, &self.epoch)).ok_or(Error::Moved)
    }
}
