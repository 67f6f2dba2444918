//! Deletes a resource's old copies. Their fences stay, to turn away a replica that has not heard of the move.

use tokio::time::sleep;

use super::checks::{Work, check_kube_apiserver, check_untouched};
use super::copy::load;
use super::turn::Turn;
use super::{Job, Report, Step, overtaken};
use crate::backend::Read;
use crate::control::placement::{Fence, Found, Location, Placement, Post, Spot, forgotten};
use crate::object::{Reason, Status};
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
        for leftover in &leftovers {
            let Some(cluster) = atlas.cluster_of_leftover(leftover) else { continue };
            check_kube_apiserver(atlas, &[&atlas.spot(cluster, leftover)?], Work::Cleanup, self.consent).await?;
        }
        let mut _turn = None;
        if !dry_run {
            _turn = Some(Turn::take(atlas, party, &home.home.lineage).await?);
            // Ends any mover that is only stalled.
            home = atlas.place(party).await?.reopen().await?.ok_or_else(overtaken)?;
        }
        for leftover in leftovers {
            let old = atlas.cluster_of_leftover(&leftover).map(|cluster| atlas.spot(cluster, &leftover)).transpose()?;
            let (objects, warnings) = match &old {
                Some(old) => (self.wipe(&home, old, dry_run).await?, Vec::new()),
                None => (0, vec![format!("{leftover} is left as it is, since that cluster is not declared")]),
            };
            if !dry_run && old.is_some() {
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
        if seen.content.as_ref().filter(is_old).is_none() {
            return Ok(0);
        }
        let objects = old.count().await?;
        let keeps = |why| Status::new(Reason::Conflict, format_args!("the old copy at {} stays: {why}", old.location));
        if objects > 0 {
            if let Some(why) = self.atlas.overlap(&self.party, old).await? {
                return Err(keeps(why));
            }
            if home.home.has_forgotten_arrival() && home.spot.count().await? == 0 {
                return Err(keeps(forgotten(&self.party, &home.spot.location)));
            }
        }
        check_untouched(&self.party, old, &seen, self.consent).await?;
        if dry_run {
            return Ok(objects);
        }
        if !home.spot.shelf.still_holds(&home.guard).await? {
            return Err(overtaken());
        }
        // From now on no key is expected there, so an interrupted clean-up can go on.
        let left = Fence::Left { lineage: home.home.lineage.clone(), to: home.home.clone(), keys: Some(0) };
        let guard = old.shelf.put(&seen.guard, &left).await?.ok_or_else(overtaken)?;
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
