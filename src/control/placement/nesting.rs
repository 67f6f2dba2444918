//! Keeps one resource's keys out of another's. The configuration's own check sees only where they should be.

use super::atlas::{Atlas, Party};
use super::records::{FORMAT, Fence};
use super::spot::Spot;
use crate::control::records::read_folder;
use crate::object::{GroupResource, Status};

impl Atlas {
    /// Why the party cannot have these keys, if they lie inside or around those that another resource has now.
    pub async fn overlap(&self, party: &Party, spot: &Spot) -> Result<Option<String>, Status> {
        Ok(self.live_among(&self.nested_fences(spot).await?, party, spot))
    }

    /// The same, or if they lie inside or around an old copy, whose keys could then not be told from theirs.
    pub async fn obstacle(&self, party: &Party, spot: &Spot) -> Result<Option<String>, Status> {
        let (fences, directory) = (self.nested_fences(spot).await?, spot.location.directory());
        if let Some(why) = self.live_among(&fences, party, spot) {
            return Ok(Some(why));
        }
        for fence in fences.iter().filter(|fence| matches!(fence, Fence::Left { .. })) {
            let other = GroupResource::parse(&fence.home().location.stored_as);
            for old in self.directory.get(&other).await?.content.into_iter().flat_map(|it| it.leftovers) {
                let theirs = old.directory();
                if directory.starts_with(&theirs) != theirs.starts_with(&directory)
                    && self.cluster_of_leftover(&old) == Some(&spot.shelf.cluster)
                    && self.spot(&spot.shelf.cluster, &old)?.count().await? > 0
                {
                    let advice = format!("`stowage move {other} --cleanup` must come first");
                    return Ok(Some(format!("{} overlaps an old copy of {other}; {advice}", spot.location)));
                }
            }
        }
        Ok(None)
    }

    async fn nested_fences(&self, spot: &Spot) -> Result<Vec<Fence>, Status> {
        let (shelf, key) = (&spot.shelf, spot.fence_key());
        let inner = read_folder(&*shelf.backend, &shelf.cluster, &format!("{key}/")).await?.1;
        let mut fences = Vec::from_iter(inner.values().filter_map(|record| record.decode::<Fence>(FORMAT).ok()));
        for (end, _) in key.match_indices('/').filter(|(end, _)| *end > self.directory.root.len() + "fences".len()) {
            fences.extend(shelf.get::<Fence>(&key[..end]).await?.content);
        }
        Ok(fences)
    }

    fn live_among(&self, fences: &[Fence], party: &Party, spot: &Spot) -> Option<String> {
        let fence = fences.iter().find(|fence| self.is_in_use(fence) && !party.owns(&fence.home().location))?;
        let (location, other) = (&spot.location, &fence.home().location.stored_as);
        Some(format!("{location} overlaps the keys that {other} has now; `stowage move {other}` must come first"))
    }
}
