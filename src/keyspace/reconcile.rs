//! The background task. It holds the placement table against the fences and the configuration: it adopts keys that have
//! no record, lets empty keyspaces follow, and says which moves are pending and which keyspaces are blocked.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::error::Error;
use super::moves::follow;
use super::placement::{Found, Inventory, Placements, Resolver, Unplaced, find, import, mark_clusters, place};
use super::records::{Location, Placement};
use super::table::{KeyspaceSpec, PrefixTable};
use crate::backend::Cluster;

const CONCURRENT_LOOKS: usize = 16;
const LOOK_TIMEOUT: Duration = Duration::from_secs(10);

pub type Inventories = Vec<(Arc<Cluster>, Result<Arc<Inventory>, Error>)>;

/// Whether the record is of an open fence that nothing else in any cluster contradicts.
pub fn is_plain(resolver: &Resolver, inventories: &Inventories, record: &Placement) -> bool {
    let (ours, holder) = (&record.assignment, resolver.table.cluster_of(&record.assignment.location));
    let serving = inventories.iter().flat_map(|(cluster, it)| {
        it.iter().flat_map(move |it| it.serving(ours.stored_as()).map(move |it| (cluster, it)))
    });
    matches!(Vec::from_iter(serving)[..], [(cluster, fence)] if Some(cluster) == holder && fence.assignment().is_at_least(ours) && fence.assignment().epoch == ours.epoch)
}

/// The keyspaces that may be elsewhere than their records and the configuration say. An error if there may be more.
pub async fn doubtful(resolver: &Resolver, placements: &Placements) -> (Vec<Arc<KeyspaceSpec>>, Result<(), Error>) {
    let (table, inventories, mut unfenced) = (&resolver.table, resolver.inventories().await, Vec::new());
    let mut outcome = Ok(());
    for (cluster, inventory) in &inventories {
        let scan = async { inventory.clone()?.unfenced(table).await.cloned() };
        match timeout(LOOK_TIMEOUT, scan).await.unwrap_or_else(|_| Err(Error::silent(&cluster.name))) {
            Ok(paths) => unfenced.extend(paths),
            Err(error) => outcome = Err(error),
        }
    }
    let is_doubtful = |spec: &&Arc<KeyspaceSpec>| {
        let (records, configured) =
            (Vec::from_iter(spec.names.iter().filter_map(|name| placements.get(name))), table.configured(spec));
        let has_fence = || {
            inventories
                .iter()
                .flat_map(|(_, it)| it)
                .any(|it| spec.names.iter().any(|name| it.serving(name).next().is_some()))
        };
        let has_unfenced_keys = || unfenced.iter().any(|path| spec.directories().any(|it| it.overlaps(path)));
        let is_overridden = spec
            .kube_apiserver
            .as_ref()
            .is_some_and(|it| !table.location(&table.default, &it.directory).is(&configured));
        match records[..] {
            _ if resolver.shared.blocked.lock().contains_key(spec.name()) => true,
            [] => has_fence() || has_unfenced_keys(),
            _ => {
                is_overridden
                    || records.iter().any(|it| {
                        it.opened != Some(true)
                            || !it.assignment.location.is(&configured)
                            || !is_plain(resolver, &inventories, it)
                    })
            }
        }
    };
    let mut all = known_specs(table, placements);
    if resolver.shared.pool.kube_apiservers.is_admitting() {
        // Whatever has keys below the prefix is then kube-apiserver's, even if it no longer asks for them.
        let found = unfenced.iter().filter_map(|path| table.spec_of_key(path.as_bytes()));
        all.extend(found.map(|spec| (spec.name().to_owned(), spec)));
    }
    (all.values().filter(is_doubtful).cloned().collect(), outcome)
}

/// By name: those of the catalog, and those that have been placed without it.
fn known_specs(table: &PrefixTable, placements: &Placements) -> BTreeMap<String, Arc<KeyspaceSpec>> {
    let unlisted =
        placements.iter().filter_map(|(name, it)| table.unlisted_spec(name, &it.assignment.location.directory));
    table.all_specs().cloned().chain(unlisted).map(|spec| (spec.name().to_owned(), spec)).collect()
}

