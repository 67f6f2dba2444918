//! Takes over the placements and registrations of a cluster that was the default before.
//!
//! They are copied, and the old directory is then marked as superseded. It stays, for a return to a configuration that
//! lacks the new cluster, where the fences tell what has moved since.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{join_all, try_join3};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::atlas::{Atlas, PATIENCE};
use super::records::{FORMAT, Location, Placement};
use super::shelf::{Seen, Shelf};
use crate::backend::{self, Expect, Mutation, Revision, Write};
use crate::control::records::{self, Record, Records, read_folder};
use crate::object::Status;
use crate::routing::Cluster;
use crate::store::backend_status;

const PLACEMENTS: &str = "placements/";
const REGISTRATIONS: &str = "resources/";
const STANDING: &str = "directory";

/// The clusters that this process has asked on behalf of one directory, and that have answered.
pub struct Inheritance {
    home: records::Home,
    asked: Vec<Arc<Cluster>>,
}

/// Only a directory that has had to do with another has this record.
#[derive(Default, Serialize, Deserialize)]
struct Standing {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    heir: Option<Heir>,
}

#[derive(Serialize, Deserialize)]
struct Heir {
    cluster: String,
    endpoints: Vec<String>,
}

/// One cluster's directory, as it was read.
struct Estate {
    shelf: Shelf,
    standing: Seen<Standing>,
    placements: Records,
    registrations: Records,
}

impl Estate {
    fn heir(&self) -> Option<&Heir> {
        self.standing.content.as_ref()?.heir.as_ref()
    }

    fn is_empty(&self) -> bool {
        self.placements.is_empty() && self.registrations.is_empty()
    }

    fn is_live(&self) -> bool {
        self.heir().is_none() && !self.is_empty()
    }

    /// Whether the record was written before another directory took over from this one.
    fn has_passed_on(&self, record: &Record) -> bool {
        matches!(self.standing.guard.expect, Expect::Modified(marked) if self.heir().is_some() && record.revision < marked)
    }
}

impl Atlas {
    fn asked(&self) -> Option<Vec<Arc<Cluster>>> {
        let (home, inheritance) = (records::Home::of(&self.snapshot.rules), self.control.placements.inheritance.lock());
        inheritance.as_ref().filter(|it| it.home.is(&home)).map(|it| it.asked.clone())
    }

    /// Whether the directory can be believed.
    pub(super) fn has_inherited(&self) -> bool {
        !self.is_writable() || self.asked().is_some()
    }

    /// False if a cluster did not answer. An error if that one is likely to have the directory that counts.
    pub async fn inherit(&self) -> Result<bool, Status> {
        if !self.is_writable() {
            return Ok(true);
        }
        let (own, before) = (self.directory.shelf.cluster.endpoints(), self.asked());
        let is_first = before.is_none();
        let mut asked = before.unwrap_or_default();
        let others = Vec::from_iter(self.existing_clusters().filter(|it| !it.has_any_of(&own) && !asked.contains(it)));
        let mut is_whole = true;
        if !others.is_empty() || is_first {
            let reads = others.iter().map(|cluster| timeout(PATIENCE, self.estate_of(cluster)));
            let answers = join_all(Vec::from_iter(reads)).await;
            let (mut estates, mut silent) = (Vec::new(), Vec::new());
            for (cluster, answer) in others.into_iter().zip(answers) {
                match answer.unwrap_or_else(|_| Err(Status::unavailable("it does not answer"))) {
                    Ok(estate) => estates.push(estate),
                    Err(why) => silent.push((cluster, why)),
                }
            }
            is_whole = silent.is_empty();
            while !self.succeed(&estates, if is_first { &silent } else { &[] }).await? {}
            asked.extend(estates.into_iter().map(|estate| estate.shelf.cluster));
        }
        let home = records::Home::of(&self.snapshot.rules);
        *self.control.placements.inheritance.lock() = Some(Inheritance { home, asked });
        Ok(is_whole)
    }

    /// For a server that goes on from a superseded directory, since it lacks the cluster that took over.
    pub(super) async fn revive_directory(&self) -> Result<(), Status> {
        let shelf = &self.directory.shelf;
        let seen = shelf.get::<Standing>(&format!("{}{STANDING}", self.directory.root)).await?;
        if let Some(Heir { cluster, .. }) = seen.content.and_then(|it| it.heir).filter(|_| self.is_writable()) {
            tracing::warn!(
                "cluster {cluster} had taken over as the default, so what was first written since is missing"
            );
            shelf.put(&seen.guard, &Standing::default()).await?;
        }
        Ok(())
    }

    async fn estate_of(&self, cluster: &Arc<Cluster>) -> Result<Estate, Status> {
        let (shelf, root) = (self.shelf(cluster)?, &self.directory.root);
        let folder = async |name| read_folder(&*shelf.backend, cluster, &format!("{root}{name}")).await;
        let key = format!("{root}{STANDING}");
        let (standing, (_, placements), (_, registrations)) =
            try_join3(shelf.get(&key), folder(PLACEMENTS), folder(REGISTRATIONS)).await?;
        Ok(Estate { shelf, standing, placements, registrations })
    }

