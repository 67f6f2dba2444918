//! Which resources `--all` means.

use crate::control::placement::{Atlas, PATIENCE, Party, Placement};
use crate::object::Status;

impl Atlas {
    /// Those that may be elsewhere than they should be, or with `cleanup` that have an old copy within reach. False if a
    /// cluster did not answer, so that there may be more.
    pub(super) async fn in_need(&self, cleanup: bool) -> Result<(Vec<Party>, bool), Status> {
        if cleanup { Ok((self.with_old_copies().await?, true)) } else { self.misplaced().await }
    }

    async fn with_old_copies(&self) -> Result<Vec<Party>, Status> {
        let mut parties: Vec<Party> = Vec::new();
        for (name, Placement { leftovers, .. }) in self.directory.all().await?.1 {
            if leftovers.iter().any(|it| self.cluster_of_leftover(it).is_some())
                && parties.iter().all(|party| !party.names.contains(&name))
            {
                parties.extend(self.party_of(&name));
            }
        }
        Ok(parties)
    }

    async fn misplaced(&self) -> Result<(Vec<Party>, bool), Status> {
        let has_inherited = self.inherit().await?;
        let (_, placements) = self.directory.all().await?;
        let (outrun, has_all_fences) = self.outrun(&placements, PATIENCE * 10).await;
        let (mut misplaced, mut unrecorded) = (Vec::new(), Vec::new());
        for party in self.parties() {
            let (wanted, records) = (self.wanted(&party), party.names.iter().filter_map(|it| placements.get(it)));
            let homes = Vec::from_iter(records.map(|it| &it.home));
            if homes.is_empty() {
                unrecorded.push(party);
            } else if homes.iter().any(|home| !home.location.is(&wanted) || outrun.contains(&home.lineage)) {
                misplaced.push(party);
            }
        }
        let (with_keys, has_all_keys) = self.with_keys(unrecorded).await;
        for party in with_keys {
            if !self.find(&party).await.is_ok_and(|found| found.spot().location.is(&self.wanted(&party))) {
                misplaced.push(party);
            }
        }
        Ok((misplaced, has_inherited && has_all_fences && has_all_keys))
    }
}
