//! Tells one store where its objects are. It claims their place at the first write, and thaws the fence of a dead mover.

use std::sync::Weak;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::atlas::{Atlas, Party};
use super::find::Found;
use super::records::{Fence, Home};
use super::spot::Post;
use crate::backend::{Expect, Guard, Revision};
use crate::control::{Access, Control};
use crate::object::{Reason, Status};
use crate::store::{Berth, Intent, Locator};

/// A mover gives up sooner, so a fence that is frozen for so long has lost its owner.
pub const THAW_AFTER: Duration = Duration::from_secs(3);

pub struct PartyLocator {
    control: Weak<Control>,
    party: Party,
    last: Mutex<Option<Home>>,
    /// Whether the last home is one that was found for a write.
    is_placed: AtomicBool,
    frozen_since: Mutex<Option<(Guard, Instant)>>,
}

#[async_trait]
impl Locator for PartyLocator {
    async fn locate(&self, intent: Intent) -> Result<Berth, Status> {
        // Whatever has become of a record, the caller's own write has not been sent.
        self.berth(intent).await.map_err(|error| {
            error.with(|it| {
                if std::mem::take(&mut it.outcome_unknown) {
                    it.message = format!(
                        "the place of {} cannot be settled, so nothing was written: {}",
                        self.party.name(),
                        it.message
                    );
                    it.reason = if it.reason == Reason::Timeout { Reason::ServiceUnavailable } else { it.reason };
                }
            })
        })
    }

    fn is_superseded(&self) -> bool {
        let (control, last) = (self.control.upgrade(), self.last.lock().clone());
        control.zip(last).is_some_and(|(control, home)| control.placements.has_superseded(&self.party, &home))
    }
}

impl PartyLocator {
    pub fn new(control: Weak<Control>, party: Party) -> Self {
        Self { control, party, last: Mutex::default(), is_placed: false.into(), frozen_since: Mutex::default() }
    }

    async fn berth(&self, intent: Intent) -> Result<Berth, Status> {
        let control = self.control.upgrade().ok_or_else(|| Status::unavailable("the server is stopping"))?;
        let atlas = control.atlas()?;
        let mut found = match self.at_last_home(&atlas, intent).await? {
            Some(post) => Found::Placed(post),
            None => self.look(&atlas, intent).await?,
        };
        let mut admits = intent;
        if let Found::Placed(post) = &mut found {
            *self.last.lock() = Some(post.home.clone());
            if intent > Intent::Read {
                self.thaw_if_forsaken(post).await?;
                admits = if post.is_frozen { Intent::Read } else { intent };
            }
        }
        if admits == Intent::Write {
            // After the fence was read: the deletion of a CRD rewrites it.
            control.check_still_defined(&self.party).await?;
        }
        Ok(self.describe(&atlas, found, admits))
    }

    /// Needs only the cluster of the data.
    async fn at_last_home(&self, atlas: &Atlas, intent: Intent) -> Result<Option<Post>, Status> {
        let last = self.last.lock().clone().filter(|_| intent < Intent::Write || self.is_placed.load(Relaxed));
        let last = last.filter(|home| !atlas.control.placements.has_superseded(&self.party, home));
        let Some((home, cluster)) = last.as_ref().and_then(|home| Some((home, atlas.cluster_of(&home.location)?)))
        else {
            return Ok(None);
        };
        let spot = atlas.spot(cluster, &home.location)?;
        let seen = spot.fence().await?;
        let is_same = |fence: &Fence| {
            let there = fence.home();
            fence.is_serving() && there.is_at_least(home) && (there.epoch, there.since) == (home.epoch, home.since)
        };
        let is_frozen = matches!(seen.content, Some(Fence::Frozen { .. }));
        Ok(seen.content.filter(is_same).map(|_| Post { spot, home: home.clone(), guard: seen.guard, is_frozen }))
    }

    async fn look(&self, atlas: &Atlas, intent: Intent) -> Result<Found, Status> {
        let (party, control) = (&self.party, &atlas.control);
        let look = || async {
            match intent {
                Intent::Read | Intent::Delete => atlas.find(party).await,
                Intent::Write => {
                    control.check_still_defined(party).await?;
                    atlas.check_first_write(party).await?;
                    atlas.place(party).await.map(Found::Placed)
                }
            }
        };
        let mut found = look().await?;
        if !found.spot().location.is(&atlas.wanted(party)) && control.follow_once(party.name()).await {
            found = look().await?;
        }
        self.is_placed.store(intent == Intent::Write, Relaxed);
        Ok(found)
    }

    async fn thaw_if_forsaken(&self, post: &mut Post) -> Result<(), Status> {
        if !post.is_frozen {
            return Ok(());
        }
        let since = {
            let mut frozen_since = self.frozen_since.lock();
            frozen_since.take_if(|(guard, _)| *guard != post.guard);
            frozen_since.get_or_insert_with(|| (post.guard.clone(), Instant::now())).1
        };
        if since.elapsed() >= THAW_AFTER
            && let Some(open) = post.reopen().await?
        {
            tracing::warn!("lifted the fence of {}, which a move had left frozen", self.party.name());
            *post = open;
        }
        Ok(())
    }

    fn describe(&self, atlas: &Atlas, found: Found, admits: Intent) -> Berth {
        let route = atlas.route_at(&self.party, found.spot());
        let (backend, quota) = (found.spot().shelf.backend.clone(), atlas.control.clusters.quota(&route.cluster.value));
        let unrecorded = Guard { key: atlas.directory.key(self.party.anchor()).into(), expect: Expect::Absent };
        let (offset, since, guard, unclaimed) = match found {
            Found::Placed(Post { home, guard, .. }) => (home.offset, home.since, guard, None),
            Found::Unclaimed { spot, fence, has_objects } => {
                let offset = fence.content.filter(Fence::is_serving).map_or(0, |fence| fence.home().offset);
                // Whoever claims a resource that has objects claims their place. An empty one may be put anywhere.
                match (spot.location.is_default_cluster, has_objects) {
                    (_, true) => (offset, 0, fence.guard, None),
                    (true, false) => (offset, 0, unrecorded, None),
                    (false, false) => {
                        (offset, 0, fence.guard, Some((atlas.directory.shelf.backend.clone(), unrecorded)))
                    }
                }
            }
        };
        // Versions below the offset are of an earlier home.
        let since = Revision(since.max(offset.signum()));
        let clusters = &atlas.control.clusters;
        let kube_apiserver = (clusters.access == Access::SharedWithKubeApiserver)
            .then(|| clusters.kube_apiservers.using(route.cluster.value.clone(), route.directory()));
        Berth { kube_apiserver, route, backend, quota, offset, since, guard, unclaimed, admits }
    }
}
