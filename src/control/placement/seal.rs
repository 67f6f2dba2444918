//! Keeps every replica from writing an object while its CRD is being deleted, and afterwards.

use tokio::time::timeout;

use super::atlas::{Atlas, PATIENCE, Party};
use super::spot::Post;
use crate::control::stored_crds::ORIGIN;
use crate::control::{CRDS, Control};
use crate::object::{Freshness, GroupResource, Status};
use crate::store::{ObjectName, Segment};

/// The fence is frozen while this lives.
pub struct Seal(Option<(Atlas, Party, Post)>);

impl Drop for Seal {
    fn drop(&mut self) {
        let Some((atlas, party, post)) = self.0.take() else { return };
        tokio::spawn(async move {
            if let Err(error) = release(&atlas, &party, &post).await {
                tracing::warn!("the fence of {} stays frozen until its next write: {error}", party.name());
            }
        });
    }
}

/// A resource that has gone leaves no records, unless a later one of its name has to know of its moves.
async fn release(atlas: &Atlas, party: &Party, post: &Post) -> Result<(), Status> {
    if party.names.len() == 1 && post.home.offset == 0 && atlas.control.has_stored_crd(party.name()).await == Ok(false)
    {
        let seen = atlas.directory.get(party.name()).await?;
        if seen.content.is_some_and(|it| it.leftovers.is_empty()) && atlas.directory.shelf.remove(&seen.guard).await? {
            return post.spot.shelf.remove(&post.guard).await.map(drop);
        }
    }
    post.reopen().await.map(drop)
}

impl Control {
    /// Gives how many objects there are, now that no replica can add one.
    pub(in crate::control) async fn seal(&self, party: Party) -> Result<(u64, Seal), Status> {
        let atlas = self.atlas()?;
        loop {
            let Some(post) = atlas.place(&party).await?.freeze().await? else { continue };
            let (spot, seal) = (post.spot.clone(), Seal(Some((atlas, party, post))));
            return Ok((spot.count().await?, seal));
        }
    }

    /// A replica learns of a deletion by a watch, which may lag. If the CRDs cannot be read, the resource goes on.
    pub(super) async fn check_still_defined(&self, party: &Party) -> Result<(), Status> {
        let name = party.name();
        let is_stored = party.names.len() == 1 && party.route.requested.origin == ORIGIN;
        if is_stored && matches!(timeout(PATIENCE, self.has_stored_crd(name)).await, Ok(Ok(false))) {
            return Err(Status::unknown_resource(format_args!("the CRD of {name} has been deleted")));
        }
        Ok(())
    }

    pub(super) async fn has_stored_crd(&self, name: &GroupResource) -> Result<bool, Status> {
        let crds = self.registry(CRDS).await?;
        let (endpoint, name) = (crds.endpoint("", None)?, Segment::new("name", &name.to_string())?);
        let crd = crds.store.get(&ObjectName { namespace: None, name }, Freshness::Latest, endpoint.form()).await?;
        Ok(crd.is_some())
    }
}
