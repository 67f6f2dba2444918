//! Holds the directory against the configuration: adopts data that has no record, lets empty resources follow, and
//! says which moves are pending.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use super::atlas::{Atlas, PATIENCE, Party};
use super::directory::{Directory, Placements};
use super::find::Found;
use super::records::Location;
use crate::backend::{Entry, KeyRange, Update};
use crate::control::{Backoff, Control};
use crate::object::Status;
use crate::store::backend_status;

const CONCURRENT_LOOKS: usize = 16;
/// A burst of claims or of CRDs costs a few surveys, not one each.
const REST: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(30);

/// Keeps a copy of the directory, and tells the stores whose records change.
pub async fn follow_directory(control: Arc<Control>) {
    let (mut backoff, mut homes) = (Backoff::new("the placements"), control.home.subscribe());
    loop {
        homes.mark_unchanged();
        let Err(error) = tokio::select! {
            biased;
            _ = homes.changed() => continue,
            ended = mirror(&control, &mut backoff) => ended,
        };
        backoff.after(&error).await;
    }
}

async fn mirror(control: &Control, backoff: &mut Backoff) -> Result<Infallible, Status> {
    let directory = control.atlas()?.directory;
    let failed = |error| backend_status(&directory.shelf.cluster.name, error);
    let (revision, all) = directory.all().await?;
    let names = Vec::from_iter(all.keys().cloned());
    control.placements.mirror.send_replace(Some(all));
    names.iter().for_each(|name| control.note_new_placement(name));
    let range = KeyRange::under(directory.folder().as_bytes());
    let mut watch = directory.shelf.backend.watch(range, revision).await.map_err(failed)?;
    loop {
        let Update::Changes(changes) = watch.next().await.map_err(failed)? else { continue };
        backoff.reset();
        for change in changes {
            let name = directory.name_at(&change.key);
            let entry = change.value.map(|value| Entry { key: change.key, value, modified: change.revision });
            control.placements.mirror.send_modify(|mirror| match entry.and_then(Directory::decode) {
                Some(placement) => drop(mirror.get_or_insert_default().insert(name.clone(), placement)),
                None => drop(mirror.get_or_insert_default().remove(&name)),
            });
            control.note_new_placement(&name);
        }
    }
}

pub async fn follow(control: Arc<Control>) {
    let (mut snapshots, mut mirror) = (control.changes.subscribe(), control.placements.mirror.subscribe());
    let mut is_audited = false;
    loop {
        snapshots.mark_unchanged();
        let placements = mirror.borrow_and_update().clone();
        let is_whole = match placements.zip(control.atlas().ok()) {
            Some((placements, atlas)) => {
                let has_inherited = atlas.inherit().await == Ok(true);
                let (outrun, has_all) =
                    if is_audited { (BTreeSet::new(), true) } else { atlas.outrun(&placements, PATIENCE * 10).await };
                is_audited = has_inherited && has_all && outrun.is_empty();
                survey(&atlas, &placements, &outrun).await && has_inherited && has_all
            }
            None => true,
        };
        sleep(REST).await;
        tokio::select! {
            _ = snapshots.changed() => {}
            _ = mirror.changed() => {}
            () = sleep(RETRY), if !is_whole => {}
        }
    }
}

/// False if a cluster did not answer.
async fn survey(atlas: &Atlas, placements: &Placements, outrun: &BTreeSet<String>) -> bool {
    let state = &atlas.control.placements;
    let (mut doubtful, mut unrecorded) = (Vec::new(), Vec::new());
    for party in atlas.parties() {
        let wanted = atlas.wanted(&party);
        let records: Vec<_> = party.names.iter().filter_map(|name| placements.get(name)).collect();
        if records.iter().any(|it| !it.home.location.is(&wanted) || outrun.contains(&it.home.lineage)) {
            doubtful.push(party);
        } else if !records.is_empty() {
            state.note_followed(party.name(), wanted);
        } else if !state.has_followed(party.name(), &wanted) {
            unrecorded.push(party);
        }
    }
    // The record of a resource that is no longer defined must not stay behind in a cluster that goes.
    let lingering = state.lingering.lock().clone();
    for (name, placement) in placements.iter().filter(|(name, _)| atlas.snapshot.catalog.get(name).is_none()) {
        if atlas.cluster_of(&placement.home.location).is_some_and(|cluster| lingering.contains(cluster)) {
            doubtful.extend(atlas.party_of(name));
        }
    }
    let (with_keys, mut is_whole) = atlas.with_keys(unrecorded.clone()).await;
    for party in unrecorded.iter().filter(|party| is_whole && with_keys.iter().all(|it| it.name() != party.name())) {
        state.note_followed(party.name(), atlas.wanted(party));
    }
    let looks = Vec::from_iter(doubtful.iter().chain(&with_keys).map(|party| look(atlas, party)));
    let outcomes: Vec<_> = stream::iter(looks).buffered(CONCURRENT_LOOKS).collect().await;
    let mut pending = Vec::new();
    for (party, outcome) in doubtful.iter().chain(&with_keys).zip(outcomes) {
        is_whole &= outcome.is_some();
        let recorded = || Some(party.names.iter().find_map(|name| placements.get(name))?.home.location.clone());
        let wanted = atlas.wanted(party);
        if let Some(location) = outcome.or_else(recorded).filter(|location| !location.is(&wanted)) {
            pending.push((party.name().clone(), location, wanted));
        }
    }
    let locations = placements.values().map(|it| &it.home.location).chain(pending.iter().map(|(_, at, _)| at));
    let holders = locations.filter_map(|location| atlas.cluster_of(location).cloned()).collect();
    atlas.control.conclude_survey(pending, holders).await;
    is_whole
}

/// Where the resource is, once it has been adopted or has followed.
async fn look(atlas: &Atlas, party: &Party) -> Option<Location> {
    let look = async {
        let found = atlas.find(party).await?;
        let is_anywhere = !matches!(found, Found::Unclaimed { has_objects: false, .. });
        if !is_anywhere || !atlas.is_writable() {
            return Ok::<_, Status>(found.spot().location.clone());
        }
        atlas.control.follow_once(party.name()).await;
        Ok(atlas.place(party).await?.spot.location)
    };
    let outcome = timeout(PATIENCE * 10, look).await.ok()?;
    outcome.inspect_err(|error| tracing::debug!("cannot tell where {} is: {error}", party.name())).ok()
}
