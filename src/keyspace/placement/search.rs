//! Looks for a keyspace that has no record: where it is configured to be, and where it may have been before.

use std::sync::Arc;

use futures::future::{join_all, try_join, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::inventory::SILENCE_TIMEOUT;
use super::overlap::obstacle;
use super::resolver::Resolver;
use super::trace::{Origin, trace};
use crate::backend::Cluster;
use crate::keyspace::cluster::Observed;
use crate::keyspace::error::{Cause, Error};
use crate::keyspace::location::{ActiveLocation, OpenLocation};
use crate::keyspace::records::{Assignment, Directory, Fence};
use crate::keyspace::table::KeyspaceSpec;

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "one is made for each look, and none is kept")]
pub enum Found {
    Placed(ActiveLocation),
    Unplaced(Unplaced),
}

/// Where its keys are, or else where they would go.
#[derive(Clone)]
pub struct Unplaced {
    pub at: OpenLocation,
    pub fence: Observed<Fence>,
    pub has_keys: bool,
    /// What a claim would record.
    pub assignment: Assignment,
    /// Why it cannot be claimed yet: a silent cluster may have a record of it.
    pub doubt: Option<Error>,
}

impl Found {
    pub fn at(&self) -> &OpenLocation {
        let (Self::Placed(ActiveLocation { at, .. }) | Self::Unplaced(Unplaced { at, .. })) = self;
        at
    }

    pub fn assignment(&self) -> &Assignment {
        let (Self::Placed(ActiveLocation { assignment, .. }) | Self::Unplaced(Unplaced { assignment, .. })) = self;
        assignment
    }
}

/// That a cluster has been scanned, so that its silence need not hold up the resources that it does not have.
#[derive(PartialEq, Serialize, Deserialize)]
struct Mark {
    endpoints: Vec<String>,
    /// Those that had keys and no fence.
    directories: Vec<String>,
}

fn mark_key(resolver: &Resolver, cluster: &Cluster) -> String {
    format!("{}clusters/{}", resolver.table.root, cluster.name)
}

/// A mark that has come back with a snapshot knows nothing of what was placed in its cluster since.
async fn is_outdated(resolver: &Resolver, mark: &Observed<Mark>, is_for_write: bool) -> Result<bool, Error> {
    let restored = resolver.default_cluster()?.last_restore(&resolver.table.root, is_for_write).await?;
    Ok(restored.is_some_and(|it| mark.guard.expect.modified() <= it.revision))
}

/// Scans the clusters that answer, and records what they have.
pub async fn mark_clusters(resolver: &Resolver) -> Result<(), Error> {
    let default = resolver.default_cluster()?;
    for (cluster, inventory) in resolver.inventories().await.iter().filter(|(it, _)| *it != resolver.table.default) {
        let Ok(inventory) = inventory else { continue };
        let Ok(Ok(unfenced)) = timeout(SILENCE_TIMEOUT * 10, inventory.unfenced(&resolver.table)).await else {
            continue;
        };
        let mark = Mark { endpoints: cluster.endpoints(), directories: unfenced.clone() };
        let seen = default.get::<Mark>(&mark_key(resolver, cluster)).await?;
        if is_outdated(resolver, &seen, true).await? || seen.content.as_ref() != Some(&mark) {
            default.put(&seen.guard, &mark).await?;
        }
    }
    Ok(())
}

/// Fails unless a scan has shown that a cluster which is silent now does not have the keyspace.
async fn rule_out(resolver: &Resolver, spec: &KeyspaceSpec, cluster: &Arc<Cluster>, why: Error) -> Result<(), Error> {
    let inventory = resolver.shared.inventories.of(&resolver.shared.pool, &resolver.table, cluster).await.ok();
    let mut unfenced = inventory.and_then(|it| it.known_unfenced().cloned());
    if unfenced.is_none() {
        let seen = resolver.default_cluster()?.get::<Mark>(&mark_key(resolver, cluster)).await?;
        let mark = if is_outdated(resolver, &seen, false).await? { None } else { seen.content };
        unfenced = mark.filter(|it| cluster.has_any_of(&it.endpoints)).map(|it| it.directories);
    }
    if unfenced.is_some_and(|paths| !paths.iter().any(|path| spec.directories().any(|it| it.overlaps(path)))) {
        return Ok(());
    }
    Err(Error::Unavailable(format!(
        "{} has no placement yet, and cluster {} may have been the default or may hold its objects: {why}. Bring that \
         cluster back, or if it has nothing, remove it from `clusters`; `stowage placement` shows what is placed",
        spec.name(),
        cluster.name
    )))
}

async fn look(resolver: &Resolver, cluster: &Arc<Cluster>, directory: &Directory) -> Result<Unplaced, Error> {
    let at = resolver.open(cluster, directory)?;
    let (fence, has_keys) = try_join(at.fence(), at.has_keys()).await?;
    // A resource that takes over another's keys takes over their versions.
    let mut assignment = Assignment::first(at.location.clone(), 0, 0);
    if let Some(former) = fence.content.as_ref().filter(|it| it.is_serving()).map(Fence::assignment) {
        assignment = Assignment {
            keyspace_id: assignment.keyspace_id,
            epoch: 1,
            location: assignment.location,
            ..former.clone()
        };
    }
    Ok(Unplaced { assignment, at, fence, has_keys, doubt: None })
}

