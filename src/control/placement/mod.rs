//! Where each resource's objects are. The configuration only says where they should be. See docs/move.md.

mod atlas;
mod directory;
mod enrol;
mod find;
mod inherit;
mod locator;
mod nesting;
mod reach;
mod records;
mod removal;
mod seal;
mod search;
mod sharing;
mod shelf;
mod spot;
pub mod survey;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

pub use self::atlas::{Atlas, PATIENCE, Party};
use self::directory::Placements;
pub use self::find::{Found, forgotten};
use self::locator::PartyLocator;
pub use self::locator::THAW_AFTER;
use self::records::Home;
pub use self::records::{Fence, Location, Placement};
pub use self::search::taken;
pub use self::shelf::{Seen, Shelf};
pub use self::spot::{Heir, Post, Spot};
use super::{Control, moves};
use crate::object::{GroupResource, Status};
use crate::routing::{Cluster, Route};
use crate::store::Seat;

type Following = Shared<BoxFuture<'static, ()>>;

#[derive(Default)]
pub struct State {
    /// `None` until the directory has been read.
    mirror: watch::Sender<Option<Placements>>,
    seats: Mutex<HashMap<GroupResource, Vec<Weak<Seat>>>>,
    /// An empty resource follows once for each configuration, or two replicas would pull it back and forth.
    followed: Mutex<HashMap<GroupResource, (Location, Option<Following>)>>,
    /// Each with where it is, and where it should be.
    pending: Mutex<Vec<(GroupResource, Location, Location)>>,
    holders: Mutex<HashSet<Arc<Cluster>>>,
    inheritance: Mutex<Option<inherit::Inheritance>>,
    /// A record gets its cluster's new addresses once, or replicas that reach it differently would take turns for ever.
    readdressed: Mutex<HashSet<(GroupResource, Vec<String>)>>,
    /// No longer declared, but their empty resources have yet to follow.
    lingering: Mutex<Vec<Arc<Cluster>>>,
}

impl State {
    fn has_followed(&self, name: &GroupResource, wanted: &Location) -> bool {
        self.followed.lock().get(name).is_some_and(|(known, _)| known.is(wanted))
    }

    fn note_followed(&self, name: &GroupResource, wanted: Location) {
        if !self.has_followed(name, &wanted) {
            self.followed.lock().insert(name.clone(), (wanted, None));
        }
    }

    pub(super) fn pending_moves(&self) -> usize {
        self.pending.lock().len()
    }

    pub(super) fn let_linger(&self, clusters: Vec<Arc<Cluster>>) {
        *self.lingering.lock() = clusters;
    }

    /// Whether the directory, as last heard of, has given the party another lineage.
    fn has_superseded(&self, party: &Party, home: &Home) -> bool {
        let mirror = self.mirror.borrow();
        mirror.as_ref().and_then(|all| all.get(party.name())).is_some_and(|it| it.home.lineage != home.lineage)
    }

    pub(super) fn is_recorded(&self, name: &GroupResource) -> bool {
        self.mirror.borrow().as_ref().is_some_and(|all| all.contains_key(name))
    }
}

/// Where a resource is served from.
pub struct Whereabouts {
    pub location: Location,
    pub is_move_pending: bool,
}

impl Control {
    pub(super) fn atlas(&self) -> Result<Atlas, Status> {
        let control = self.this.upgrade().ok_or_else(|| Status::unavailable("the server is stopping"))?;
        Atlas::new(control, self.snapshot(), self.known_clusters())
    }

    pub(super) fn known_clusters(&self) -> Vec<Arc<Cluster>> {
        [self.snapshot().rules.clusters.clone(), self.placements.lingering.lock().clone()].concat()
    }

    /// Those that a rule names and those that hold a resource, sorted by name.
    pub(super) fn clusters_in_use(&self) -> Vec<Arc<Cluster>> {
        let (mut clusters, holders) = (self.snapshot().rules.clusters_in_use(), self.placements.holders.lock().clone());
        clusters.extend(self.known_clusters().into_iter().filter(|cluster| holders.contains(cluster)));
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
        clusters.dedup_by(|a, b| a.name == b.name);
        clusters
    }

