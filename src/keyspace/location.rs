//! One place that can be reached: its keys and its fence.

use super::cluster::{Observed, OpenCluster};
use super::error::Error;
use super::records::{Assignment, Fence, Location};
use crate::backend::{Guard, KeyRange, Page};

#[derive(Clone)]
pub struct OpenLocation {
    pub cluster: OpenCluster,
    /// With the name and addresses that the cluster has now.
    pub location: Location,
    pub fence_key: String,
}

impl OpenLocation {
    pub fn range(&self) -> KeyRange {
        self.location.directory.range()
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
    Frozen,
    /// It could not be written. As it is, it guards reads and deletions just as well.
    Unwritten,
}

impl ActiveLocation {
    /// Like each of these, it gives `None` if the fence has changed since it was seen.
    pub async fn freeze(&self) -> Result<Option<Self>, Error> {
        self.rewrite(&Fence::Frozen { assignment: self.assignment.clone() }, FenceState::Frozen).await
    }

    /// Also of a fence that is open: whoever meant to freeze it as it was, no longer can.
    pub async fn reopen(&self) -> Result<Option<Self>, Error> {
        self.rewrite(&Fence::Open { assignment: self.assignment.clone() }, FenceState::Open).await
    }

    /// `keys` is how many without a TTL stay behind.
    pub async fn leave(&self, to: &Assignment, keys: Option<u64>, without_copy: bool) -> Result<bool, Error> {
        let fence =
            Fence::MovedTo { keyspace_id: self.assignment.keyspace_id.clone(), to: to.clone(), keys, without_copy };
        Ok(self.at.cluster.put(&self.guard, &fence).await?.is_some())
    }

    /// False if it has keys, if somebody else is at the fence, or if `to` declines. That is given the last revision.
    pub async fn leave_if_empty<F>(&self, to: impl FnOnce(Page) -> F) -> Result<bool, Error>
    where
        F: Future<Output = Result<Option<Assignment>, Error>>,
    {
        let Some(frozen) = self.freeze().await? else { return Ok(false) };
        let leave = async {
            let page = frozen.at.count().await?;
            let Some(to) = (if page.count == 0 { to(page).await? } else { None }) else { return Ok(false) };
            frozen.leave(&to, Some(0), to.keyspace_id == self.assignment.keyspace_id).await
        };
        let outcome = leave.await;
        if outcome != Ok(true) {
            frozen.reopen().await?;
        }
        outcome
    }

    async fn rewrite(&self, fence: &Fence, state: FenceState) -> Result<Option<Self>, Error> {
        Ok(self.at.cluster.put(&self.guard, fence).await?.map(|guard| Self { guard, state, ..self.clone() }))
    }
}