/// Every place but the configured one, and why there may be more. Without the placement table, only what answers soon.
async fn look_elsewhere(resolver: &Resolver, spec: &KeyspaceSpec, has_table: bool) -> (Vec<Unplaced>, Option<Error>) {
    let (configured, inventories) = (resolver.table.configured(spec), resolver.inventories().await);
    let in_cluster = async |index: usize| {
        let (cluster, inventory) = &inventories[index];
        let fences = inventory.iter().flat_map(|it| spec.names.iter().flat_map(|name| it.serving(name)));
        let mut directories: Vec<&Directory> = Vec::new();
        for directory in spec.directories().chain(fences.map(|fence| &fence.assignment().location.directory)) {
            if directories.iter().all(|it| it.path() != directory.path())
                && !resolver.table.location(cluster, directory).is(&configured)
            {
                directories.push(directory);
            }
        }
        let looks = try_join_all(Vec::from_iter(directories.into_iter().map(|it| look(resolver, cluster, it))));
        let is_needed = has_table && (*cluster == resolver.table.default || *cluster == spec.cluster);
        let silent = |_| Err(Error::silent(&cluster.name));
        match if is_needed { looks.await } else { timeout(SILENCE_TIMEOUT, looks).await.unwrap_or_else(silent) } {
            // What our user may not read cannot be ours.
            Err(error) if !has_table || error.of_backend().is_some_and(|it| it.is_denial()) => Ok(Vec::new()),
            Err(error) if !is_needed => rule_out(resolver, spec, cluster, error).await.map(|()| Vec::new()),
            outcome => outcome,
        }
    };
    let answers = join_all(Vec::from_iter((0..inventories.len()).map(in_cluster))).await;
    let doubt = answers.iter().find_map(|it| it.as_ref().err()).cloned();
    (answers.into_iter().flatten().flatten().collect(), doubt)
}

/// What a fence of the keyspace leads to.
pub async fn search_fences(resolver: &Resolver, spec: &KeyspaceSpec) -> Result<Option<Found>, Error> {
    let configured = timeout(SILENCE_TIMEOUT, look(resolver, &spec.cluster, &spec.directory));
    let (configured, others) = futures::join!(configured, look_elsewhere(resolver, spec, false));
    let places = Vec::from_iter(configured.into_iter().flatten().chain(others.0));
    Ok(match follow_fences(resolver, spec, &places).await? {
        Some(active) => Some(Found::Placed(active)),
        // It may be another's data in the way of a move, but one who only reads can do no harm.
        None => places
            .into_iter()
            .next()
            .filter(|it| it.has_keys && !resolver.is_writable() && it.at.location.is(&resolver.table.configured(spec)))
            .map(Found::Unplaced),
    })
}

async fn follow_fences(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    places: &[Unplaced],
) -> Result<Option<ActiveLocation>, Error> {
    for Unplaced { at, fence, .. } in places {
        let Some(fence) = fence.content.as_ref().filter(|it| spec.owns(it.assignment().stored_as())) else { continue };
        let mut expected = fence.pointer();
        if fence.is_serving() {
            // It may have been written under another default cluster, or for other addresses.
            expected.location = at.location.clone();
        }
        if let Some(active) = trace(resolver, spec, expected, None, Origin::Fence).await? {
            return Ok(Some(active));
        }
    }
    Ok(None)
}

/// `table_is_whole` is false if the keyspace's record may have been lost with the default cluster.
pub async fn search(resolver: &Resolver, spec: &KeyspaceSpec, table_is_whole: bool) -> Result<Found, Error> {
    let (name, table) = (spec.name(), &resolver.table);
    let configured = look(resolver, &spec.cluster, &spec.directory).await?;
    let (others, doubt) = look_elsewhere(resolver, spec, true).await;
    let places = [vec![configured.clone()], others].concat();
    if let Some(active) = follow_fences(resolver, spec, &places).await? {
        return Ok(Found::Placed(active));
    }
    let mut outcome = match &configured.fence.content {
        Some(fence)
            if if let Fence::MovedTo { .. } = fence {
                configured.has_keys
            } else {
                table.specs.contains_key(fence.assignment().stored_as())
            } =>
        {
            Err(Cause::Taken(fence.assignment().stored_as().to_owned()).blocks(name, &configured.assignment))
        }
        _ if configured.has_keys => match obstacle(resolver, spec, &configured.at).await? {
            Some(why) => Err(Error::Unavailable(format!("{name} has no place yet: {why}"))),
            None => return Ok(Found::Unplaced(Unplaced { doubt, ..configured })),
        },
        _ if !table_is_whole && table.default.is_snapshot() => Err(Error::not_in_file(name, "the default cluster")),
        _ if !table_is_whole => Err(Cause::TableLost.blocks(name, &configured.assignment)),
        _ => Ok(configured),
    };
    if let Some(doubt) = doubt {
        return Err(doubt);
    }
    // The keys there could as well be those of another resource.
    let is_anothers = |path: String| {
        table.all_specs().any(|it| !spec.owns(it.name()) && it.directories().any(|it| it.overlaps(&path)))
    };
    let mut holders = places[1..]
        .iter()
        .filter(|it| it.has_keys && it.fence.content.is_none() && !is_anothers(it.at.location.directory.path()));
    match (holders.next(), holders.next()) {
        (Some(only), None) => outcome = Ok(only.clone()),
        (Some(one), Some(other)) => {
            outcome = Err(Cause::Ambiguous(other.at.location.clone()).blocks(name, &one.assignment))
        }
        // A direct kube-apiserver can keep no custom resource anywhere else. One that comes through us must share its
        // built-in ones too, and only its own flag says that it has an override.
        (None, _) => {
            let is_joined = resolver.shared.pool.kube_apiservers.is_admitting() && !spec.is_from_flag;
            if spec.kube_apiserver.as_ref().is_some_and(|it| !it.is_built_in || is_joined)
                && outcome.is_ok()
                && let Some(theirs) = resolver.kube_apiservers_place(spec).await?
            {
                outcome = look(resolver, &table.default, &theirs.directory).await;
            }
        }
    }
    outcome.map(Found::Unplaced)
}
