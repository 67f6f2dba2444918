//! One place that can be reached: its keys and its fence.

use std::time::Duration;

use bytes::Bytes;

use super::cluster::{Observed, OpenCluster, Record};
use super::error::Error;
use super::records::{Assignment, Fence, Location};
use crate::backend::{self, BatchWrite, Expect, Guard, KeyRange, Page, Read, Revision, ValueWithTtl};

/// Only its being written counts. If nobody lifts the fence, it must not stay in the way of a reader who comes straight.
const MARKER_TTL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct OpenLocation {
    pub cluster: OpenCluster,
    /// With the name and addresses that the cluster has now.
    pub location: Location,
    pub fence_key: String,
    /// What the keys of its origins start with.
    pub origins_key: String,
}

impl OpenLocation {
    pub fn range(&self) -> KeyRange {
        self.location.directory.range()
    }

    /// The key by which a watch sees that a move has frozen the fence. No object can have it.
    pub fn marker(&self) -> Bytes {
        self.location.directory.path().into()
    }

    /// The revision of the fence that was written with a marker. Only etcd gives the keys of a transaction the same.
    pub fn cut_of(&self, marker: Revision) -> Revision {
        Revision(marker.0.saturating_add(self.cluster.etcd().is_none().into()))
    }

    pub async fn count_at(&self, revision: Revision) -> Result<u64, Error> {
        Ok(self.cluster.read(Read { at: Some(revision), limit: Some(0), ..Read::of(self.range()) }).await?.count)
    }

    pub async fn count(&self) -> Result<Page, Error> {
        self.cluster.count(self.range()).await
    }

    pub async fn has_keys(&self) -> Result<bool, Error> {
        Ok(self.count().await?.count > 0)
    }

    pub async fn fence(&self) -> Result<Observed<Fence>, Error> {
        self.cluster.get(&self.fence_key).await
    }
}

/// The place where a keyspace is served, as its fence was seen.
#[derive(Clone)]
pub struct ActiveLocation {
    pub at: OpenLocation,
    pub assignment: Assignment,
    pub guard: Guard,
    pub state: FenceState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FenceState {
    Open,
    Frozen {
        marked: bool,
    },
    /// It could not be written. As it is, it guards reads and deletions just as well.
    Unwritten,
}

impl FenceState {
    /// Of a fence that serves.
    pub fn of(fence: &Fence) -> Self {
        if let Fence::Frozen { marked, .. } = *fence { Self::Frozen { marked } } else { Self::Open }
    }
}

impl ActiveLocation {
    pub fn is_frozen(&self) -> bool {
        matches!(self.state, FenceState::Frozen { .. })
    }

    /// The revision at which its fence was written.
    pub fn written(&self) -> Revision {
        Revision(self.guard.expect.modified())
    }

    /// The revision at which reads and watches stop, while a move decides whether to leave.
    pub fn cut(&self) -> Option<Revision> {
        (self.state == FenceState::Frozen { marked: true }).then(|| self.written())
    }

    /// Like each of these, it gives `None` if the fence has changed since it was seen.
    pub async fn freeze(&self, marked: bool) -> Result<Option<Self>, Error> {
        self.rewrite(&Fence::Frozen { assignment: self.assignment.clone(), marked }).await
    }

    /// Also of a fence that is open: whoever meant to freeze it as it was, no longer can.
    pub async fn reopen(&self) -> Result<Option<Self>, Error> {
        self.rewrite(&Fence::Open { assignment: self.assignment.clone() }).await
    }

    /// `keys` is how many without a TTL stay behind.
    pub async fn leave(&self, to: &Assignment, keys: Option<u64>, without_copy: bool) -> Result<bool, Error> {
        let fence =
            Fence::MovedTo { keyspace_id: self.assignment.keyspace_id.clone(), to: to.clone(), keys, without_copy };
        Ok(self.rewrite(&fence).await?.is_some())
    }

    /// False if it has keys, if somebody else is at the fence, or if `to` declines. That is given the cut.
    pub async fn leave_if_empty<F>(&self, to: impl FnOnce(Revision) -> F) -> Result<bool, Error>
    where
        F: Future<Output = Result<Option<Assignment>, Error>>,
    {
        let Some(frozen) = self.freeze(true).await? else { return Ok(false) };
        let leave = async {
            let cut = frozen.written();
            let is_empty = frozen.at.count_at(cut).await? == 0;
            let Some(to) = (if is_empty { to(cut).await? } else { None }) else { return Ok(false) };
            frozen.leave(&to, Some(0), to.keyspace_id == self.assignment.keyspace_id).await
        };
        let outcome = leave.await;
        if outcome != Ok(true) {
            frozen.reopen().await?;
        }
        outcome
    }

    /// The marker comes and goes in the same transaction.
    async fn rewrite(&self, fence: &Fence) -> Result<Option<Self>, Error> {
        let (cluster, state) = (&self.at.cluster, FenceState::of(fence));
        let is_marked = state == FenceState::Frozen { marked: true };
        if !is_marked && self.cut().is_none() {
            return Ok(cluster.put(&self.guard, fence).await?.map(|guard| Self { guard, state, ..self.clone() }));
        }
        let marker = is_marked.then(|| ValueWithTtl { value: Bytes::new(), ttl: Some(MARKER_TTL) });
        let (key, record) = (&self.guard.key, ValueWithTtl { value: Record::encode_own(fence), ttl: None });
        let changes = vec![(self.at.marker(), marker), (key.clone(), Some(record))];
        match cluster.backend.load(BatchWrite { changes, guard: self.guard.clone() }).await {
            Ok(written) => Ok(Some(Self {
                guard: Guard { key: key.clone(), expect: Expect::Modified(written) },
                state,
                ..self.clone()
            })),
            Err(backend::Error::Fenced) => Ok(None),
            Err(error) => Err(cluster.error(error)),
        }
    }
}
