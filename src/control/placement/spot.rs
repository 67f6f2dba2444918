//! One place that can be reached: its keys and its fence.

use super::records::{Fence, Home, Location};
use super::shelf::{Seen, Shelf};
use crate::backend::{Guard, KeyRange};
use crate::object::Status;

#[derive(Clone)]
pub struct Spot {
    pub shelf: Shelf,
    pub location: Location,
    fence_key: String,
}

impl Spot {
    /// `root` is where our records are, in every cluster.
    pub fn new(shelf: Shelf, location: Location, root: &str) -> Self {
        Self { fence_key: format!("{root}fences{}", location.directory().trim_end_matches('/')), shelf, location }
    }

    pub fn range(&self) -> KeyRange {
        KeyRange::under(self.location.directory().as_bytes())
    }

    pub async fn count(&self) -> Result<u64, Status> {
        Ok(self.shelf.count(self.range()).await?.count)
    }

    pub(super) fn fence_key(&self) -> &str {
        &self.fence_key
    }

    pub async fn fence(&self) -> Result<Seen<Fence>, Status> {
        self.shelf.get(&self.fence_key).await
    }
}

/// A place where a resource is served, as its fence was seen.
#[derive(Clone)]
pub struct Post {
    pub spot: Spot,
    pub home: Home,
    pub guard: Guard,
    pub is_frozen: bool,
}

/// Where an empty resource goes without a copy.
pub enum Heir {
    /// A cohabitant's.
    Home(Home),
    /// A place without a fence. The resource gets whatever is there.
    Unfenced(Spot),
}

impl Post {
    /// Like each of these, it gives `None` if the fence has changed since it was seen.
    pub async fn freeze(&self) -> Result<Option<Self>, Status> {
        self.rewrite(&Fence::Frozen { home: self.home.clone() }).await
    }

    /// Also of a fence that is open: whoever meant to freeze it as it was, no longer can.
    pub async fn reopen(&self) -> Result<Option<Self>, Status> {
        self.rewrite(&Fence::Open { home: self.home.clone() }).await
    }

    /// A new stay in the same place, whose versions are above `offset`.
    pub async fn rise_above(&self, offset: i64) -> Result<Option<Self>, Status> {
        let latest = self.spot.fence().await?.latest.0;
        let mut home = self.home.next(latest, self.home.location.clone(), latest);
        home.offset = home.offset.max(offset);
        Ok(self.rewrite(&Fence::Open { home: home.clone() }).await?.map(|post| Self { home, ..post }))
    }

    pub async fn leave(&self, to: &Home, keys: Option<u64>) -> Result<Option<Self>, Status> {
        self.rewrite(&Fence::Left { lineage: self.home.lineage.clone(), to: to.clone(), keys }).await
    }

    /// False if it has objects, or if somebody else is at the fence.
    pub async fn leave_if_empty(&self, to: &Heir) -> Result<bool, Status> {
        let Some(frozen) = self.freeze().await? else { return Ok(false) };
        let outcome = frozen.leave_frozen(to).await;
        if outcome != Ok(true) {
            frozen.reopen().await?;
        }
        outcome
    }

    async fn leave_frozen(&self, to: &Heir) -> Result<bool, Status> {
        let page = self.spot.shelf.count(self.spot.range()).await?;
        let home = match to {
            _ if page.count > 0 => return Ok(false),
            Heir::Home(home) => home.clone(),
            // Looked at only now, since the freezing has ended any move that could still fill it.
            Heir::Unfenced(spot) => match spot.fence().await? {
                Seen { content: None, latest, .. } => self.home.next(page.latest.0, spot.location.clone(), latest.0),
                Seen { content: Some(_), .. } => return Ok(false),
            },
        };
        Ok(self.leave(&home, Some(0)).await?.is_some())
    }

    async fn rewrite(&self, fence: &Fence) -> Result<Option<Self>, Status> {
        let (guard, is_frozen) =
            (self.spot.shelf.put(&self.guard, fence).await?, matches!(fence, Fence::Frozen { .. }));
        Ok(guard.map(|guard| Self { guard, is_frozen, ..self.clone() }))
    }
}
