//! Keeps one resource's keys out of another's. The configuration's own check sees only where they should be.

use super::atlas::{Atlas, Party};
use super::records::{FORMAT, Fence};
use super::spot::Spot;
use crate::control::records::read_folder;
use crate::object::Status;

impl Atlas {
    /// Why the party cannot have these keys, if they lie inside or around those that another resource has now.
    pub async fn overlap(&self, party: &Party, spot: &Spot) -> Result<Option<String>, Status> {
        let (shelf, key) = (&spot.shelf, spot.fence_key());
        let inner = read_folder(&*shelf.backend, &shelf.cluster, &format!("{key}/")).await?.1;
        let mut fences = Vec::from_iter(inner.values().filter_map(|record| record.decode::<Fence>(FORMAT).ok()));
        for (end, _) in key.match_indices('/').filter(|(end, _)| *end > self.directory.root.len() + "fences".len()) {
            fences.extend(shelf.get::<Fence>(&key[..end]).await?.content);
        }
        let other = fences.iter().find(|fence| self.is_in_use(fence) && !party.owns(&fence.home().location));
        Ok(other.map(|fence| {
            let (location, other) = (&spot.location, &fence.home().location.stored_as);
            format!("{location} overlaps the keys that {other} has now; `stowage move {other}` must come first")
        }))
    }
}
