//! Makes the record of each name of a party lead to its place. Cohabitants that had a place each join one here.

use super::atlas::{Atlas, Party};
use super::find::Found;
use super::records::{Home, Placement};
use super::spot::{Heir, Post};
use crate::object::{GroupResource, Status};

enum Joining {
    Done,
    /// It has objects of its own.
    Apart,
    /// A fence has changed.
    Again,
}

impl Atlas {
    /// False if a record or a fence has changed meanwhile.
    pub(super) async fn enrol(&self, party: &Party, post: &Post) -> Result<bool, Status> {
        for (name, seen) in party.names.iter().zip(self.directory.get_each(&party.names).await?) {
            let mut placement = seen.content.clone().unwrap_or_else(|| Placement::at(post.home.clone()));
            if placement.home.lineage == post.home.lineage {
                placement.advance(&post.home);
                self.readdress(name, &mut placement.home, &post.home);
            } else {
                match self.join(party, placement.home.clone(), post).await? {
                    Joining::Done => placement = Placement::at(post.home.clone()),
                    Joining::Apart if name != party.name() => {}
                    Joining::Apart | Joining::Again => return Ok(false),
                }
            }
            if seen.content.as_ref() != Some(&placement)
                && self.directory.shelf.put(&seen.guard, &placement).await?.is_none()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The addresses that a cluster has given up may go to another.
    fn readdress(&self, name: &GroupResource, recorded: &mut Home, found: &Home) {
        if recorded.epoch == found.epoch
            && !recorded.location.is(&found.location)
            && self.control.placements.readdressed.lock().insert((name.clone(), found.location.endpoints.clone()))
        {
            recorded.location = found.location.clone();
        }
    }

    /// A cohabitant gives up a place of its own, unless it has objects there.
    async fn join(&self, party: &Party, own: Home, shared: &Post) -> Result<Joining, Status> {
        let own = self.trace(party, own).await?.filter(|own| own.home.lineage != shared.home.lineage);
        let Some(own) = own else { return Ok(Joining::Done) };
        let page = own.spot.shelf.count(own.spot.range()).await?;
        if page.count > 0 {
            return Ok(Joining::Apart);
        }
        let has_same_revisions = own.home.location.shares_cluster_with(&shared.home.location);
        let needed = if has_same_revisions { own.home.offset } else { own.home.offset_beyond(page.latest.0) };
        if shared.home.offset < needed {
            return shared.rise_above(needed).await.map(|_| Joining::Again);
        }
        Ok(if own.leave_if_empty(&Heir::Home(shared.home.clone())).await? { Joining::Done } else { Joining::Again })
    }

    /// Whether the requested cohabitant has objects of its own, beside those of the others.
    pub(super) async fn is_apart(&self, party: &Party) -> Result<bool, Status> {
        // First, since it has those join that can.
        let Found::Placed(shared) = self.find(party).await? else { return Ok(false) };
        let Some(own) = self.directory.get(&party.route.requested.name).await?.content else { return Ok(false) };
        match self.trace(party, own.home).await?.filter(|own| own.home.lineage != shared.home.lineage) {
            Some(own) => Ok(self.is_writable() || own.spot.count().await? > 0),
            None => Ok(false),
        }
    }
}