#[derive(Default)]
pub struct Reconciler {
    /// An empty keyspace follows once for each configuration, or two replicas would pull it back and forth.
    followed: HashMap<String, Location>,
    /// Where each doubtful keyspace was last found, and the records that it had then.
    found: HashMap<String, (Vec<Option<Placement>>, Location)>,
}

/// By the name of the keyspace: where it is, and where it should be.
pub type PendingMoves = BTreeMap<String, (Location, Location)>;

impl Reconciler {
    /// Has the next pass look at everything again.
    pub fn forget(&mut self) {
        self.found.clear();
    }

    /// False if a cluster did not answer.
    pub async fn pass(&mut self, resolver: &Resolver, placements: &Placements) -> (PendingMoves, bool) {
        let has_table = import(resolver).await.is_ok();
        let ((specs, scanned), table) = (doubtful(resolver, placements).await, &resolver.table);
        let records = |spec: &KeyspaceSpec| Vec::from_iter(spec.names.iter().map(|name| placements.get(name).cloned()));
        let has_followed =
            |spec: &KeyspaceSpec| self.followed.get(spec.name()).is_some_and(|it| it.is(&table.configured(spec)));
        let is_due = |spec: &&Arc<KeyspaceSpec>| {
            !has_followed(spec) || self.found.get(spec.name()).is_none_or(|(then, _)| *then != records(spec))
        };
        let due = Vec::from_iter(specs.iter().filter(is_due));
        let looks =
            Vec::from_iter(due.iter().map(|spec| timeout(LOOK_TIMEOUT, look(resolver, spec, !has_followed(spec)))));
        let outcomes: Vec<_> = stream::iter(looks).buffered(CONCURRENT_LOOKS).collect().await;

        let (mut is_whole, mut failed) = (has_table && scanned.is_ok(), Vec::new());
        for (spec, outcome) in due.into_iter().zip(outcomes) {
            self.found.remove(spec.name());
            match outcome {
                Ok(Ok(location)) => drop(self.found.insert(spec.name().to_owned(), (records(spec), location))),
                _ => failed.push(spec.name()),
            }
        }
        is_whole &= failed.is_empty();
        let mut known = known_specs(table, placements);
        known.extend(specs.iter().map(|spec| (spec.name().to_owned(), spec.clone())));
        let followed = known.values().filter(|spec| !failed.contains(&spec.name()));
        self.followed = followed.map(|spec| (spec.name().to_owned(), table.configured(spec))).collect();
        resolver.shared.blocked.lock().retain(|name, _| table.specs.contains_key(name) || known.contains_key(name));
        if resolver.is_writable() && !placements.is_empty() {
            is_whole &= mark_clusters(resolver).await.is_ok();
        }
        let pending = specs.iter().filter_map(|spec| {
            let recorded = || Some(records(spec).into_iter().flatten().next()?.assignment.location);
            let (at, configured) =
                (self.found.get(spec.name()).map(|(_, at)| at.clone()).or_else(recorded)?, table.configured(spec));
            (!at.is(&configured)).then(|| (spec.name().to_owned(), (at, configured)))
        });
        (pending.collect(), is_whole)
    }
}

/// Where the keyspace is, once it has been adopted or has followed.
async fn look(resolver: &Resolver, spec: &Arc<KeyspaceSpec>, may_follow: bool) -> Result<Location, Error> {
    let found = match find(resolver, spec).await? {
        Found::Unplaced(Unplaced { has_keys: true, at, .. }) if resolver.is_writable() => {
            match place(resolver, spec).await {
                Err(error) if error.is_refused_write() => return Ok(at.location),
                placed => Found::Placed(placed?),
            }
        }
        found => found,
    };
    if let Found::Placed(active) = &found
        && may_follow
        && resolver.is_writable()
        && !active.at.location.is(&resolver.table.configured(spec))
    {
        // A task of its own, since a timeout could leave the fence frozen.
        match tokio::spawn(follow(resolver.clone(), spec.clone(), active.clone())).await {
            Ok(Ok(true)) => return Ok(resolver.table.configured(spec)),
            Ok(Err(error)) => tracing::warn!("{} cannot follow the configuration: {error}", spec.name()),
            Ok(Ok(false)) | Err(_) => {}
        }
    }
    Ok(found.at().location.clone())
}