    /// Makes this directory the only live one. False if another replica has changed it meanwhile.
    async fn succeed(&self, others: &[Estate], silent: &[(&Arc<Cluster>, Status)]) -> Result<bool, Status> {
        let own = self.estate_of(&self.directory.shelf.cluster).await?;
        // A directory that is new takes a superseded one if there is no other.
        let is_new = own.standing.content.is_none() && own.is_empty();
        let takes_any = is_new && silent.is_empty() && !others.iter().any(Estate::is_live);
        let is_taken = |other: &Estate| other.is_live() || (takes_any && !other.is_empty());
        let mut live = Vec::new();
        for other in others.iter().filter(|other| is_taken(other)) {
            // Read after our own, since another replica may be done with it.
            live.extend(Some(self.estate_of(&other.shelf.cluster).await?).filter(is_taken));
        }
        let named = self.snapshot.rules.clusters_in_use();
        let is_heir =
            |it: &Cluster| own.heir().is_some_and(|heir| it.name == heir.cluster || it.has_any_of(&heir.endpoints));
        let is_awaited = |it: &Arc<Cluster>| !own.is_live() && live.is_empty() && (is_heir(it) || !named.contains(it));
        if let Some((cluster, why)) = silent.iter().find(|(cluster, _)| is_awaited(cluster)) {
            return Err(Status::unavailable(format_args!(
                "cluster {} may have been the default, and have the placements: {why}. If it has nothing, remove it from \
                 `clusters`",
                cluster.name
            )));
        }
        if live.is_empty() {
            return Ok(true);
        }
        if !self.copy(&own, &live).await? || own.shelf.put(&own.standing.guard, &Standing::default()).await?.is_none() {
            return Ok(false);
        }
        for other in live {
            // Lost if it is this very cluster at another address, whose standing has just been written.
            let heir = Heir { cluster: own.shelf.cluster.name.clone(), endpoints: own.shelf.cluster.endpoints() };
            if other.shelf.put(&other.standing.guard, &Standing { heir: Some(heir) }).await?.is_some() {
                tracing::info!("took over the placements and registrations of cluster {}", other.shelf.cluster.name);
            }
        }
        Ok(true)
    }

    /// Every write is guarded by the standing, so that a slow replica cannot undo what came after another's copy.
    async fn copy(&self, own: &Estate, live: &[Estate]) -> Result<bool, Status> {
        let mut placements = BTreeMap::new();
        let mut registrations = BTreeMap::new();
        for Estate { shelf, placements: theirs, registrations: registered, .. } in live {
            for (name, record) in theirs {
                placements.entry(name).or_insert(self.as_seen_from_here(record, &shelf.cluster)?);
            }
            for (name, record) in registered {
                registrations.entry(name).or_insert(record.value.clone());
            }
        }
        for (folder, ours, theirs) in
            [(PLACEMENTS, &own.placements, placements), (REGISTRATIONS, &own.registrations, registrations)]
        {
            for name in BTreeSet::from_iter(ours.keys().chain(theirs.keys().copied())) {
                let (ours, theirs) = (ours.get(name), theirs.get(name));
                if let Some(ours) = ours.filter(|ours| !own.has_passed_on(ours)) {
                    warn_of_rival(name, &ours.value, theirs);
                    continue;
                }
                let write = Write {
                    key: format!("{}{folder}{name}", self.directory.root).into(),
                    expect: ours.map_or(Expect::Absent, |record| Expect::Modified(record.revision)),
                    mutation: theirs
                        .map_or(Mutation::Delete, |value| Mutation::Put { value: value.clone(), ttl: None }),
                    guard: Some(own.standing.guard.clone()),
                };
                match own.shelf.backend.swap(write).await {
                    Ok(_) => {}
                    Err(backend::Error::Fenced) => return Ok(false),
                    Err(error) => return Err(backend_status(&own.shelf.cluster.name, error)),
                }
            }
        }
        Ok(true)
    }

    /// One that cannot be read goes as it is, and stops its resource here as it did there.
    fn as_seen_from_here(&self, record: &Record, former_default: &Cluster) -> Result<Bytes, Status> {
        let Ok(mut placement) = record.decode::<Placement>(FORMAT) else { return Ok(record.value.clone()) };
        for location in [&mut placement.home.location].into_iter().chain(&mut placement.leftovers) {
            let Location { cluster, endpoints, is_default_cluster, .. } = location;
            if *is_default_cluster {
                (*cluster, *endpoints) = (former_default.name.clone(), former_default.endpoints());
            }
            *is_default_cluster = self.directory.shelf.cluster.has_any_of(endpoints);
        }
        Record::encode(FORMAT, &placement)
    }
}

fn warn_of_rival(name: &str, ours: &Bytes, theirs: Option<&Bytes>) {
    let home = |value: &Bytes| {
        Record { revision: Revision(0), value: value.clone() }.decode::<Placement>(FORMAT).ok().map(|it| it.home)
    };
    if let Some((ours, theirs)) = home(ours).zip(theirs.and_then(home)).filter(|(a, b)| a.lineage != b.lineage) {
        let (here, there) = (ours.location, theirs.location);
        tracing::warn!("{name} is served from {here}, and an earlier default cluster had it at {there}");
    }
}
