//! Deletes a resource's old copies. Their fences stay, to turn away a replica that has not heard of the move.

use tokio::time::sleep;

use super::checks::check_untouched;
use super::copy::load;
use super::turn::Turn;
use super::{Job, Report, Step, overtaken};
use crate::backend::Read;
use crate::control::placement::{Fence, Found, Location, Placement, Post, Spot};
use crate::object::Status;
use crate::store::QUARANTINE;

const PAGE: usize = 5000;

impl Job {
    pub(super) async fn clean_up(&self, dry_run: bool) -> Result<(), Status> {
        let (atlas, party) = (&self.atlas, &self.party);
        let mut leftovers: Vec<Location> = Vec::new();
        for seen in atlas.directory.get_each(&party.names).await? {
            for leftover in seen.content.into_iter().flat_map(|it| it.leftovers) {
                if leftovers.iter().all(|known| !known.is(&leftover)) {
                    leftovers.push(leftover);
                }
            }
        }
        let (Found::Placed(mut home), false) = (atlas.find(party).await?, leftovers.is_empty()) else {
            self.report(Step::Needless);
            return Ok(());
        };
        let mut _turn = None;
        if !dry_run {
            _turn = Some(Turn::take(atlas, party, &home.home.lineage).await?);
            // Ends any mover that is only stalled.
            home = atlas.place(party).await?.reopen().await?.ok_or_else(overtaken)?;
        }
        for leftover in leftovers {
            let mut warnings = Vec::new();
            let objects = match atlas.cluster_of(&leftover) {
                Some(cluster) => self.wipe(&home, &atlas.spot(cluster, &leftover)?, dry_run).await?,
                None => {
                    warnings.push(format!("{leftover} is left as it is, since that cluster is not declared"));
                    0
                }
            };
            if !dry_run && warnings.is_empty() {
                let forget = |it: &mut Placement| it.leftovers.retain(|it| !it.is(&leftover));
                atlas.directory.amend(&party.names, &home.home.lineage, &forget).await?;
            }
            let step = if dry_run { Step::Planned { objects } } else { Step::Cleaned { objects } };
            self.send(Report { from: Some(leftover), to: None, warnings, ..self.blank(step) });
        }
        Ok(())
    }

    /// Gives how many keys it had. What is not provably an old copy of this resource is never touched.
    async fn wipe(&self, home: &Post, old: &Spot, dry_run: bool) -> Result<u64, Status> {
        let seen = old.fence().await?;
        let is_old = |fence: &&Fence| {
            fence.lineage() == home.home.lineage && !(fence.is_serving() && fence.home().is_at_least(&home.home))
        };
        let Some(fence) = seen.content.as_ref().filter(is_old) else { return Ok(0) };
        check_untouched(&self.party, old, &seen).await?;
        let objects = old.count().await?;
        if dry_run {
            return Ok(objects);
        }
        if !home.spot.shelf.still_holds(&home.guard).await? {
            return Err(overtaken());
        }
        let left = Fence::Left { lineage: home.home.lineage.clone(), to: home.home.clone() };
        let guard = match fence {
            Fence::Left { .. } => seen.guard,
            _ => old.shelf.put(&seen.guard, &left).await?.ok_or_else(overtaken)?,
        };
        if objects > 0 {
            sleep(QUARANTINE).await;
        }
        loop {
            let page = old.shelf.read(Read { keys_only: true, limit: Some(PAGE), ..Read::of(old.range()) }).await?;
            if page.entries.is_empty() {
                return Ok(objects);
            }
            load(old, &guard, page.entries.into_iter().map(|entry| (entry.key, None)).collect()).await?;
        }
    }
}
