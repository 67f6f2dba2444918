//! Looks for the data of a resource that has no record: where it is configured to be, and where it may have been before.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, try_join};
use tokio::time::timeout;

use super::atlas::{Atlas, PATIENCE, Party};
use super::directory::Placements;
use super::find::Found;
use super::records::{FORMAT, Fence, Home, Location};
use super::shelf::Seen;
use super::spot::Spot;
use crate::backend::{self, Backend, Entry, KeyRange, Read};
use crate::control::records::read_folder;
use crate::object::Status;
use crate::routing::Cluster;

impl Atlas {
    /// The configured place first, and then the default cluster's.
    fn candidates(&self, party: &Party) -> Vec<(Arc<Cluster>, Location)> {
        let (route, rules) = (&party.route, &self.snapshot.rules);
        let mut all = vec![(route.cluster.value.clone(), self.wanted(party))];
        for cluster in [&rules.default.cluster.value].into_iter().chain(self.existing_clusters()) {
            for stored in [&route.stored_as.value].into_iter().chain(&route.cohabitants) {
                for keys in rules.keys_so_far(stored) {
                    let location = Location::new(cluster, rules, keys, stored.name.to_string());
                    if all.iter().all(|(_, known)| !known.is(&location)) {
                        all.push((cluster.clone(), location));
                    }
                }
            }
        }
        all
    }

    /// With `insists`, the configured cluster and the default one must answer. No other may hold a resource up.
    pub(super) async fn search(&self, party: &Party, insists: bool) -> Result<Found, Status> {
        let mut otherwise = Err(Status::unavailable(format_args!("the cluster of {} does not answer", party.name())));
        let mut silent = Vec::new();
        for (index, (cluster, location)) in self.candidates(party).into_iter().enumerate() {
            let is_configured = index == 0;
            if silent.contains(&cluster) {
                continue;
            }
            let look = async {
                let spot = self.spot(&cluster, &location)?;
                let (fence, count) = try_join(spot.fence(), spot.count()).await?;
                Ok::<_, Status>((spot, fence, count))
            };
            let (spot, fence, count) = if insists && (is_configured || location.is_default_cluster) {
                look.await?
            } else if let Ok(Ok(sight)) = timeout(PATIENCE, look).await {
                sight
            } else {
                tracing::debug!("cannot look for objects of {} at {location}", party.name());
                silent.push(cluster);
                continue;
            };
            if let Some(home) = own_home(party, &spot, &fence) {
                // A pointer to a home that has been given up leads nowhere, and what is behind it is only an old copy.
                if let Some(post) = self.trace(party, home).await? {
                    return Ok(Found::Placed(post));
                }
                if !spot.shelf.still_holds(&fence.guard).await? {
                    return Box::pin(self.search(party, insists)).await;
                }
            }
            let is_free = match &fence.content {
                None => is_configured || count == 0 || !self.is_anothers(party, &location),
                Some(other) => is_configured && !self.is_in_use(other) && (other.is_serving() || count == 0),
            };
            if is_configured
                && is_free
                && count > 0
                && let Some(why) = self.obstacle(party, &spot).await?
            {
                otherwise = Err(Status::unavailable(format_args!("{} has no place yet: {why}", party.name())));
                continue;
            }
            match &fence.content {
                _ if is_free && count > 0 => return Ok(Found::Unclaimed { spot, fence, has_objects: true }),
                _ if is_free && is_configured => otherwise = Ok(Found::Unclaimed { spot, fence, has_objects: false }),
                Some(other) if is_configured => otherwise = Err(Status::unavailable(taken(party, &location, other))),
                _ => {}
            }
        }
        match otherwise? {
            Found::Unclaimed { .. } if insists && let Some(spot) = self.kept_by_kube_apiserver(party).await? => {
                let fence = spot.fence().await?;
                Ok(Found::Unclaimed { spot, fence, has_objects: false })
            }
            found => Ok(found),
        }
    }

    /// Whether the keys there could as well be those of another resource.
    fn is_anothers(&self, party: &Party, location: &Location) -> bool {
        let directory = location.directory();
        let others = self.snapshot.catalog.iter().filter(|other| !party.names.contains(&other.name));
        others.flat_map(|other| self.snapshot.rules.keys_so_far(other)).any(|(prefix, middle)| {
            let theirs = format!("{prefix}/{middle}/");
            theirs.starts_with(&directory) || directory.starts_with(&theirs)
        })
    }

