//! Takes over the placements and registrations of a cluster that was the default before.
//!
//! They are copied, not moved, so that the earlier configuration still works until a resource has left.

use std::sync::Arc;

use futures::future::{join_all, try_join};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::atlas::{Atlas, PATIENCE};
use super::records::{FORMAT, Location, Placement};
use super::shelf::Shelf;
use crate::backend::{Expect, Guard, KeyRange};
use crate::control::records::{self, Record, Records, read_folder};
use crate::object::Status;
use crate::routing::Cluster;

const PLACEMENTS: &str = "placements/";
const REGISTRATIONS: &str = "resources/";

/// How far a directory has come in this process.
pub struct Inheritance {
    home: records::Home,
    /// False while a cluster has yet to answer.
    is_whole: bool,
}

/// Records up to this revision have been taken. Without it, one that is deleted here would come back at each start.
#[derive(Serialize, Deserialize)]
struct Taken {
    through: i64,
}

impl Atlas {
    fn inheritance(&self) -> Option<bool> {
        let home = records::Home::of(&self.snapshot.rules);
        self.control.placements.inheritance.lock().as_ref().filter(|it| it.home.is(&home)).map(|it| it.is_whole)
    }

    /// Whether the lack of a record means that the resource has no place.
    pub(super) fn has_inherited(&self) -> bool {
        !self.is_writable() || self.inheritance().is_some()
    }

    /// False if a cluster did not answer. An error if the directory is new, and that cluster is likely to have the old
    /// one, since no rule names it.
    pub async fn inherit(&self) -> Result<bool, Status> {
        if !self.is_writable() || self.inheritance() == Some(true) {
            return Ok(true);
        }
        let own = self.directory.shelf.cluster.endpoints();
        let others = Vec::from_iter(self.existing_clusters().filter(|cluster| !cluster.has_any_of(&own)));
        let estates = join_all(Vec::from_iter(others.iter().map(|cluster| self.estate_of(cluster)))).await;
        let (named, mut is_whole) = (self.snapshot.rules.clusters_in_use(), true);
        for (cluster, estate) in others.iter().zip(&estates) {
            let Err(why) = estate else { continue };
            if self.inheritance().is_none() && !named.contains(cluster) && self.is_directory_empty().await? {
                return Err(Status::unavailable(format_args!(
                    "cluster {} may have been the default, and have the placements: {why}. If it has nothing, remove it \
                     from `clusters`",
                    cluster.name
                )));
            }
            is_whole = false;
        }
        for (cluster, estate) in others.into_iter().zip(estates) {
            if let Ok((placements, registrations)) = estate {
                self.take_over(cluster, placements, registrations).await?;
            }
        }
        let home = records::Home::of(&self.snapshot.rules);
        *self.control.placements.inheritance.lock() = Some(Inheritance { home, is_whole });
        Ok(is_whole)
    }

    async fn is_directory_empty(&self) -> Result<bool, Status> {
        Ok(self.directory.shelf.count(KeyRange::under(self.directory.folder().as_bytes())).await?.count == 0)
    }

    async fn estate_of(&self, cluster: &Arc<Cluster>) -> Result<(Records, Records), Status> {
        let Shelf { backend, .. } = self.shelf(cluster)?;
        let [placements, registrations] = [PLACEMENTS, REGISTRATIONS].map(|it| format!("{}{it}", self.directory.root));
        let both =
            try_join(read_folder(&*backend, cluster, &placements), read_folder(&*backend, cluster, &registrations));
        let (placements, registrations) =
            timeout(PATIENCE, both).await.map_err(|_| Status::unavailable("it does not answer"))??;
        Ok((placements.1, registrations.1))
    }

    /// A record that is here already stays.
    async fn take_over(&self, from: &Cluster, placements: Records, registrations: Records) -> Result<(), Status> {
        let Some(last) = placements.values().chain(registrations.values()).map(|it| it.revision.0).max() else {
            return Ok(());
        };
        let (shelf, root) = (&self.directory.shelf, &self.directory.root);
        let taken = shelf.get::<Taken>(&format!("{root}inherited/{}", from.name)).await?;
        let through = taken.content.map_or(0, |it| it.through);
        if last <= through {
            return Ok(());
        }
        let mut count = 0;
        for (folder, records) in [(PLACEMENTS, placements), (REGISTRATIONS, registrations)] {
            for (name, record) in records.into_iter().filter(|(_, record)| record.revision.0 > through) {
                let absent = Guard { key: format!("{root}{folder}{name}").into(), expect: Expect::Absent };
                // One that cannot be read goes as it is, and stops its resource here as it did there.
                let theirs = record.decode(FORMAT).ok().filter(|_| folder == PLACEMENTS);
                let theirs = theirs.map(|placement| self.as_seen_from_here(placement, from));
                let value = theirs.as_ref().map_or(Ok(record.value), |it| Record::encode(FORMAT, it))?;
                if shelf.put_bytes(&absent, value).await?.is_some() {
                    count += 1;
                } else if let Some(theirs) = theirs {
                    self.warn_of_rival(&name, &theirs).await;
                }
            }
        }
        shelf.put(&taken.guard, &Taken { through: last }).await?;
        if count > 0 {
            tracing::info!("took over {count} placements and registrations from cluster {}", from.name);
        }
        Ok(())
    }

    fn as_seen_from_here(&self, mut placement: Placement, former_default: &Cluster) -> Placement {
        for location in [&mut placement.home.location].into_iter().chain(&mut placement.leftovers) {
            let Location { cluster, endpoints, is_default_cluster, .. } = location;
            if *is_default_cluster {
                (*cluster, *endpoints) = (former_default.name.clone(), former_default.endpoints());
            }
            *is_default_cluster = self.directory.shelf.cluster.has_any_of(endpoints);
        }
        placement
    }

    async fn warn_of_rival(&self, name: &str, theirs: &Placement) {
        let ours = self.directory.get(&crate::object::GroupResource::parse(name)).await.ok().and_then(|it| it.content);
        if let Some(ours) = ours.filter(|ours| ours.home.lineage != theirs.home.lineage) {
            let (here, there) = (ours.home.location, &theirs.home.location);
            tracing::warn!("{name} is served from {here}, and an earlier default cluster had it at {there}");
        }
    }
}