    /// Asks the clusters only if the cohabitants' records disagree.
    pub(super) async fn party(&self, route: &Route) -> Result<Party, Status> {
        let party = Party::of(route.clone());
        let lineages = self.placements.mirror.borrow().as_ref().map_or(0, |all| {
            BTreeSet::from_iter(party.names.iter().filter_map(|name| Some(&all.get(name)?.home.lineage))).len()
        });
        let is_apart = lineages > 1 && route.requested.name != *party.name() && self.atlas()?.is_apart(&party).await?;
        if is_apart {
            let (name, other) = (&route.requested.name, party.name());
            tracing::warn!("{name} has objects of its own, so it does not share those of {other} until it is empty");
        }
        Ok(if is_apart { Party::alone(route.clone()) } else { party })
    }

    pub(super) fn seat_for(&self, party: &Party) -> Arc<Seat> {
        let seat = Seat::new(PartyLocator::new(self.this.clone(), party.clone()));
        let mut seats = self.placements.seats.lock();
        for name in &party.names {
            let seats = seats.entry(name.clone()).or_default();
            seats.retain(|seat| seat.strong_count() > 0);
            seats.push(Arc::downgrade(&seat));
        }
        seat
    }

    fn note_new_placement(&self, name: &GroupResource) {
        // A cohabitant may have come apart from the others, or have joined them.
        self.active.load().registries.write().remove(&name.to_string());
        for seat in self.placements.seats.lock().get(name).into_iter().flatten().filter_map(Weak::upgrade) {
            tokio::spawn(async move { seat.check().await });
        }
    }

    /// Takes the resource to its configured place if it is empty. False if that was tried before this call.
    async fn follow_once(&self, name: &GroupResource) -> bool {
        let Some(atlas) = self.atlas().ok().filter(Atlas::is_writable) else { return false };
        let Some(party) = atlas.party_of(name) else { return false };
        let wanted = atlas.wanted(&party);
        let following = {
            let mut followed = self.placements.followed.lock();
            if followed.get(party.name()).is_none_or(|(known, _)| !known.is(&wanted)) {
                // A task of its own, since a caller who left could leave the fence frozen.
                let task = tokio::spawn(moves::follow(atlas, party.clone()));
                followed.insert(party.name().clone(), (wanted, Some(task.map(drop).boxed().shared())));
            }
            followed.get(party.name()).and_then(|(_, task)| task.clone()).filter(|task| task.peek().is_none())
        };
        let Some(following) = following else { return false };
        timeout(PATIENCE * 3, following).await.is_ok()
    }

    async fn conclude_survey(&self, pending: Vec<(GroupResource, Location, Location)>, holders: HashSet<Arc<Cluster>>) {
        let earlier = std::mem::replace(&mut *self.placements.pending.lock(), pending.clone());
        for (name, at, wanted) in pending.iter().filter(|it| !earlier.contains(it)) {
            tracing::warn!(
                "a move is pending: {name} is served from {at}, and configured to be at {wanted}; `stowage move {name}` \
                 takes it there"
            );
        }
        let before = self.clusters_in_use();
        *self.placements.holders.lock() = holders.clone();
        // A reload that is under way may have opened a cluster that is not published yet.
        if let Ok(_no_reload) = self.turn.try_lock() {
            let released = self.placements.lingering.lock().extract_if(.., |it| !holders.contains(it)).count();
            if released > 0 {
                self.clusters.retain(&self.known_clusters()).await;
            }
        }
        if self.clusters_in_use() != before {
            self.changes.send_replace(());
        }
    }

    pub async fn whereabouts(&self, resource: &str) -> Result<Whereabouts, Status> {
        let (_, route) = self.route(resource).await?;
        let look = async {
            let (atlas, party) = (self.atlas()?, self.party(&route).await?);
            let (mut location, wanted) = (atlas.find(&party).await?.spot().location.clone(), atlas.wanted(&party));
            if !location.is(&wanted) && self.follow_once(party.name()).await {
                location = atlas.find(&party).await?.spot().location.clone();
            }
            let is_move_pending = !location.is(&wanted);
            Ok(Whereabouts { location: if is_move_pending { location } else { wanted }, is_move_pending })
        };
        timeout(PATIENCE * 3, look).await.map_err(|_| Status::unavailable("a cluster does not answer"))?
    }
}