    /// Those that have keys in any place where `search` looks, at one read for each that has. False if some cluster
    /// did not answer.
    pub async fn with_keys(&self, parties: Vec<Party>) -> (Vec<Party>, bool) {
        let mut by_cluster = BTreeMap::<_, (Arc<Cluster>, BTreeMap<String, Vec<usize>>)>::new();
        for (index, party) in parties.iter().enumerate() {
            for (cluster, location) in self.candidates(party) {
                let (_, directories) = by_cluster.entry(cluster.name.clone()).or_insert((cluster, BTreeMap::new()));
                directories.entry(location.directory()).or_default().push(index);
            }
        }
        let scans = by_cluster.values().map(|(cluster, all)| timeout(PATIENCE * 10, self.scan(cluster, all)));
        let scans: Vec<_> = join_all(Vec::from_iter(scans)).await.into_iter().map(|it| it.ok().flatten()).collect();
        let hits: BTreeSet<_> = scans.iter().flatten().flatten().collect();
        let found = parties.iter().enumerate().filter(|(index, _)| hits.contains(index)).map(|(_, it)| it.clone());
        (found.collect(), scans.iter().all(Option::is_some))
    }

    /// The lineages that have left the home in their record, as after moves under another default cluster. False if
    /// some cluster did not answer.
    pub async fn outrun(&self, placements: &Placements, patience: Duration) -> (BTreeSet<String>, bool) {
        let epochs = BTreeMap::from_iter(placements.values().map(|it| (&it.home.lineage, it.home.epoch)));
        let holders: HashSet<_> = placements.values().filter_map(|it| self.cluster_of(&it.home.location)).collect();
        let folder = format!("{}fences/", self.directory.root);
        let read = async |cluster: &Arc<Cluster>| {
            let backend = self.control.clusters.backend(cluster).ok()?;
            timeout(patience, read_folder(&*backend, cluster, &folder)).await.ok()?.ok()
        };
        let mut outrun = BTreeSet::new();
        let answers = join_all(Vec::from_iter(holders.into_iter().map(|cluster| read(cluster).boxed()))).await;
        for (_, fences) in answers.iter().flatten() {
            for record in fences.values() {
                if let Ok(Fence::Left { lineage, to, .. }) = record.decode(FORMAT)
                    && epochs.get(&lineage).is_some_and(|epoch| *epoch < to.epoch)
                {
                    outrun.insert(lineage);
                }
            }
        }
        (outrun, answers.iter().all(Option::is_some))
    }

    /// Reads the first key from one directory on, and skips every directory before that key.
    async fn scan(&self, cluster: &Cluster, directories: &BTreeMap<String, Vec<usize>>) -> Option<Vec<usize>> {
        let backend = self.control.clusters.backend(cluster).ok()?;
        let end = KeyRange::under(directories.last_key_value()?.0.as_bytes()).end;
        let (mut rest, mut hits) = (directories.iter().peekable(), Vec::new());
        while let Some((first, _)) = rest.peek() {
            let range = KeyRange { start: first.to_string().into(), end: end.clone() };
            let Ok(found) = first_key(&*backend, range).await else {
                hits.extend(scan_each(&*backend, Vec::from_iter(rest)).await?);
                break;
            };
            let Some(entry) = found else { break };
            while let Some((directory, parties)) = rest.next_if(|(directory, _)| directory.as_bytes() <= &entry.key[..])
            {
                if entry.key.starts_with(directory.as_bytes()) {
                    hits.extend(parties);
                }
            }
        }
        Some(hits)
    }
}

async fn first_key(backend: &dyn Backend, range: KeyRange) -> Result<Option<Entry>, backend::Error> {
    Ok(backend.read(Read { limit: Some(1), keys_only: true, ..Read::of(range) }).await?.entries.pop())
}

/// For an etcd user who may read only some directories, and so no range across them.
async fn scan_each(backend: &dyn Backend, directories: Vec<(&String, &Vec<usize>)>) -> Option<Vec<usize>> {
    let mut hits = Vec::new();
    for (directory, parties) in directories {
        match first_key(backend, KeyRange::under(directory.as_bytes())).await {
            Ok(Some(_)) => hits.extend(parties),
            Ok(None) => {}
            Err(_) => backend.denies(directory.as_bytes()).await.then_some(())?,
        }
    }
    Some(hits)
}

fn own_home(party: &Party, spot: &Spot, seen: &Seen<Fence>) -> Option<Home> {
    let fence = seen.content.as_ref().filter(|fence| party.owns(&fence.home().location))?;
    let mut home = fence.pointer();
    if fence.is_serving() {
        // It may have been written under another default cluster, or for other addresses.
        home.location = Location { stored_as: home.location.stored_as, ..spot.location.clone() };
    }
    Some(home)
}

pub fn taken(party: &Party, location: &Location, fence: &Fence) -> String {
    let (name, other) = (party.name(), &fence.home().location.stored_as);
    match fence.is_serving() {
        true => format!("{name} is configured to be at {location}, where {other} is stored"),
        false => format!(
            "{name} is configured to be at {location}, which has a copy of {other}: `stowage move {other} --cleanup` \
             deletes that"
        ),
    }
}
